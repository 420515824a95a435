//! The manual's tables of defaults say what the code does.

use std::collections::BTreeSet;
use std::fmt::Debug;

use serde::Serialize;
use serde::de::DeserializeOwned;
use tower_weir::*;

/// Loads the table under `heading` as a file, after `required`. `elsewhere` have their own tables.
#[track_caller]
fn assert_documented<T>(heading: &str, required: &str, elsewhere: &[&str], default: T)
where
    T: Debug + PartialEq + Serialize + DeserializeOwned,
{
    let mut sections = include_str!("../../docs/defaults.md").split("\n## ");
    let section = sections.find(|section| section.starts_with(heading)).unwrap();
    let fields = serde_json::to_value(&default).unwrap();
    let (mut file, mut listed) = (required.to_owned(), BTreeSet::from_iter(elsewhere.to_vec()));
    for row in section.lines().filter_map(|line| line.strip_prefix("| `")) {
        let (setting, rest) = row.split_once("` | ").unwrap();
        listed.insert(setting);
        match rest.strip_prefix('`').and_then(|rest| rest.split_once('`')) {
            Some((value, _)) => file += &format!("\n{setting} = {value}"),
            None => assert_eq!(rest.starts_with("unset"), fields[setting].is_null(), "{setting}"),
        }
    }
    assert_eq!(listed, fields.as_object().unwrap().keys().map(String::as_str).collect());
    assert_eq!(toml::from_str::<T>(&file).unwrap(), default);
}

#[test]
fn the_manual_lists_every_setting_with_its_default() {
    let limiter = LimiterConfig::new(Rate::per_second(1), None);
    assert_documented("Limiters", "rate = '1/s'", &[], limiter);
    assert_documented("Breaker", "", &[], BreakerConfig::default());
    assert_documented("Retry", "", &[], RetryConfig::default());
    assert_documented("OutboundLayer", "", &["retry", "breaker"], OutboundConfig::default());
    #[cfg(feature = "redis")]
    assert_documented("Redis", "", &[], RedisConfig::default());
}
