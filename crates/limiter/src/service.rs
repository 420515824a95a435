use std::fmt;
use std::task::{Context, Poll};

use tower_service::Service;
use tower_weir_core::answer::Answer;
use tower_weir_core::striped::Striped;
use tower_weir_core::{Plain, Standard};

use crate::claim::Claim;
use crate::future::{LimiterFuture, State, Waiting};
use crate::layer::Shared;
use crate::limiter::Admission;
use crate::mode::Serves;
use crate::waiter::Waiter;
use crate::{Cost, UnitCost};

/// A service behind a `RateLimitLayer` or a `BurstBucketLayer`.
///
/// It is ready whenever the inner service is. A call that fits the limit goes straight through;
/// any other gives that readiness back, and waits or is refused in its future.
pub struct LimiterService<S, M = Plain, C = UnitCost, R = Standard> {
    inner: S,
    shared: Striped<Shared<M, C, R>>,
}

impl<S, M, C, R> LimiterService<S, M, C, R> {
    pub(crate) fn new(inner: S, shared: Striped<Shared<M, C, R>>) -> Self {
        Self { inner, shared }
    }
}

impl<S, Req, M, C, R> Service<Req> for LimiterService<S, M, C, R>
where
    S: Service<Req, Error: 'static> + Clone,
    M: Serves<Req, S::Response>,
    C: Cost<Req>,
    R: Answer<M, S::Response, S::Error>,
{
    type Response = S::Response;
    type Error = R::Error;
    type Future = LimiterFuture<S, Req, M, C, R>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), R::Error>> {
        self.inner.poll_ready(cx).map_err(R::pass)
    }

    #[inline]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let Shared { limiter, mode, cost, .. } = &*self.shared;
        let mut claim = Claim::new(cost.cost(&request));
        let (host, patience) = (M::host(&request), limiter.live.max_wait());
        let admission = match mode.identify(limiter, &request, &mut claim) {
            Ok(()) if claim.is_exempt() => Admission::Go,
            Ok(()) => limiter.admit(&mut claim, patience, host),
            Err(reason) => limiter.refuse(&mut claim, reason, None, host),
        };
        let shared = self.shared.lease();
        let state = match admission {
            Admission::Go => {
                M::admitted(limiter, &mut request, &mut claim);
                // Returned from here, so that it is built where the caller wants it.
                let future = self.inner.call(request);
                return LimiterFuture::new(State::Called { future, claim }, shared);
            }
            Admission::Refused(rejection) => State::refused::<M>(&rejection, &request, claim),
            Admission::Later(since) => {
                let waiter = Waiter::new(limiter.clone(), claim, since, patience);
                State::Waiting { waiting: Waiting::new(waiter, self.inner.clone(), request) }
            }
        };
        // A clone is not ready, so this gives back whatever readiness had reserved.
        self.inner = self.inner.clone();
        LimiterFuture::new(state, shared)
    }
}

impl<S: Clone, M, C, R> Clone for LimiterService<S, M, C, R> {
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.shared.clone())
    }
}

impl<S: fmt::Debug, M, C, R> fmt::Debug for LimiterService<S, M, C, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LimiterService").field(&self.shared.limiter).field(&self.inner).finish()
    }
}
