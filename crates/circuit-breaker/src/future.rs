use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tower_weir_core::internal::{LocalArc, Parts, ReadResponse, Reject, Role, opaque_debug};
use tower_weir_core::{Backpressure, Outcome, Plain, Rejection};

use crate::breaker::Breaker;
use crate::classify::is_timeout;
use crate::{BreakerPermit, Classify, Verdict};

/// The state and hooks of one built layer.
pub(crate) type Shared<M, C, R> = Parts<Arc<Breaker>, M, C, R>;

pin_project! {
    /// The future of a [`CircuitBreaker`](crate::CircuitBreaker), around the inner future `F`
    /// whose error is `E`.
    #[must_use = "futures do nothing unless polled"]
    pub struct BreakerFuture<F, E, M, C, R> {
        #[pin]
        state: State<F, E>,
        shared: LocalArc<Shared<M, C, R>>,
    }
}

opaque_debug!(BreakerFuture<F, E, M, C, R>);

pin_project! {
    #[project = Projected]
    pub(crate) enum State<F, E> {
        Called { #[pin] inner: F, permit: BreakerPermit },
        Rejected { rejection: Option<Rejection> },
        // The inner service's `poll_ready` failed inside `call`.
        Broken { error: Option<Box<E>> },
    }
}

/// Hands a response to the caller. Where its body is yet to say how the call ends, the body takes
/// over the permit.
pub trait Deliver<Res>: ReadResponse<Res> {
    /// What the caller gets.
    type Response;

    #[inline]
    fn ends_in_body(_: &Res) -> bool {
        false
    }

    fn deliver(&self, response: Res, permit: Option<&mut BreakerPermit>) -> Self::Response;
}

macro_rules! delivers_as_is {
    ($($mode:ty),*) => {$(
        impl<Res> Deliver<Res> for $mode {
            type Response = Res;

            #[inline]
            fn deliver(&self, response: Res, _: Option<&mut BreakerPermit>) -> Res {
                response
            }
        }
    )*};
}

delivers_as_is!(Plain, Backpressure);

impl<F, E, M, C, R> BreakerFuture<F, E, M, C, R> {
    #[inline]
    pub(crate) fn new(state: State<F, E>, shared: LocalArc<Shared<M, C, R>>) -> Self {
        Self { state, shared }
    }
}

impl<F, Res, E, M, C, R> Future for BreakerFuture<F, E, M, C, R>
where
    F: Future<Output = Result<Res, E>>,
    E: 'static,
    M: Deliver<Res>,
    C: Classify<Res, E>,
    R: Reject<M::Base, Res, E>,
{
    type Output = Result<M::Response, R::Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let Shared { mode, hook: classifier, on_reject, .. } = &**this.shared;
        // On a server the request is gone by now, and with it the protocol to answer in.
        if let Projected::Called { permit, .. } = this.state.as_mut().project()
            && M::ROLE != Role::Inbound
            && let Err(rejection) = ready!(permit.poll_renew(cx))
        {
            this.state.set(State::Rejected { rejection: Some(rejection) });
        }
        Poll::Ready(match this.state.project() {
            Projected::Called { inner, permit } => {
                let result = ready!(permit.poll(cx, |cx| inner.poll(cx)));
                let rejection = result.as_ref().map_or_else(Rejection::within, M::rejection);
                if !permit.excuse(rejection, || result.as_ref().is_err_and(is_timeout)) {
                    match (classifier.classify(&result), &result) {
                        (Verdict::Success, Ok(response)) => match mode.outcome(response) {
                            Outcome::SUCCESS if M::ends_in_body(response) => {}
                            outcome => permit.conclude(outcome),
                        },
                        (Verdict::Failure, Err(error)) => {
                            permit.conclude(M::outcome_of_error(error))
                        }
                        (verdict, _) => permit.record(verdict),
                    }
                }
                result.map(|response| mode.deliver(response, Some(permit))).map_err(R::pass)
            }
            Projected::Rejected { rejection } => {
                let result = on_reject.reject(rejection.take().expect("polled after completion"));
                result.map(|response| mode.deliver(response, None))
            }
            Projected::Broken { error } => {
                Err(R::pass(*error.take().expect("polled after completion")))
            }
        })
    }
}
