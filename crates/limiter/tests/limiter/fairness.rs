//! Keys that share a limit, or the queue's room.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir_limiter::{Key, KeyId, Rate, Reason};

use crate::support::*;

/// A request's tenant is its thousands.
fn tenant(request: &u32) -> u32 {
    request / 1_000
}

#[tokio::test(start_paused = true)]
async fn a_dear_call_is_passed_only_by_earlier_calls_of_other_keys() {
    let all = BurstBucketLayer::limit(Rate::per_second(10), 10).global();
    let builder = BurstBucketLayer::builder(Rate::per_second(10), 10).key(tenant).and("all", all);
    let (service, backend) = over_backend(&builder.cost(|n: &u32| n % 1_000).build().unwrap());
    for tenant in 0..30 {
        let service = service.clone();
        tokio::spawn(async move {
            while service.clone().oneshot(tenant % 10 * 1_000 + 1).await.is_ok() {}
        });
    }
    sleep(ms(5_050)).await;
    let before = backend.order().len();
    run(&service, [99_010]).await;
    assert_eq!(backend.order().iter().position(|&n| n == 99_010), Some(before + 30));
}

#[tokio::test(start_paused = true)]
async fn work_is_linear_under_a_keyed_and_a_global_limit() {
    for (keys, calls) in [(3, 600), (3, 6_000), (2_000, 6_000)] {
        let all = RateLimitLayer::limit(Rate::per_second(25)).global();
        let builder = RateLimitLayer::builder(Rate::per_second(10)).key(tenant).and("all", all);
        let (limiter, start) = (builder.build().unwrap().handle(), Instant::now());
        let polls = Arc::new(AtomicUsize::new(0));
        let call = |n: usize| {
            let (mut acquire, polls) =
                (limiter.key(KeyId::of(&(n % keys))).acquire(1), polls.clone());
            tokio::spawn(poll_fn(move |cx| (polls.fetch_add(1, Relaxed), acquire.poll_unpin(cx)).1))
        };
        for task in Vec::from_iter((0..calls).map(call)) {
            task.await.unwrap().unwrap();
        }
        assert!(polls.load(Relaxed) <= 2 * calls, "{polls:?} polls for {calls} calls");
        assert!(start.elapsed() <= secs(calls as u64 / 24), "{:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn a_tenant_that_floods_its_own_small_limit_costs_the_others_nothing() {
    for max_wait in [ms(200), secs(2), secs(30)] {
        let all = BurstBucketLayer::limit(Rate::per_second(25), 1).global();
        let builder = BurstBucketLayer::inbound(Rate::per_second(10), 1).per_ip().and("all", all);
        let builder = builder.tier("small", Rate::per_second(1), 1).max_wait(max_wait);
        let builder =
            builder.tier_by(|request| request.headers.contains_key("small").then_some("small"));
        let server = builder.build().unwrap().layer(service_fn(handler));
        let send = |request: http::request::Builder| {
            tokio::spawn(server.clone().oneshot(request.body(()).unwrap()))
        };
        let mut others = Vec::new();
        for _ in 0..600 {
            (0..10).for_each(|_| drop(send(from(1).header("small", 1))));
            others.extend([send(from(2)), send(from(3))]);
            sleep(ms(110)).await;
        }
        for call in others {
            assert_eq!(call.await.unwrap().unwrap().status(), 200, "{max_wait:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_long_queue_at_one_key_does_not_count_against_another_key_s_max_wait() {
    let all = BurstBucketLayer::limit(Rate::per_second(25), 1).global();
    let layer = BurstBucketLayer::builder(Rate::per_second(10), 1)
        .key(tenant)
        .and("all", all)
        .build()
        .unwrap();
    let (service, _) = over_backend(&layer);
    let _batch = offer(&service, 0..999).await;
    let mut config = layer.handle().config();
    config.max_wait = Some(ms(100));
    layer.handle().apply(&config).unwrap();
    for n in 1..200 {
        assert_eq!(run(&service, [n * 1_000]).await, [None]);
        sleep(ms(37)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_needs_two_busy_limits_is_not_sent_between_them_for_ever() {
    let path = RateLimitLayer::limit(Rate::per_second(1)).key(Key::header("path").unwrap());
    let builder = BurstBucketLayer::inbound(Rate::per_second(1), 1).per_ip().and("path", path);
    let server = builder.max_wait(secs(3_600)).build().unwrap().layer(service_fn(handler));
    // One keeps the first client's limit busy, and the other that of the path, half a second apart.
    for (client, path) in [(Some(1), None), (None, Some(0))] {
        let server = server.clone();
        tokio::spawn(async move {
            for n in 10..=255u8 {
                let request =
                    from(client.unwrap_or(n)).header("path", path.unwrap_or(u16::from(n)));
                server.clone().oneshot(request.body(()).unwrap()).await.unwrap();
            }
        });
        sleep(ms(500)).await;
    }
    let start = Instant::now();
    assert_eq!(server.send(from(1).header("path", 0)).await.status(), 200);
    assert!(start.elapsed() <= secs(3), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn one_key_cannot_use_up_another_s_room_and_the_total_stays_bounded() {
    let builder = RateLimitLayer::builder(Rate::per_second(1)).key(tenant).max_waiters(500);
    let layer = builder.build().unwrap();
    let (service, _) = over_backend(&layer);
    let first = offer(&service, 0..=600).await;
    let second = offer(&service, 1_000..=1_400).await;
    assert_eq!(layer.handle().snapshot().waiters, 500);

    let [first, second] = [finish(first).await, finish(second).await];
    for outcomes in [first, second] {
        // Each ends up with half of the room, for its earliest calls.
        assert!(outcomes[..=250].iter().all(Option::is_none));
        assert!(outcomes[251..].iter().all(|it| *it == Some(Reason::LineFull)));
    }
}
