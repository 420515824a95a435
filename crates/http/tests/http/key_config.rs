use serde::{Deserialize, Serialize};
use tower_weir_core::{ClientIpConfig, KeyConfig, KeyId, QuotaHeaders};
use tower_weir_http::internal::KeyIds;
use tower_weir_http::{ClientIp, Key};

use crate::support::request_from;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct File {
    key: KeyConfig,
}

fn load(key: &str) -> Result<File, toml::de::Error> {
    toml::from_str(&format!("key = {key}"))
}

#[test]
fn each_form_loads_round_trips_and_gives_its_key() {
    let lines = ["k: abc", "x-forwarded-for: 192.0.2.1, 192.0.2.2", "x-real-ip: 2001:db8:0:1::1"];
    let mut request = request_from("10.0.0.1", &lines);
    *request.uri_mut() = "https://api.example/".parse().unwrap();
    let address = |text| Key::from(ClientIp::peer().ipv6_prefix(128).unwrap()).id_of_text(text);

    for (text, expected) in [
        (r#""global""#, KeyId::GLOBAL),
        (r#""ip""#, address("10.0.0.1")),
        (r#""host""#, KeyId::of("https://api.example")),
        (r#"{ header = "K" }"#, KeyId::of("abc")),
        (r#"{ client_ip = {} }"#, address("10.0.0.1")),
        (r#"{ client_ip = { trusted_proxies = ["10.0.0.0/8"] } }"#, address("192.0.2.2")),
        (r#"{ client_ip = { hops = 2 } }"#, address("192.0.2.1")),
        (
            r#"{ client_ip = { hops = 1, header = "x-real-ip", ipv6_prefix = 64 } }"#,
            address("2001:db8:0:1::"),
        ),
        (r#"{ first = [{ header = "absent" }, "ip"] }"#, address("10.0.0.1")),
        (
            r#"{ all = ["ip", { header = "k" }] }"#,
            KeyId::of(&(address("10.0.0.1"), KeyId::of("abc"))),
        ),
    ] {
        let file = load(text).unwrap();
        assert_eq!(
            Key::try_from(&file.key).unwrap().id(&(&request).into()),
            Ok(expected),
            "{text}"
        );
        assert_eq!(toml::from_str::<File>(&toml::to_string(&file).unwrap()).unwrap(), file);
        let json = serde_json::to_string(&file).unwrap();
        assert_eq!(serde_json::from_str::<File>(&json).unwrap(), file);
    }
    assert_eq!(Key::try_from(&load(r#""route""#).unwrap().key).is_ok(), cfg!(feature = "axum"));
}

#[test]
fn a_misspelling_is_named() {
    for (text, named) in [
        (r#""address""#, "unknown variant `address`"),
        (r#"{ client_ip = { proxies = [] } }"#, "unknown field `proxies`"),
        (r#"{ header = "k", zone = "a" }"#, r#"unexpected "zone""#),
        ("5", "expected a key, such as"),
    ] {
        let error = load(text).unwrap_err();
        assert!(error.message().contains(named), "{error}");
    }
}

#[test]
fn settings_are_checked_as_the_builders_check_them() {
    let trusted_proxies = vec!["10.0.0.0/8".to_owned()];
    let both = ClientIpConfig { trusted_proxies, hops: Some(1), ..Default::default() };
    let untrusted = ClientIpConfig { header: Some("x-real-ip".into()), ..Default::default() };
    for (config, setting) in [
        (KeyConfig::ClientIp(both), "hops"),
        (KeyConfig::ClientIp(untrusted), "header"),
        (KeyConfig::All(vec![]), "key"),
        (KeyConfig::First(vec![KeyConfig::Ip, KeyConfig::Header(String::new())]), "header"),
    ] {
        assert_eq!(Key::try_from(&config).unwrap_err().setting(), setting);
    }
}

#[test]
fn header_styles_have_plain_names() {
    use QuotaHeaders::*;
    let names = r#"["x_rate_limit","ietf","ietf_draft6","ietf_draft7","ietf_draft12","none"]"#;
    let styles: Vec<QuotaHeaders> = serde_json::from_str(names).unwrap();
    assert_eq!(styles, [XRateLimit, Ietf, IetfDraft6, IetfDraft7, IetfDraft12, None]);
}
