use std::sync::Arc;

use tower_layer::Layer;
use tower_weir_core::internal::{Attempted, CallContext, Mutex, ShardedArc, opaque_debug};
use tower_weir_core::{DefaultReject, Outcome, Plain, RunError};

use crate::future::{Layered, Shared};
use crate::run::Attempts;
use crate::{DefaultRetry, JitterRetry, RetryHandle, RetryIf};

/// Repeats failed calls after a random sleep, within a budget.
///
/// Before retry k (from 0) it sleeps a uniform random time in [0, min(cap, base × 2^k)]. No sleep
/// follows the last attempt, and the caller gets the last real result.
///
/// A [`Rejection`](crate::Rejection) from a breaker or limiter beneath is never retried. If it
/// ends a series of attempts, the caller gets the last error or, where a response was discarded,
/// the rejection with that response's [`last_status`](crate::Rejection::last_status).
///
/// Every clone, and every service made from one, shares the same budgets.
pub struct JitterRetryLayer<M = Plain, P = DefaultRetry, R = DefaultReject>(
    pub(crate) Arc<Layered<M, P, R>>,
);

opaque_debug!(JitterRetryLayer<M, P, R>);

impl<M, P, R> JitterRetryLayer<M, P, R> {
    /// A handle on the running layer.
    pub fn handle(&self) -> RetryHandle {
        RetryHandle(self.0.policy.clone())
    }
}

impl<P> JitterRetryLayer<Plain, P> {
    /// Calls an async function until its result needs no retry. The closure may borrow, mutably too.
    ///
    /// ```
    /// # use tower_weir_jitter_retry::JitterRetryLayer;
    /// # #[tokio::main(flavor = "current_thread", start_paused = true)]
    /// # async fn main() -> Result<(), tower_weir_jitter_retry::ConfigError> {
    /// let retry = JitterRetryLayer::builder().build()?;
    /// let mut answers = [Err("busy"), Ok(7)].into_iter();
    /// assert_eq!(retry.run(async || answers.next().unwrap()).await, Ok(7));
    /// # Ok(()) }
    /// ```
    ///
    /// The future can be spawned if the closure owns what it uses. The compiler cannot yet prove it
    /// `Send` for one that borrows: use [`run_send`](Self::run_send) there.
    pub fn run<F, T, E>(
        &self,
        mut function: F,
    ) -> impl Future<Output = Result<T, RunError<E>>> + use<P, F, T, E>
    where
        F: AsyncFnMut() -> Result<T, E>,
        P: RetryIf<T, E>,
    {
        let layer = self.clone();
        async move {
            let mut attempts = Attempts::of(&layer.0.policy, CallContext::default());
            loop {
                if let Some(result) = attempts.run(async { layer.judge(function().await) }).await {
                    return result;
                }
            }
        }
    }

    /// [`run`](Self::run), for a closure that borrows inside a spawned task or a request handler.
    /// Its future may share what the closure borrows, but not change it.
    pub fn run_send<F, Fut, T, E>(
        &self,
        mut function: F,
    ) -> impl Future<Output = Result<T, RunError<E>>> + use<P, F, Fut, T, E>
    where
        F: FnMut() -> Fut,
        Fut: Future<Output = Result<T, E>>,
        P: RetryIf<T, E>,
    {
        let layer = self.clone();
        async move {
            let mut attempts = Attempts::of(&layer.0.policy, CallContext::default());
            loop {
                if let Some(result) = attempts.run(async { layer.judge(function().await) }).await {
                    return result;
                }
            }
        }
    }

    fn judge<T, E>(&self, result: Result<T, E>) -> Attempted<T, E>
    where
        P: RetryIf<T, E>,
    {
        Attempted::new(result, |it| {
            if self.0.hook.retry_if(it) { Outcome::TRANSIENT } else { Outcome::SUCCESS }
        })
    }
}

impl<S: Clone, M, P, R> Layer<S> for JitterRetryLayer<M, P, R> {
    type Service = JitterRetry<S, M, P, R>;

    fn layer(&self, inner: S) -> Self::Service {
        let shared = Shared { parts: self.0.clone(), spare: Mutex::new(inner.clone()) };
        JitterRetry::new(inner, ShardedArc::new(shared))
    }
}

impl<M, P, R> Clone for JitterRetryLayer<M, P, R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
