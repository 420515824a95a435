use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;
use tower_weir_core::internal::{
    CallContext, LocalArc, Parts, ReadRequest, ReadResponse, Reject, Role, ShardedArc, Stage,
    opaque_debug, report_stage, with_grpc_kind,
};
use tower_weir_core::{Outcome, Rejection};

use crate::limiter::Limiter;
use crate::permit::{Held, HoldSlot, Permit};
use crate::waiter::Waiter;

/// The state and hooks of one built layer.
pub(crate) type Shared<M, R> = Parts<ShardedArc<Limiter>, M, (), R>;

pin_project! {
    /// The response future of a [`ConcurrencyLimit`](crate::ConcurrencyLimit). Dropping it gives
    /// back its slot, or its place in the queue.
    pub struct ConcurrencyFuture<S, Req, M, R> where S: Service<Req> {
        #[pin]
        pub(crate) state: State<S, Req>,
        pub(crate) guard: Guard<M, R>,
    }
}

opaque_debug!(ConcurrencyFuture<S, Req, M, R> where S: Service<Req>);

pin_project! {
    #[project = StateProjection]
    pub(crate) enum State<S, Req> where S: Service<Req> {
        Called { #[pin] future: S::Future },
        Rejected { rejection: Option<Rejection> },
        // Boxed, so that calls which never wait do not carry room for it.
        Queued { waiting: Box<Waiting<S, Req>> },
    }
}

/// A [`Permit`] that reaches the limiter through the layer, which saves counting a second reference.
pub(crate) struct Guard<M, R> {
    pub(crate) shared: LocalArc<Shared<M, R>>,
    pub(crate) held: Held,
}

impl<M, R> Guard<M, R> {
    /// Lets the handler of an admitted request keep its slot.
    #[inline]
    pub(crate) fn lend<Req, Res>(&mut self, request: &mut Req)
    where
        M: HoldSlot<Req, Res>,
    {
        if !self.held.is_adaptive() {
            M::lend(request, |outer| self.held.share(self.shared.policy.local(), outer));
        }
    }

    /// Notes how the call ended. Returns a permit if the response should hold one.
    #[inline]
    fn finish<Req, Res, E: 'static>(&mut self, result: &Result<Res, E>) -> Option<Permit>
    where
        M: ReadResponse<Res> + HoldSlot<Req, Res>,
    {
        let Shared { policy: limiter, mode, .. } = &*self.shared;
        let is_fixed = !self.held.is_adaptive();
        let mut lasts = M::HAS_BODY && is_fixed;
        if !is_fixed || self.held.trip.is_some() || M::ROLE == Role::Outbound {
            let outcome =
                match (result, result.as_ref().map_or_else(Rejection::within, M::rejection)) {
                    (_, Some(rejection)) => rejection.into(),
                    (Ok(response), None) => mode.outcome(response),
                    (Err(_), None) => Outcome::TRANSIENT,
                };
            self.held.finish(outcome);
            // Retry keeps a failed response while it makes the next attempt, which needs the slot.
            lasts &= !(M::ROLE == Role::Outbound && outcome.is_retryable());
        }
        if lasts {
            return Some(Permit { limiter: limiter.local(), held: mem::take(&mut self.held) });
        }
        self.held.release(limiter);
        None
    }
}

impl<M, R> Drop for Guard<M, R> {
    #[inline]
    fn drop(&mut self) {
        self.held.release(&self.shared.policy);
    }
}

impl<S: Service<Req>, Req> State<S, Req> {
    pub(crate) fn rejected<M: ReadRequest<Req>>(rejection: Rejection, request: &Req) -> Self {
        Self::Rejected { rejection: Some(with_grpc_kind(rejection, M::grpc_kind(request))) }
    }
}

impl<S, Req, M, R> Future for ConcurrencyFuture<S, Req, M, R>
where
    S: Service<Req, Error: 'static> + Clone,
    M: ReadRequest<Req> + ReadResponse<S::Response> + HoldSlot<Req, S::Response>,
    R: Reject<M, S::Response, S::Error>,
{
    type Output = Result<M::Response, R::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        loop {
            match this.state.as_mut().project() {
                StateProjection::Called { future } => {
                    let polled = future.poll(cx);
                    if this.guard.held.trip.is_some() {
                        match polled {
                            Poll::Pending => report_stage(Stage::InFlight, None),
                            Poll::Ready(Err(_)) => report_stage(Stage::FailedAfterQueue, None),
                            Poll::Ready(Ok(_)) => {}
                        }
                    }
                    let result = ready!(polled);
                    let permit = this.guard.finish(&result);
                    return Poll::Ready(result.map(|it| M::attach(it, permit)).map_err(R::pass));
                }
                StateProjection::Rejected { rejection } => {
                    let rejection = rejection.take().expect("polled after completion");
                    let mut response = this.guard.shared.on_reject.reject(rejection.clone())?;
                    if M::rejection(&response).is_none() {
                        M::state_wait(&mut response, &rejection);
                    }
                    return Poll::Ready(Ok(M::attach(response, None)));
                }
                StateProjection::Queued { waiting } => {
                    let Poll::Ready(next) = waiting.poll(cx, this.guard).map_err(R::pass)? else {
                        report_stage(Stage::Queued, waiting.context.id);
                        return Poll::Pending;
                    };
                    this.state.set(next);
                }
            }
        }
    }
}

/// A queued call, with what it needs in order to leave.
pub(crate) struct Waiting<S, Req> {
    pub(crate) waiter: Waiter,
    pub(crate) context: CallContext,
    /// A clone of the inner service, which is made ready only when the call's turn has come.
    pub(crate) service: S,
    pub(crate) request: Option<Req>,
    /// The verdict, while a call that may leave waits for the service.
    pub(crate) permit: Option<Permit>,
}

impl<S: Service<Req> + Clone, Req> Waiting<S, Req> {
    /// First the turn, then the service, then the slot: a call holds nothing while it waits.
    #[inline(never)]
    fn poll<M: ReadRequest<Req> + HoldSlot<Req, S::Response>, R>(
        &mut self,
        cx: &mut Context<'_>,
        guard: &mut Guard<M, R>,
    ) -> Poll<Result<State<S, Req>, S::Error>> {
        let request = self.request.as_ref().expect("polled after completion");
        let (host, mut is_ready) = (M::host(request), false);
        while self.permit.is_none() {
            let Poll::Ready(turn) = self.waiter.poll_turn(cx) else {
                // A clone is not ready, so this gives back whatever readiness had reserved.
                self.service = self.service.clone();
                return Poll::Pending;
            };
            is_ready = is_ready || (turn.is_ok() && self.service.poll_ready(cx)?.is_ready());
            let verdict = match turn {
                Ok(()) if is_ready => self.waiter.take(host),
                Ok(()) => {
                    let reason = ready!(self.waiter.stall(cx));
                    Some(self.waiter.reject(reason, host))
                }
                Err(reason) => Some(self.waiter.reject(reason, host)),
            };
            match verdict.transpose() {
                Ok(permit) => self.permit = permit,
                Err(rejection) => return Poll::Ready(Ok(State::rejected::<M>(rejection, request))),
            }
        }
        if !is_ready {
            ready!(self.service.poll_ready(cx))?;
        }
        let mut request = self.request.take().expect("polled after completion");
        self.permit.iter_mut().for_each(|permit| mem::swap(&mut permit.held, &mut guard.held));
        guard.lend(&mut request);
        let future = self.context.enter(|| self.service.call(request));
        Poll::Ready(Ok(State::Called { future }))
    }
}
