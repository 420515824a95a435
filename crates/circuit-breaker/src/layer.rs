use tower_layer::Layer;
use tower_weir_core::internal::{Attempted, ShardedArc, opaque_debug};
use tower_weir_core::{DefaultReject, Plain, RunError};

use crate::future::Shared;
use crate::{BreakerHandle, CircuitBreaker, Classify, EveryError};

/// Stops calling a backend that is failing, and finds out when it is back.
///
/// Its clones, and every service that they make, share the same circuits. `M` is the mode, `C`
/// the classifier and `R` the way in which it rejects.
pub struct CircuitBreakerLayer<M = Plain, C = EveryError, R = DefaultReject>(
    pub(crate) ShardedArc<Shared<M, C, R>>,
);

opaque_debug!(CircuitBreakerLayer<M, C, R>);

impl<M, C, R> CircuitBreakerLayer<M, C, R> {
    /// Reads and controls the breaker while it runs.
    pub fn handle(&self) -> BreakerHandle {
        BreakerHandle::new(self.0.policy.clone())
    }
}

impl<C> CircuitBreakerLayer<Plain, C> {
    /// Runs an async function, unless the circuit is open. One breaker serves functions of any
    /// return type.
    ///
    /// ```
    /// # use tower_weir_circuit_breaker::{CircuitBreakerLayer, RunError};
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), tower_weir_circuit_breaker::ConfigError> {
    /// let breaker = CircuitBreakerLayer::builder().consecutive_failures(1).build()?;
    /// assert_eq!(breaker.run(async || Err::<u8, _>("down")).await, Err(RunError::Failed("down")));
    /// let rejected = breaker.run(async || Ok::<_, ()>("up")).await;
    /// assert!(matches!(rejected, Err(RunError::Rejected(_))));
    /// # Ok(()) }
    /// ```
    pub fn run<F, T, E>(
        &self,
        function: F,
    ) -> impl Future<Output = Result<T, RunError<E>>> + use<C, F, T, E>
    where
        F: AsyncFnOnce() -> Result<T, E>,
        C: Classify<T, E>,
    {
        let shared = self.0.local();
        async move {
            let classify = |result: &_| shared.hook.classify(result).into();
            let attempt = async { Attempted::new(function().await, classify) };
            shared.policy.permit().run(attempt).await.result
        }
    }
}

impl<S, M, C, R> Layer<S> for CircuitBreakerLayer<M, C, R> {
    type Service = CircuitBreaker<S, M, C, R>;

    fn layer(&self, inner: S) -> Self::Service {
        CircuitBreaker::new(inner, self.0.clone())
    }
}

impl<M, C, R> Clone for CircuitBreakerLayer<M, C, R> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}
