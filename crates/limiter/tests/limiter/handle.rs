//! Permits without a service, and changes while running.

use std::net::IpAddr;
use std::sync::{Arc, OnceLock};

use tokio::time::{Instant, sleep};
use tower::{Layer, service_fn};
use tower_weir_limiter::{
    ClientIp, Key, KeyId, LimitConfig, LimiterConfig, LimiterHandle, Quota, Rate, Reason,
    TierConfig,
};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn permits_can_be_tried_or_waited_for() {
    let handle = BurstBucketLayer::builder(Rate::per_second(10), 5).build().unwrap().handle();
    let start = Instant::now();
    handle.try_acquire(4).unwrap();
    assert_eq!(handle.try_acquire(3).unwrap_err().retry_after(), Some(ms(200)));
    assert_eq!(handle.acquire(6).await.unwrap_err().reason(), Reason::CostTooHigh);
    drop(handle.acquire(1));
    handle.acquire(1).await.unwrap();
    handle.acquire(3).await.unwrap();
    assert_eq!(start.elapsed(), ms(300));
}

#[tokio::test(start_paused = true)]
async fn a_new_rate_gives_no_new_burst_and_waiters_follow_it() {
    let bucket = BurstBucketLayer::builder(Rate::per_second(10), 10).build().unwrap();
    let (service, backend) = over_backend(&bucket);
    let calls = offer(&service, 0..13).await;
    bucket.handle().set_rate(Rate::per_second(20)).unwrap();
    finish(calls).await;
    assert_eq!(backend.times()[9..], [0, 50, 100, 150]);

    let metronome = RateLimitLayer::builder(Rate::per_second(10)).build().unwrap();
    let (service, backend) = over_backend(&metronome);
    let calls = offer(&service, 0..4).await;
    metronome.handle().set_rate(Rate::per_second(20)).unwrap();
    finish(calls).await;
    assert_eq!(backend.times(), [0, 50, 100, 150]);
}

#[tokio::test(start_paused = true)]
async fn waiters_who_can_no_longer_make_it_are_refused_at_once() {
    let layer =
        BurstBucketLayer::builder(Rate::per_second(1), 1).max_wait(secs(5)).build().unwrap();
    let (start, (service, _)) = (Instant::now(), over_backend(&layer));
    let calls = offer(&service, 0..4).await;
    layer.handle().set_rate(Rate::per_minute(1)).unwrap();
    assert_eq!(finish(calls).await[1..], [Some(Reason::OverLimit); 3]);
    assert_eq!(start.elapsed(), ms(0));
}

#[tokio::test(start_paused = true)]
async fn every_key_keeps_its_usage_through_changes_of_rate_and_burst() {
    let builder = BurstBucketLayer::builder(Rate::per_hour(1), 5).key(|n: &u32| *n);
    let handle = builder.build().unwrap().handle();
    let key = |n: u32| handle.key(KeyId::of(&n));
    (0..1_000).for_each(|n| key(n).try_acquire(n % 5 + 1).unwrap());
    handle.set_burst(10).unwrap();
    handle.set_rate(Rate::per_minute(7)).unwrap();
    for n in 0..1_000 {
        assert_eq!(key(n).quota().await.unwrap().remaining, 9 - n % 5);
    }
    handle.set_burst(2).unwrap();
    assert!(key(4).try_acquire(1).unwrap_err().retry_after() > Some(secs(34)));
    assert_eq!(handle.snapshot().keys, 1_000);
    sleep(secs(60)).await;
    assert_eq!(handle.snapshot().keys, 0);
}

#[tokio::test(start_paused = true)]
async fn a_key_is_inspected_and_reset_by_the_name_that_people_know_it_by() {
    let per_key = BurstBucketLayer::limit(Rate::per_hour(1), 9).key(Key::header("x-key").unwrap());
    let layer = RateLimitLayer::inbound(Rate::per_minute(3))
        .per_ip()
        .and("key", per_key)
        .and("all", RateLimitLayer::limit(Rate::per_minute(100)).global())
        .build()
        .unwrap();
    let (server, handle) = (layer.layer(service_fn(handler)), layer.handle());
    assert_eq!(server.admits(5, || from(7).header("x-key", "k1")).await, 3);
    sleep(secs(10)).await;

    let spent = Quota { limit: 3, remaining: 0, reset: secs(50), window: secs(60) };
    assert_eq!(handle.key("203.0.113.7").quota().await.unwrap(), spent);
    handle.key(IpAddr::from([203, 0, 113, 7])).reset().await.unwrap();
    assert_eq!(handle.key("203.0.113.7").quota().await.unwrap().remaining, 3);

    let left = async |limit| {
        handle.key(&"k1".to_owned()).quota_of(limit).await.unwrap().map(|q| q.remaining)
    };
    assert_eq!(
        [left("key").await, left("all").await, left("other").await],
        [Some(6), Some(97), None]
    );
}

#[tokio::test(start_paused = true)]
async fn combinations_and_plain_keys_have_names_too() {
    let key = Key::header("x-key").unwrap().and(ClientIp::peer());
    let layer = RateLimitLayer::inbound(Rate::per_minute(3)).key(key).build().unwrap();
    layer.layer(service_fn(handler)).send(from(7).header("x-key", "k1")).await;
    assert_eq!(layer.handle().key(&["k1", "203.0.113.7"]).quota().await.unwrap().remaining, 2);

    let builder = RateLimitLayer::builder(Rate::per_minute(3)).key(|_: &u32| ("a", "b"));
    let layer = builder.build().unwrap();
    run(&over_backend(&layer).0, [0]).await;
    assert_eq!(layer.handle().key(&["a", "b"]).quota().await.unwrap().remaining, 2);
    assert_eq!(layer.handle().key("ab").quota().await.unwrap().remaining, 3);
}

#[tokio::test(start_paused = true)]
async fn a_reset_lets_the_line_move() {
    let layer = BurstBucketLayer::builder(Rate::per_hour(1), 1).build().unwrap();
    let (service, backend) = over_backend(&layer);
    let calls = offer(&service, 0..2).await;
    layer.handle().key(KeyId::GLOBAL).reset().await.unwrap();
    finish(calls).await;
    assert_eq!(backend.times(), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_configuration_applies_whole_or_not_at_all() {
    let mut config = LimiterConfig::new(Rate::per_hour(1), Some(2));
    config.and.insert("daily".into(), LimitConfig::new(Rate::per_day(1), Some(4)));
    config.observe_only = true;
    let handle = BurstBucketLayer::builder_from(config.clone()).build().unwrap().handle();
    handle.try_acquire(2).unwrap();

    config.burst = Some(5);
    config.observe_only = false;
    type Spoil = fn(&mut LimiterConfig);
    let spoilers: [(Spoil, &str); 6] = [
        (|c| c.and.get_mut("daily").unwrap().burst = Some(0), "`and.daily.burst` is 0"),
        (|c| c.and.get_mut("daily").unwrap().every_call = true, "`and.daily.every_call` is true"),
        (|c| c.and.clear(), "`and` is [], but it must be [\"daily\"] as it was built"),
        (|c| c.max_keys = 5, "`max_keys` is 5"),
        (|c| c.max_waiters = 0, "`max_waiters` is 0"),
        (
            |c| c.tiers = [("pro".into(), TierConfig { rate: c.rate, burst: c.burst })].into(),
            "`tiers`",
        ),
    ];
    let before = (handle.config(), handle.snapshot());
    for (spoil, message) in spoilers {
        let mut bad = config.clone();
        spoil(&mut bad);
        let error = handle.apply(&bad).unwrap_err();
        assert!(error.to_string().starts_with(message), "{error}");
        assert_eq!(handle.check(&bad), Err(error));
        assert_eq!((handle.config(), handle.snapshot()), before);
    }

    handle.apply(&config).unwrap();
    let tokens = Vec::from_iter(handle.snapshot().limits.iter().map(|limit| limit.tokens));
    assert_eq!((handle.config(), tokens), (config, vec![Some(3), Some(2)]));
    assert!(handle.try_acquire(3).is_err());
}

#[tokio::test(start_paused = true)]
async fn a_listener_may_call_the_handle() {
    let slot = Arc::new(OnceLock::<LimiterHandle>::new());
    let seen = slot.clone();
    let builder =
        BurstBucketLayer::builder(Rate::per_second(1), 1).max_wait(secs(1)).on_event(move |_| {
            let handle = seen.get().unwrap();
            handle.set_burst(handle.snapshot().limits[0].capacity + 1).unwrap();
        });
    let layer = builder.build().unwrap();
    slot.set(layer.handle()).unwrap();
    run(&over_backend(&layer).0, 0..3).await;
    assert_eq!(layer.handle().config().burst, Some(3));
}

#[tokio::test(start_paused = true)]
async fn a_trial_that_could_refuse_nothing_leaves_no_debt_to_enforce() {
    let layer = BurstBucketLayer::builder(Rate::per_second(1), 1).observe_only().build().unwrap();
    let (service, backend) = over_backend(&layer);
    run(&service, 0..100).await;
    let mut config = layer.handle().config();
    config.observe_only = false;
    layer.handle().apply(&config).unwrap();
    run(&service, [100]).await;
    assert_eq!(backend.times()[100], 1_000);
}

#[tokio::test(start_paused = true)]
async fn turning_to_observation_lets_the_whole_line_go() {
    let layer = RateLimitLayer::builder(Rate::per_minute(1)).build().unwrap();
    let (service, backend) = over_backend(&layer);
    let calls = offer(&service, 0..5).await;
    let mut config = layer.handle().config();
    config.observe_only = true;
    layer.handle().apply(&config).unwrap();
    finish(calls).await;
    assert_eq!(backend.times(), [0; 5]);
}
