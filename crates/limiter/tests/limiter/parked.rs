//! No call's progress depends on another being polled, another service being ready or another
//! runtime running.

use std::convert::Infallible;
use std::future::{Ready, poll_fn, ready};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use futures_util::{FutureExt, StreamExt, stream};
use tokio::runtime::{Builder, Handle};
use tokio::time::{Instant, sleep, timeout};
use tower::balance::p2c::Balance;
use tower::discover::ServiceList;
use tower::limit::ConcurrencyLimit;
use tower::load::Constant;
use tower::load_shed::LoadShed;
use tower::util::Either;
use tower::{Layer, Service, ServiceExt};
use tower_weir_limiter::Rate;

use crate::support::*;

/// Polls each call once, so that it joins the queue, and then never again.
fn park<F: Future + Unpin>(calls: impl Iterator<Item = F>) -> Vec<F> {
    let mut calls = Vec::from_iter(calls);
    calls.iter_mut().for_each(|call| assert!(call.now_or_never().is_none()));
    calls
}

/// Runs `future`, and counts its polls.
async fn count_polls<T>(future: impl Future<Output = T>) -> (T, usize) {
    let (mut future, mut polls) = (std::pin::pin!(future), 0);
    (poll_fn(|cx| (polls += 1, future.as_mut().poll(cx)).1).await, polls)
}

#[tokio::test(start_paused = true)]
async fn parked_futures_hold_up_nobody_and_keep_their_places() {
    for (parked, late) in [(1, 2), (9, 4), (20_000, 12)] {
        let layer = RateLimitLayer::builder(Rate::per_second(1)).build().unwrap();
        let (service, backend) = over_backend(&layer);
        run(&service, [0]).await;
        let mut parked = park((0..parked).map(|_| Box::pin(service.clone().oneshot(1))));
        run(&service, [2]).await;
        assert_eq!(backend.calls()[1], (2, 1_000 + late));

        let later = offer(&service, [3]).await;
        parked.swap_remove(0).await.unwrap();
        finish(later).await;
        assert_eq!(backend.order(), [0, 2, 1, 3]);
    }
}

#[tokio::test(start_paused = true)]
async fn max_wait_is_not_spent_behind_a_call_that_is_no_longer_polled() {
    let layer = RateLimitLayer::builder(Rate::per_second(1)).max_wait(secs(5)).build().unwrap();
    let (service, backend) = over_backend(&layer);
    run(&service, [0]).await;
    let mut stuck = park([Box::pin(service.clone().oneshot(1))].into_iter());
    assert_eq!(run(&service, [2]).await, [None]);
    // Its own `max_wait` is long over, but there is room, so nothing is gained by rejecting it.
    sleep(secs(60)).await;
    stuck.remove(0).await.unwrap();
    assert_eq!(backend.calls(), [(0, 0), (2, 1_002), (1, 61_002)]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_of_a_buffered_stream_does_not_delay_another_task() {
    let (service, _) =
        over_backend(&RateLimitLayer::builder(Rate::per_second(100)).build().unwrap());
    let reader = service.clone();
    let items = stream::iter(0..100).map(move |n| reader.clone().oneshot(n)).buffer_unordered(8);
    tokio::spawn(items.for_each(|_| sleep(secs(10))));
    for _ in 0..20 {
        sleep(ms(3_333)).await;
        timeout(ms(20), service.clone().oneshot(7)).await.unwrap().unwrap();
    }
}

#[derive(Clone)]
struct NeverReady;

impl Service<u32> for NeverReady {
    type Response = u32;
    type Error = Infallible;
    type Future = Ready<Result<u32, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Pending
    }

    fn call(&mut self, n: u32) -> Self::Future {
        ready(Ok(n))
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_is_not_ready_holds_up_no_other_however_many_calls_it_has_queued() {
    for queued in [1, 2_000] {
        let layer = BurstBucketLayer::builder(Rate::per_second(1), 1).build().unwrap();
        let first = ConcurrencyLimit::new(Backend::new(), 1);
        let calls = offer(&layer.layer(first.clone()), 0..=queued).await;
        let busy = first.ready_oneshot().await.unwrap();

        let (second, backend) = over_backend(&layer);
        run(&second, [7]).await;
        sleep(secs(599)).await;
        run(&second, [8]).await;
        assert_eq!(backend.times(), [1_000, 600_000]);
        drop(busy);
        assert!(finish(calls).await.iter().all(Option::is_none));
    }
}

#[tokio::test(start_paused = true)]
async fn a_parked_call_that_waits_for_its_service_does_not_hold_up_its_clones() {
    let inner = ConcurrencyLimit::new(Backend::new(), 2);
    let service =
        RateLimitLayer::builder(Rate::per_second(1)).build().unwrap().layer(inner.clone());
    run(&service, [0]).await;
    let mut parked = park([Box::pin(service.clone().oneshot(1))].into_iter());
    let (start, behind) = (Instant::now(), offer(&service, [2]).await);
    let busy = (inner.clone().ready_oneshot().await, inner.ready_oneshot().await);
    sleep(secs(1)).await;
    assert!((&mut parked[0]).now_or_never().is_none());
    drop(busy);
    finish(behind).await;
    assert_eq!(start.elapsed(), ms(1_100));
}

#[tokio::test(start_paused = true)]
async fn balance_flows_past_an_endpoint_that_is_never_ready_and_nothing_spins() {
    let layer = BurstBucketLayer::builder(Rate::per_second(10), 1).backpressure().build().unwrap();
    let backend = Backend::new();
    let endpoints =
        [Either::Left(NeverReady), Either::Right(backend.clone()), Either::Right(backend.clone())];
    let endpoints = endpoints.map(|endpoint| Constant::new(layer.layer(endpoint), 0));
    let mut balance = Balance::new(ServiceList::new(endpoints));
    let ((), polls) = count_polls(async {
        for n in 0..100 {
            balance.ready().await.unwrap().call(n).await.unwrap();
        }
    })
    .await;
    assert!(backend.times()[99] <= 9_950 && polls <= 400, "{polls} polls, {:?}", backend.times());
}

#[tokio::test(start_paused = true)]
async fn a_clone_that_is_made_ready_and_left_loses_its_permit_and_nothing_spins() {
    let layer = RateLimitLayer::builder(Rate::per_second(1_000)).backpressure().build().unwrap();
    let (service, backend) = over_backend(&layer);
    let mut left = service.clone().ready_oneshot().await.unwrap();
    let (first, polls) = count_polls(service.clone().oneshot(0)).await;
    assert!(first.is_ok() && polls <= 3, "{polls} polls");
    run(&service, 1..100).await;
    assert!(backend.times()[99] <= 1_105, "{:?}", backend.times());
    // It may still call whenever there is room, so the ceiling holds and nothing is lost.
    assert!(left.call(100).await.is_err());
    left.ready().await.unwrap();
    sleep(secs(60)).await;
    left.call(100).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn load_shed_is_not_shut_out_by_a_clone_that_was_made_ready_and_left() {
    let layer = BurstBucketLayer::builder(Rate::per_second(10), 1).backpressure().build().unwrap();
    let (service, backend) = over_backend(&layer);
    let _left = service.clone().ready_oneshot().await.unwrap();
    for n in 0..30 {
        _ = LoadShed::new(service.clone()).oneshot(n).await;
        sleep(ms(100)).await;
    }
    assert_eq!(backend.order(), Vec::from_iter(11..30));
}

#[test]
fn a_runtime_that_is_idle_or_gone_holds_up_no_other() {
    for is_gone in [false, true] {
        let runtime = || Builder::new_current_thread().enable_time().build().unwrap();
        let limiter = RateLimitLayer::builder(Rate::per_second(50)).build().unwrap().handle();
        let first = runtime();
        let _left = first.block_on(async {
            limiter.try_acquire(1).unwrap();
            let calls = Vec::from_iter((0..3).map(|_| limiter.acquire(1)).map(|mut call| {
                _ = (&mut call).now_or_never();
                call
            }));
            tokio::task::yield_now().await;
            calls
        });
        let _first = (!is_gone).then_some(first);
        runtime().block_on(async { timeout(secs(30), limiter.acquire(1)).await.unwrap().unwrap() });
    }
}

#[tokio::test(start_paused = true)]
async fn the_timer_task_ends_when_nothing_waits() {
    let limiter = RateLimitLayer::builder(Rate::per_hour(1)).build().unwrap().handle();
    let tasks = async || (settle(1).await, Handle::current().metrics().num_alive_tasks()).1;
    limiter.acquire(1).await.unwrap();
    assert_eq!(tasks().await, 0);
    let waiting = park((0..100).map(|_| limiter.acquire(1)));
    assert_eq!(tasks().await, 1);
    drop(waiting);
    assert_eq!(tasks().await, 0);
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_polled_slowly_are_not_woken_over_and_over() {
    let limiter = RateLimitLayer::builder(Rate::per_second(10)).build().unwrap().handle();
    let polls = Arc::new(AtomicUsize::new(0));
    let sluggish = |_| {
        let (mut acquire, polls) = (limiter.acquire(1), polls.clone());
        tokio::spawn(async move {
            loop {
                polls.fetch_add(1, Relaxed);
                let mut polled = None;
                // Polls once, waits to be woken, and then takes another 5 ms.
                poll_fn(|cx| match polled {
                    None => polled.insert(acquire.poll_unpin(cx)).clone().map(drop),
                    Some(_) => Poll::Ready(()),
                })
                .await;
                if let Some(Poll::Ready(result)) = polled {
                    return result.unwrap();
                }
                sleep(ms(5)).await;
            }
        })
    };
    let start = Instant::now();
    for task in Vec::from_iter((0..300).map(sluggish)) {
        task.await.unwrap();
    }
    let polls = polls.load(Relaxed);
    assert!(start.elapsed() <= secs(33) && polls <= 300 * 60, "{polls} in {:?}", start.elapsed());
}
