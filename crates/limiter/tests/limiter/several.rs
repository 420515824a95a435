//! Several limits on one call, and tiers.

use futures_util::FutureExt;
use tokio::time::sleep;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_weir_limiter::{Key, QuotaHeaders, Rate, RequestHead};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn limits_are_charged_together_or_not_at_all_and_the_refuser_is_described() {
    let layer = BurstBucketLayer::inbound(Rate::per_second(2), 2)
        .and("daily", RateLimitLayer::limit(Rate::per_day(100)))
        .build()
        .unwrap();
    let server = layer.layer(service_fn(handler));
    assert_eq!(server.admits(10, || from(1)).await, 2);
    assert_eq!(layer.handle().snapshot().limits[1].tokens, Some(98));
    assert_eq!(quota_headers(&server.send(from(1)).await), ["2", "0", "1"]);

    for _ in 0..97 {
        sleep(secs(1)).await;
        server.send(from(1)).await;
    }
    sleep(secs(1)).await;
    let last = server.send(from(1)).await;
    assert_eq!((last.status().as_u16(), &quota_headers(&last)[..2]), (200, &["100", "0"][..]));
    let refused = server.send(from(1)).await;
    assert_eq!(quota_headers(&refused)[0], "100");
    assert_eq!(refused.headers()["retry-after"], quota_headers(&refused)[2]);
    assert_eq!(layer.handle().snapshot().tokens, Some(1));
}

#[tokio::test(start_paused = true)]
async fn limits_with_different_keys_are_all_or_nothing_too() {
    let per_key = RateLimitLayer::limit(Rate::per_minute(3)).key(Key::header("x-key").unwrap());
    let builder = RateLimitLayer::inbound(Rate::per_minute(2)).per_ip().and("plan", per_key);
    let server =
        builder.headers(QuotaHeaders::Ietf).name("ip").build().unwrap().layer(service_fn(handler));
    assert_eq!(server.admits(5, || from(1).header("x-key", "a")).await, 2);
    assert_eq!(server.admits(5, || from(2).header("x-key", "a")).await, 1);
    assert_eq!(
        server.send(from(2).header("x-key", "a")).await.headers()["ratelimit"],
        "\"plan\";r=0;t=60"
    );
    assert_eq!(
        server.send(from(2).header("x-key", "b")).await.headers()["ratelimit"],
        "\"ip\";r=0;t=60"
    );
}

#[tokio::test(start_paused = true)]
async fn a_limit_can_count_calls_beside_one_that_counts_cost() {
    let layer = BurstBucketLayer::builder(Rate::per_second(100), 100)
        .cost(|cost: &u32| *cost)
        .and("calls", RateLimitLayer::limit(Rate::per_second(2)).every_call())
        .max_wait(secs(1))
        .build()
        .unwrap();
    let (service, backend) = over_backend(&layer);
    let calls = offer(&service, [30, 30, 30, 30, 1]).await;
    assert!(calls[4].is_finished());
    finish(calls).await;
    assert_eq!(backend.times(), [0, 0, 1_000, 1_000]);
}

#[tokio::test(start_paused = true)]
async fn keys_share_a_global_limit_in_order_and_one_at_its_own_limit_holds_nobody_up() {
    let layer = BurstBucketLayer::builder(Rate::new(1, secs(10)), 1)
        .key(|n: &u32| n / 10)
        .and("all", BurstBucketLayer::limit(Rate::per_second(1), 1).global())
        .build()
        .unwrap();
    let (service, backend) = over_backend(&layer);
    run(&service, [10, 20, 21, 30, 40]).await;
    assert_eq!(backend.calls(), [(10, 0), (20, 1_000), (30, 2_000), (40, 3_000), (21, 11_000)]);
}

fn plan<'a>(request: &RequestHead<'a>) -> Option<&'a str> {
    request.headers.get("plan")?.to_str().ok()
}

#[tokio::test(start_paused = true)]
async fn each_tier_has_its_own_quota_and_the_rest_get_the_default() {
    let layer = BurstBucketLayer::inbound(Rate::per_hour(1), 3)
        .per_ip()
        .tier("paid", Rate::per_hour(1), 10)
        .tier("free", Rate::per_hour(1), 2)
        .and("cap", RateLimitLayer::limit(Rate::per_day(12)).tier("trial", Rate::per_day(1), None))
        .tier_by(plan)
        .build()
        .unwrap();
    let server = layer.layer(service_fn(handler));
    for (client, tier, admitted) in
        [(1, "free", 2), (2, "paid", 10), (3, "gold", 3), (4, "trial", 1)]
    {
        assert_eq!(
            server.admits(20, || from(client).header("plan", tier)).await,
            admitted,
            "{tier}"
        );
    }
    assert_eq!(server.admits(20, || from(5)).await, 3);

    let paid = layer.handle().key("203.0.113.2").tier("paid");
    assert_eq!(paid.quota().await.map(|quota| (quota.limit, quota.remaining)).unwrap(), (10, 0));
    paid.reset().await.unwrap();
    paid.try_acquire(10).unwrap();
    let tiers =
        Vec::from_iter(layer.handle().snapshot().limits.into_iter().map(|limit| limit.tier));
    assert_eq!(tiers, [None, Some("free".into()), Some("paid".into()), None, Some("trial".into())]);
}

#[tokio::test(start_paused = true)]
async fn one_tier_does_not_wait_behind_another() {
    let builder = BurstBucketLayer::inbound(Rate::per_minute(1), 1).max_wait(secs(60));
    let layer = builder.tier("paid", Rate::per_minute(1), 5).tier_by(plan).build().unwrap();
    let server = layer.layer(service_fn(handler));
    let start = tokio::time::Instant::now();
    server.send(from(1)).await;
    let paid = async {
        server.send(from(2).header("plan", "paid")).await;
        start.elapsed()
    };
    let (_, waited) = tokio::join!(biased; server.send(from(1)), paid);
    assert_eq!((waited, start.elapsed()), (ms(0), secs(60)));
}

#[tokio::test(start_paused = true)]
async fn a_refund_reaches_each_limit_under_its_own_key() {
    let per_key = RateLimitLayer::limit(Rate::per_hour(1)).key(Key::header("x-key").unwrap());
    let builder = BurstBucketLayer::inbound(Rate::per_hour(1), 1).per_ip().and("key", per_key);
    let server = builder.count_only(|_| false).build().unwrap().layer(service_fn(handler));
    assert_eq!(server.admits(3, || from(1).header("x-key", "a").header("slow", 5)).await, 3);
}

#[tokio::test(start_paused = true)]
async fn a_limit_on_calls_stops_counting_those_that_have_left_the_line() {
    let calls = BurstBucketLayer::limit(Rate::per_second(1), 1).every_call();
    let builder = BurstBucketLayer::builder(Rate::per_second(100), 100).and("calls", calls);
    let layer = builder.max_wait(secs(3)).build().unwrap();
    let waiting = offer(&over_backend(&layer).0, 0..4).await;
    waiting[2].abort();
    settle(1).await;
    assert_eq!(layer.handle().try_acquire(1).unwrap_err().retry_after(), Some(secs(3)));
}

#[tokio::test(start_paused = true)]
async fn of_two_limits_that_ask_for_the_same_wait_the_first_is_described() {
    let builder = RateLimitLayer::inbound(Rate::per_minute(1)).headers(QuotaHeaders::Ietf);
    let layer = builder.name("own").and("other", RateLimitLayer::limit(Rate::per_minute(1)));
    let server = layer.build().unwrap().layer(service_fn(handler));
    server.send(from(1)).await;
    assert_eq!(server.send(from(1)).await.headers()["ratelimit"], "\"own\";r=0;t=60");
}

#[tokio::test(start_paused = true)]
async fn the_wait_in_a_global_limits_line_is_known_to_a_call_that_was_made_before_it_formed() {
    let all = BurstBucketLayer::limit(Rate::per_second(1), 1).global();
    let builder = BurstBucketLayer::builder(Rate::per_second(9), 9).key(|n: &u32| *n);
    let (mut service, _) =
        over_backend(&builder.and("all", all).max_wait(secs(1)).build().unwrap());
    run(&service, [0]).await;
    let early = service.ready().await.unwrap().call(1);
    let _line = offer(&service, [2]).await;
    let error = early.now_or_never().unwrap().unwrap_err();
    assert_eq!(error.rejection().unwrap().retry_after(), Some(secs(2)));
}

#[tokio::test(start_paused = true)]
async fn tiers_that_a_limit_does_not_set_apart_share_its_line() {
    let cap = RateLimitLayer::limit(Rate::per_day(9)).key(Key::header("x-key").unwrap());
    let builder = BurstBucketLayer::inbound(Rate::per_minute(1), 1).max_wait(secs(60));
    let builder = builder.and("cap", cap.tier("paid", Rate::per_day(99), None)).tier_by(plan);
    let server = builder.build().unwrap().layer(service_fn(handler));
    server.send(from(1)).await;
    let paid = server.send(from(2).header("plan", "paid"));
    let (_, paid) = tokio::join!(biased; server.send(from(1)), paid);
    assert_eq!(paid.headers()["retry-after"], "120");
}
