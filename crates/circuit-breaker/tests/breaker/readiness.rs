use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::task::{Context, Wake};

use futures_util::FutureExt;
use tokio::task::yield_now;
use tokio::time::{Instant, advance};
use tower::load_shed::{LoadShed, error::Overloaded};
use tower::{Service, ServiceExt};
use tower_weir_circuit_breaker::CircuitState::{Closed, HalfOpen};
use tower_weir_circuit_breaker::*;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn an_open_breaker_refuses_without_asking_the_inner_service() {
    let rig = Rig::new(touchy());
    rig.repeat(1, fail).await;
    rig.tally.busy.store(true, SeqCst);
    let (mut service, polls) = (rig.service(), rig.tally.polls.load(SeqCst));
    let refused = (&mut service).oneshot(ok()).now_or_never().unwrap();
    assert!(refused.unwrap_err().rejection().is_some());
    assert_eq!(rig.tally.polls.load(SeqCst), polls);

    rig.tally.busy.store(false, SeqCst);
    advance(secs(5)).await;
    service.oneshot(ok()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_caller_waiting_for_the_inner_service_is_refused_when_the_circuit_opens() {
    let rig = Rig::new(touchy());
    rig.tally.busy.store(true, SeqCst);
    let waiting = tokio::spawn(rig.service().oneshot(ok()));
    yield_now().await;
    assert!(!waiting.is_finished());
    rig.handle.force_open();
    assert!(waiting.await.unwrap().unwrap_err().rejection().is_some());
}

#[tokio::test(start_paused = true)]
async fn readiness_takes_no_probe_slot() {
    let rig = Rig::new(touchy());
    rig.reach_half_open().await;
    let mut idle = rig.service();
    for _ in 0..100 {
        idle.ready().await.unwrap();
    }
    rig.repeat(1, ok).await;
    assert_eq!(rig.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_circuit_that_closes_after_poll_ready_readies_the_inner_service_before_calling_it() {
    let rig = Rig::new(touchy());
    let call_across_a_reset = async || {
        let mut service = rig.service();
        rig.handle.force_open();
        service.ready().await.unwrap();
        rig.handle.reset();
        service.call(ok()).await
    };
    call_across_a_reset().await.unwrap();
    rig.tally.busy.store(true, SeqCst);
    assert!(call_across_a_reset().await.unwrap_err().rejection().is_some());
    rig.tally.broken.store(true, SeqCst);
    assert_eq!(call_across_a_reset().await.unwrap_err().to_string(), "broken");
    assert_eq!(rig.calls(), 1);
}

#[tokio::test(start_paused = true)]
async fn a_circuit_that_opens_after_poll_ready_refuses() {
    let rig = Rig::new(touchy());
    let mut service = rig.service();
    service.ready().await.unwrap();
    rig.repeat(1, fail).await;
    assert!(service.call(ok()).await.unwrap_err().rejection().is_some());
}

async fn tripped_with_backpressure() -> Rig<Backpressure> {
    let rig = Rig::over(touchy().backpressure().build().unwrap());
    rig.service().oneshot(fail()).await.unwrap_err();
    rig
}

#[tokio::test(start_paused = true)]
async fn backpressure_is_not_ready_until_the_open_period_ends() {
    let (rig, start) = (tripped_with_backpressure().await, Instant::now());
    let shed = LoadShed::new(rig.service()).oneshot(ok()).await;
    assert!(shed.unwrap_err().is::<Overloaded>());
    assert_eq!(rig.tally.polls.load(SeqCst), 1);
    rig.service().oneshot(ok()).await.unwrap();
    assert_eq!(start.elapsed(), secs(5));
}

#[tokio::test(start_paused = true)]
async fn backpressure_lets_one_waiter_probe_and_the_rest_follow() {
    let (rig, start) = (tripped_with_backpressure().await, Instant::now());
    let call = |_| {
        tokio::spawn(
            rig.service()
                .oneshot(after(secs(1), ok()))
                .map(move |result| result.map(|()| start.elapsed().as_secs()).unwrap()),
        )
    };
    let mut ends = futures_util::future::try_join_all((0..4).map(call)).await.unwrap();
    ends.sort();
    assert_eq!(ends, [6, 7, 7, 7]);
}

#[tokio::test(start_paused = true)]
async fn a_reserved_probe_slot_goes_back_when_its_service_is_dropped_or_idles() {
    let (rig, start) = (tripped_with_backpressure().await, Instant::now());
    let mut holder = rig.service().ready_oneshot().await.unwrap();
    holder.ready().await.unwrap();
    let waiting = tokio::spawn(rig.service().ready_oneshot());
    yield_now().await;
    assert!(!waiting.is_finished());
    drop(holder);
    let _idle = waiting.await.unwrap().unwrap();
    assert_eq!((start.elapsed(), rig.state()), (secs(5), HalfOpen));

    rig.service().oneshot(ok()).await.unwrap();
    assert_eq!(start.elapsed(), secs(15));
}

#[tokio::test(start_paused = true)]
async fn backpressure_wakes_for_a_reset_and_for_new_settings() {
    let observe = BreakerConfig { observe_only: true, ..BreakerConfig::default() };
    let releases: [&dyn Fn(&BreakerHandle); 2] =
        [&BreakerHandle::reset, &|handle| handle.apply(&observe).unwrap()];
    for release in releases {
        let rig = tripped_with_backpressure().await;
        rig.handle.force_open();
        let waiting = tokio::spawn(rig.service().oneshot(ok()));
        tokio::time::sleep(secs(3600)).await;
        assert!(!waiting.is_finished());
        release(&rig.handle);
        waiting.await.unwrap().unwrap();
    }
}

#[test]
fn the_future_is_small() {
    type Inner = std::future::Ready<Result<(), ()>>;
    assert!(size_of::<BreakerFuture<Inner, (), Plain, EveryError, DefaultReject>>() <= 48);
}

#[tokio::test(start_paused = true)]
async fn with_every_probe_out_it_refuses_without_asking_the_inner_service() {
    let rig = Rig::new(touchy());
    rig.reach_half_open().await;
    let _probe = rig.launch(hang());
    rig.tally.busy.store(true, SeqCst);
    assert_eq!(rig.admits(ok()).now_or_never(), Some(false));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_describes_the_open_period_in_which_the_call_is_made() {
    let rig = Rig::new(touchy());
    rig.handle.force_open();
    let mut service = rig.service().ready_oneshot().await.unwrap();
    rig.handle.reset();
    rig.repeat(1, fail).await;
    let error = service.call(ok()).await.unwrap_err();
    assert_eq!(error.rejection().unwrap().retry_after(), Some(secs(5)));
}

#[tokio::test(start_paused = true)]
async fn backpressure_takes_readiness_back_when_the_circuit_opens() {
    let rig = Rig::over(touchy().backpressure().build().unwrap());
    let mut service = rig.service().ready_oneshot().await.unwrap();
    rig.handle.force_open();
    assert!(service.ready().now_or_never().is_none());
}

#[tokio::test(start_paused = true)]
async fn a_service_that_has_become_ready_keeps_no_hold_on_the_task_that_waited() {
    struct Task;

    impl Wake for Task {
        fn wake(self: Arc<Self>) {}
    }

    let (rig, task) = (Rig::new(touchy()), Arc::new(Task));
    let mut service = rig.service();
    for busy in [true, false] {
        rig.tally.busy.store(busy, SeqCst);
        let polled = service.poll_ready(&mut Context::from_waker(&task.clone().into()));
        assert_eq!((polled.is_pending(), Arc::strong_count(&task) > 1), (busy, busy));
    }
}

#[tokio::test(start_paused = true)]
async fn a_service_readied_while_open_is_judged_when_it_is_called() {
    let rig = Rig::new(touchy());
    rig.repeat(1, fail).await;
    let mut early = rig.service().ready_oneshot().await.unwrap();
    let mut late = rig.service().ready_oneshot().await.unwrap();
    advance(secs(2)).await;
    let error = early.call(ok()).await.unwrap_err();
    assert_eq!(error.rejection().unwrap().retry_after(), Some(secs(3)));
    advance(secs(3_600)).await;
    late.call(ok()).await.unwrap();
}
