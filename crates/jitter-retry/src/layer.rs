use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use tower_layer::Layer;
use tower_weir_core::striped::Striped;
use tower_weir_core::sync::Mutex;
use tower_weir_core::{Plain, Standard};

use crate::state::{Shared, State, TypedHooks};
use crate::{JitterRetry, RetryBuilder, RetryHandle};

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
pub struct JitterRetryLayer<M = Plain, P = Standard, R = Standard> {
    pub(crate) state: Arc<State>,
    pub(crate) hooks: Arc<TypedHooks<P, R>>,
    pub(crate) mode: PhantomData<fn() -> M>,
}

impl JitterRetryLayer {
    /// For any service whose request is `Clone`. It retries every error.
    pub fn builder() -> RetryBuilder {
        RetryBuilder::new()
    }
}

impl<M, P, R> JitterRetryLayer<M, P, R> {
    /// A handle on the running layer.
    pub fn handle(&self) -> RetryHandle {
        RetryHandle(self.state.clone())
    }
}

impl<S: Clone, M, P, R> Layer<S> for JitterRetryLayer<M, P, R> {
    type Service = JitterRetry<S, M, P, R>;

    fn layer(&self, inner: S) -> Self::Service {
        let Self { state, hooks, .. } = self.clone();
        let spare = Mutex::new(inner.clone());
        JitterRetry::new(inner, Striped::new(Shared { state, hooks, spare }))
    }
}

impl<M, P, R> Clone for JitterRetryLayer<M, P, R> {
    fn clone(&self) -> Self {
        Self { state: self.state.clone(), hooks: self.hooks.clone(), mode: PhantomData }
    }
}

impl<M, P, R> fmt::Debug for JitterRetryLayer<M, P, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.state.reporter.name();
        f.debug_struct("JitterRetryLayer").field("name", &name).finish_non_exhaustive()
    }
}
