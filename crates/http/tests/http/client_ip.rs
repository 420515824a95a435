use std::net::{IpAddr, Ipv4Addr};

use http::{HeaderValue, Request};
use proptest::prelude::*;
use tower_weir_core::KeyId;
use tower_weir_http::internal::KeyIds;
use tower_weir_http::{ClientIp, Key};

use crate::support::{ip, request, request_from, seeded};

const PROXY: &str = "10.0.0.1";

fn behind() -> ClientIp {
    ClientIp::behind(["10.0.0.0/8"]).unwrap()
}

fn found(client: &ClientIp, request: &Request<()>) -> Option<IpAddr> {
    client.address(&request.into())
}

#[track_caller]
fn assert_client(client: &ClientIp, lines: &[&str], expected: &str) {
    assert_eq!(found(client, &request_from(PROXY, lines)), Some(ip(expected)), "{lines:?}");
}

fn id(client: &ClientIp, peer: &str) -> KeyId {
    Key::from(client.clone()).id(&(&request_from(peer, &[])).into()).unwrap()
}

#[test]
fn headers_from_an_untrusted_peer_are_ignored() {
    let forged = ["x-forwarded-for: 192.0.2.1", "x-real-ip: 192.0.2.2", "forwarded: for=192.0.2.3"];
    let named = behind().header("x-real-ip").unwrap();
    for client in [ClientIp::peer(), behind(), behind().forwarded().unwrap(), named] {
        assert_eq!(found(&client, &request_from("203.0.113.7", &forged)), Some(ip("203.0.113.7")));
        assert_eq!(found(&client, &request(&forged)), None);
    }
}

#[test]
fn the_client_is_the_first_untrusted_address_from_the_right() {
    let client = behind();
    assert_client(&client, &["x-forwarded-for: 192.0.2.9, 203.0.113.7, 10.0.0.2"], "203.0.113.7");
    assert_client(&client, &["x-forwarded-for: 10.0.0.9,203.0.113.7,\t10.0.0.2 "], "203.0.113.7");
    assert_client(&client, &["x-forwarded-for: 10.0.0.3, 10.0.0.2"], "10.0.0.3");
    assert_client(&client, &[], PROXY);
}

#[test]
fn several_lines_are_one_chain() {
    let lines = ["x-forwarded-for: 192.0.2.9", "x-forwarded-for: 203.0.113.7"];
    assert_client(&behind(), &lines, "203.0.113.7");
    let lines = ["x-forwarded-for: 192.0.2.9, 203.0.113.7", "x-forwarded-for: 10.0.0.2"];
    assert_client(&behind(), &lines, "203.0.113.7");
}

#[test]
fn only_the_chosen_header_is_read() {
    let lines = ["x-forwarded-for: 192.0.2.1", "forwarded: for=192.0.2.2", "x-real-ip: 192.0.2.3"];
    assert_client(&behind(), &lines, "192.0.2.1");
    assert_client(&behind().forwarded().unwrap(), &lines, "192.0.2.2");
    assert_client(&behind().header("X-Real-IP").unwrap(), &lines, "192.0.2.3");
    assert_client(&behind().header("CF-Connecting-IP").unwrap(), &lines, PROXY);
}

#[test]
fn ports_brackets_and_zones_are_dropped() {
    for (entry, expected) in [
        ("203.0.113.7:1111", "203.0.113.7"),
        ("203.0.113.7:_hidden", "203.0.113.7"),
        ("2001:db8::7", "2001:db8::7"),
        ("2001:DB8::7:80", "2001:db8::7:80"),
        ("[2001:db8::7]", "2001:db8::7"),
        ("[2001:db8::7]:8080", "2001:db8::7"),
        ("2001:db8::7:54321", "2001:db8::7"),
        ("2001:db8:1:2:3:4:5:6:80", "2001:db8:1:2:3:4:5:6"),
        ("fe80::7%eth0", "fe80::7"),
        ("[fe80::7%eth0]:443", "fe80::7"),
        ("[::ffff:203.0.113.7]:80", "203.0.113.7"),
    ] {
        assert_client(&behind(), &[&format!("x-forwarded-for: {entry}")], expected);
        let forwarded = behind().forwarded().unwrap();
        assert_client(&forwarded, &[&format!("forwarded: For=\"{entry}\"")], expected);
    }
}

#[test]
fn junk_falls_back_to_the_trusted_hop_and_never_further_left() {
    for junk in ["", "unknown", "_gazonk", "1.2.3", "1.2.3.4:http", "1.2.3.4:65536", "[::1", "é"] {
        let line = format!("x-forwarded-for: 192.0.2.9, {junk}, 10.0.0.2");
        assert_client(&behind(), &[&line], "10.0.0.2");
        let line = format!("forwarded: for=192.0.2.9, for=\"{junk}\"");
        assert_client(&behind().forwarded().unwrap(), &[&line], PROXY);
    }
}

#[test]
fn forwarded_respects_quotes() {
    let client = behind().forwarded().unwrap();
    for (line, expected) in [
        (r#"for=192.0.2.9, proto=https; for=203.0.113.7;by=10.0.0.1"#, "203.0.113.7"),
        (r#"for=203.0.113.7, for=10.0.0.2"#, "203.0.113.7"),
        (r#"for=203.0.113.7;host="a, for=192.0.2.9""#, "203.0.113.7"),
        (r#"host="a;for=192.0.2.9";for=203.0.113.7"#, "203.0.113.7"),
        (r#"host="a\", for=192.0.2.9;x=\"";for=203.0.113.7"#, "203.0.113.7"),
        (r#"for=192.0.2.9, host="a\\";for=203.0.113.7"#, "203.0.113.7"),
        (r#"for="192.0.2.9, for=203.0.113.7"#, "203.0.113.7"),
        (r#"for=192.0.2.9, proto=https"#, PROXY),
        (r#"for=192.0.2.9;for=203.0.113.7"#, PROXY),
        (r#"for=192.0.2.9;host=""#, PROXY),
    ] {
        assert_client(&client, &[&format!("forwarded: {line}")], expected);
    }
}

#[test]
fn a_named_header_holds_one_address() {
    let lines = ["x-real-ip: 192.0.2.9", "x-real-ip: 10.0.0.7"];
    assert_client(&behind().header("x-real-ip").unwrap(), &lines, "10.0.0.7");
    assert_client(&ClientIp::hops(2).unwrap().header("x-real-ip").unwrap(), &lines, "10.0.0.7");
}

#[test]
fn hops_count_entries_and_need_no_peer() {
    let chain = request(&["x-forwarded-for: 192.0.2.9, 203.0.113.7, unix:, 198.51.100.1"]);
    let at = |hops| found(&ClientIp::hops(hops).unwrap(), &chain);
    assert_eq!(at(1), Some(ip("198.51.100.1")));
    assert_eq!(at(2), Some(ip("198.51.100.1")), "junk gives the hop before it");
    assert_eq!(at(3), Some(ip("203.0.113.7")));
    assert_eq!(at(4), Some(ip("192.0.2.9")));

    let one = ClientIp::hops(1).unwrap();
    assert_client(&one, &[], PROXY);
    assert_eq!(found(&one, &request(&[])), None);
}

#[test]
fn only_a_bounded_tail_of_the_chain_is_read() {
    let chain = |proxies| format!("x-forwarded-for: 203.0.113.7{}", ", 10.0.0.2".repeat(proxies));
    assert_client(&behind(), &[&chain(31)], "203.0.113.7");
    assert_client(&behind(), &[&chain(32)], "10.0.0.2");

    let padded = |length: usize| format!("x-forwarded-for: {:>length$}", "203.0.113.7");
    assert_client(&behind(), &[&padded(1024)], "203.0.113.7");
    assert_client(&behind(), &[&padded(1025)], PROXY);
    let lines = ["x-forwarded-for: 192.0.2.9", &padded(1025)];
    assert_client(&ClientIp::hops(2).unwrap(), &lines, PROXY);

    let long = format!("x-forwarded-for: {}, 203.0.113.7", "x".repeat(1 << 20));
    assert_client(&behind(), &[&long], "203.0.113.7");
}

#[test]
fn ipv6_clients_are_grouped_by_prefix() {
    let by = |bits| ClientIp::peer().ipv6_prefix(bits).unwrap();
    assert_eq!(id(&by(64), "2001:db8:0:1::1"), id(&by(64), "2001:db8:0:1::2"));
    assert_ne!(id(&by(64), "2001:db8:0:1::1"), id(&by(64), "2001:db8:0:2::1"));
    assert_ne!(id(&by(128), "2001:db8::2"), id(&by(128), "2001:db8::3"));

    let default = ClientIp::peer();
    assert_eq!(id(&default, "2001:db8:0:1::1"), id(&default, "2001:db8:0:ff::1"));
    assert_ne!(id(&default, "2001:db8:0:1::1"), id(&default, "2001:db8:0:100::1"));
}

#[test]
fn ipv4_inside_ipv6_is_the_ipv4_client() {
    let id = |peer| id(&ClientIp::peer(), peer);
    for same in ["::ffff:192.0.2.1", "::ffff:c000:201", "64:ff9b::192.0.2.1"] {
        assert_eq!(id(same), id("192.0.2.1"), "{same}");
    }
    for other in ["::ffff:192.0.2.2", "2001:db8::192.0.2.1", "::192.0.2.1"] {
        assert_ne!(id(other), id("192.0.2.1"), "{other}");
    }
}

#[test]
fn trust_holds_for_either_spelling_of_an_ipv4_proxy() {
    let lines = ["x-forwarded-for: 203.0.113.7, ::ffff:10.0.0.2"];
    for cidr in ["10.0.0.0/8", "::ffff:10.0.0.0/104", " 10.9.9.9/8 "] {
        let client = ClientIp::behind([cidr]).unwrap();
        let via = |peer| found(&client, &request_from(peer, &lines));
        assert_eq!(via("::ffff:10.0.0.1"), Some(ip("203.0.113.7")), "{cidr}");
        assert_eq!(via("10.255.255.255"), Some(ip("203.0.113.7")), "{cidr}");
        assert_eq!(via("11.0.0.0"), Some(ip("11.0.0.0")), "{cidr}");
    }
}

#[test]
fn an_allow_list_compares_the_whole_address() {
    let list = behind().within(["2001:db8::1", "192.0.2.0/24", "10.0.0.0/8"]).unwrap();
    let allows = |peer, lines: &[&str]| list.contains(&(&request_from(peer, lines)).into());
    assert!(allows("2001:db8::1", &[]));
    assert!(!allows("2001:db8::2", &[]));
    assert!(allows(PROXY, &[]));
    assert!(allows(PROXY, &["x-forwarded-for: 192.0.2.9"]));
    assert!(!allows(PROXY, &["x-forwarded-for: 192.0.2.9, 203.0.113.7"]));
    assert!(!allows("203.0.113.7", &["x-forwarded-for: 192.0.2.9"]));
    assert!(!allows(PROXY, &["x-forwarded-for: junk"]), "junk must not earn the proxy's exemption");
    assert!(!list.contains(&(&request(&[])).into()));
}

#[test]
fn bad_settings_are_refused_by_name() {
    for (result, setting) in [
        (ClientIp::behind(["10.0.0.0/33"]), "trusted_proxies"),
        (ClientIp::behind(["proxy.example"]), "trusted_proxies"),
        (ClientIp::behind([""; 0]), "trusted_proxies"),
        (ClientIp::behind(["10.0.0.0/8", "::/0"]), "trusted_proxies"),
        (ClientIp::behind(["0.0.0.0/1", "128.0.0.0/1"]), "trusted_proxies"),
        (ClientIp::hops(0), "hops"),
        (ClientIp::hops(33), "hops"),
        (ClientIp::peer().ipv6_prefix(0), "ipv6_prefix"),
        (ClientIp::peer().ipv6_prefix(129), "ipv6_prefix"),
        (ClientIp::peer().forwarded(), "header"),
        (behind().header("two words"), "header"),
    ] {
        assert_eq!(result.unwrap_err().setting(), setting);
    }
    assert_eq!(behind().within(["10.0.0"]).unwrap_err().setting(), "within");
}

#[cfg(all(feature = "axum", feature = "tonic"))]
#[test]
fn each_server_s_connect_info_gives_the_peer_and_a_real_one_beats_a_mock() {
    use axum::extract::connect_info::{ConnectInfo, MockConnectInfo};
    use tonic::transport::server::TcpConnectInfo;

    let socket = |text| std::net::SocketAddr::new(ip(text), 1);
    let mut request = request(&[]);
    request.extensions_mut().insert(MockConnectInfo(socket("192.0.2.1")));
    assert_eq!(found(&ClientIp::peer(), &request), Some(ip("192.0.2.1")));
    let remote_addr = Some(socket("192.0.2.2"));
    request.extensions_mut().insert(TcpConnectInfo { local_addr: None, remote_addr });
    assert_eq!(found(&ClientIp::peer(), &request), Some(ip("192.0.2.2")));
    request.extensions_mut().insert(ConnectInfo(socket("192.0.2.3")));
    assert_eq!(found(&ClientIp::peer(), &request), Some(ip("192.0.2.3")));
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn nothing_that_a_client_writes_changes_its_address(forged in r#"[for=",;\\ 0-9.:é\[\]]{0,40}"#) {
        for (client, name, entry) in [
            (behind(), "x-forwarded-for", "203.0.113.7"),
            (ClientIp::hops(1).unwrap(), "x-forwarded-for", "203.0.113.7"),
            (behind().forwarded().unwrap(), "forwarded", "for=\"203.0.113.7:80\";proto=http"),
        ] {
            let mut request = request_from(PROXY, &[]);
            let value = HeaderValue::from_bytes(format!("{forged}, {entry}").as_bytes()).unwrap();
            request.headers_mut().insert(name, value);
            prop_assert_eq!(found(&client, &request), Some(ip("203.0.113.7")));
        }
    }

    #[test]
    fn a_list_holds_exactly_what_one_of_its_networks_holds(
        networks in prop::collection::vec((any::<u8>(), 25..=32u32), 0..12),
        probe: u8,
    ) {
        let address = |last| Ipv4Addr::new(192, 0, 2, last);
        let cidrs = networks.iter().map(|(last, bits)| format!("{}/{bits}", address(*last)));
        let list = ClientIp::peer().within(cidrs.chain(["2001:db8::/32".into()])).unwrap();
        let expected = networks.iter().any(|(last, bits)| (last ^ probe) >> (32 - bits) == 0);
        let request = request_from(&address(probe).to_string(), &[]);
        prop_assert_eq!(list.contains(&(&request).into()), expected);
    }
}

#[test]
fn a_quote_means_nothing_outside_the_forwarded_header() {
    assert_client(
        &ClientIp::hops(2).unwrap(),
        &[r#"x-forwarded-for: 203.0.113.7, "x"#],
        "203.0.113.7",
    );
}

#[test]
fn a_network_that_is_wider_than_the_ipv4_range_in_it_stays_ipv6() {
    let list = ClientIp::peer().within(["64:ff9b::/32"]).unwrap();
    let allows = |peer| list.contains(&(&request_from(peer, &[])).into());
    assert_eq!(["64:ff9b:2::1", "192.0.2.1"].map(allows), [true, false]);
}
