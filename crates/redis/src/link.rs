//! The connection, and when it is replaced.
//!
//! The client library's own manager stays on a primary that has been demoted, and knows nothing of
//! Sentinel, so one rule serves every kind of deployment here: after a failure, connect again.

use std::sync::Arc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use redis::RedisError;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tower_weir_core::internal::Mutex;
use tower_weir_limiter::store::Action;

use crate::failure::Failure;
use crate::job::Jobs;
use crate::servers::{Connection, Servers};

/// The least time from the end of one attempt to connect to the start of the next.
const RECONNECT_INTERVAL: Duration = Duration::from_millis(100);

type Outcome = Result<Arc<dyn Connection>, Failure>;

/// Yields the outcome, and when the attempt ended.
type Attempt = Shared<BoxFuture<'static, (Outcome, Instant)>>;

pub(crate) struct Link {
    servers: Arc<Servers>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    current: Option<Arc<dyn Connection>>,
    latest: Option<Attempt>,
}

impl Link {
    pub(crate) fn new(servers: Servers) -> Self {
        Self { servers: Arc::new(servers), state: Mutex::default() }
    }

    pub(crate) async fn run(&self, jobs: &Jobs<'_>) -> Result<Vec<u8>, Failure> {
        let error = match self.run_once(jobs).await? {
            Ok(reply) => return Ok(reply),
            Err(error) => error,
        };
        // Servers and proxies close idle connections, which is no outage. Should the script have
        // run after all, a second charge errs towards rejecting; a second refund would not.
        let refunds = jobs.iter().any(|(job, _)| job.action == Action::Refund);
        if !error.is_connection_dropped() || refunds || self.servers.is_cluster() {
            return Err(error.into());
        }
        Ok(self.run_once(jobs).await??)
    }

    async fn run_once(&self, jobs: &Jobs<'_>) -> Result<Result<Vec<u8>, RedisError>, Failure> {
        let connection = self.connect().await?;
        let outcome = connection.run(jobs).await;
        // A cluster's connection still serves the other nodes, and reconnects by itself.
        if outcome.is_err() && !self.servers.is_cluster() {
            self.state.lock().current.take_if(|current| Arc::ptr_eq(current, &connection));
        }
        Ok(outcome)
    }

    /// The connection in use, or else a new one.
    pub(crate) async fn connect(&self) -> Outcome {
        let current = self.state.lock().current.clone();
        match current {
            Some(connection) => Ok(connection),
            None => self.reconnect().await,
        }
    }

    /// A new connection, which takes over once it is made. Callers close in time share an attempt.
    pub(crate) async fn reconnect(&self) -> Outcome {
        let attempt = {
            let latest = &mut self.state.lock().latest;
            latest.take_if(|attempt| {
                attempt.peek().is_some_and(|(_, end)| end.elapsed() >= RECONNECT_INTERVAL)
            });
            latest.get_or_insert_with(|| self.attempt()).clone()
        };
        let connection = attempt.await.0?;
        self.state.lock().current = Some(connection.clone());
        Ok(connection)
    }

    /// Runs as a task, so that a handshake longer than the deadline still completes.
    fn attempt(&self) -> Attempt {
        let servers = self.servers.clone();
        let attempt = async move {
            let mut task = JoinSet::new();
            task.spawn(async move { (servers.connect().await, Instant::now()) });
            let ended = task.join_next().await.and_then(Result::ok);
            ended.unwrap_or_else(|| (Err(Failure::NoRuntime), Instant::now()))
        };
        attempt.boxed().shared()
    }
}
