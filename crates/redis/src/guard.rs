//! The deadline and the circuit breaker around a lane's script calls.
//!
//! No caller is ever used as a probe. While the breaker is not closed, calls fail at once and a
//! task of the lane's own finds out when Redis is back.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout_at};
use tower_weir_circuit_breaker::CircuitBreakerLayer;
use tower_weir_core::{CircuitState, ConfigError, RunError};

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
    breaker: CircuitBreakerLayer,
    deadline: Duration,
    probe: Arc<Job>,
}

/// Lasts for as long as its probing task runs, and stops that task when it is dropped.
pub(crate) struct Outage {
    cause: Failure,
    probing: JoinHandle<()>,
}

impl Guard {
    pub(crate) fn new(
        link: Arc<Link>,
        deadline: Duration,
        probe: Job,
    ) -> Result<Self, ConfigError> {
        let breaker = CircuitBreakerLayer::builder()
            .name("redis")
            .consecutive_failures(FAILURES_IN_A_ROW)
            .failure_ratio(FAILURE_RATIO)
            .open_for(OPEN_FOR)
            .max_open_for(MAX_OPEN_FOR)
            .open_jitter(0.25)
            .probes(1)
            .build()?;
        Ok(Self { link, breaker, deadline, probe: Arc::new(probe) })
    }

    pub(crate) async fn run(&self, jobs: &Jobs<'_>, deadline: Instant) -> Result<Vec<u8>, Failure> {
        let outcome = self.breaker.run(async || self.run_until(jobs, deadline).await).await;
        outcome.map_err(
            |error| if let RunError::Failed(it) = error { it } else { Failure::CircuitOpen },
        )
    }

    /// Connects, however long that takes, and then runs a probe under the deadline.
    pub(crate) async fn check(&self) -> Result<(), Failure> {
        self.link.connect().await?;
        self.run_until(&[(&self.probe, 1)], Instant::now() + self.deadline).await.map(drop)
    }

    /// Starts probing, unless the breaker is closed.
    pub(crate) fn outage(&self, cause: &Failure) -> Option<Outage> {
        (self.breaker.handle().state() != CircuitState::Closed)
            .then(|| Outage { cause: cause.clone(), probing: tokio::spawn(self.clone().recover()) })
    }

    async fn recover(self) {
        let probe = async || {
            // The old connection may lead to a frozen server, or to one that is no longer primary.
            self.link.reconnect().await?;
            self.check().await
        };
        while let Err(error) = self.breaker.run(probe).await {
            if let RunError::Rejected(rejection) = error {
                sleep(rejection.retry_after().unwrap_or(OPEN_FOR)).await;
            }
        }
    }

    async fn run_until(&self, jobs: &Jobs<'_>, deadline: Instant) -> Result<Vec<u8>, Failure> {
        let outcome = timeout_at(deadline, self.link.run(jobs)).await;
        outcome.unwrap_or(Err(Failure::Deadline(self.deadline)))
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
