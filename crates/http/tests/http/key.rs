use http::{Request, Uri};
use tower_weir_core::internal::KeySource;
use tower_weir_core::{KeyId, Reason};
use tower_weir_http::internal::{KeyIds, host_label};
use tower_weir_http::{ClientIp, ExtractKey, Key, RequestHead};

use crate::support::{ip, request, request_from};

fn id(key: &Key, request: &Request<()>) -> KeyId {
    key.id(&request.into()).unwrap()
}

fn to(uri: &str) -> Request<()> {
    Request::get(uri).body(()).unwrap()
}

fn header(name: &str) -> Key {
    Key::header(name).unwrap()
}

#[test]
fn the_default_key_is_the_same_for_everyone() {
    assert!(Key::default().is_global() && Key::global().is_global() && !Key::host().is_global());
    assert_eq!(id(&Key::global(), &request_from("192.0.2.1", &[])), KeyId::GLOBAL);
    assert_eq!(Key::global().id_of_text("anyone"), KeyId::GLOBAL);
    assert_eq!(Key::global().id_of_ip(ip("192.0.2.1")), KeyId::GLOBAL);
}

#[test]
fn a_host_is_its_scheme_name_and_port() {
    let same = [
        "https://api.example/a",
        "HTTPS://API.Example:443/b?c",
        "https://user:secret@api.example./",
        "https://api.example",
    ];
    let others = ["http://api.example", "https://api.example:80", "https://www.example"];
    // Each spelling takes a turn at being the host that the key remembers.
    for first in same.iter().chain(&others) {
        let key = Key::host();
        id(&key, &to(first));
        for uri in same {
            assert_eq!(id(&key, &to(uri)), KeyId::of("https://api.example"), "{uri}");
            assert_eq!(key.id_of_text(uri), KeyId::of("https://api.example"), "{uri}");
        }
        for uri in others {
            assert_eq!(id(&key, &to(uri)), KeyId::of(uri), "{uri}");
        }
        assert_eq!(id(&key, &to("http://[::1]:80/")), KeyId::of("http://[::1]"));
        assert_eq!(id(&key, &to("/no/host")), KeyId::GLOBAL);
    }
}

#[test]
fn credentials_in_a_uri_reach_neither_labels_nor_debug() {
    let uri = Uri::from_static("https://user:secret@api.example:8443/path");
    assert_eq!(host_label(&uri), Some("api.example:8443"));
    assert_eq!(host_label(&Uri::from_static("http://api.example")), Some("api.example"));
    assert_eq!(host_label(&Uri::from_static("/path")), None);

    let key = Key::host();
    id(&key, &to(&uri.to_string()));
    assert!(!format!("{key:?}").contains("secret"));
}

#[test]
fn a_header_s_id_is_that_of_its_text() {
    let key = header("X-Api-Key");
    for value in ["abc", "ABC", "clé", "a b"] {
        assert_eq!(id(&key, &request(&[&format!("x-api-key: {value}")])), KeyId::of(value));
        assert_eq!(key.id_of_text(value), KeyId::of(value));
    }
    assert_eq!(Key::header("two words").unwrap_err().setting(), "header");
}

#[test]
fn respelling_a_header_earns_no_fresh_quota() {
    assert_eq!(id(&header("x-api-key"), &request(&["x-api-key:  \tabc "])), KeyId::of("abc"));
    assert_eq!(id(&header("host"), &request(&["host: A.Example"])), KeyId::of("a.example"));
    for name in ["authorization", "proxy-authorization"] {
        for value in ["Bearer aBc", "bearer aBc", "BEARER   aBc", "bEaReR\taBc"] {
            let request = request(&[&format!("{name}: {value}")]);
            assert_eq!(id(&header(name), &request), KeyId::of("Bearer aBc"), "{value}");
            assert_eq!(header(name).id_of_text(value), KeyId::of("Bearer aBc"), "{value}");
        }
    }
}

#[test]
fn repeating_a_header_earns_no_fresh_quota() {
    let id = |lines| id(&header("x-api-key"), &request(lines));
    assert_eq!(id(&["x-api-key: abc", "x-api-key: abc"]), KeyId::of("abc"));
    assert_eq!(id(&["x-api-key: abc", "x-api-key: made-up"]), KeyId::GLOBAL);
    assert_eq!(id(&["x-api-key: made-up", "x-api-key: abc"]), KeyId::GLOBAL);
}

#[test]
fn requests_without_their_key_share_one_id() {
    let half = Key::from(ClientIp::peer()).and(header("x-api-key"));
    for key in [header("x-api-key"), Key::extension::<u64>(), Key::from_fn(|_| None::<u8>), half] {
        assert_eq!(id(&key, &request_from("192.0.2.1", &[])), KeyId::GLOBAL);
        assert_eq!(id(&key, &request_from("192.0.2.2", &["x-api-key:  "])), KeyId::GLOBAL);
    }
}

#[test]
fn a_missing_peer_is_an_error_unless_another_key_stands_in() {
    let peer = || Key::from(ClientIp::peer());
    let (bare, keyed) = (request(&[]), request(&["k: abc"]));
    for key in [peer(), peer().or(header("k")), header("k").or(peer()), peer().and(header("k"))] {
        assert_eq!(key.id(&(&bare).into()), Err(Reason::NoPeerAddress), "{key:?}");
    }
    assert_eq!(header("k").and(peer()).id(&(&keyed).into()), Err(Reason::NoPeerAddress));
    assert_eq!(id(&peer().or(header("k")), &keyed), KeyId::of("abc"));
}

#[test]
fn extensions_closures_and_structs_give_keys() {
    #[derive(Clone, Hash)]
    struct User(String);

    struct ByMethod;

    impl ExtractKey for ByMethod {
        fn extract(&self, head: &RequestHead<'_>) -> Option<KeyId> {
            Some(KeyId::of(head.method.as_str()))
        }
    }

    let request = Request::put("/orders").extension(User("ann".into())).body(()).unwrap();
    for (key, text) in [
        (Key::extension::<User>(), "ann"),
        (Key::from_fn(|head| Some(head.uri.path().to_uppercase())), "/ORDERS"),
        (Key::from_ref(|head| Some(head.uri.path())), "/orders"),
        (Key::custom(ByMethod), "PUT"),
    ] {
        assert_eq!(id(&key, &request), KeyId::of(text));
        assert_eq!(key.id_of_text(text), KeyId::of(text));
    }
}

#[test]
fn a_combination_keeps_its_parts_apart() {
    let key = header("a").and(header("b"));
    let of = |a, b| id(&key, &request(&[&format!("a: {a}"), &format!("b: {b}")]));
    assert_ne!(of("xy", "z"), of("x", "yz"));
    assert_ne!(of("x", "y"), of("y", "x"));
    assert_eq!(of("x", "y"), KeyId::of(&(KeyId::of("x"), KeyId::of("y"))));
}

#[test]
fn handles_can_name_every_key_by_its_text() {
    let request = request_from("2001:db8::1", &["a: x", "b: bearer"]);
    let peer = ClientIp::peer;

    for key in [
        header("a").and(peer()).and(header("b")),
        header("a").and(Key::from(peer()).and(header("b"))),
    ] {
        assert_eq!(key.id_of_parts(&["x", "2001:db8::2", "bearer"]), Some(id(&key, &request)));
        assert_eq!(key.id_of_parts(&["x"]), None);
    }

    let key = header("a").and(header("b")).or(peer()).or(header("authorization"));
    assert_eq!(key.id_of_parts(&["x", "bearer"]), Some(id(&key, &request)));
    assert_eq!(key.id_of_parts(&["bearer x"]), Some(KeyId::of("Bearer x")));
    assert_eq!(key.id_of_parts(&["x", "y", "z"]), None);

    let key = header("missing").or(peer().ipv6_prefix(64).unwrap());
    assert_eq!(key.id_of_ip(ip("2001:db8::2")), id(&key, &request));
    assert_eq!(key.id_of_text("2001:db8::2"), id(&key, &request));
    assert_ne!(key.id_of_text("2001:db8:0:1::2"), id(&key, &request));
    assert_eq!(key.id_of_text("::ffff:192.0.2.1"), key.id_of_ip(ip("192.0.2.1")));
    assert_eq!(header("a").id_of_ip(ip("192.0.2.1")), KeyId::of("192.0.2.1"));
}

/// Shared stores hold these. A change would give every client a fresh quota during a deploy.
#[test]
fn ids_never_change() {
    let bits = |key: Key, request| format!("{:032x}", id(&key, &request).to_bits());
    let peer = || Key::from(ClientIp::peer());
    let keyed = || request_from("192.0.2.1", &["x-api-key: abc"]);
    let numbered = Request::builder().extension(7u32).body(()).unwrap();
    assert_eq!(
        [
            bits(peer(), keyed()),
            bits(peer(), request_from("2001:db8:0:1ff::1", &[])),
            bits(header("x-api-key"), keyed()),
            bits(Key::host(), to("https://api.example/")),
            bits(Key::extension::<u32>(), numbered),
            bits(peer().and(header("x-api-key")), keyed()),
        ],
        [
            "00000000000000000000ffffc0000201",
            "20010db8000001000000000000000000",
            "7429c478960b23ca4ffd3ae6d640ec97",
            "d6f18f3a965a24fcb8614857b40bc0bb",
            "ff320387671da97dabfc315875651612",
            "7a9ae484a069381d5889aebbd0596cc8",
        ]
    );
}
