//! A rate for each key, and costs that may yet come back.

use futures_util::future::join_all;
use http::Request;
use tokio::time::{Instant, sleep};
use tower::{Layer, service_fn};
use tower_weir_limiter::{Key, Rate, Reason, RequestHead};

use crate::memory_store::MemoryStore;
use crate::support::*;

#[derive(Clone, Copy)]
struct Account {
    id: u64,
    plan: Option<(Rate, u32)>,
}

fn by_id() -> Key {
    Key::from_fn(|request| request.extensions.get::<Account>().map(|account| account.id))
}

fn plan(request: &RequestHead<'_>) -> Option<(Rate, u32)> {
    request.extensions.get::<Account>()?.plan
}

fn on(id: u64, rate: Rate, burst: u32) -> impl Fn() -> http::request::Builder {
    move || Request::builder().extension(Account { id, plan: Some((rate, burst)) })
}

fn planless(id: u64) -> impl Fn() -> http::request::Builder {
    move || Request::builder().extension(Account { id, plan: None })
}

#[tokio::test(start_paused = true)]
async fn each_customer_gets_and_is_told_a_rate_of_their_own() {
    let builder = BurstBucketLayer::inbound(Rate::per_second(1), 5).key(by_id()).rate_by(plan);
    let layer = builder.build().unwrap();
    let server = layer.layer(service_fn(handler));
    for id in 1..=20 {
        let customer = on(id.into(), Rate::per_second(id), 10 + id);
        assert_eq!(server.admits(50, &customer).await, 10 + id as usize);
        assert_eq!(
            quota_headers(&server.send(customer()).await)[..2],
            [&(10 + id).to_string(), "0"]
        );
    }
    assert_eq!(server.admits(50, planless(99)).await, 5);

    sleep(secs(1)).await;
    assert_eq!(server.admits(50, on(7, Rate::per_second(7), 17)).await, 7);
    let quota = layer.handle().key("9").quota().await.unwrap();
    assert_eq!((quota.limit, quota.remaining), (19, 9));
}

#[tokio::test(start_paused = true)]
async fn a_change_of_plan_applies_at_the_next_call_and_keeps_usage() {
    let window = RateLimitLayer::inbound(Rate::per_day(8)).key(by_id()).rate_by(plan);
    let window = window.tier("pro", Rate::per_day(30), None);
    let window = window.tier_by(|request| request.headers.get("tier")?.to_str().ok());
    let server = window.build().unwrap().layer(service_fn(handler));
    assert_eq!(server.admits(9, on(1, Rate::per_day(5), 1)).await, 5);
    assert_eq!(server.admits(9, planless(1)).await, 3);
    assert_eq!(server.admits(99, on(1, Rate::per_day(20), 1)).await, 12);
    assert_eq!(server.admits(9, on(1, Rate::per_day(5), 1)).await, 0);
    assert_eq!(server.admits(99, || planless(1)().header("tier", "pro")).await, 10);

    let bucket = BurstBucketLayer::inbound(Rate::per_hour(1), 1).key(by_id()).rate_by(plan);
    let server = bucket.build().unwrap().layer(service_fn(handler));
    assert_eq!(server.admits(4, on(1, Rate::per_hour(1), 5)).await, 4);
    assert_eq!(server.admits(99, on(1, Rate::per_second(2), 10)).await, 6);
    sleep(secs(1)).await;
    assert_eq!(server.admits(99, on(1, Rate::per_second(2), 10)).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_further_limit_has_its_own_hook_and_a_bucket_keeps_its_burst_if_given_none() {
    let daily =
        RateLimitLayer::limit(Rate::per_day(1)).rate_by(|it| Some(Rate::per_day(plan(it)?.1)));
    let builder = BurstBucketLayer::inbound(Rate::per_hour(1), 3).key(by_id()).and("daily", daily);
    let server =
        builder.rate_by(|it| Some(plan(it)?.0)).build().unwrap().layer(service_fn(handler));
    let customer = on(1, Rate::per_second(1), 5);
    assert_eq!(server.admits(9, &customer).await, 3);
    sleep(secs(60)).await;
    assert_eq!(server.admits(9, &customer).await, 2);
    assert_eq!(rejection(&server.send(customer()).await).limit(), Some("daily"));
}

#[tokio::test(start_paused = true)]
async fn queued_calls_leave_at_their_customers_rate() {
    let builder = BurstBucketLayer::inbound(Rate::per_hour(1), 1).key(by_id()).rate_by(plan);
    let server = builder.max_wait(secs(2)).build().unwrap().layer(service_fn(handler));
    let start = Instant::now();
    let call = async |(id, per_second)| {
        let status = server.send(on(id, Rate::per_second(per_second), 1)()).await.status();
        (status.as_u16(), start.elapsed().as_millis())
    };
    let calls =
        join_all([(1, 1), (1, 1), (1, 1), (1, 1), (2, 10), (2, 10), (2, 10)].map(call)).await;
    assert_eq!(
        calls,
        [(200, 0), (200, 1_000), (200, 2_000), (429, 0), (200, 0), (200, 100), (200, 200)]
    );
}

#[tokio::test(start_paused = true)]
async fn a_plan_that_no_limit_can_have_admits_nothing_and_forgives_nothing() {
    let builder = BurstBucketLayer::inbound(Rate::per_hour(1), 9).key(by_id()).rate_by(plan);
    let server = builder.build().unwrap().layer(service_fn(handler));
    assert_eq!(server.admits(2, on(1, Rate::per_hour(1), 3)).await, 2);
    for (rate, burst) in [
        (Rate::per_hour(0), 3),
        (Rate::per_hour(1), 0),
        (Rate::new(1, secs(0)), 3),
        (Rate::new(1, secs(u64::MAX)), 3),
        (Rate::per_day(1), u32::MAX),
    ] {
        let response = server.send(on(1, rate, burst)()).await;
        assert_eq!(
            (rejection(&response).reason(), retry_after(&response)),
            (Reason::CostTooHigh, None)
        );
    }
    assert_eq!(server.admits(9, on(1, Rate::per_hour(1), 3)).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_new_fallback_reaches_only_those_without_a_plan() {
    let builder = BurstBucketLayer::inbound(Rate::per_hour(1), 2).key(by_id()).rate_by(plan);
    let layer = builder.build().unwrap();
    let (server, customer) = (layer.layer(service_fn(handler)), on(1, Rate::per_hour(1), 3));
    assert_eq!([server.admits(9, &customer).await, server.admits(9, planless(2)).await], [3, 2]);
    layer.handle().set_rate(Rate::per_second(1)).unwrap();
    sleep(secs(1)).await;
    assert_eq!([server.admits(9, &customer).await, server.admits(9, planless(2)).await], [0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_hook_that_could_not_work_is_an_error() {
    let builder = || RateLimitLayer::inbound(Rate::per_day(1)).rate_by(plan);
    let limit = || RateLimitLayer::limit(Rate::per_day(1)).rate_by(plan);
    let plain = RateLimitLayer::builder(Rate::per_day(1)).key(|n: &u32| *n);
    for (error, cause) in [
        (builder().build().err(), "has a `key`"),
        (builder().per_ip().and("all", limit().global()).build().err(), "`and.all.rate_by`"),
        (builder().per_ip().shared(MemoryStore::new(), "api").build().err(), "beside `shared`"),
        (plain.and("daily", limit()).build().err(), "use `inbound` or `outbound`"),
    ] {
        assert!(error.as_ref().unwrap().to_string().contains(cause), "{error:?}");
    }
}

/// The status and `Retry-After` of 30 logins at once, which take 100 ms each.
async fn logins(max_wait: u64, status: u16) -> Vec<(u16, Option<u64>)> {
    let builder = RateLimitLayer::inbound(Rate::new(20, secs(900))).per_ip().max_wait(ms(max_wait));
    let layer = builder.count_only(|status| status == 401).build().unwrap();
    let server = layer.layer(service_fn(handler));
    let login = || server.send(from(1).header("want", status).header("slow", 100));
    let mut responses = join_all((0..30).map(|_| login())).await;
    responses.push(login().await);
    let mut seen =
        Vec::from_iter(responses.iter().map(|it| (it.status().as_u16(), retry_after(it))));
    seen.dedup();
    seen
}

#[tokio::test(start_paused = true)]
async fn a_wait_is_short_while_calls_in_flight_may_give_their_cost_back() {
    assert_eq!(logins(0, 200).await, [(200, None), (429, Some(1)), (200, None)]);
    assert_eq!(logins(150, 200).await, [(200, None)]);
    assert_eq!(logins(0, 401).await, [(401, None), (429, Some(1)), (429, Some(900))]);
    assert_eq!(logins(5_000, 401).await, [(401, None), (429, Some(900))]);
}
