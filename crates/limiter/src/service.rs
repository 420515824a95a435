use std::fmt;
use std::task::{Context, Poll};

use tower_service::Service;
use tower_weir_core::answer::Answer;
use tower_weir_core::striped::Striped;
use tower_weir_core::{Plain, Quota, Reason, Standard};

use crate::claim::{Caller, Claim};
use crate::future::{LimiterFuture, State, Waiting};
use crate::layer::Shared;
use crate::limiter::Admission;
use crate::mode::Serves;
use crate::tally::Taken;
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

    #[inline(always)]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let Shared { limiter, mode, cost, .. } = &*self.shared;
        let (cost, caller) = (cost.cost(&request), mode.identify(limiter, &request));
        let mut reading = Quota::default();
        let mut quota = (M::STATES_QUOTA && limiter.wants_quota()).then_some(&mut reading);
        let known = caller.ok().flatten();
        let taken = known.and_then(|known| limiter.take(known, cost, quota.as_deref_mut()));
        let quota = quota.as_deref();
        let (Some(known), Some(Taken { wait: 0, stamp, .. })) = (known, taken) else {
            return self.call_otherwise(request, cost, caller, taken, quota);
        };
        M::admitted(limiter, &mut request, quota);
        let shared = self.shared.lease();
        let (future, claim) = (self.inner.call(request), Claim::taken(known, cost, stamp, quota));
        LimiterFuture::new(State::Called { future, claim }, shared)
    }
}

impl<S: Clone, M, C, R> LimiterService<S, M, C, R> {
    #[inline(never)]
    fn call_otherwise<Req>(
        &mut self,
        mut request: Req,
        cost: u32,
        caller: Result<Option<Caller>, Reason>,
        taken: Option<Taken>,
        quota: Option<&Quota>,
    ) -> LimiterFuture<S, Req, M, C, R>
    where
        S: Service<Req>,
        M: Serves<Req, S::Response>,
    {
        let (limiter, shared) = (&self.shared.limiter, self.shared.lease());
        let (host, patience) = (M::host(&request), limiter.live.max_wait());
        let mut claim = match (caller, taken) {
            (Ok(Some(caller)), Some(taken)) => Claim::taken(caller, cost, taken.stamp, quota),
            (Ok(Some(caller)), None) => Claim::new(caller, cost),
            _ => Claim::none(),
        };
        let admission = match caller {
            Ok(None) => Admission::Go,
            _ => match caller.and_then(|_| M::aim(limiter, &request, &mut claim)) {
                Ok(()) => limiter.admit(&mut claim, taken, patience, host),
                Err(reason) => limiter.refuse(&mut claim, reason, None, host),
            },
        };
        let state = match admission {
            Admission::Go => {
                M::admitted(limiter, &mut request, claim.quota());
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
    #[inline]
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.shared.local_clone())
    }
}

impl<S: fmt::Debug, M, C, R> fmt::Debug for LimiterService<S, M, C, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LimiterService").field(&self.shared.limiter).field(&self.inner).finish()
    }
}
