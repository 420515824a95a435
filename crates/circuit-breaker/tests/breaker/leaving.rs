//! Callers who give up, and calls that never reach the backend.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::{join_all, poll_fn};
use futures_util::{FutureExt, TryFutureExt};
use tokio::time::{Instant, advance, sleep, timeout};
use tower::{Service, service_fn};
use tower_weir_circuit_breaker::CircuitState::{Closed, HalfOpen, Open};
use tower_weir_circuit_breaker::*;
use tower_weir_core::internal::{Stage, report_stage};

use crate::support::*;

/// Waits as in a limiter's queue before it runs `job`.
pub(crate) async fn in_line_for<T>(wait: Duration, job: impl Future<Output = T>) -> T {
    let mut turn = std::pin::pin!(sleep(wait));
    poll_fn(|cx| {
        let polled = turn.as_mut().poll(cx);
        if polled.is_pending() {
            report_stage(Stage::Queued, CALL.get());
        }
        polled
    })
    .await;
    job.await
}

fn queued(wait: Duration, job: Job) -> Job {
    in_line_for(wait, job).boxed()
}

fn under_timeout(limit: Duration, job: Job) -> Job {
    let mut service = tower::timeout::Timeout::new(service_fn(|job: Job| job), limit);
    service.call(job).boxed()
}

fn refused(rejection: Rejection) -> Job {
    async { Err(Error::from(rejection).into()) }.boxed()
}

#[tokio::test(start_paused = true)]
async fn callers_who_walk_away_do_not_count_but_a_hanging_backend_does() {
    let rig = Rig::new(CircuitBreakerLayer::builder().consecutive_failures(5).slow_after(secs(1)));
    join_all((0..50).map(|_| timeout(ms(1), rig.run(hang())))).await;
    assert_eq!((rig.calls(), rig.counts()), (50, (0, 0)));
    for _ in 0..5 {
        assert_eq!(rig.state(), Closed);
        timeout(secs(2), rig.run(hang())).await.unwrap_err();
    }
    assert_eq!(rig.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn by_default_a_hang_behind_an_outer_timeout_opens_it() {
    for (patience, state) in [(ms(2), Closed), (secs(1), Open), (secs(2), Open)] {
        let rig = Rig::new(CircuitBreakerLayer::builder());
        join_all((0..10).map(|_| timeout(patience, rig.run(hang())))).await;
        assert_eq!(rig.state(), state, "{patience:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_limit_for_a_hang_is_its_own_setting_or_else_the_slow_limit() {
    let slow = || touchy().slow_after(secs(3));
    for (builder, limit) in [(slow().hung_after(ms(50)), ms(50)), (slow(), secs(3))] {
        let rig = Rig::new(builder);
        timeout(limit - ms(1), rig.run(hang())).await.unwrap_err();
        assert_eq!(rig.state(), Closed);
        timeout(limit, rig.run(hang())).await.unwrap_err();
        assert_eq!(rig.state(), Open);
    }
}

#[tokio::test(start_paused = true)]
async fn time_in_line_is_never_held_against_the_backend() {
    let rig = Rig::new(touchy().slow_after(secs(1)).min_calls(1));
    timeout(secs(5), rig.run(queued(secs(9), ok()))).await.unwrap_err();
    timeout(secs(5), rig.run(queued(ms(4900), hang()))).await.unwrap_err();
    rig.run(under_timeout(secs(5), queued(secs(9), ok()))).await.unwrap_err();
    rig.run(under_timeout(secs(5), queued(ms(4900), hang()))).await.unwrap_err();
    let disguised = under_timeout(secs(5), queued(secs(9), ok())).map_err(|_| "late".into());
    rig.run(disguised.boxed()).await.unwrap_err();
    assert_eq!(rig.counts(), (0, 0));

    rig.run(queued(secs(9), after(ms(999), ok()))).await.unwrap();
    assert_eq!((rig.state(), rig.counts()), (Closed, (1, 0)));
}

#[tokio::test(start_paused = true)]
async fn what_happens_after_the_line_counts() {
    let rig = Rig::new(CircuitBreakerLayer::builder().window(secs(60)));
    rig.run(queued(secs(1), fail())).await.unwrap_err();
    timeout(secs(3), rig.run(queued(secs(1), hang()))).await.unwrap_err();
    rig.run(under_timeout(secs(3), queued(secs(1), hang()))).await.unwrap_err();
    rig.run(under_timeout(ms(10), hang())).await.unwrap_err();
    assert_eq!(rig.counts(), (4, 4));
}

#[tokio::test(start_paused = true)]
async fn a_queued_call_is_held_back_until_the_circuit_admits_it() {
    let rig = Rig::new(touchy());
    let reached = Arc::new(AtomicBool::new(false));
    let mark = reached.clone();
    let job = async move { mark.store(true, SeqCst) }.map(Ok).boxed();
    let (waiting, sent) = (rig.launch(queued(secs(1), job)), rig.launch(after(secs(1), ok())));
    rig.repeat(1, fail).await;

    let waiting = tokio::spawn(waiting);
    sent.await.unwrap();
    sleep(secs(3)).await;
    assert!(!reached.load(SeqCst));
    waiting.await.unwrap().unwrap();
    assert_eq!(rig.changes(), [Open, HalfOpen, Closed]);
}

#[tokio::test(start_paused = true)]
async fn calls_that_outwait_the_open_period_leave_only_as_probes() {
    let rig = Rig::new(touchy());
    let job = || async { sleep(ms(10)).await }.map(Ok).boxed();
    let waiting = [(); 3].map(|()| rig.launch(queued(secs(6), job())).map_ok(|()| Instant::now()));
    rig.repeat(1, fail).await;
    advance(secs(6)).await;
    let start = Instant::now();
    let ends = join_all(waiting).await.into_iter().map(|end| end.unwrap() - start);
    assert_eq!(Vec::from_iter(ends), [10, 20, 20].map(ms));
    assert_eq!(rig.changes(), [Open, HalfOpen, Closed]);
}

#[tokio::test(start_paused = true)]
async fn a_probe_keeps_its_slot_through_the_line() {
    let rig = Rig::new(touchy());
    rig.reach_half_open().await;
    rig.run(queued(secs(1), ok())).await.unwrap();
    assert_eq!(rig.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_local_refusal_counts_only_if_the_backend_failed_behind_it() {
    let rig = Rig::new(CircuitBreakerLayer::builder());
    let over = || Rejection::new(LayerKind::BurstBucket, Reason::OverLimit, None);
    let late = || Rejection::new(LayerKind::JitterRetry, Reason::DeadlineExceeded, None);
    let cases = [
        (refused(over()), 0),
        (refused(over().with_last_status(Some(429))), 0),
        (queued(secs(2), refused(late())), 0),
        (refused(over().with_last_status(Some(500))), 1),
        (after(ms(10), refused(late())), 2),
    ];
    for (job, failures) in cases {
        rig.run(job).await.unwrap_err();
        assert_eq!(rig.counts(), (failures, failures));
    }
}
