//! Waiting: order, bounds and giving up.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::FutureExt;
use tokio::time::{Instant, advance, sleep};
use tower::{Service, ServiceExt};
use tower_weir_limiter::{LayerKind, Rate, Reason};

use crate::support::*;

fn one_a_second() -> tower_weir_limiter::LimiterBuilder<BurstBucketLayer> {
    BurstBucketLayer::builder(Rate::per_second(1), 1)
}

#[tokio::test(start_paused = true)]
async fn waiters_who_give_up_leave_no_trace() {
    let layer = one_a_second().build().unwrap();
    let (service, backend) = over_backend(&layer);
    let calls = offer(&service, 0..=100).await;
    assert_eq!(layer.handle().snapshot().waiters, 100);
    for index in [1, 50, 100].into_iter().chain(1..=100) {
        calls[index].abort();
        settle(1).await;
    }
    assert_eq!(layer.handle().snapshot().waiters, 0);
    run(&service, [7]).await;
    assert_eq!(backend.calls(), [(0, 0), (7, 1_000)]);
}

#[tokio::test(start_paused = true)]
async fn those_behind_a_waiter_who_gives_up_move_forward() {
    let (service, backend) = over_backend(&one_a_second().build().unwrap());
    let mut calls = offer(&service, 0..7).await;
    for index in [6, 3, 1] {
        calls.remove(index).abort();
        settle(1).await;
    }
    calls.extend(offer(&service, [9]).await);
    finish(calls).await;
    assert_eq!(backend.calls(), [(0, 0), (2, 1_000), (4, 2_000), (5, 3_000), (9, 4_000)]);
}

#[tokio::test(start_paused = true)]
async fn newcomers_never_pass_the_line() {
    let layer = BurstBucketLayer::builder(Rate::per_second(10), 1).build().unwrap();
    let (service, backend) = over_backend(&layer);
    let first = offer(&service, 1..=50).await;
    for newcomer in 100..200 {
        // Without running the line first, so that a token is lying there every other time.
        advance(ms(50)).now_or_never();
        assert!(layer.handle().try_acquire(1).is_err() || backend.order().len() > 50);
        offer(&service, [newcomer]).await;
    }
    finish(first).await;
    assert_eq!(backend.order()[..50], Vec::from_iter(1..=50));
}

#[tokio::test(start_paused = true)]
async fn a_dear_call_is_not_starved_by_cheap_ones() {
    let builder = BurstBucketLayer::builder(Rate::per_second(1), 5).cost(|cost: &u32| *cost);
    let (service, backend) = over_backend(&builder.build().unwrap());
    run(&service, [3, 5, 1, 1]).await;
    assert_eq!(backend.calls(), [(3, 0), (5, 3_000), (1, 4_000), (1, 5_000)]);
}

#[tokio::test(start_paused = true)]
async fn a_wait_known_to_be_too_long_is_refused_at_once_and_costs_nothing() {
    let builder = BurstBucketLayer::builder(Rate::new(1, secs(5)), 1).max_wait(secs(2));
    let (service, backend) = over_backend(&builder.name("jobs").build().unwrap());
    let start = Instant::now();
    run(&service, [0]).await;

    let error = service.clone().oneshot(1).await.unwrap_err();
    let rejection = error.rejection().unwrap();
    assert_eq!((rejection.layer(), rejection.name()), (LayerKind::BurstBucket, "jobs"));
    assert_eq!((rejection.reason(), rejection.retry_after()), (Reason::OverLimit, Some(secs(5))));
    assert_eq!(start.elapsed(), ms(0));

    sleep(secs(3)).await;
    run(&service, [2]).await;
    assert_eq!(backend.calls(), [(0, 0), (2, 5_000)]);
}

#[tokio::test(start_paused = true)]
async fn the_wait_counts_those_ahead_even_if_all_were_called_before_any_was_polled() {
    let (mut service, backend) = over_backend(&one_a_second().max_wait(secs(2)).build().unwrap());
    let mut futures = Vec::new();
    for n in 0..5 {
        futures.push(service.ready().await.unwrap().call(n));
    }
    let calls = Vec::from_iter(futures.into_iter().map(tokio::spawn));
    settle(5).await;
    assert_eq!(
        Vec::from_iter(calls.iter().map(Call::is_finished)),
        [true, false, false, true, true]
    );

    let late = service.oneshot(5).now_or_never().unwrap().unwrap_err();
    assert_eq!(late.rejection().unwrap().retry_after(), Some(secs(3)));
    assert_eq!(finish(calls).await[3..], [Some(Reason::OverLimit); 2]);
    assert_eq!(backend.times(), [0, 1_000, 2_000]);
}

#[tokio::test(start_paused = true)]
async fn a_full_line_refuses_at_once() {
    let (service, _) = over_backend(&one_a_second().max_waiters(10).build().unwrap());
    let outcomes = run(&service, 0..12).await;
    assert_eq!(outcomes[..11], [None; 11]);
    assert_eq!(outcomes[11], Some(Reason::LineFull));
}

#[tokio::test(start_paused = true)]
async fn a_cost_that_can_never_fit_is_refused_at_once_even_behind_a_line() {
    let bucket = BurstBucketLayer::builder(Rate::per_second(1), 5).cost(|cost: &u32| *cost);
    let (service, _) = over_backend(&bucket.build().unwrap());
    let calls = offer(&service, [6, 5, 5, 6]).await;
    assert!(calls[3].is_finished());
    let too_high = Some(Reason::CostTooHigh);
    assert_eq!(finish(calls).await, [too_high, None, None, too_high]);

    let ceiling = RateLimitLayer::builder(Rate::per_second(5)).cost(|cost: &u32| *cost);
    assert_eq!(run(&over_backend(&ceiling.build().unwrap()).0, [6, 5]).await, [too_high, None]);
}

#[tokio::test(start_paused = true)]
async fn a_future_that_is_never_polled_holds_nobody_up() {
    let (mut service, backend) = over_backend(&one_a_second().build().unwrap());
    run(&service, [0]).await;
    let first = service.ready().await.unwrap().call(1);
    service.ready().await.unwrap().call(2).await.unwrap();
    first.await.unwrap();
    assert_eq!(backend.calls(), [(0, 0), (2, 1_000), (1, 2_000)]);
}

#[tokio::test(start_paused = true)]
async fn a_waiter_is_woken_once_however_long_the_line() {
    let handle = RateLimitLayer::builder(Rate::per_second(5)).build().unwrap().handle();
    let polls = Arc::new(AtomicUsize::new(0));
    let waiter = |_| {
        let (mut acquire, polls) = (handle.acquire(1), polls.clone());
        tokio::spawn(std::future::poll_fn(move |cx| {
            polls.fetch_add(1, Relaxed);
            acquire.poll_unpin(cx)
        }))
    };
    for task in Vec::from_iter((0..2_000).map(waiter)) {
        task.await.unwrap().unwrap();
    }
    assert_eq!(polls.load(Relaxed), 1 + 2 * 1_999);
}

#[tokio::test(start_paused = true)]
async fn waits_and_refusals_are_reported() {
    let journal = Journal::default();
    let builder = one_a_second().max_wait(secs(1)).listener(journal.clone());
    run(&over_backend(&builder.build().unwrap()).0, 0..3).await;
    assert_eq!(journal.take(), ["refused over_limit", "waited 1s"]);
}

#[tokio::test(start_paused = true)]
async fn refusals_are_equal_if_they_say_the_same_under_the_same_name() {
    let refusal =
        |name: &str| one_a_second().name(name).clone().build().unwrap().handle().try_acquire(2);
    assert_eq!(refusal("jobs"), refusal("jobs"));
    assert_ne!(refusal("jobs"), refusal("mail"));
}
