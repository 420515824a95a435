//! What a wrong file is told.

use config::FileFormat;
use serde_json::{Value, json};
use tower_weir::*;

use crate::files::{Settings, through_config};

/// The sample, with `value` put at `path`.
fn sample_with(path: &str, value: Value) -> Value {
    let mut sample: Value = serde_json::from_str(include_str!("data/settings.json")).unwrap();
    *path.split('.').fold(&mut sample, |table, name| &mut table[name]) = value;
    sample
}

#[track_caller]
fn assert_every_loader_says(sample: &Value, expected: &str) {
    let (toml, yaml) = (toml::to_string(sample).unwrap(), serde_norway::to_string(sample).unwrap());
    for message in [
        toml::from_str::<Settings>(&toml).unwrap_err().message().to_owned(),
        serde_json::from_str::<Settings>(&sample.to_string()).unwrap_err().to_string(),
        serde_norway::from_str::<Settings>(&yaml).unwrap_err().to_string(),
        through_config::<Settings>(&toml, FileFormat::Toml).unwrap_err(),
    ] {
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn an_unknown_field_is_named_at_any_depth() {
    let api = ["api", "api.key.client_ip", "api.tiers.pro", "api.and.daily"];
    for table in api.into_iter().chain(["client", "client.limit", "client.retry", "client.breaker"])
    {
        let sample = sample_with(&format!("{table}.brust"), json!(5));
        assert_every_loader_says(&sample, "unknown field `brust`");
    }
}

#[test]
fn an_unclear_value_is_shown_a_right_form() {
    for (path, value, advice) in [
        ("api.rate", json!(100), "a count and a period, such as"),
        ("api.rate", json!("100"), "such as `5/s`"),
        ("api.tiers.pro.rate", json!("1,5/s"), "`1.5/s` or `1_500/s`"),
        ("api.max_wait", json!(30), "with a unit, such as \"250ms\""),
        ("api.max_wait", json!(-1), "with a unit, such as \"250ms\""),
        ("client.attempt_timeout", json!(1.5), "with a unit, such as \"250ms\""),
        ("client.retry.deadline", json!("30"), "with a unit, such as \"250ms\""),
        ("client.retry.backoff_cap", json!("1,5s"), "\"1.5s\""),
        ("client.breaker.open_for", json!("5M"), "minutes or months"),
        ("client.breaker.window", json!("1H 30M"), "minutes or months"),
        ("client.retry.jitter", json!("some"), "expected one of `full`, `equal`"),
        ("client.retry.key", json!("address"), "expected one of `global`, `ip`"),
    ] {
        assert_every_loader_says(&sample_with(path, value), advice);
    }
}

#[test]
fn a_file_is_checked_as_a_builder_is_and_told_the_whole_path() {
    for (path, value) in [
        ("api.burst", json!(0)),
        ("api.tiers.pro.burst", json!(0)),
        ("api.and.daily.burst", json!(0)),
        ("client.attempt_timeout", json!("0s")),
        ("client.limit.max_keys", json!(0)),
        ("client.retry.max_keys", json!(0)),
        ("client.breaker.max_keys", json!(0)),
        ("client.breaker.failure_ratio", json!(40)),
    ] {
        let Settings { api, client } = serde_json::from_value(sample_with(path, value)).unwrap();
        let api = BurstBucketLayer::inbound_from(api).tier_by(|_| None).build().err();
        let error = api.or(OutboundLayer::builder().config(client).build().err()).expect(path);
        let setting = path.split_once('.').unwrap().1;
        assert!(error.to_string().starts_with(&format!("`{setting}` is ")), "{error}");
        assert_eq!(format!("{error:?}"), error.to_string());
    }
}

#[test]
fn a_key_in_both_the_file_and_the_code_is_refused_by_every_part() {
    for (part, rest) in [("retry", ""), ("breaker", ""), ("limit", "rate = '1/s'")] {
        let config = toml::from_str(&format!("[{part}]\nkey = 'host'\n{rest}")).unwrap();
        let error = OutboundLayer::builder().config(config).key(Key::global()).build().unwrap_err();
        let expected = "is Host, but it must be left out, as the code sets the key too";
        assert_eq!(error.to_string(), format!("`{part}.key` {expected}"));
    }
}
