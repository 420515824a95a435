use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use tower_service::Service;
use tower_weir_core::internal::{CallContext, ReadRequest, ReadResponse, Reject, Role, ShardedArc};
use tower_weir_core::{DefaultReject, KeyId, Plain, Reason};

use crate::future::{LimiterFuture, Shared, State, Waiting, label, start};
use crate::limiter::{Admission, Limiter};
use crate::limits::Scope;
use crate::permit::Permit;
use crate::plan::Plan;
use crate::waiter::Waiter;

/// Says what a request costs. Closures implement it; so may your structs.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot price a request of type `{Req}`",
    note = "a `cost` hook takes a reference to the service's request and returns a `u32`"
)]
pub trait Cost<Req> {
    /// The units to charge.
    fn cost(&self, request: &Req) -> u32;
}

impl<F: Fn(&Req) -> u32, Req> Cost<Req> for F {
    fn cost(&self, request: &Req) -> u32 {
        self(request)
    }
}

/// Every request costs one.
#[derive(Clone, Copy, Debug, Default)]
pub struct UnitCost;

impl<Req> Cost<Req> for UnitCost {
    fn cost(&self, _: &Req) -> u32 {
        1
    }
}

/// A service behind a `RateLimitLayer` or a `BurstBucketLayer`.
///
/// It is ready whenever the inner service is. A call that fits the limit goes straight through;
/// any other gives that readiness back, and waits or is rejected in its future.
pub struct LimiterService<S, M = Plain, C = UnitCost, R = DefaultReject> {
    inner: S,
    shared: ShardedArc<Shared<M, C, R>>,
    /// The same for its clones, and for no other service.
    id: usize,
}

impl<S, M, C, R> LimiterService<S, M, C, R> {
    pub(crate) fn new(inner: S, shared: ShardedArc<Shared<M, C, R>>) -> Self {
        static SERVICES: AtomicUsize = AtomicUsize::new(1);
        Self::with_id(inner, shared, SERVICES.fetch_add(1, Relaxed))
    }

    pub(crate) fn with_id(inner: S, shared: ShardedArc<Shared<M, C, R>>, id: usize) -> Self {
        Self { inner, shared, id }
    }
}

impl<S, Req, M, C, R> Service<Req> for LimiterService<S, M, C, R>
where
    S: Service<Req, Error: 'static> + Clone,
    M: ReadRequest<Req> + ReadResponse<S::Response>,
    C: Cost<Req>,
    R: Reject<M, S::Response, S::Error>,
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
        let Shared { policy: limiter, mode, hook: cost, .. } = &*self.shared;
        let (cost, host) = (cost.cost(&request), M::host(&request));
        // A typed hook's priority reaches the layers beneath only by the context. An HTTP request
        // carries its own, which is not looked up unless the call may have to wait.
        let hooked = (M::ROLE == Role::Plain).then(|| mode.priority(&request)).flatten();
        let context = |request: &Req| CallContext::with(hooked.or_else(|| mode.priority(request)));

        let mut permit = limiter.permit(cost);
        let admission = match identify(limiter, mode, &request, &mut permit) {
            Ok(()) if permit.exempt => Admission::Admitted,
            Ok(()) => limiter.acquire(&mut permit, host, |key, now| {
                limiter.call(key, cost, context(&request), now).for_service(self.id)
            }),
            Err(reason) => limiter.reject(&mut permit, reason, None, 0, host),
        };
        label(limiter, mode, &request, &permit);
        let state = match admission {
            Admission::Admitted => {
                start(limiter, mode, &mut request, &permit);
                // Taken first, so that the future can be put together in its final place.
                let shared = self.shared.local();
                let future = match hooked {
                    Some(_) => CallContext::with(hooked).enter(|| self.inner.call(request)),
                    None => self.inner.call(request),
                };
                return LimiterFuture::new(State::Called { future, permit }, shared);
            }
            Admission::Rejected(rejection) => State::rejected::<M>(rejection, &request, &permit),
            Admission::Queued(call) => {
                let waiter = Waiter::new(limiter.clone(), permit, call);
                State::Queued {
                    waiting: Waiting::new(waiter, context(&request), self.inner.clone(), request),
                }
            }
        };
        // A clone is not ready, so this gives back whatever readiness had reserved.
        self.inner = self.inner.clone();
        LimiterFuture::new(state, self.shared.local())
    }
}

/// Fills in whose call it is.
#[inline]
fn identify<M: ReadRequest<Req>, Req>(
    limiter: &Limiter,
    mode: &M,
    request: &Req,
    permit: &mut Permit,
) -> Result<(), Reason> {
    let limits = &limiter.limits;
    let layout = limits.layout_identifies.load(Relaxed).then(|| limits.layout.load());
    let allow = layout.as_ref().and_then(|it| it.allow.as_ref());
    let configured = |limit: usize| layout.as_ref().and_then(|it| it.keys[limit].as_ref());
    permit.exempt = mode.is_exempt(request) || allow.is_some_and(|it| M::is_allowed(it, request));
    if permit.exempt {
        return Ok(());
    }
    permit.route = M::route(request);
    permit.tier = mode.tier(request).map_or(0, |name| limits.layout.load().index(name));
    permit.key = configured(0).map_or_else(|| mode.key(request), |key| M::key_by(key, request))?;
    for (index, limit) in limits.all.iter().enumerate() {
        if let Scope::Own(built, _) = &limit.scope {
            permit.own_keys.push(M::key_by(configured(index).unwrap_or(built), request)?);
        }
        if let Some((hook, _)) = &limit.rate_by {
            // Requests that lack their key share one quota, which none of them may choose the rate of.
            let rate = M::rate_by(hook, request).filter(|_| limit.key(permit) != KeyId::GLOBAL);
            permit.plans.push(rate.map(|(rate, burst)| Plan::new(rate, burst)));
        }
    }
    Ok(())
}

impl<S: Clone, M, C, R> Clone for LimiterService<S, M, C, R> {
    #[inline]
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), shared: self.shared.local_clone(), id: self.id }
    }
}

impl<S: fmt::Debug, M, C, R> fmt::Debug for LimiterService<S, M, C, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("LimiterService").field(&self.shared.policy).field(&self.inner).finish()
    }
}
