//! Higher priorities go first, and are counted like any other call.

use futures_util::FutureExt;
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir_limiter::{Priority, Rate, Reason};

use crate::support::*;

fn priority(request: &u32) -> Priority {
    [Priority::Low, Priority::Normal, Priority::High][*request as usize / 10_000]
}

#[tokio::test(start_paused = true)]
async fn behind_five_thousand_low_calls_a_high_one_leaves_at_the_next_turn_and_is_counted() {
    let builder = RateLimitLayer::builder(Rate::per_second(10)).priority(priority);
    let (service, backend) = over_backend(&builder.build().unwrap());
    let _low = offer(&service, 0..5_000).await;
    sleep(ms(150)).await;
    run(&service, [10_000, 20_000, 20_001]).await;
    sleep(ms(150)).await;
    let expected = [(1, 100), (20_000, 200), (20_001, 300), (10_000, 400), (2, 500)];
    assert_eq!(backend.calls()[1..], expected);
}

#[tokio::test(start_paused = true)]
async fn only_calls_of_its_priority_or_higher_count_against_a_call_s_max_wait() {
    let builder = RateLimitLayer::builder(Rate::per_second(1)).max_wait(secs(2));
    let (service, backend) = over_backend(&builder.priority(priority).build().unwrap());
    let late = Some(Reason::OverLimit);
    assert_eq!(run(&service, [0, 1, 2, 3, 20_000]).await, [None, None, late, late, None]);
    assert_eq!(backend.calls(), [(0, 0), (20_000, 1_000), (1, 2_000)]);
}

#[tokio::test(start_paused = true)]
async fn in_a_full_queue_a_high_call_takes_the_place_of_the_last_low_one() {
    let builder = RateLimitLayer::builder(Rate::per_second(1)).priority(priority).key(|_: &u32| 0);
    let (service, _) = over_backend(&builder.max_waiters(2).build().unwrap());
    let full = Some(Reason::LineFull);
    assert_eq!(run(&service, [0, 1, 2, 20_000, 3]).await, [None, None, full, None, full]);
}

#[tokio::test(start_paused = true)]
async fn a_hook_s_priority_reaches_the_queue_of_a_layer_beneath() {
    let outer =
        BurstBucketLayer::builder(Rate::per_second(99), 99).key(|_: &u32| 0).priority(priority);
    let (inner, backend) =
        over_backend(&RateLimitLayer::builder(Rate::per_second(1)).build().unwrap());
    run(&outer.build().unwrap().layer(inner), [0, 1, 10_000, 20_000]).await;
    assert_eq!(backend.order(), [0, 20_000, 10_000, 1]);
}

#[tokio::test(start_paused = true)]
async fn an_http_request_s_priority_is_its_extension_or_else_the_hook_s() {
    let builder = RateLimitLayer::inbound(Rate::per_second(1)).max_wait(secs(1));
    let hooked = builder
        .clone()
        .priority(|it| if it.headers.is_empty() { Priority::Low } else { Priority::High });
    for (builder, urgent) in
        [(builder, from(1).extension(Priority::High)), (hooked, from(1).header("a", 1))]
    {
        let server = builder.build().unwrap().layer(service_fn(handler));
        server.send(from(1)).await;
        let (usual, urgent) = tokio::join!(biased; server.send(from(1)), server.send(urgent));
        assert_eq!([usual.status(), urgent.status()], [429, 200]);
    }
}

#[tokio::test(start_paused = true)]
async fn permits_have_priorities_too() {
    let layer = RateLimitLayer::builder(Rate::per_second(1)).build().unwrap();
    let (service, backend) = over_backend(&layer);
    let _calls = offer(&service, 0..3).await;
    layer.handle().acquire(1).priority(Priority::High).await.unwrap();
    assert_eq!(backend.order(), [0]);
    assert!(service.oneshot(9).now_or_never().is_none());
}
