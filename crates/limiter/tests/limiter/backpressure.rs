//! Waiting in `poll_ready`.

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};
use tower::load_shed::LoadShed;
use tower::load_shed::error::Overloaded;
use tower::util::BoxService;
use tower::{Layer, Service, ServiceExt};
use tower_weir_limiter::{Rate, Reason};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_service_that_is_not_clone_can_be_limited() {
    let backend = Backend::new();
    let layer = RateLimitLayer::builder(Rate::per_second(5)).backpressure().build().unwrap();
    let mut service = layer.layer(BoxService::new(backend.clone()));
    for n in 0..4 {
        service.ready().await.unwrap().call(n).await.unwrap();
    }
    assert_eq!(backend.times(), [0, 200, 400, 600]);
}

#[tokio::test(start_paused = true)]
async fn clones_take_turns_in_order() {
    let layer = BurstBucketLayer::builder(Rate::per_second(1), 2).backpressure().build().unwrap();
    let (service, backend) = over_backend(&layer);
    run(&service, 0..6).await;
    assert_eq!(backend.calls(), [(0, 0), (1, 0), (2, 1_000), (3, 2_000), (4, 3_000), (5, 4_000)]);
    assert_eq!(layer.handle().snapshot().waiters, 0);
}

#[tokio::test(start_paused = true)]
async fn a_fine_gap_costs_no_throughput() {
    let layer = RateLimitLayer::builder(Rate::per_second(700)).backpressure().build().unwrap();
    let (mut service, backend) = over_backend(&layer);
    for n in 0..700 {
        service.ready().await.unwrap().call(n).await.unwrap();
    }
    assert!((998..1_010).contains(&backend.times()[699]));
}

#[tokio::test(start_paused = true)]
async fn load_shed_sheds_and_an_abandoned_clone_blocks_nobody() {
    let layer = BurstBucketLayer::builder(Rate::per_second(1), 1).backpressure().build().unwrap();
    let (service, backend) = over_backend(&layer);
    let mut shedding = LoadShed::new(service.clone());
    shedding.ready().await.unwrap().call(0).await.unwrap();
    assert!(shedding.ready().await.unwrap().call(1).await.unwrap_err().is::<Overloaded>());

    // `shedding` is first in the queue, and is never polled again.
    run(&service, [2]).await;
    sleep(secs(1)).await;
    LoadShed::new(service).oneshot(3).await.unwrap();
    assert_eq!(backend.calls(), [(0, 0), (2, 1_002), (3, 2_002)]);
}

#[tokio::test(start_paused = true)]
async fn a_held_permit_is_nobody_elses_until_its_service_is_dropped() {
    let layer = BurstBucketLayer::builder(Rate::per_hour(1), 1).backpressure().build().unwrap();
    let (service, backend) = over_backend(&layer);
    let mut holder = service.clone();
    for _ in 0..3 {
        holder.ready().await.unwrap();
    }
    assert!(layer.handle().try_acquire(1).is_err());
    let calls = offer(&service, [1]).await;
    sleep(secs(5)).await;
    drop(holder);
    finish(calls).await;
    assert_eq!(backend.calls(), [(1, 5_000)]);
}

#[tokio::test(start_paused = true)]
async fn services_readied_over_time_cannot_leave_in_a_clump() {
    let layer = BurstBucketLayer::builder(Rate::per_second(1), 2).backpressure().build().unwrap();
    let mut clones = vec![over_backend(&layer).0; 5];
    let mut ready = 0;
    for clone in &mut clones {
        ready += usize::from(clone.ready().now_or_never().is_some());
        sleep(secs(10)).await;
    }
    assert_eq!(ready, 2);
}

#[tokio::test(start_paused = true)]
async fn a_permit_that_a_lowered_limit_took_away_is_a_refusal() {
    let layer = BurstBucketLayer::builder(Rate::per_hour(1), 2).backpressure().build().unwrap();
    let (mut first, backend) = over_backend(&layer);
    let mut second = first.clone();
    first.ready().await.unwrap();
    second.ready().await.unwrap();
    layer.handle().set_burst(1).unwrap();
    first.call(1).await.unwrap();
    assert_eq!(second.call(2).await.unwrap_err().rejection().unwrap().reason(), Reason::OverLimit);
    assert_eq!(backend.order(), [1]);
}

#[tokio::test(start_paused = true)]
async fn observing_is_always_ready() {
    let journal = Journal::default();
    let builder = RateLimitLayer::builder(Rate::per_second(1)).backpressure().observe_only();
    let start = Instant::now();
    let (service, _) = over_backend(&builder.listener(journal.clone()).build().unwrap());
    assert_eq!(run(&service, 0..3).await, [None; 3]);
    assert_eq!((start.elapsed(), journal.take().len()), (ms(0), 2));
}

#[tokio::test(start_paused = true)]
async fn a_held_permit_counts_against_a_limit_on_calls_too() {
    let calls = RateLimitLayer::limit(Rate::per_hour(1)).every_call();
    let builder = BurstBucketLayer::builder(Rate::per_second(9), 9).and("calls", calls);
    let (mut service, _) = over_backend(&builder.backpressure().build().unwrap());
    let _holder = service.clone().ready_oneshot().await.unwrap();
    assert!(service.ready().now_or_never().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_caller_who_never_waited_earns_no_allowance_for_the_timer() {
    let layer = RateLimitLayer::builder(Rate::per_second(100)).backpressure().build().unwrap();
    let (mut service, _) = over_backend(&layer);
    for idle in [11_000, 9_500] {
        service.ready().await.unwrap().call(0).await.unwrap();
        tokio::time::advance(std::time::Duration::from_micros(idle)).await;
    }
    assert!(service.ready().now_or_never().is_none());
}

#[tokio::test(start_paused = true)]
async fn behind_an_abandoned_clone_a_waiter_looks_seldom_and_is_at_most_a_quarter_late() {
    let layer = BurstBucketLayer::builder(Rate::per_second(1), 1).backpressure().build().unwrap();
    let (mut service, _) = over_backend(&layer);
    let holder = service.clone().ready_oneshot().await.unwrap();
    let mut abandoned = service.clone();
    assert!(abandoned.ready().now_or_never().is_none());
    tokio::spawn(sleep(secs(100)).map(|()| drop(holder)));

    let (start, mut looks) = (Instant::now(), 0);
    let look = |cx: &mut std::task::Context<'_>| {
        looks += 1;
        service.poll_ready(cx)
    };
    std::future::poll_fn(look).await.unwrap();
    assert!(start.elapsed() <= secs(125) && looks < 30, "{looks} looks in {:?}", start.elapsed());
}

#[test]
fn a_max_wait_is_refused_while_running_as_it_is_at_first() {
    let builder = RateLimitLayer::builder(Rate::per_second(1)).backpressure();
    let handle = builder.clone().build().unwrap().handle();
    let mut config = handle.config();
    config.max_wait = Some(secs(1));
    assert_eq!(handle.apply(&config), Err(builder.config(config).build().unwrap_err()));
}
