//! Retry, breaker, limiter and attempt timeout around a plain async function.

use std::hash::Hash;
use std::time::Duration;

use tower_weir_circuit_breaker::{
    self as breaker, BreakerBuilder, BreakerHandle, CircuitBreakerLayer,
};
use tower_weir_core::internal::{
    Attempted, CallContext, ShardedArc, ensure_span, opaque_debug, within,
};
use tower_weir_core::{ConfigError, KeyId, Outcome, Priority, RunError};
use tower_weir_jitter_retry::internal::Attempts;
use tower_weir_jitter_retry::{JitterRetryLayer, RetryBuilder, RetryHandle};
use tower_weir_limiter::{self as limiter, LimiterBuilder, LimiterHandle};

/// Retry, a breaker, a limiter and an attempt timeout around any async function that fails with `E`.
///
/// They act in that order, from the outside in, and on one verdict for each attempt. Clones share
/// their state, and one value serves functions of any return type.
///
/// ```
/// use std::time::Duration;
/// use tower_weir::{BurstBucketLayer, Policies, Rate, RunError};
///
/// #[derive(Debug, PartialEq)]
/// enum DbError { Deadlock, NotFound }
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), tower_weir::ConfigError> {
/// let database = Policies::builder()
///     .retry_if(|error| matches!(error, DbError::Deadlock))
///     .limit(BurstBucketLayer::builder(Rate::per_second(100), 10))
///     .attempt_timeout(Duration::from_secs(2))
///     .build()?;
///
/// let mut answers = [Err::<u32, _>(DbError::Deadlock), Err(DbError::NotFound)].into_iter();
/// let row = database.run(async || answers.next().unwrap()).await;
/// assert_eq!(row, Err(RunError::Failed(DbError::NotFound)));
/// # Ok(()) }
/// ```
pub struct Policies<E> {
    parts: ShardedArc<Parts<E>>,
    key: KeyId,
    cost: u32,
    priority: Priority,
}

struct Parts<E> {
    retry: RetryHandle,
    breaker: BreakerHandle,
    limit: Option<LimiterHandle>,
    attempt_timeout: Option<Duration>,
    classify: Classify<E>,
}

type Classify<E> = Box<dyn Fn(&E) -> Outcome + Send + Sync>;

/// Sets up [`Policies`]. Each part is set up by its own `builder`.
#[must_use = "a builder does nothing until `build` is called"]
pub struct PoliciesBuilder<E> {
    retry: RetryBuilder,
    breaker: BreakerBuilder,
    limit: Option<LimiterBuilder<()>>,
    attempt_timeout: Option<Duration>,
    classify: Classify<E>,
}

opaque_debug!(Policies<E>);
opaque_debug!(PoliciesBuilder<E>);

impl<E> Policies<E> {
    /// Retry and the breaker with their defaults, no limiter and no attempt timeout. Every error is
    /// a passing failure.
    pub fn builder() -> PoliciesBuilder<E> {
        PoliciesBuilder {
            retry: JitterRetryLayer::builder(),
            breaker: CircuitBreakerLayer::builder(),
            limit: None,
            attempt_timeout: None,
            classify: Box::new(|_| Outcome::TRANSIENT),
        }
    }

    /// Calls `function` until its result needs no retry. The closure may borrow, mutably too.
    ///
    /// The future can be spawned if the closure owns what it uses. The compiler cannot yet prove it
    /// `Send` for one that borrows: use [`run_send`](Self::run_send) there.
    pub fn run<F, T>(
        &self,
        mut function: F,
    ) -> impl Future<Output = Result<T, RunError<E>>> + use<E, F, T>
    where
        F: AsyncFnMut() -> Result<T, E>,
    {
        let this = self.clone();
        async move {
            let mut attempts = this.start();
            loop {
                let attempt = this.attempt(attempts.context, async { function().await });
                if let Some(result) = attempts.run(attempt).await {
                    return result;
                }
            }
        }
    }

    /// [`run`](Self::run), for a closure that borrows inside a spawned task or a request handler.
    /// Its future may share what the closure borrows, but not change it.
    pub fn run_send<F, Fut, T>(
        &self,
        mut function: F,
    ) -> impl Future<Output = Result<T, RunError<E>>> + use<E, F, Fut, T>
    where
        F: FnMut() -> Fut,
        Fut: Future<Output = Result<T, E>>,
    {
        let this = self.clone();
        async move {
            let mut attempts = this.start();
            loop {
                let attempt = this.attempt(attempts.context, async { function().await });
                if let Some(result) = attempts.run(attempt).await {
                    return result;
                }
            }
        }
    }

    /// The same policies, for calls that the limiter counts under `key`. Those with none share one.
    #[must_use]
    pub fn key(&self, key: &(impl Hash + ?Sized)) -> Self {
        Self { key: KeyId::of(key), ..self.clone() }
    }

    /// The same policies, for calls whose every attempt costs this much instead of one.
    #[must_use]
    pub fn cost(&self, cost: u32) -> Self {
        Self { cost, ..self.clone() }
    }

    /// The same policies, for calls of this priority.
    #[must_use]
    pub fn priority(&self, priority: Priority) -> Self {
        Self { priority, ..self.clone() }
    }

    /// Retry's handle.
    pub fn retry(&self) -> &RetryHandle {
        &self.parts.retry
    }

    /// The breaker's handle.
    pub fn breaker(&self) -> &BreakerHandle {
        &self.parts.breaker
    }

    /// The limiter's handle, if there is a limiter.
    pub fn limit(&self) -> Option<&LimiterHandle> {
        self.parts.limit.as_ref()
    }

    fn start(&self) -> Attempts<'_, E> {
        let context = CallContext { priority: self.priority, ..CallContext::default() };
        Attempts::new(&self.parts.retry, context.identified())
    }

    /// One attempt. `function` does nothing until it is polled, which is once it has its permits.
    async fn attempt<T>(
        &self,
        context: CallContext,
        function: impl Future<Output = Result<T, E>>,
    ) -> Attempted<T, E> {
        let Parts { breaker, limit, attempt_timeout, classify, .. } = &*self.parts;
        let timed = async {
            let result = match *attempt_timeout {
                Some(timeout) => tokio::time::timeout(timeout, function).await.ok(),
                None => Some(function.await),
            };
            let timed_out =
                Attempted { result: Err(RunError::TimedOut), outcome: Outcome::TRANSIENT };
            let judge =
                |result: &Result<T, E>| result.as_ref().err().map_or(Outcome::SUCCESS, classify);
            result.map_or(timed_out, |result| Attempted::new(result, judge))
        };
        let limited = async {
            match limit {
                Some(limit) => {
                    limiter::internal::run_attempt(limit, self.key, self.cost, context, timed).await
                }
                None => timed.await,
            }
        };
        breaker::internal::run_attempt(breaker, context.id, limited).await
    }
}

impl<E> Clone for Policies<E> {
    fn clone(&self) -> Self {
        Self { parts: self.parts.local_clone(), ..*self }
    }
}

impl<E> PoliciesBuilder<E> {
    /// Retries the errors that `predicate` picks, and counts them against the backend. Any other is
    /// the caller's own.
    pub fn retry_if(self, predicate: impl Fn(&E) -> bool + Send + Sync + 'static) -> Self {
        self.classify(
            move |error| if predicate(error) { Outcome::TRANSIENT } else { Outcome::CALLER_ERROR },
        )
    }

    /// Gives each error its [`Outcome`], which may name a wait. It replaces `retry_if`.
    pub fn classify(self, classify: impl Fn(&E) -> Outcome + Send + Sync + 'static) -> Self {
        Self { classify: Box::new(classify), ..self }
    }

    /// Replaces the default retry.
    pub fn retry(self, retry: RetryBuilder) -> Self {
        Self { retry, ..self }
    }

    /// Replaces the default breaker.
    pub fn breaker(self, breaker: BreakerBuilder) -> Self {
        Self { breaker, ..self }
    }

    /// Paces attempts with either limiter's `builder`.
    pub fn limit<L>(self, limit: LimiterBuilder<L>) -> Self {
        Self { limit: Some(limiter::internal::erase(limit)), ..self }
    }

    /// How long one attempt may take once it has left the limiter. There is none by default.
    pub fn attempt_timeout(self, timeout: Duration) -> Self {
        Self { attempt_timeout: Some(timeout), ..self }
    }

    /// Checks the settings of every part, and creates their state.
    pub fn build(self) -> Result<Policies<E>, ConfigError> {
        let Self { retry, breaker, limit, attempt_timeout, classify } = self;
        attempt_timeout.map_or(Ok(()), |timeout| ensure_span("attempt_timeout", timeout))?;
        // No request passes through the hook. Having one gives the limiter a quota for each key.
        let limit = limit.map(|limit| limit.key_with(()).build()).transpose();
        let parts = Parts {
            retry: retry.build().map_err(within("retry"))?.handle(),
            breaker: breaker.build().map_err(within("breaker"))?.handle(),
            limit: limit.map_err(within("limit"))?.map(|limit| limit.handle()),
            attempt_timeout,
            classify,
        };
        Ok(Policies {
            parts: ShardedArc::new(parts),
            key: KeyId::GLOBAL,
            cost: 1,
            priority: Priority::Normal,
        })
    }
}
