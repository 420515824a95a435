//! Replacing the rules of a running layer.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower_weir_core::Rate;
use tower_weir_rate_limit::RateLimitLayer;
use tower_weir_rules::{RulesConfig, RulesLayer};

use crate::support::{admitted, config, layer, send};

#[tokio::test(start_paused = true)]
async fn usage_follows_a_rule_s_name() {
    let layer = layer(&[
        "name = 'kept', path = '/a', limit.rate = '5/hour'",
        "name = 'renamed', path = '/b', limit.rate = '5/hour'",
        "name = 'removed', path = '/c', limit.rate = '5/hour'",
    ]);
    for path in ["GET /a", "GET /b", "GET /c"] {
        assert_eq!(admitted(&layer, path).await, 5);
    }
    let next = config(&[
        "name = 'new', path = '/b', limit.rate = '5/hour'",
        "name = 'kept', path = '/moved', limit.rate = '8/hour', concurrency.max_in_flight = 1",
    ]);
    layer.handle().apply(&next).unwrap();
    assert_eq!(layer.handle().config(), next);
    for (path, expected) in [("GET /moved", 3), ("GET /a", 20), ("GET /b", 5), ("GET /c", 20)] {
        assert_eq!(admitted(&layer, path).await, expected, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn one_bad_rule_or_a_mere_check_changes_nothing() {
    let old =
        ["name = 'a', path = '/a', limit.rate = '5/hour'", "name = 'b', limit.rate = '5/hour'"];
    let (layer, raised) = (layer(&old), "name = 'a', path = '/a', limit.rate = '9/hour'");
    for (bad, expected) in [
        ("name = 'b', limit = { rate = '5/hour', burst = 0 }", "`rules.b.limit.burst` is 0"),
        (
            "name = 'b', limit = { rate = '5/hour', max_keys = 500 }",
            "`rules.b.limit.max_keys` is 500",
        ),
        ("name = 'b', path = '/a', exempt = true", "`rules` is in an order"),
    ] {
        let error = layer.handle().apply(&config(&[raised, bad])).unwrap_err().to_string();
        assert!(error.starts_with(expected), "{error}");
    }
    layer.handle().check(&config(&[raised])).unwrap();
    assert_eq!(layer.handle().config(), config(&old));
    assert_eq!((admitted(&layer, "GET /a").await, admitted(&layer, "GET /b").await), (5, 5));
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_is_enforced_with_the_usage_that_it_saw() {
    let layer = layer(&["name = 'a', limit.rate = '5/hour', observe_only = true"]);
    send(&layer, "GET /").await;
    layer.handle().apply(&config(&["name = 'a', limit.rate = '5/hour'"])).unwrap();
    assert_eq!(admitted(&layer, "GET /").await, 4);
}

#[tokio::test(start_paused = true)]
async fn a_limit_starts_afresh_only_under_another_key_or_algorithm() {
    let layer = layer(&["name = 'a', key = 'ip', limit.rate = '5/hour'"]);
    assert_eq!(admitted(&layer, "GET /").await, 5);
    for (next, expected) in [
        ("key.client_ip.trusted_proxies = ['10.0.0.0/8'], limit.rate = '5/hour'", 0),
        ("key.header = 'x-key', limit.rate = '5/hour'", 5),
        ("key.header = 'x-key', limit = { rate = '5/hour', burst = 3 }", 3),
    ] {
        layer.handle().apply(&config(&[&format!("name = 'a', {next}")])).unwrap();
        assert_eq!(admitted(&layer, "GET /").await, expected, "{next}");
    }
}

#[tokio::test(start_paused = true)]
async fn bans_slots_and_limits_from_code_outlast_a_reload() {
    let rules = |rate| {
        config(&[
            &format!(
                "name = 'login', path = '/login', key = 'ip', limit = {{ rate = '{rate}', ban = {{ after = '3/min', duration = '1h' }} }}"
            ),
            "name = 'export', path = '/export', concurrency.max_in_flight = 1",
            &format!("name = 'api', limit.rate = '{rate}'"),
        ])
    };
    let daily = || RateLimitLayer::limit(Rate::per_day(4));
    let builder =
        RulesLayer::builder(rules("1/min")).limit("api", move |it| it.and("daily", daily()));
    let layer = builder.build().unwrap();
    assert_eq!((admitted(&layer, "GET /login").await, admitted(&layer, "GET /").await), (1, 1));
    let _held = send(&layer, "GET /export").await;

    layer.handle().apply(&rules("100/min")).unwrap();
    for (path, expected) in [("GET /login", 0), ("GET /export", 0), ("GET /", 3)] {
        assert_eq!(admitted(&layer, path).await, expected, "{path}");
    }
    assert_eq!(layer.handle().limit("login").unwrap().bans().len(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_request_finishes_after_its_rule_is_removed() {
    let layer = layer(&["name = 'a', limit = { rate = '1/min', burst = 1, max_wait = '1h' }"]);
    let start = Instant::now();
    send(&layer, "GET /").await;
    let (waited, ()) = tokio::join!(send(&layer, "GET /"), async {
        sleep(Duration::from_secs(1)).await;
        layer.handle().apply(&RulesConfig::default()).unwrap();
    });
    assert_eq!((waited.status().as_u16(), start.elapsed().as_secs()), (200, 60));
}

#[test]
fn rules_read_back_from_each_format() {
    let mut rules = config(&[
        "name = 'a', method = 'GET', path = ['/a', '/b'], host = 'a.example', header.x-a = '*', limit = 'b', cost = 2",
        "name = 'b', key.header = 'x-key', limit.rate = '5/min', concurrency.max_in_flight = 2",
    ]);
    rules.key = Some(tower_weir_core::KeyConfig::Ip);
    assert_eq!(rules, toml::from_str(&toml::to_string(&rules).unwrap()).unwrap());
    assert_eq!(rules, serde_json::from_str(&serde_json::to_string(&rules).unwrap()).unwrap());
    assert_eq!(rules, serde_norway::from_str(&serde_norway::to_string(&rules).unwrap()).unwrap());
}
