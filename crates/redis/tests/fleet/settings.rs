//! Settings are judged without a server or a runtime.

use tower_weir_redis::RedisConfig;

use super::*;

const URL: &str = "redis://user:hunter2@127.0.0.1:1/3";

#[test]
fn a_bad_setting_is_named_and_its_password_is_not() {
    let both =
        RedisConfig { url: Some(URL.into()), cluster: vec![URL.into()], ..Default::default() };
    let cases = [
        ("url", RedisStore::builder("")),
        ("url", RedisStore::builder("127.0.0.1:1")),
        ("url", RedisStore::builder("http://:hunter2@127.0.0.1:1")),
        ("url", RedisStore::builder("redis://user:hunter2/x@127.0.0.1:1")),
        ("url", RedisStore::builder("redis://user:x@hunter2#x@127.0.0.1:1")),
        ("url", RedisStore::builder("redis://user:x@hunter2?x@127.0.0.1:1")),
        ("url", RedisStore::builder("redis://:hunter2@127.0.0.1:1/zero")),
        ("url", RedisStore::from_config(RedisConfig::default())),
        ("url", RedisStore::from_config(both)),
        ("cluster", RedisStore::cluster([URL, "hunter2"])),
        ("cluster", RedisStore::cluster([URL, "redis://:other@127.0.0.1:2"])),
        ("sentinels", RedisStore::sentinel(["hunter2"], URL)),
        ("sentinels", RedisStore::sentinel([URL], "unix:///none?pass=hunter2")),
        ("prefix", RedisStore::builder(URL).prefix("")),
        ("prefix", RedisStore::builder(URL).prefix("{all}")),
        ("prefix", RedisStore::builder(URL).prefix("a b")),
        ("deadline", RedisStore::builder(URL).deadline(Duration::ZERO)),
        ("deadline", RedisStore::builder(URL).deadline(Duration::MAX)),
        ("max_pending", RedisStore::builder(URL).max_pending(0)),
        ("remember_refusals", RedisStore::builder(URL).remember_refusals(ms(3_600_001))),
    ];
    for (setting, builder) in cases {
        let error = builder.clone().build().unwrap_err();
        assert_eq!(error.setting(), setting, "{error}");
        let said = format!("{error} {error:?} {builder:?}");
        assert!(!said.contains("hunter2"), "{said}");
    }
}

#[test]
fn debug_shows_the_addresses_alone() {
    for builder in
        [RedisStore::builder(URL), RedisStore::cluster([URL]), RedisStore::sentinel([URL], URL)]
    {
        let said = format!("{:?}", builder.build().unwrap());
        assert!(said.contains("\"127.0.0.1:1\"") && !said.contains("hunter2"), "{said}");
    }
}

#[cfg(not(feature = "tls"))]
#[test]
fn a_tls_url_names_the_feature_that_it_needs() {
    let error = RedisStore::new("rediss://127.0.0.1:1").unwrap_err();
    assert!(error.to_string().contains("`redis-tls`"), "{error}");
}

#[cfg(feature = "serde")]
#[test]
fn settings_load_from_a_file_and_back() {
    let text = "url = 'redis://127.0.0.1:1'\ndeadline = '50ms'\nwhen_down = 'refuse_all'";
    let config: RedisConfig = toml::from_str(text).unwrap();
    let (url, when_down) = (Some("redis://127.0.0.1:1".into()), WhenDown::RefuseAll);
    assert_eq!(config, RedisConfig { url, deadline: ms(50), when_down, ..Default::default() });
    assert_eq!(toml::from_str(&toml::to_string(&config).unwrap()), Ok(config.clone()));
    RedisStore::from_config(config).build().unwrap();
    let error = toml::from_str::<RedisConfig>("dedline = '1s'").unwrap_err();
    assert!(error.to_string().contains("unknown field `dedline`"), "{error}");
}
