//! The limiter and the inner service's readiness.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Poll};

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_weir_limiter::{BoxError, Error, LayerKind, Rate, Reason, Rejection};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn being_ready_costs_no_token() {
    let layer = BurstBucketLayer::builder(Rate::per_hour(1), 1).max_wait(ms(0)).build().unwrap();
    let (mut idle, _) = over_backend(&layer);
    for _ in 0..100 {
        idle.ready().await.unwrap();
    }
    assert_eq!(run(&idle, [1, 2]).await, [None, Some(Reason::OverLimit)]);
}

#[tokio::test(start_paused = true)]
async fn neither_a_waiting_call_nor_a_refused_one_holds_the_inner_service() {
    for max_wait in [secs(60), ms(0)] {
        let inner = ConcurrencyLimit::new(Backend::new(), 1);
        let layer =
            RateLimitLayer::builder(Rate::per_second(1)).max_wait(max_wait).build().unwrap();
        let mut service = layer.layer(inner.clone());
        service.ready().await.unwrap().call(0).await.unwrap();

        let _second = tokio::spawn(service.ready().await.unwrap().call(1));
        settle(1).await;
        assert!(inner.clone().oneshot(2).now_or_never().is_some());
    }
}

#[tokio::test(start_paused = true)]
async fn the_head_is_charged_when_it_leaves_and_not_while_the_service_is_busy() {
    let backend = Backend::new();
    let inner = ConcurrencyLimit::new(backend.clone(), 1);
    let service =
        RateLimitLayer::builder(Rate::per_second(1)).build().unwrap().layer(inner.clone());
    let calls = offer(&service, 0..3).await;

    let busy = inner.ready_oneshot().await.unwrap();
    sleep(secs(5)).await;
    drop(busy);
    finish(calls).await;
    assert_eq!(backend.times(), [0, 5_000, 6_000]);
}

#[tokio::test(start_paused = true)]
async fn the_head_lets_go_of_the_service_if_the_limit_tightens_meanwhile() {
    let inner = ConcurrencyLimit::new(Backend::new(), 1);
    let builder = BurstBucketLayer::builder(Rate::per_second(1), 2).cost(|cost: &u32| *cost);
    let layer = builder.build().unwrap();
    let _calls = offer(&layer.layer(inner.clone()), [2, 1]).await;
    let busy = inner.clone().ready_oneshot().await.unwrap();
    sleep(ms(1_500)).await;

    layer.handle().set_burst(1).unwrap();
    drop(busy);
    settle(1).await;
    assert!(inner.oneshot(9).now_or_never().is_some());
}

#[tokio::test(start_paused = true)]
async fn max_wait_holds_while_the_inner_service_is_busy() {
    let inner = ConcurrencyLimit::new(Backend::new(), 1);
    let layer = RateLimitLayer::builder(Rate::per_second(1)).max_wait(secs(3)).build().unwrap();
    let start = Instant::now();
    let calls = offer(&layer.layer(inner.clone()), 0..2).await;
    let _busy = inner.ready_oneshot().await.unwrap();
    assert_eq!(finish(calls).await, [None, Some(Reason::OverLimit)]);
    assert_eq!(start.elapsed(), ms(3_002));
}

#[derive(Clone)]
struct Breakable(Arc<AtomicBool>);

impl Service<u32> for Breakable {
    type Response = u32;
    type Error = std::fmt::Error;
    type Future = std::future::Ready<Result<u32, std::fmt::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), std::fmt::Error>> {
        Poll::Ready(if self.0.load(Relaxed) { Err(std::fmt::Error) } else { Ok(()) })
    }

    fn call(&mut self, n: u32) -> Self::Future {
        std::future::ready(Ok(n))
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_that_breaks_while_a_call_waits_fails_it_uncharged() {
    let broken = Arc::new(AtomicBool::new(false));
    let layer = BurstBucketLayer::builder(Rate::per_second(1), 1).build().unwrap();
    let mut calls = offer(&layer.layer(Breakable(broken.clone())), 0..2).await;
    broken.store(true, Relaxed);
    let error = calls.remove(1).await.unwrap().unwrap_err();
    assert!(error.downcast_ref::<std::fmt::Error>().is_some());
    assert_eq!(layer.handle().snapshot().tokens, Some(1));
}

#[tokio::test(start_paused = true)]
async fn only_a_refusal_beneath_that_sent_nothing_is_refunded() {
    let open = || Rejection::new(LayerKind::CircuitBreaker, Reason::CircuitOpen, None);
    let cases: [(BoxError, u32); 5] = [
        (Error::from(open()).into(), 5),
        (open().into(), 5),
        (open().with_last_status(Some(503)).into(), 4),
        (Rejection::new(LayerKind::JitterRetry, Reason::DeadlineExceeded, None).into(), 4),
        ("connection reset".into(), 4),
    ];
    for (error, left) in cases {
        let layer = BurstBucketLayer::builder(Rate::per_hour(1), 5).build().unwrap();
        let service = layer.layer(service_fn(async |error: BoxError| Err::<(), _>(error)));
        let error = service.oneshot(error).await.unwrap_err();
        assert_eq!(layer.handle().snapshot().tokens, Some(left), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_metronome_loses_no_beat_to_a_refusal_beneath() {
    let inner = BurstBucketLayer::builder(Rate::per_hour(1), 1).max_wait(ms(0)).build().unwrap();
    let outer = RateLimitLayer::builder(Rate::per_second(1)).build().unwrap();
    let start = Instant::now();
    let outcomes = run(&outer.layer(inner.layer(Backend::new())), 0..10).await;
    assert_eq!(outcomes[1..], [Some(Reason::OverLimit); 9]);
    assert_eq!(start.elapsed(), secs(1));
}

#[tokio::test(start_paused = true)]
async fn on_reject_keeps_the_inner_error_type() {
    #[derive(Debug, PartialEq)]
    enum AppError {
        Busy(Option<std::time::Duration>),
    }

    let layer = RateLimitLayer::builder(Rate::per_second(1))
        .max_wait(ms(0))
        .on_reject(|rejection| Err(AppError::Busy(rejection.retry_after())))
        .build()
        .unwrap();
    let service = layer.layer(service_fn(async |n: u32| Ok::<_, AppError>(n)));
    assert_eq!(service.clone().oneshot(1).await, Ok(1));
    assert_eq!(service.oneshot(2).await, Err(AppError::Busy(Some(secs(1)))));
}
