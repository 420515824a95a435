//! The deadline and the circuit breaker around a lane's script calls.
//!
//! No caller is ever used as a probe. While the breaker is not closed, calls fail at once and a
//! task of the lane's own finds out when Redis is back.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};
use tower_layer::Layer;
use tower_service::Service;
use tower_weir_circuit_breaker::{BreakerHandle, CircuitBreaker, CircuitBreakerLayer};
use tower_weir_core::{CircuitState, ConfigError, Error};

use crate::failure::Failure;
use crate::job::{Job, Jobs};
use crate::link::Link;

const FAILURES_IN_A_ROW: u32 = 3;

/// For a server that misses the deadline often, though not every time.
const FAILURE_RATIO: f64 = 0.5;

const OPEN_FOR: Duration = Duration::from_millis(250);
const MAX_OPEN_FOR: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub(crate) struct Guard {
    link: Arc<Link>,
    breaker: CircuitBreaker<Await>,
    handle: BreakerHandle,
    deadline: Duration,
    probe: Arc<Job>,
}

/// Lasts for as long as its probing task runs, and stops that task when it is dropped.
pub(crate) struct Outage {
    cause: Failure,
    probing: JoinHandle<()>,
}

/// The service beneath the breaker: its request is the work itself.
#[derive(Clone)]
struct Await;

impl Guard {
    pub(crate) fn new(
        link: Arc<Link>,
        deadline: Duration,
        probe: Job,
    ) -> Result<Self, ConfigError> {
        let layer = CircuitBreakerLayer::builder()
            .name("redis")
            .consecutive_failures(FAILURES_IN_A_ROW)
            .failure_ratio(FAILURE_RATIO)
            .open_for(OPEN_FOR)
            .max_open_for(MAX_OPEN_FOR)
            .open_jitter(0.25)
            .probes(1)
            .build()?;
        let (breaker, handle) = (layer.layer(Await), layer.handle());
        Ok(Self { link, breaker, handle, deadline, probe: Arc::new(probe) })
    }

    pub(crate) async fn run(&self, jobs: &Jobs<'_>, deadline: Instant) -> Result<Vec<u8>, Failure> {
        let outcome = self.through_breaker(self.run_until(jobs, deadline)).await;
        outcome.map_err(|error| error.downcast_ref().cloned().unwrap_or(Failure::CircuitOpen))
    }

    /// Connects, however long that takes, and then runs a probe under the deadline.
    pub(crate) async fn check(&self) -> Result<(), Failure> {
        self.link.connect().await?;
        self.run_until(&[(&self.probe, 1)], Instant::now() + self.deadline).await.map(drop)
    }

    /// Starts probing, unless the breaker is closed.
    pub(crate) fn outage(&self, cause: &Failure) -> Option<Outage> {
        (self.handle.state() != CircuitState::Closed)
            .then(|| Outage { cause: cause.clone(), probing: tokio::spawn(self.clone().recover()) })
    }

    async fn recover(self) {
        let probe = || async {
            // The old connection may lead to a frozen server, or to one that is no longer primary.
            self.link.reconnect().await?;
            self.check().await
        };
        while let Err(error) = self.through_breaker(probe()).await {
            if let Some(rejection) = error.rejection() {
                sleep(rejection.retry_after().unwrap_or(OPEN_FOR)).await;
            }
        }
    }

    async fn run_until(&self, jobs: &Jobs<'_>, deadline: Instant) -> Result<Vec<u8>, Failure> {
        let outcome = timeout_at(deadline, self.link.run(jobs)).await;
        outcome.unwrap_or(Err(Failure::Deadline(self.deadline)))
    }

    async fn through_breaker<T, F>(&self, work: F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Failure>>,
    {
        let mut breaker = self.breaker.clone();
        poll_fn(|cx| Service::<F>::poll_ready(&mut breaker, cx)).await?;
        breaker.call(work).await
    }
}

impl Outage {
    /// What began it, while it lasts.
    pub(crate) fn cause(&self) -> Option<&Failure> {
        (!self.probing.is_finished()).then_some(&self.cause)
    }
}

impl Drop for Outage {
    fn drop(&mut self) {
        self.probing.abort();
    }
}

impl<T, F: Future<Output = Result<T, Failure>>> Service<F> for Await {
    type Response = T;
    type Error = Failure;
    type Future = F;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Failure>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, work: F) -> F {
        work
    }
}
