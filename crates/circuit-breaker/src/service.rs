use std::fmt;
use std::task::{Context, Poll, Waker, ready};

use tower_service::Service;
use tower_weir_core::internal::{
    CallContext, ReadRequest, Reject, Role, ShardedArc, with_grpc_kind,
};
use tower_weir_core::{DefaultReject, KeyId, Plain, Rejection};

use crate::alarm::Alarm;
use crate::future::{BreakerFuture, Deliver, Shared, State};
use crate::{BreakerPermit, Classify, EveryError};

/// The service that a [`CircuitBreakerLayer`](crate::CircuitBreakerLayer) makes. Its clones share
/// their circuits.
pub struct CircuitBreaker<S, M = Plain, C = EveryError, R = DefaultReject> {
    inner: S,
    shared: ShardedArc<Shared<M, C, R>>,
    /// Whether this instance of the inner service has said that it is ready, and not been called.
    inner_is_ready: bool,
    /// With backpressure, the permit that `poll_ready` obtained.
    reserved: Option<BreakerPermit>,
    alarm: Alarm,
}

impl<S, M, C, R> CircuitBreaker<S, M, C, R> {
    #[inline]
    pub(crate) fn new(inner: S, shared: ShardedArc<Shared<M, C, R>>) -> Self {
        Self { inner, shared, inner_is_ready: false, reserved: None, alarm: Alarm::default() }
    }

    #[inline]
    fn poll_inner<Req>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req>,
    {
        let polled = self.inner.poll_ready(cx);
        self.inner_is_ready = matches!(polled, Poll::Ready(Ok(())));
        polled
    }

    /// Ready when the inner service is, or when the call is going to be rejected anyway.
    #[inline(always)]
    fn poll_ready_or_blocked<Req>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req>,
    {
        loop {
            // `call` looks again, as it may come long after.
            if self.shared.policy.blocked().is_some() {
                return Poll::Ready(Ok(()));
            }
            if let Poll::Ready(result) = self.poll_inner(cx) {
                return Poll::Ready(result);
            }
            ready!(self.alarm.poll(cx, &self.shared.policy.common, None));
        }
    }

    /// Ready when the inner service is and the circuit has admitted the coming call.
    fn poll_admitted<Req>(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>>
    where
        S: Service<Req>,
    {
        loop {
            let mut reserved = self.reserved.take();
            // A probe slot is taken only once the inner service could use it.
            let blocked = match reserved.is_none().then(|| self.shared.policy.blocked()).flatten() {
                Some(blocked) => blocked,
                None => {
                    ready!(self.poll_inner(cx))?;
                    let breaker = &self.shared.policy;
                    match reserved.get_or_insert_with(|| breaker.permit()).admit() {
                        Err(blocked) if !breaker.common.settings().params.observe_only => blocked,
                        _ => {
                            self.reserved = reserved;
                            return Poll::Ready(Ok(()));
                        }
                    }
                }
            };
            ready!(self.alarm.poll(cx, &self.shared.policy.common, blocked.end()));
        }
    }

    /// A permit for `request`, with the inner service ready for it.
    #[inline(always)]
    fn acquire<Req>(&mut self, request: &Req) -> Result<Result<BreakerPermit, S::Error>, Rejection>
    where
        S: Service<Req>,
        M: ReadRequest<Req>,
    {
        let Shared { policy: breaker, mode, .. } = &*self.shared;
        let unkeyed = |reason| breaker.common.reject(reason, None, None).map(|()| KeyId::GLOBAL);
        let mut permit = match self.reserved.take_if(|_| M::ROLE == Role::Backpressure) {
            Some(permit) => permit,
            None => BreakerPermit::new(
                breaker.circuit(mode.key(request).or_else(unkeyed)?, || M::host(request)),
            ),
        };
        permit.acquire()?;
        // `poll_ready` skipped the inner service, yet the call may pass: the circuit has changed,
        // or this is a second key. A service that is not `Clone` cannot be waited for from here.
        if !self.inner_is_ready {
            match self.poll_inner(&mut Context::from_waker(Waker::noop())) {
                Poll::Ready(Ok(())) => {}
                Poll::Ready(Err(error)) => return Ok(Err(error)),
                Poll::Pending => return Err(permit.reject_anyway()),
            }
        }
        self.inner_is_ready = false;
        Ok(Ok(permit))
    }
}

impl<S, Req, M, C, R> Service<Req> for CircuitBreaker<S, M, C, R>
where
    S: Service<Req, Error: 'static>,
    M: ReadRequest<Req> + Deliver<S::Response>,
    C: Classify<S::Response, S::Error>,
    R: Reject<M::Base, S::Response, S::Error>,
{
    type Response = M::Response;
    type Error = R::Error;
    type Future = BreakerFuture<S::Future, S::Error, M, C, R>;

    #[inline(always)]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), R::Error>> {
        let result = ready!(match M::ROLE {
            Role::Backpressure => self.poll_admitted(cx),
            _ => self.poll_ready_or_blocked(cx),
        });
        self.alarm.clear();
        Poll::Ready(result.map_err(R::pass))
    }

    #[inline(always)]
    fn call(&mut self, request: Req) -> Self::Future {
        let state = match self.acquire(&request) {
            Ok(Ok(mut permit)) => {
                let context = CallContext::current().identified();
                permit.id = context.id;
                State::Called { inner: context.enter(|| self.inner.call(request)), permit }
            }
            Ok(Err(error)) => State::Broken { error: Some(Box::new(error)) },
            Err(rejection) => State::Rejected {
                rejection: Some(with_grpc_kind(rejection, M::grpc_kind(&request))),
            },
        };
        BreakerFuture::new(state, self.shared.local())
    }
}

impl<S: Clone, M, C, R> Clone for CircuitBreaker<S, M, C, R> {
    #[inline]
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.shared.local_clone())
    }
}

impl<S: fmt::Debug, M, C, R> fmt::Debug for CircuitBreaker<S, M, C, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CircuitBreaker").field("inner", &self.inner).finish_non_exhaustive()
    }
}
