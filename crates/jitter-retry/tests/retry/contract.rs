//! tower's rules of readiness and cancellation.

use std::future::{Ready, ready};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::join_all;
use tokio::time::{sleep, timeout};
use tower::buffer::Buffer;
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceExt};
use tower_weir_jitter_retry::BoxError;

use crate::support::{Log, backend, fail, failing, ms, secs, steady};

/// Becomes ready at the second asking, and panics if an instance is called that was not readied.
struct Strict {
    asked: u32,
    calls: Log<()>,
    /// Whether clones fail to become ready.
    brittle: bool,
    broken: bool,
}

impl Strict {
    fn new(brittle: bool) -> Self {
        Self { asked: 0, calls: Log::new(), brittle, broken: false }
    }
}

impl Clone for Strict {
    fn clone(&self) -> Self {
        Self { asked: 0, calls: self.calls.clone(), brittle: self.brittle, broken: self.brittle }
    }
}

impl Service<()> for Strict {
    type Response = usize;
    type Error = BoxError;
    type Future = Ready<Result<usize, BoxError>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.asked += 1;
        cx.waker().wake_by_ref();
        match self.asked {
            1 => Poll::Pending,
            _ if self.broken => Poll::Ready(Err("broken".into())),
            _ => Poll::Ready(Ok(())),
        }
    }

    fn call(&mut self, (): ()) -> Self::Future {
        assert!(std::mem::take(&mut self.asked) >= 2, "called before it was ready");
        let call = self.calls.push(());
        ready(if call < 3 { fail(call) } else { Ok(call) })
    }
}

#[tokio::test(start_paused = true)]
async fn every_attempt_follows_readiness_on_the_same_instance() {
    let layer = steady().build().unwrap();
    assert_eq!(layer.layer(Strict::new(false)).oneshot(()).await.unwrap(), 3);
    let limited = ConcurrencyLimit::new(Strict::new(false), 1);
    assert_eq!(layer.layer(limited).oneshot(()).await.unwrap(), 3);
    let buffered = Buffer::new(Strict::new(false), 1);
    assert_eq!(layer.layer(buffered).oneshot(()).await.unwrap(), 3);
}

#[tokio::test(start_paused = true)]
async fn only_a_call_that_retries_clones_the_inner_service() {
    let owners = Arc::new(());
    let (held, (inner, _)) = (owners.clone(), backend(ms(10), fail));
    let inner = inner.map_request(move |()| drop(held.clone()));
    let mut service = steady().build().unwrap().layer(inner);
    let before = Arc::strong_count(&owners);
    let _call = tokio::spawn(service.ready().await.unwrap().call(()));
    for (pause, clones) in [(5, 0), (50, 1), (100, 1), (500, 0)] {
        sleep(ms(pause)).await;
        assert_eq!(Arc::strong_count(&owners) - before, clones);
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_sleeps_holds_no_permit() {
    let (service, calls) = backend(ms(10), fail);
    let service = steady().attempts(2).build().unwrap().layer(ConcurrencyLimit::new(service, 1));
    join_all([service.clone().oneshot(()), service.oneshot(())]).await;
    assert_eq!(calls.take(), [0, 10, 110, 120]);
}

#[tokio::test(start_paused = true)]
async fn a_service_that_breaks_between_attempts_ends_the_call_with_its_error() {
    let service = steady().build().unwrap().layer(Strict::new(true));
    assert_eq!(service.oneshot(()).await.unwrap_err().to_string(), "broken");
}

#[tokio::test(start_paused = true)]
async fn a_dropped_call_makes_no_more_attempts() {
    let (service, calls) = failing();
    let service = steady().build().unwrap().layer(service);
    timeout(ms(150), service.oneshot(())).await.unwrap_err();
    sleep(secs(60)).await;
    assert_eq!(calls.take(), [0, 100]);
}

#[tokio::test(start_paused = true)]
async fn the_future_is_small_and_can_be_sent() {
    let mut service = steady().build().unwrap().layer(tower::service_fn(|()| ready(fail(1))));
    let future = service.ready().await.unwrap().call(());
    let own = size_of_val(&future) - size_of::<tokio::time::Sleep>();
    assert!(own <= 72, "{own} bytes beside the timer");
    let future: std::pin::Pin<&mut (dyn Future<Output = _> + Send)> = pin!(future);
    future.await.unwrap_err();
}
