use tokio::time::{Instant, advance, sleep};
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceExt};
use tower_weir_jitter_retry::{GiveUp, LayerKind, Reason};

use crate::support::{Heard, Log, backend, fail, failing, ms, secs, steady};

#[tokio::test(start_paused = true)]
async fn a_sleep_that_would_outlast_the_deadline_returns_the_failure_at_once() {
    let (heard, start) = (Log::new(), Instant::now());
    let builder = steady().backoff(secs(2), secs(2)).deadline(secs(1)).listener(heard.clone());
    let service = builder.build().unwrap().layer(backend(ms(400), fail).0);
    assert_eq!(service.oneshot(()).await.unwrap_err().to_string(), "failure 1");
    assert_eq!(start.elapsed(), ms(400));
    assert_eq!(heard.take(), [Heard::GaveUp(1, GiveUp::Deadline)]);
}

#[tokio::test(start_paused = true)]
async fn so_does_a_sleep_that_would_end_just_at_the_deadline() {
    let builder = steady().backoff(ms(600), ms(600)).deadline(secs(1));
    let service = builder.build().unwrap().layer(backend(ms(400), fail).0);
    assert_eq!(service.oneshot(()).await.unwrap_err().to_string(), "failure 1");
}

#[tokio::test(start_paused = true)]
async fn each_call_gets_the_whole_deadline_and_no_more_however_old_the_client() {
    let heard = Log::new();
    let (service, calls) = backend(ms(600), fail);
    let service =
        steady().deadline(secs(1)).listener(heard.clone()).build().unwrap().layer(service);
    sleep(secs(3_600)).await;
    let start = Instant::now();
    let error = service.oneshot(()).await.unwrap_err();
    let rejection = error.rejection().unwrap();
    assert_eq!(rejection.layer(), LayerKind::JitterRetry);
    assert_eq!(rejection.reason(), Reason::DeadlineExceeded);
    assert_eq!(start.elapsed(), secs(1));
    assert_eq!(calls.take(), [3_600_000, 3_600_700]);
    assert_eq!(heard.take().last(), Some(&Heard::Refused(Reason::DeadlineExceeded)));
}

#[tokio::test(start_paused = true)]
async fn the_deadline_also_ends_a_wait_for_readiness() {
    let limited = ConcurrencyLimit::new(failing().0, 1);
    let mut service = steady().deadline(secs(1)).build().unwrap().layer(limited.clone());
    let start = Instant::now();
    let call = tokio::spawn(service.ready().await.unwrap().call(()));
    let _holds_the_permit = limited.ready_oneshot().await.unwrap();
    let error = call.await.unwrap().unwrap_err();
    assert_eq!(error.rejection().unwrap().reason(), Reason::DeadlineExceeded);
    assert_eq!(start.elapsed(), secs(1));
}

#[tokio::test(start_paused = true)]
async fn no_attempt_starts_after_a_stall_has_used_up_the_deadline() {
    let (service, calls) = failing();
    let call = tokio::spawn(steady().deadline(secs(1)).build().unwrap().layer(service).oneshot(()));
    sleep(ms(1)).await;
    advance(secs(5)).await;
    assert!(call.await.unwrap().unwrap_err().rejection().is_some());
    assert_eq!(calls.take(), [0]);
}

#[tokio::test]
async fn an_attempt_that_always_spends_the_task_s_budget_still_meets_the_deadline() {
    let give_up = Instant::now() + secs(5);
    let busy = tower::service_fn(move |()| async move {
        while Instant::now() < give_up {
            tokio::task::consume_budget().await;
        }
        Ok::<_, std::io::Error>(())
    });
    let service = steady().deadline(ms(20)).build().unwrap().layer(busy);
    let error = service.oneshot(()).await.unwrap_err();
    assert_eq!(error.rejection().unwrap().reason(), Reason::DeadlineExceeded);
}
