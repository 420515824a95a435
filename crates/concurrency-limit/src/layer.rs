use std::fmt;

use tower_layer::Layer;
use tower_weir_core::internal::{Attempted, CallContext, ShardedArc};
use tower_weir_core::{DefaultReject, KeyId, Outcome, Plain, RunError};

use crate::future::Shared;
use crate::handle::{ConcurrencyHandle, run_attempt};
use crate::service::ConcurrencyLimit;

/// Limits the calls in flight.
///
/// | Entry | Limit | The excess |
/// |---|---|---|
/// | [`builder(n)`](Self::builder) | `n` for each key, around any service | waits |
/// | `inbound(n)` | `n` for each key, in a server | gets 429 |
/// | `outbound(n)` | `n` for each host, in a client | waits |
/// | `adaptive()` | a server's capacity, shared fairly among keys | gets 503 |
///
/// Every clone, and every service that it makes, shares the same slots. A slot is given back
/// however its call ends, by cancellation or by panic too.
pub struct ConcurrencyLimitLayer<M = Plain, R = DefaultReject>(pub(crate) ShardedArc<Shared<M, R>>);

impl ConcurrencyLimitLayer {
    /// Runs an async function when a slot is free.
    ///
    /// ```
    /// # use tower_weir_concurrency_limit::{BoxError, ConcurrencyLimitLayer};
    /// # #[tokio::main] async fn main() -> Result<(), BoxError> {
    /// let exports = ConcurrencyLimitLayer::builder(2).build()?;
    /// let rows = exports.run(async || "120".parse::<u32>()).await?;
    /// assert_eq!(rows, 120);
    /// # Ok(()) }
    /// ```
    pub fn run<F, T, E>(
        &self,
        function: F,
    ) -> impl Future<Output = Result<T, RunError<E>>> + use<F, T, E>
    where
        F: AsyncFnOnce() -> Result<T, E>,
    {
        let handle = self.handle();
        let outcome = |result: &Result<T, E>| {
            result.as_ref().map_or(Outcome::TRANSIENT, |_| Outcome::SUCCESS)
        };
        let attempt = async move { Attempted::new(function().await, outcome) };
        async move { run_attempt(&handle, KeyId::GLOBAL, CallContext::default(), attempt).await.result }
    }
}

impl<M, R> ConcurrencyLimitLayer<M, R> {
    /// Inspects and changes the running limit, and takes slots without a service.
    pub fn handle(&self) -> ConcurrencyHandle {
        ConcurrencyHandle(self.0.policy.clone())
    }
}

impl<S, M, R> Layer<S> for ConcurrencyLimitLayer<M, R> {
    type Service = ConcurrencyLimit<S, M, R>;

    fn layer(&self, inner: S) -> Self::Service {
        ConcurrencyLimit::new(inner, self.0.clone())
    }
}

/// A service for one call of a layer that chooses among limits. `inner` must be ready, and `id` the
/// same for all the calls of one service.
#[inline]
pub fn service_for_call<S, M, R>(
    layer: &ConcurrencyLimitLayer<M, R>,
    inner: S,
    id: usize,
) -> ConcurrencyLimit<S, M, R> {
    ConcurrencyLimit::with_id(inner, layer.0.local_clone(), id)
}

impl<M, R> Clone for ConcurrencyLimitLayer<M, R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<M, R> fmt::Debug for ConcurrencyLimitLayer<M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ConcurrencyLimitLayer").field(&*self.0.policy).finish()
    }
}
