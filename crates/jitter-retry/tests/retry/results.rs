//! What is retried, and what the caller gets.

use std::future::ready;

use tower::{Layer, ServiceExt, service_fn};
use tower_weir_jitter_retry::{BoxError, Error, GiveUp, Reason};

use crate::support::{Heard, Log, backend, circuit_open, fail, ms, secs, steady};

#[tokio::test(start_paused = true)]
async fn each_retry_is_explained_and_so_is_giving_up() {
    let heard = Log::new();
    let service = steady().listener(heard.clone()).build().unwrap().layer(backend(ms(0), fail).0);
    service.oneshot(()).await.unwrap_err();
    let expected = [
        Heard::Retried(1, "failure 1".into(), ms(100)),
        Heard::Retried(2, "failure 2".into(), ms(200)),
        Heard::GaveUp(3, GiveUp::Attempts),
    ];
    assert_eq!(heard.take(), expected);
}

#[tokio::test(start_paused = true)]
async fn the_inner_error_can_be_had_back() {
    let service = service_fn(|()| ready(Err::<(), _>(std::fmt::Error)));
    let error = steady().build().unwrap().layer(service).oneshot(()).await.unwrap_err();
    assert_eq!(error.downcast_ref(), Some(&std::fmt::Error));
}

#[tokio::test(start_paused = true)]
async fn a_predicate_may_repeat_a_success_and_accept_an_error() {
    let heard = Log::new();
    let builder = steady().attempts(9).retry_if(|result| result.is_ok()).listener(heard.clone());
    let (service, _) = backend(ms(0), |call| if call < 2 { Ok(call) } else { fail(call) });
    let error = builder.build().unwrap().layer(service).oneshot(()).await.unwrap_err();
    assert_eq!(error.to_string(), "failure 2");
    assert_eq!(heard.take(), [Heard::Retried(1, "chosen by the predicate".into(), ms(100))]);
}

#[tokio::test(start_paused = true)]
async fn a_breaker_that_opens_between_attempts_leaves_the_last_real_error() {
    let heard = Log::new();
    let refuse = || Err(Error::from(circuit_open()).into());
    let (service, calls) = backend(ms(0), move |call| if call < 3 { fail(call) } else { refuse() });
    let service = steady().attempts(5).listener(heard.clone()).build().unwrap().layer(service);
    assert_eq!(service.oneshot(()).await.unwrap_err().to_string(), "failure 2");
    assert_eq!(calls.take().len(), 3);
    assert_eq!(heard.take().last(), Some(&Heard::GaveUp(2, GiveUp::Refused)));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_not_retried_whatever_the_predicate_says() {
    let (service, calls) = backend(ms(0), |_| Err(BoxError::from(circuit_open())));
    let service = steady().retry_if(|_| true).build().unwrap().layer(service);
    assert_eq!(service.oneshot(()).await.unwrap_err().rejection(), Some(&circuit_open()));
    assert_eq!(calls.take(), [0]);
}

#[tokio::test(start_paused = true)]
async fn on_reject_keeps_an_error_type_that_is_no_std_error() {
    #[derive(Debug, PartialEq)]
    enum Mine {
        Down,
        Late(Reason),
    }
    let builder = steady().deadline(secs(1));
    let layer = builder.on_reject(|why| Err(Mine::Late(why.reason()))).build().unwrap();
    let service = layer.layer(service_fn(async |latency| {
        tokio::time::sleep(latency).await;
        Err::<(), _>(Mine::Down)
    }));
    assert_eq!(service.clone().oneshot(ms(1)).await, Err(Mine::Down));
    assert_eq!(service.oneshot(secs(2)).await, Err(Mine::Late(Reason::DeadlineExceeded)));
}

#[tokio::test(start_paused = true)]
async fn on_reject_also_answers_for_the_layers_beneath() {
    let (service, _) = backend(ms(0), |_| Err(circuit_open().into()));
    let service = steady().on_reject(|_| Ok(42)).build().unwrap().layer(service);
    assert_eq!(service.oneshot(()).await.unwrap(), 42);
}
