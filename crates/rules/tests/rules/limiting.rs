//! What a rule does to the requests that it matches.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use http::Response;
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_weir_core::{Rate, Rejection};
use tower_weir_http::Key;
use tower_weir_rules::RulesLayer;

use crate::support::{admitted, config, layer, ok, rejected_by, request, send};

#[tokio::test(start_paused = true)]
async fn a_key_comes_from_the_limit_the_rule_the_code_or_the_file() {
    let mut config = config(&[
        "name = 'limit', path = '/limit', key.header = 'x-rule', limit = { rate = '1/hour', key.header = 'x-limit' }",
        "name = 'rule', path = '/rule', key.header = 'x-rule', limit.rate = '1/hour'",
        "name = 'code', path = '/code', limit.rate = '1/hour'",
        "name = 'file', limit.rate = '1/hour'",
    ]);
    config.key = Some(tower_weir_core::KeyConfig::Header("x-file".into()));
    let layer =
        RulesLayer::builder(config).key("code", Key::header("x-code").unwrap()).build().unwrap();
    for name in ["limit", "rule", "code", "file"] {
        for value in ["a", "b"] {
            assert_eq!(
                admitted(&layer, &format!("GET /{name} | x-{name}: {value}")).await,
                1,
                "{name}"
            );
        }
    }
}

#[tokio::test(start_paused = true)]
async fn rules_that_share_a_limit_charge_it_their_own_costs() {
    let layer = layer(&[
        "name = 'export', path = '/export', limit = 'api', cost = 4",
        "name = 'api', limit = { rate = '1/hour', burst = 15 }",
    ]);
    // This spelling matches both, and is charged once.
    assert_eq!(send(&layer, "GET /export/").await.headers()["x-ratelimit-remaining"], "11");
    assert_eq!(admitted(&layer, "GET /export").await, 2);
    assert_eq!(admitted(&layer, "GET /other").await, 3);
    assert_eq!(rejected_by(&layer, "GET /export").await.unwrap(), "api");
}

#[tokio::test(start_paused = true)]
async fn a_request_that_one_of_its_rules_rejects_costs_the_others_nothing() {
    let layer = layer(&[
        "name = 'login', path = '/login', limit.rate = '5/hour'",
        "name = 'rest', limit.rate = '2/hour'",
    ]);
    assert_eq!(admitted(&layer, "GET //login").await, 2);
    assert_eq!(admitted(&layer, "GET /login").await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_dry_run_reports_by_its_name_and_shows_nothing() {
    let rules = config(&["name = 'trial', limit.rate = '3/hour', observe_only = true"]);
    let events = Arc::new(Mutex::new(Vec::new()));
    let log = events.clone();
    let layer = RulesLayer::builder(rules).name("edge").on_event(move |event| {
        log.lock().unwrap().push(format!("{} {:?}", event.name, event.rule))
    });
    let layer = layer.build().unwrap();
    assert_eq!(admitted(&layer, "GET /").await, 20);
    assert_eq!(*events.lock().unwrap(), [r#"edge Some("trial")"#; 17]);
    assert!(send(&layer, "GET /").await.headers().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_slot_is_held_by_the_body_and_a_request_without_one_spends_no_quota() {
    let layer = layer(&["name = 'export', limit.rate = '3/hour', concurrency.max_in_flight = 2"]);
    let held = [send(&layer, "GET /").await, send(&layer, "GET /").await];
    assert_eq!(admitted(&layer, "GET /").await, 0);
    assert_eq!(rejected_by(&layer, "GET /").await.unwrap(), "export");
    drop(held);
    assert_eq!(admitted(&layer, "GET /").await, 1);
}

#[tokio::test(start_paused = true)]
async fn waiting_calls_leave_in_order_through_a_service_that_needs_readiness() {
    let layer = layer(&[
        "name = 'trial', limit.rate = '1/hour', observe_only = true",
        "name = 'slow', limit = { rate = '1/s', burst = 1, max_wait = '1min' }, concurrency.max_in_flight = 9",
    ]);
    let slow = service_fn(async |request| {
        sleep(Duration::from_millis(100)).await;
        ok(request).await
    });
    let mut service = ServiceBuilder::new().layer(&layer).concurrency_limit(1).service(slow);
    let (start, mut calls) = (Instant::now(), Vec::new());
    for _ in 0..4 {
        let call = service.ready().await.unwrap().call(request("GET /"));
        calls.push(tokio::spawn(
            call.map(move |it| (it.unwrap().status().as_u16(), start.elapsed().as_secs())),
        ));
    }
    let ends = Vec::from_iter(join_all(calls).await.into_iter().map(Result::unwrap));
    assert_eq!(ends, [(200, 0), (200, 1), (200, 2), (200, 3)]);
}

#[tokio::test(start_paused = true)]
async fn hooks_reach_one_rule_or_all() {
    let rules = config(&[
        "name = 'login', path = '/login', limit.rate = '1/hour'",
        "name = 'api', key.header = 'x-key', limit.rate = '1/hour'",
    ]);
    let layer = RulesLayer::builder(rules)
        .limit("login", |limit| limit.count_only(|status| status == 401))
        .limit("api", |limit| limit.rate_by(|_| Some(Rate::per_hour(7))))
        .every_limit(|_, limit| limit.exempt(|request| request.method == "OPTIONS"));
    let layer = layer.build().unwrap();
    assert_eq!(admitted(&layer, "POST /login").await, 20);
    assert_eq!(admitted(&layer, "GET / | x-key: k").await, 7);
    assert_eq!(admitted(&layer, "OPTIONS / | x-key: k").await, 20);
}

#[tokio::test(start_paused = true)]
async fn rejections_take_the_layer_s_form() {
    let rules = || RulesLayer::builder(config(&["name = 'login', limit.rate = '1/hour'"]));
    let json = rules().problem_json().build().unwrap().layer(service_fn(ok));
    let named = |why: Rejection| Ok(Response::new(why.rule().unwrap().to_owned()));
    let own = rules().on_reject(named).build().unwrap().layer(service_fn(ok));
    for is_rejected in [false, true] {
        let json = json.clone().oneshot(request("GET /")).await.unwrap().into_body().into_inner();
        assert_eq!(json.contains(r#""violated-policies":["login"]"#), is_rejected, "{json}");
        let own = own.clone().oneshot(request("GET /")).await.unwrap().into_body().into_inner();
        assert_eq!(own == "login", is_rejected);
    }
}

#[test]
fn an_admitted_request_allocates_nothing() {
    let layer = layer(&[
        "name = 'free', path = '/health', exempt = true",
        "name = 'pro', host = '*.example', header.x-plan = 'pro', key = 'ip', limit = { rate = '1000/s', burst = 1000, headers = 'none' }",
    ]);
    let mut service = layer.layer(service_fn(ok));
    for line in ["GET /health", "GET /users/7 | host: a.example | x-plan: pro"] {
        let mut call = |request| service.call(request).now_or_never().unwrap().unwrap().status();
        (0..10).for_each(|_| assert_eq!(call(request(line)), 200));
        let request = request(line);
        assert_eq!(
            allocation_counter::measure(|| assert_eq!(call(request), 200)).count_total,
            0,
            "{line}"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_name_in_any_script_stays_text() {
    let name = r#"вход "1""#;
    let layer =
        layer(&[&format!("name = '{name}', limit = {{ rate = '1/hour', headers = 'ietf' }}")]);
    assert_eq!(send(&layer, "GET /").await.headers().get_all("ratelimit").iter().count(), 1);
    assert_eq!(rejected_by(&layer, "GET /").await.unwrap(), name);
}
