//! A backend whose every call is scripted by its request.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tower::{Layer, Service, ServiceExt};
use tower_weir_circuit_breaker::*;
use tower_weir_core::internal::{CallContext, CallId};

pub(crate) const fn ms(n: u64) -> Duration {
    Duration::from_millis(n)
}

pub(crate) const fn secs(n: u64) -> Duration {
    Duration::from_secs(n)
}

thread_local! {
    /// The call whose job is being polled, as a limiter beneath the breaker would have kept it.
    pub(crate) static CALL: Cell<Option<CallId>> = const { Cell::new(None) };
}

pub(crate) type Job = BoxFuture<'static, Result<(), BoxError>>;

pub(crate) fn ok() -> Job {
    async { Ok(()) }.boxed()
}

pub(crate) fn fail() -> Job {
    async { Err("down".into()) }.boxed()
}

pub(crate) fn hang() -> Job {
    std::future::pending().boxed()
}

pub(crate) fn after(delay: Duration, job: Job) -> Job {
    async move { tokio::time::sleep(delay).then(|()| job).await }.boxed()
}

#[derive(Default)]
pub(crate) struct Tally {
    pub(crate) calls: AtomicUsize,
    pub(crate) polls: AtomicUsize,
    pub(crate) busy: AtomicBool,
    pub(crate) broken: AtomicBool,
}

/// Runs the job that it is given. It is not `Clone`, and panics if called without being ready.
#[derive(Default)]
pub(crate) struct Backend {
    pub(crate) tally: Arc<Tally>,
    ready: bool,
}

impl Service<Job> for Backend {
    type Response = ();
    type Error = BoxError;
    type Future = Job;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.tally.polls.fetch_add(1, SeqCst);
        if self.tally.broken.load(SeqCst) {
            return Poll::Ready(Err("broken".into()));
        }
        self.ready = !self.tally.busy.load(SeqCst);
        if self.ready { Poll::Ready(Ok(())) } else { Poll::Pending }
    }

    fn call(&mut self, mut job: Job) -> Job {
        assert!(std::mem::take(&mut self.ready), "called without being ready");
        self.tally.calls.fetch_add(1, SeqCst);
        let id = CallContext::current().id;
        poll_fn(move |cx| (CALL.set(id), job.poll_unpin(cx)).1).boxed()
    }
}

pub(crate) type Flight = Pin<Box<dyn Future<Output = Result<(), Error>> + Send>>;

/// A breaker over a [`Backend`], and the changes of state that it reported.
pub(crate) struct Rig<M = Plain> {
    pub(crate) layer: CircuitBreakerLayer<M>,
    pub(crate) handle: BreakerHandle,
    pub(crate) tally: Arc<Tally>,
    changes: Arc<Mutex<Vec<CircuitState>>>,
}

/// One failure opens it for 5 s, and one probe decides.
pub(crate) fn touchy() -> BreakerBuilder {
    CircuitBreakerLayer::builder().consecutive_failures(1).probes(1)
}

impl<M> Rig<M> {
    pub(crate) fn over(layer: CircuitBreakerLayer<M>) -> Self {
        Self { handle: layer.handle(), layer, tally: Arc::default(), changes: Arc::default() }
    }

    pub(crate) fn service(&self) -> CircuitBreaker<Backend, M> {
        self.layer.layer(Backend { tally: self.tally.clone(), ready: false })
    }

    pub(crate) fn calls(&self) -> usize {
        self.tally.calls.load(SeqCst)
    }

    pub(crate) fn state(&self) -> CircuitState {
        self.handle.state()
    }

    /// The calls and the failures in the window.
    pub(crate) fn counts(&self) -> (u64, u64) {
        counts(&self.handle)
    }
}

pub(crate) fn counts(handle: &BreakerHandle) -> (u64, u64) {
    let circuit = handle.snapshot().circuits.remove(0);
    (circuit.calls, circuit.failures)
}

impl Rig {
    pub(crate) fn new(builder: BreakerBuilder) -> Self {
        let changes = Arc::<Mutex<Vec<_>>>::default();
        let heard = changes.clone();
        let builder = builder.on_event(move |event| {
            if let EventKind::StateChanged { to, .. } = event.kind {
                heard.lock().unwrap().push(to);
            }
        });
        Self { changes, ..Self::over(builder.build().unwrap()) }
    }

    pub(crate) fn changes(&self) -> Vec<CircuitState> {
        self.changes.lock().unwrap().clone()
    }

    pub(crate) async fn run(&self, job: Job) -> Result<(), Error> {
        self.service().oneshot(job).await
    }

    pub(crate) async fn repeat(&self, times: usize, job: fn() -> Job) {
        for _ in 0..times {
            assert!(self.admits(job()).await);
        }
    }

    pub(crate) async fn admits(&self, job: Job) -> bool {
        self.run(job).await.err().is_none_or(|error| error.rejection().is_none())
    }

    pub(crate) async fn refusal(&self) -> Rejection {
        self.run(ok()).await.unwrap_err().rejection().unwrap().clone()
    }

    /// Starts a call that is admitted and does not finish at its first poll.
    pub(crate) fn launch(&self, job: Job) -> Flight {
        let mut flight: Flight = Box::pin(self.service().oneshot(job));
        assert!((&mut flight).now_or_never().is_none(), "the call ended at once");
        flight
    }

    /// Opens a [`touchy`] breaker and waits out its open period.
    pub(crate) async fn reach_half_open(&self) {
        self.repeat(1, fail).await;
        tokio::time::advance(secs(5)).await;
        assert_eq!(self.state(), CircuitState::HalfOpen);
    }
}
