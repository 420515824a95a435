use std::collections::BTreeSet;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::{FutureExt, StreamExt};
use metrics::set_default_local_recorder;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use tokio::time::sleep;
use tower::{Layer, ServiceExt};
use tower_weir::*;

use crate::support::*;

fn recorder() -> PrometheusRecorder {
    PrometheusBuilder::new().build_recorder()
}

/// The scraped samples whose names begin with `metric`, sorted.
fn samples(recorder: &PrometheusRecorder, metric: &str) -> Vec<String> {
    let page = recorder.handle().render();
    let lines = page.lines().filter(|line| line.starts_with(metric) && !line.contains("quantile"));
    BTreeSet::from_iter(lines.map(str::to_owned)).into_iter().collect()
}

/// The one sample of `metric`.
fn value(recorder: &PrometheusRecorder, metric: &str) -> f64 {
    let [sample] = &samples(recorder, metric)[..] else { panic!("not one sample of {metric}") };
    sample.rsplit_once(' ').unwrap().1.parse().unwrap()
}

#[tokio::test(start_paused = true)]
async fn every_event_is_measured_under_the_name_that_the_manual_gives() {
    let recorder = recorder();
    let _guard = set_default_local_recorder(&recorder);
    waiting_then_refused(nobody).await;
    observing(nobody);
    store_outage(nobody).await;
    outage(nobody).await;
    let expected = r#"
weir_admitted_total{layer="burst_bucket",name="billing"} 3
weir_admitted_total{layer="burst_bucket",name="burst_bucket"} 1
weir_admitted_total{layer="burst_bucket",name="fleet"} 6
weir_admitted_total{layer="rate_limit",name="jobs"} 2
weir_circuit_transitions_total{layer="circuit_breaker",name="billing",to="closed"} 1
weir_circuit_transitions_total{layer="circuit_breaker",name="billing",to="half_open"} 1
weir_circuit_transitions_total{layer="circuit_breaker",name="billing",to="open"} 1
weir_gave_up_total{layer="jitter_retry",name="billing",why="refused"} 1
weir_open_circuits{layer="circuit_breaker",name="billing"} 0
weir_refused_total{layer="burst_bucket",name="billing",reason="over_limit"} 0
weir_refused_total{layer="burst_bucket",name="fleet",reason="over_limit"} 0
weir_refused_total{layer="circuit_breaker",name="billing",reason="circuit_open"} 1
weir_refused_total{layer="rate_limit",name="jobs",limit="daily",reason="over_limit"} 1
weir_refused_total{layer="rate_limit",name="jobs",reason="over_limit"} 0
weir_retries_total{layer="jitter_retry",name="billing"} 2
weir_retry_delay_seconds_count{layer="jitter_retry",name="billing"} 2
weir_retry_delay_seconds_sum{layer="jitter_retry",name="billing"} 3
weir_store_down{layer="burst_bucket",name="fleet"} 0
weir_wait_seconds_count{layer="rate_limit",name="jobs"} 1
weir_wait_seconds_sum{layer="rate_limit",name="jobs"} 0.5
weir_waiters{layer="rate_limit",name="jobs"} 0
weir_would_refuse_total{layer="burst_bucket",name="burst_bucket",reason="over_limit"} 1"#;
    let mut scraped = samples(&recorder, "weir_");
    scraped.retain(|sample| !sample.starts_with("weir_keys"));
    assert_eq!(scraped, Vec::from_iter(expected.lines().skip(1)));

    let strict = RateLimitLayer::builder(Rate::per_hour(1)).key(|key: &String| key.clone());
    let key = strict.ban(Rate::per_hour(1), ms(9)).build().unwrap().handle().key("a");
    (0..2).for_each(|_| _ = key.try_acquire(1));
    assert_eq!(value(&recorder, "weir_bans_total"), 1.0);

    pushback(nobody).await;
    let pauses = value(&recorder, "weir_pause_seconds_count");
    assert_eq!(value(&recorder, "weir_pause_seconds_sum"), 2.0 * pauses);
    for direction in ["lowered", "raised"] {
        let labels = format!(r#"layer="rate_limit",name="search",direction="{direction}""#);
        assert!(value(&recorder, &format!("weir_rate_changes_total{{{labels}}}")) >= 1.0);
    }

    let adaptive = ConcurrencyLimitLayer::builder(100).adaptive().build().unwrap();
    let workers = tokio::sync::Semaphore::new(4);
    let work = async || {
        let _worker = workers.acquire().await;
        tokio::time::sleep(ms(10)).map(Ok::<_, ()>).await
    };
    let mut calls =
        futures_util::stream::repeat_with(|| adaptive.run(work)).take(3_000).buffer_unordered(80);
    while calls.next().await.is_some() {}
    assert!((2.0..=100.0).contains(&value(&recorder, "weir_concurrency_limit")));

    let page = recorder.handle().render();
    let mut served = BTreeSet::new();
    for declared in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")) {
        let (name, kind) = declared.split_once(' ').unwrap();
        assert_eq!(name.ends_with("_total"), kind == "counter", "{name}");
        assert_eq!(name.ends_with("_seconds"), kind == "summary", "{name}");
        assert!(page.contains(&format!("# HELP {name} ")), "{name}");
        served.insert(name);
    }
    let rows = include_str!("../../docs/operating.md").lines();
    let listed = rows.filter(|row| row.starts_with("| `weir_")).map(|row| row.split('`').nth(1));
    assert_eq!(served, listed.flatten().collect());
}

#[tokio::test(start_paused = true)]
async fn a_thousand_hosts_add_no_series() {
    let series = async |hosts: u32| {
        let recorder = recorder();
        let _guard = set_default_local_recorder(&recorder);
        let layer = OutboundLayer::builder()
            .breaker(CircuitBreakerLayer::outbound().consecutive_failures(2))
            .limit(RateLimitLayer::outbound(Rate::per_second(1)));
        let client = layer.build().unwrap().layer(answering(500));
        let calls = (0..hosts).map(|host| client.clone().oneshot(get(&format!("h{host}"))));
        futures_util::future::join_all(calls).await;
        assert_eq!(value(&recorder, "weir_open_circuits"), f64::from(hosts));
        let name = |sample: &String| sample.rsplit_once(' ').unwrap().0.to_owned();
        Vec::from_iter(samples(&recorder, "weir_").iter().map(name))
    };
    assert_eq!(series(1_000).await, series(1).await);
}

#[tokio::test(start_paused = true)]
async fn layers_of_one_name_add_up_and_a_dropped_one_takes_its_part_back() {
    let recorder = recorder();
    let _guard = set_default_local_recorder(&recorder);
    let builder = RateLimitLayer::builder(Rate::per_hour(1));
    let line_of = |waiters: usize| {
        let limit = builder.clone().build().unwrap().handle();
        limit.try_acquire(1).unwrap();
        let mut line = Vec::from_iter((0..waiters).map(|_| Box::pin(limit.acquire(1))));
        line.iter_mut().for_each(|waiter| assert!(waiter.now_or_never().is_none()));
        line
    };
    let (three, _two) = (line_of(3), line_of(2));
    assert_eq!(value(&recorder, "weir_waiters"), 5.0);
    drop(three);
    assert_eq!(value(&recorder, "weir_waiters"), 2.0);

    let store = Flaky::down("no route");
    let shared = || builder.clone().shared(store.clone(), "api").build().unwrap().handle();
    let (kept, dropped) = (shared(), shared());
    kept.acquire(1).await.unwrap();
    dropped.acquire(1).await.unwrap();
    assert_eq!(value(&recorder, "weir_store_down"), 2.0);
    drop(dropped);
    assert_eq!(value(&recorder, "weir_store_down"), 1.0);
    store.down.store(false, Relaxed);
    sleep(ms(1_000)).await;
    kept.acquire(1).await.unwrap();
    assert_eq!(value(&recorder, "weir_store_down"), 0.0);
}

#[tokio::test(start_paused = true)]
async fn a_forgotten_circuit_is_no_longer_counted_as_open() {
    let recorder = recorder();
    let _guard = set_default_local_recorder(&recorder);
    let breaker = CircuitBreakerLayer::outbound().consecutive_failures(1).max_keys(3);
    let breaker = breaker.build().unwrap();
    for host in ["a", "b", "c"] {
        breaker.layer(answering(500)).oneshot(get(host)).await.unwrap();
    }
    assert_eq!(value(&recorder, "weir_open_circuits"), 3.0);
    sleep(ms(60_000)).await;
    breaker.layer(answering(200)).oneshot(get("d")).await.unwrap();
    assert_eq!(value(&recorder, "weir_open_circuits"), 2.0);
}

#[tokio::test(start_paused = true)]
async fn the_count_of_keys_follows_traffic_within_a_second() {
    let recorder = recorder();
    let _guard = set_default_local_recorder(&recorder);
    let limit = RateLimitLayer::builder(Rate::per_hour(1)).key(|key: &String| key.clone());
    let limit = limit.build().unwrap().handle();
    ["a", "b", "c"].into_iter().for_each(|key| limit.key(key).try_acquire(1).unwrap());
    sleep(ms(1_000)).await;
    limit.key("a").try_acquire(1).unwrap_err();
    assert_eq!(value(&recorder, "weir_keys"), 3.0);
}

#[tokio::test(start_paused = true)]
async fn the_share_of_rejected_calls_can_be_drawn_from_the_start_for_each_limit_and_tier() {
    let recorder = recorder();
    let _guard = set_default_local_recorder(&recorder);
    let limit = BurstBucketLayer::inbound(Rate::per_hour(1), 2)
        .name("api")
        .key(Key::header("x-key").unwrap())
        .tier("pro", Rate::per_hour(1), 9)
        .tier_by(|request| request.headers.get("x-key")?.to_str().ok())
        .and("daily", RateLimitLayer::limit(Rate::per_day(4)));
    let server = limit.build().unwrap().layer(answering(200));
    let counts = || {
        let samples = [samples(&recorder, "weir_admitted"), samples(&recorder, "weir_refused")];
        samples.concat().join("\n").replace(r#"layer="burst_bucket",name="api""#, "..")
    };
    let expected = |[free, pro, daily_pro, own]: [u32; 4]| {
        format!(
            r#"weir_admitted_total{{..,tier="pro"}} {pro}
weir_admitted_total{{..}} {free}
weir_refused_total{{..,limit="daily",reason="over_limit"}} 0
weir_refused_total{{..,limit="daily",tier="pro",reason="over_limit"}} {daily_pro}
weir_refused_total{{..,reason="over_limit"}} {own}
weir_refused_total{{..,tier="pro",reason="over_limit"}} 0"#
        )
    };
    assert_eq!(counts(), expected([0; 4]));
    for key in ["free", "pro"].repeat(5) {
        let request = http::Request::get("/").header("x-key", key).body(()).unwrap();
        server.clone().oneshot(request).await.unwrap();
    }
    assert_eq!(counts(), expected([2, 4, 1, 3]));
}

#[tokio::test(start_paused = true)]
async fn under_load_admitted_calls_are_counted_in_batches_and_none_is_lost() {
    let recorder = recorder();
    let _guard = set_default_local_recorder(&recorder);
    let limit = BurstBucketLayer::builder(Rate::per_hour(1), 99_999).build().unwrap().handle();
    let admit = |calls| (0..calls).for_each(|_| limit.try_acquire(1).unwrap());
    admit(5_000);
    assert_eq!(value(&recorder, "weir_admitted_total"), 4_992.0);
    sleep(ms(1_000)).await;
    admit(1);
    assert_eq!(value(&recorder, "weir_admitted_total"), 5_001.0);
    admit(2_000);
    drop(limit);
    assert_eq!(value(&recorder, "weir_admitted_total"), 7_001.0);
}

#[test]
fn a_name_stays_inside_its_label() {
    let recorder = recorder();
    let _guard = set_default_local_recorder(&recorder);
    let limit = RateLimitLayer::builder(Rate::per_hour(1)).name("x\"} 9\nweir_refused_total{a=\"");
    limit.build().unwrap().handle().try_acquire(2).unwrap_err();
    let labels = r#"layer="rate_limit",name="x\"} 9\nweir_refused_total{a=\"""#;
    let series = |(reason, n)| format!(r#"weir_refused_total{{{labels},reason="{reason}"}} {n}"#);
    let expected = [("cost_too_high", 1), ("over_limit", 0)].map(series);
    assert_eq!(samples(&recorder, "weir_refused"), expected);
}
