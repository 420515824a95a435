use std::marker::PhantomData;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_service::Service;
use tower_weir_core::internal::{
    CallContext, LocalArc, Parts, ReadRequest, ReadResponse, Reject, Stage, opaque_debug,
    report_stage, settlement, with_grpc_kind,
};
use tower_weir_core::{Outcome, Rejection};

use crate::limiter::Limiter;
use crate::permit::Permit;
use crate::query::QuotaStatus;
use crate::waiter::{Readiness, Waiter};

/// The state and hooks of one built layer.
pub(crate) type Shared<M, C, R> = Parts<Arc<Limiter>, M, C, R>;

pin_project! {
    /// The response future of a limited service. Dropping it gives back its place in the queue.
    pub struct LimiterFuture<S, Req, M, C, R> where S: Service<Req> {
        #[pin]
        state: State<S, Req>,
        shared: LocalArc<Shared<M, C, R>>,
    }
}

opaque_debug!(LimiterFuture<S, Req, M, C, R> where S: Service<Req>);

pin_project! {
    #[project = StateProjection]
    pub(crate) enum State<S, Req> where S: Service<Req> {
        Called { #[pin] future: S::Future, permit: Permit },
        Rejected { rejection: Option<Rejection>, status: Option<QuotaStatus> },
        // Boxed, so that calls which never wait do not carry room for it.
        Queued { waiting: Box<Waiting<S, Req>> },
    }
}

impl<S: Service<Req>, Req> State<S, Req> {
    pub(crate) fn rejected<M: ReadRequest<Req>>(
        rejection: Rejection,
        request: &Req,
        permit: &Permit,
    ) -> Self {
        let rejection = Some(with_grpc_kind(rejection, M::grpc_kind(request)));
        Self::Rejected { rejection, status: permit.status }
    }
}

impl<S: Service<Req>, Req, M, C, R> LimiterFuture<S, Req, M, C, R> {
    #[inline]
    pub(crate) fn new(state: State<S, Req>, shared: LocalArc<Shared<M, C, R>>) -> Self {
        Self { state, shared }
    }
}

impl<S, Req, M, C, R> Future for LimiterFuture<S, Req, M, C, R>
where
    S: Service<Req, Error: 'static> + Clone,
    M: ReadRequest<Req> + ReadResponse<S::Response>,
    R: Reject<M, S::Response, S::Error>,
{
    type Output = Result<S::Response, R::Error>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.as_mut().project();
        let StateProjection::Called { future, permit } = this.state.project() else {
            return self.poll_uncalled(cx);
        };
        // The response is changed where it lies: moving it costs more than all the rest.
        let mut polled = future.poll(cx);
        match (&polled, &permit.trip) {
            (Poll::Pending, Some(_)) => report_stage(Stage::InFlight, None),
            (Poll::Ready(Err(_)), Some(_)) => report_stage(Stage::FailedAfterQueue, None),
            _ => {}
        }
        if let Poll::Ready(result) = &mut polled {
            finish(&this.shared.policy, &this.shared.mode, permit, result);
        }
        polled.map_err(R::pass)
    }
}

impl<S, Req, M, C, R> LimiterFuture<S, Req, M, C, R>
where
    S: Service<Req, Error: 'static> + Clone,
    M: ReadRequest<Req> + ReadResponse<S::Response>,
    R: Reject<M, S::Response, S::Error>,
{
    #[inline(never)]
    fn poll_uncalled(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<<Self as Future>::Output> {
        let mut this = self.as_mut().project();
        let Shared { policy: limiter, mode, on_reject, .. } = &**this.shared;
        match this.state.as_mut().project() {
            StateProjection::Rejected { rejection, status } => {
                let rejection = rejection.take().expect("polled after completion");
                let mut result = on_reject.reject(rejection.clone());
                if let Ok(response) = &mut result {
                    if M::rejection(response).is_none() {
                        M::state_wait(response, &rejection);
                    }
                    state_quota(limiter, mode, response, status);
                }
                return Poll::Ready(result);
            }
            StateProjection::Queued { waiting } => {
                let next = ready!(waiting.poll(cx, limiter, mode)).map_err(R::pass)?;
                this.state.set(next);
            }
            StateProjection::Called { .. } => {}
        }
        self.poll(cx)
    }
}

/// Gives the limiter the request's label, if its key has just entered one of the lists.
#[inline]
pub(crate) fn label<M: ReadRequest<Req>, Req>(
    limiter: &Limiter,
    mode: &M,
    request: &Req,
    permit: &Permit,
) {
    if let Some(label) = permit.needs_label.then(|| mode.label(request)).flatten() {
        limiter.callers.set_label(permit.key, &label, limiter.clock.now());
    }
}

/// Prepares an admitted request for the inner service.
#[inline]
pub(crate) fn start<M: ReadRequest<Req>, Req>(
    limiter: &Limiter,
    mode: &M,
    request: &mut Req,
    permit: &Permit,
) {
    limiter.set_in_flight(permit, true);
    permit.status.iter().for_each(|status| mode.expose_quota(request, &status.quota));
}

/// Tells the limiter how an admitted call ended, and the client where it stands.
#[inline]
pub(crate) fn finish<M: ReadResponse<Res>, Res, E: 'static>(
    limiter: &Arc<Limiter>,
    mode: &M,
    permit: &mut Permit,
    result: &mut Result<Res, E>,
) {
    let rejection = result.as_ref().map_or_else(Rejection::within, M::rejection);
    let rejected = rejection.map(Outcome::from);
    limiter.finish(permit, rejected.unwrap_or(Outcome::SUCCESS));
    let (Ok(response), false) = (result, permit.exempt) else {
        return limiter.set_in_flight(permit, false);
    };
    if rejected.is_none() {
        let cost = mode.settle(response, permit.cost);
        limiter.settle(permit, cost);
        mode.offer_settlement(response, || {
            let (limiter, mut permit) = (limiter.clone(), permit.as_charged(cost));
            settlement(move |cost| limiter.settle(&mut permit, cost))
        });
        if limiter.limits.pacer.is_some()
            && limiter.learn(permit, mode.outcome(response), &M::advertised(response))
        {
            M::mark_paced(response);
        }
    }
    // Only now, or another call could find the cost neither back nor still in flight.
    limiter.set_in_flight(permit, false);
    // A trial must not show: clients that read quota headers would slow down.
    if permit.status.is_some() && !limiter.limits.observe_only() {
        state_quota(limiter, mode, response, &permit.status);
    }
}

#[inline]
fn state_quota<M: ReadResponse<Res>, Res>(
    limiter: &Limiter,
    mode: &M,
    response: &mut Res,
    status: &Option<QuotaStatus>,
) {
    if let Some(QuotaStatus { quota, limit }) = status {
        let further = (*limit > 0).then(|| limiter.limits.all[usize::from(*limit)].name.as_str());
        mode.state_quota(response, further.unwrap_or_else(|| limiter.reporter.name()), quota);
    }
}

/// A queued call, with what it needs in order to leave.
pub(crate) struct Waiting<S, Req> {
    waiter: Waiter,
    context: CallContext,
    service: Unready<S, Req>,
    request: Option<Req>,
}

impl<S: Service<Req> + Clone, Req> Waiting<S, Req> {
    /// `service` must not have been made ready.
    pub(crate) fn new(waiter: Waiter, context: CallContext, service: S, request: Req) -> Box<Self> {
        let service = Unready { service, was_polled: false, is_ready: false, request: PhantomData };
        Box::new(Self { waiter, context, service, request: Some(request) })
    }

    /// Waits for the call's turn, then charges and calls in one step.
    #[inline(never)]
    fn poll<M: ReadRequest<Req>>(
        &mut self,
        cx: &mut Context<'_>,
        limiter: &Limiter,
        mode: &M,
    ) -> Poll<Result<State<S, Req>, S::Error>> {
        let host = self.request.as_ref().and_then(M::host);
        let Poll::Ready(verdict) = self.waiter.poll(cx, &mut self.service, host)? else {
            report_stage(Stage::Queued, self.context.id);
            return Poll::Pending;
        };
        let mut request = self.request.take().expect("polled after completion");
        let permit = self.waiter.take_permit();
        label(limiter, mode, &request, &permit);
        Poll::Ready(Ok(match verdict {
            Ok(()) => {
                start(limiter, mode, &mut request, &permit);
                State::Called {
                    future: self.context.enter(|| self.service.service.call(request)),
                    permit,
                }
            }
            Err(rejection) => State::rejected::<M>(rejection, &request, &permit),
        }))
    }
}

/// A clone of the inner service, which is made ready only when the call's turn has come.
struct Unready<S, Req> {
    service: S,
    was_polled: bool,
    is_ready: bool,
    request: PhantomData<fn(Req)>,
}

impl<S: Service<Req> + Clone, Req> Readiness for Unready<S, Req> {
    type Error = S::Error;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        if !self.is_ready {
            self.was_polled = true;
            ready!(self.service.poll_ready(cx))?;
            self.is_ready = true;
        }
        Poll::Ready(Ok(()))
    }

    fn release(&mut self) {
        if mem::take(&mut self.was_polled) {
            (self.service, self.is_ready) = (self.service.clone(), false);
        }
    }
}
