use std::process::Command;

use config::{Config, Environment};
use figment::Figment;
use figment::providers::Env;
use tower_weir::KeyConfig;

use crate::files::{Settings, expected};

const LISTS: [&str; 2] = ["api.allow", "api.key.client_ip.trusted_proxies"];

fn variables() -> impl Iterator<Item = (String, String)> {
    let pairs = include_str!("data/settings.env").lines().map(|line| line.split_once('=').unwrap());
    pairs.map(|(name, value)| (name.into(), value.into()))
}

fn as_in_the_variables() -> Settings {
    let mut settings = expected();
    settings.api.and.get_mut("daily").unwrap().key = Some(KeyConfig::Header("x-api-key".into()));
    settings
}

#[test]
fn every_setting_loads_through_the_config_crate() {
    let environment = Environment::with_prefix("WEIR").prefix_separator("_").separator("__");
    let environment = environment.try_parsing(true).list_separator(",");
    let environment = LISTS.into_iter().fold(environment, Environment::with_list_parse_key);
    let sources = Config::builder().add_source(environment.source(Some(variables().collect())));
    let loaded: Settings = sources.build().unwrap().try_deserialize().unwrap();
    assert_eq!(loaded, as_in_the_variables());
}

/// figment reads only the real environment, so the test runs again in a process that has one.
#[test]
fn every_setting_loads_through_figment() {
    if std::env::var_os("WEIR_API__RATE").is_some() {
        let loaded: Settings = Figment::from(Env::prefixed("WEIR_").split("__")).extract().unwrap();
        return assert_eq!(loaded, as_in_the_variables());
    }
    let in_brackets = |(name, value): (String, String)| {
        let is_list = LISTS.contains(&&*name["WEIR_".len()..].replace("__", ".").to_lowercase());
        (name, if is_list { format!("[{value}]") } else { value })
    };
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", "environment::every_setting_loads_through_figment"]);
    let said = again.env_clear().envs(variables().map(in_brackets)).output().unwrap().stdout;
    let said = String::from_utf8(said).unwrap();
    assert!(said.contains("ok. 1 passed"), "{said}");
}
