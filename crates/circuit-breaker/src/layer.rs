use std::fmt;
use std::marker::PhantomData;

use tower_layer::Layer;
use tower_weir_core::striped::Striped;
use tower_weir_core::{Plain, Standard};

use crate::breaker::Breaker;
use crate::{BreakerBuilder, BreakerHandle, CircuitBreaker, EveryError};

/// Stops calling a backend that is failing, and finds out when it is back.
///
/// Its clones, and every service that they make, share the same circuits. `M` is the mode, `C`
/// the classifier and `R` the way in which it refuses.
pub struct CircuitBreakerLayer<M = Plain, C = EveryError, R = Standard> {
    pub(crate) breaker: Striped<Breaker>,
    pub(crate) classifier: C,
    pub(crate) answer: R,
    pub(crate) mode: PhantomData<fn() -> M>,
}

impl CircuitBreakerLayer {
    /// A breaker for any service, with one circuit. Every error is a failure.
    pub fn builder() -> BreakerBuilder {
        BreakerBuilder::new()
    }
}

impl<M, C, R> CircuitBreakerLayer<M, C, R> {
    /// Reads and controls the breaker while it runs.
    pub fn handle(&self) -> BreakerHandle {
        BreakerHandle::new(self.breaker.clone())
    }
}

impl<S, M, C: Clone, R: Clone> Layer<S> for CircuitBreakerLayer<M, C, R> {
    type Service = CircuitBreaker<S, M, C, R>;

    fn layer(&self, inner: S) -> Self::Service {
        CircuitBreaker::new(inner, self.clone())
    }
}

impl<M, C: Clone, R: Clone> CircuitBreakerLayer<M, C, R> {
    /// A clone that holds the state by `breaker`.
    #[inline]
    pub(crate) fn clone_with(&self, breaker: Striped<Breaker>) -> Self {
        let (classifier, answer) = (self.classifier.clone(), self.answer.clone());
        Self { breaker, classifier, answer, mode: PhantomData }
    }
}

impl<M, C: Clone, R: Clone> Clone for CircuitBreakerLayer<M, C, R> {
    fn clone(&self) -> Self {
        self.clone_with(self.breaker.clone())
    }
}

impl<M, C, R> fmt::Debug for CircuitBreakerLayer<M, C, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CircuitBreakerLayer").finish_non_exhaustive()
    }
}
