use futures_util::FutureExt;
use serde_json::{json, to_value};
use tower::{Layer, ServiceExt};
use tower_weir::*;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_limiter_shows_its_tokens_and_its_line() {
    let limit = BurstBucketLayer::builder(Rate::per_minute(1), 5)
        .and("daily", RateLimitLayer::limit(Rate::per_day(100)));
    let limit = limit.name("jobs").build().unwrap().handle();
    limit.try_acquire(3).unwrap();
    let mut waiter = Box::pin(limit.acquire(4));
    assert!(waiter.as_mut().now_or_never().is_none());

    let expected = json!({
        "name": "jobs", "rate": "1/min", "tokens": 2, "waiters": 1, "keys": 0,
        "store_down": null, "slowed_hosts": [],
        "limits": [
            { "limit": null, "tier": null, "rate": "1/min", "capacity": 5, "tokens": 2, "keys": 0 },
            { "limit": "daily", "tier": null, "rate": "100/day", "capacity": 100, "tokens": 97, "keys": 0 },
        ],
    });
    assert_eq!(to_value(limit.snapshot()).unwrap(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_client_shows_each_hosts_circuit_budget_and_pace() {
    let layer = OutboundLayer::builder()
        .retry(JitterRetryLayer::outbound().attempts(2).backoff(ms(0), ms(0)))
        .breaker(CircuitBreakerLayer::outbound().consecutive_failures(2))
        .limit(BurstBucketLayer::outbound(Rate::per_second(10), 10));
    let layer = layer.name("billing").build().unwrap();
    layer.layer(answering(500)).oneshot(get("user:secret@down.test")).await.unwrap();

    let state = to_value(layer.handle().snapshot()).unwrap();
    let circuit = json!({
        "host": "down.test", "state": "open", "forced": false,
        "calls": 2, "failures": 2, "slow_calls": 0, "retry_after": "5s",
    });
    assert_eq!(
        state["breaker"],
        json!({ "name": "billing", "state": "open", "circuits": [circuit] })
    );
    let budgets = json!([{ "host": "down.test", "available": 9 }]);
    assert_eq!(
        state["retry"],
        json!({ "name": "billing", "retries": 1, "gave_up": 1, "budgets": budgets })
    );
    assert_eq!(state["limit"]["keys"], 1);

    for _ in 0..3 {
        layer.layer(answering(429)).oneshot(get("busy.test")).await.unwrap();
    }
    let snapshot = layer.handle().snapshot();
    let slowed = &to_value(&snapshot).unwrap()["limit"]["slowed_hosts"][0];
    assert_eq!(slowed["host"], "busy.test");
    assert!(slowed["per_second"].as_f64().unwrap() < 10.0);
    assert!(toml::to_string(&snapshot).unwrap().contains("busy.test"));
    assert!(serde_norway::to_string(&snapshot).unwrap().contains("busy.test"));
}

#[tokio::test(start_paused = true)]
async fn keys_are_counted_and_never_shown() {
    let layer = OutboundLayer::builder()
        .key(Key::header("x-api-key").unwrap())
        .limit(RateLimitLayer::outbound(Rate::per_hour(1)));
    let layer = layer.build().unwrap();
    for key in ["hunter2", "hunter3"] {
        let request = http::Request::post("http://a/").header("x-api-key", key).body(()).unwrap();
        layer.layer(answering(429)).oneshot(request).await.unwrap();
    }
    let state = to_value(layer.handle().snapshot()).unwrap();
    assert_eq!(state["limit"]["keys"], 2);
    assert!(!state.to_string().contains("hunter"));
}

#[tokio::test(start_paused = true)]
async fn a_shared_limiter_shows_whether_its_store_is_down() {
    let limit = RateLimitLayer::builder(Rate::per_second(1)).shared(Flaky::down("no route"), "api");
    let limit = limit.build().unwrap();
    assert_eq!(limit.handle().snapshot().store_down, Some(false));
    limit.layer(answering(200)).oneshot(get("a")).await.unwrap();
    assert_eq!(limit.handle().snapshot().store_down, Some(true));
}
