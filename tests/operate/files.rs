//! The same settings in every format, through the usual crates.

use std::time::Duration;

use config::{Config, File, FileFormat};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tower_weir::*;

use crate::support::ms;

#[derive(Debug, PartialEq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Settings {
    pub(crate) api: LimiterConfig,
    pub(crate) client: OutboundConfig,
}

const TOML: &str = include_str!("data/settings.toml");
const JSON: &str = include_str!("data/settings.json");
const YAML: &str = include_str!("data/settings.yaml");

pub(crate) fn through_config<T: DeserializeOwned>(
    text: &str,
    format: FileFormat,
) -> Result<T, String> {
    let sources = Config::builder().add_source(File::from_str(text, format));
    sources.build().and_then(Config::try_deserialize).map_err(|error| error.to_string())
}

/// What the sample files say.
pub(crate) fn expected() -> Settings {
    let secs = Duration::from_secs;
    let mut daily = LimitConfig::new(Rate::per_day(1_000), Some(1_000));
    daily.every_call = true;
    daily.key = Some(KeyConfig::First(vec![KeyConfig::Header("x-api-key".into()), KeyConfig::Ip]));
    let mut everyone = LimitConfig::new(Rate::per_hour(5_000), Some(300));
    everyone.global = true;

    let mut api = LimiterConfig::new(Rate::per_minute(100), Some(20));
    (api.max_wait, api.max_waiters, api.max_keys) = (Some(ms(250)), 500, 50_000);
    (api.refuse_new_keys, api.observe_only, api.headers) = (true, true, QuotaHeaders::Ietf);
    api.key = Some(KeyConfig::ClientIp(ClientIpConfig {
        trusted_proxies: vec!["10.0.0.0/8".into()],
        hops: None,
        header: Some("x-real-ip".into()),
        ipv6_prefix: Some(64),
    }));
    api.allow = vec!["192.0.2.0/24".into(), "2001:db8::/32".into()];
    api.tiers.insert("pro".into(), TierConfig { rate: Rate::per_second(10), burst: Some(200) });
    api.and.extend([("daily".into(), daily), ("everyone".into(), everyone)]);

    let mut limit = LimiterConfig::new(Rate::new(1, secs(2)), None);
    (limit.fixed_rate, limit.max_pause) = (true, secs(120));
    let retry = RetryConfig {
        attempts: Some(4),
        backoff_base: ms(50),
        backoff_cap: secs(5),
        jitter: Jitter::Equal,
        budget: false,
        budget_ratio: 0.1,
        budget_floor: Rate::new(3, secs(10)),
        deadline: Some(secs(90)),
        seed: Some(7),
        max_retry_after: secs(20),
        repeat: Repeat::AlsoRefused,
        key: Some(KeyConfig::Global),
        max_keys: 100,
    };
    let breaker = BreakerConfig {
        failure_ratio: Some(0.5),
        min_calls: 20,
        window: secs(30),
        consecutive_failures: Some(8),
        slow_after: Some(secs(2)),
        slow_ratio: 0.75,
        hung_after: Some(secs(3)),
        open_for: secs(10),
        max_open_for: Some(secs(300)),
        open_jitter: 0.25,
        probes: 3,
        probe_ratio: 0.6,
        probe_timeout: secs(4),
        observe_only: true,
        key: Some(KeyConfig::Host),
        max_keys: 200,
    };
    let attempt_timeout = Some(ms(1_500));
    Settings { api, client: OutboundConfig { retry, breaker, limit: Some(limit), attempt_timeout } }
}

#[test]
fn every_setting_loads_from_every_format() {
    assert_eq!(toml::from_str::<Settings>(TOML).unwrap(), expected());
    assert_eq!(serde_json::from_str::<Settings>(JSON).unwrap(), expected());
    assert_eq!(serde_norway::from_str::<Settings>(YAML).unwrap(), expected());
    for (text, format) in
        [(TOML, FileFormat::Toml), (JSON, FileFormat::Json), (YAML, FileFormat::Yaml)]
    {
        assert_eq!(through_config(text, format), Ok(expected()), "{format:?}");
    }
}

#[test]
fn loaded_settings_are_the_ones_in_force() {
    let Settings { api, client } = expected();
    let limit = BurstBucketLayer::inbound_from(api.clone()).tier_by(|_| None).build().unwrap();
    assert_eq!(limit.handle().config(), api);
    let layer = OutboundLayer::builder().config(client.clone()).build().unwrap();
    assert_eq!(layer.handle().config(), client);
}

#[test]
fn written_settings_read_back_the_same() {
    let api = LimiterConfig::new(Rate::per_second(1), None);
    let mut odd = OutboundConfig::default();
    odd.retry.backoff_base = Duration::ZERO;
    odd.breaker.window = Duration::new(400 * 86_400 + 61, 1_001_001);
    for settings in [expected(), Settings { api, client: odd }] {
        let text = toml::to_string(&settings).unwrap();
        assert_eq!(toml::from_str::<Settings>(&text).unwrap(), settings);
        let text = serde_json::to_string(&settings).unwrap();
        assert_eq!(serde_json::from_str::<Settings>(&text).unwrap(), settings);
        let text = serde_norway::to_string(&settings).unwrap();
        assert_eq!(serde_norway::from_str::<Settings>(&text).unwrap(), settings);
    }
}

#[test]
fn what_a_file_leaves_out_keeps_its_default() {
    let loaded: Settings = toml::from_str("api.rate = '5/s'\nclient.retry = {}").unwrap();
    let api = LimiterConfig::new(Rate::per_second(5), None);
    assert_eq!(loaded, Settings { api, client: OutboundConfig::default() });
}

#[test]
fn durations_are_read_as_people_type_them() {
    let max_wait = |text| {
        let yaml = format!("rate: 5/s\nmax_wait: {text}");
        let toml = format!("rate = '5/s'\nmax_wait = {text}");
        let wait = serde_norway::from_str::<LimiterConfig>(&yaml).unwrap().max_wait;
        assert_eq!(toml::from_str::<LimiterConfig>(&toml).unwrap().max_wait, wait);
        wait.unwrap().as_millis()
    };
    let texts = ["0", "'0'", "'250MS'", "' 1.5 s '", "'2 Seconds'", "'5m'", "'1Min30s'", "'1h'"];
    assert_eq!(texts.map(max_wait), [0, 0, 250, 1_500, 2_000, 300_000, 90_000, 3_600_000]);
}

#[test]
fn words_are_read_in_any_case() {
    let mut typed = TOML.to_owned();
    for (word, as_typed) in
        [("ietf", "IETF"), ("ip", "IP"), ("equal", " Equal "), ("also_refused", "Also-Refused")]
    {
        assert!(typed.contains(&format!("{word:?}")));
        typed = typed.replace(&format!("{word:?}"), &format!("{as_typed:?}"));
    }
    assert_eq!(toml::from_str::<Settings>(&typed).unwrap(), expected());
    assert_eq!(through_config(&typed, FileFormat::Toml), Ok(expected()));
}

#[cfg(feature = "redis")]
#[test]
fn a_stores_settings_load_too() {
    let yaml = "url: redis://cache.test\ndeadline: 50ms\nwhen_down: REFUSE_ALL";
    let (url, when_down) = (Some("redis://cache.test".into()), WhenDown::RefuseAll);
    let expected = RedisConfig { url, deadline: ms(50), when_down, ..RedisConfig::default() };
    assert_eq!(serde_norway::from_str::<RedisConfig>(yaml).unwrap(), expected);
    assert_eq!(through_config(yaml, FileFormat::Yaml), Ok(expected));
}
