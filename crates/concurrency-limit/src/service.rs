use std::fmt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use tower_service::Service;
use tower_weir_core::internal::{CallContext, ReadRequest, ReadResponse, Reject, Role, ShardedArc};
use tower_weir_core::{DefaultReject, Plain};

use crate::future::{ConcurrencyFuture, Guard, Shared, State, Waiting};
use crate::limiter::{Admission, Caller};
use crate::permit::{Held, HoldSlot};
use crate::waiter::Waiter;

/// A service behind a [`ConcurrencyLimitLayer`](crate::ConcurrencyLimitLayer).
///
/// It is ready whenever the inner service is. A call that finds a free slot goes straight through;
/// any other gives that readiness back, and waits or is rejected in its future.
pub struct ConcurrencyLimit<S, M = Plain, R = DefaultReject> {
    inner: S,
    shared: ShardedArc<Shared<M, R>>,
    /// The same for its clones, and for no other service.
    id: usize,
}

impl<S, M, R> ConcurrencyLimit<S, M, R> {
    pub(crate) fn new(inner: S, shared: ShardedArc<Shared<M, R>>) -> Self {
        static SERVICES: AtomicUsize = AtomicUsize::new(1);
        Self::with_id(inner, shared, SERVICES.fetch_add(1, Relaxed))
    }

    pub(crate) fn with_id(inner: S, shared: ShardedArc<Shared<M, R>>, id: usize) -> Self {
        Self { inner, shared, id }
    }
}

impl<S, Req, M, R> Service<Req> for ConcurrencyLimit<S, M, R>
where
    S: Service<Req, Error: 'static> + Clone,
    M: ReadRequest<Req> + ReadResponse<S::Response> + HoldSlot<Req, S::Response>,
    R: Reject<M, S::Response, S::Error>,
{
    type Response = M::Response;
    type Error = R::Error;
    type Future = ConcurrencyFuture<S, Req, M, R>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), R::Error>> {
        self.inner.poll_ready(cx).map_err(R::pass)
    }

    #[inline]
    fn call(&mut self, mut request: Req) -> Self::Future {
        let Shared { policy: limiter, mode, .. } = &*self.shared;
        let (host, mut caller) = (M::host(&request), Caller::ANYONE);
        let context = |request: &Req| CallContext::with(mode.priority(request));
        let admission = match (!mode.is_exempt(&request)).then(|| mode.key(&request)) {
            None => Admission::Admitted(None),
            Some(Err(reason)) => limiter.reject(reason, host),
            Some(Ok(key)) => {
                let tier = mode.tier(&request).map_or(0, |name| limiter.slots.tier(name));
                caller = Caller { key, tier };
                limiter.acquire(caller, host, || context(&request))
            }
        };
        let state = match admission {
            Admission::Admitted(taken) => {
                let mut guard = Guard { shared: self.shared.local(), held: Held::new(taken) };
                guard.lend(&mut request);
                // A typed hook's priority reaches the layers beneath only by the context.
                let future = match (M::ROLE == Role::Plain).then(|| mode.priority(&request)) {
                    Some(hooked @ Some(_)) => {
                        CallContext::with(hooked).enter(|| self.inner.call(request))
                    }
                    _ => self.inner.call(request),
                };
                return ConcurrencyFuture { state: State::Called { future }, guard };
            }
            Admission::Rejected(rejection) => State::rejected::<M>(rejection, &request),
            Admission::Queued(call, class) => {
                let waiting = Box::new(Waiting {
                    waiter: Waiter::new(limiter.local(), caller, call.for_service(self.id), class),
                    context: context(&request),
                    service: self.inner.clone(),
                    request: Some(request),
                    permit: None,
                });
                State::Queued { waiting }
            }
        };
        // A clone is not ready, so this gives back whatever readiness had reserved.
        self.inner = self.inner.clone();
        ConcurrencyFuture {
            state,
            guard: Guard { shared: self.shared.local(), held: Held::default() },
        }
    }
}

impl<S: Clone, M, R> Clone for ConcurrencyLimit<S, M, R> {
    #[inline]
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), shared: self.shared.local_clone(), id: self.id }
    }
}

impl<S: fmt::Debug, M, R> fmt::Debug for ConcurrencyLimit<S, M, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ConcurrencyLimit").field(&*self.shared.policy).field(&self.inner).finish()
    }
}
