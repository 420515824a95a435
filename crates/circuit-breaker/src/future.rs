use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;
use tower_weir_core::answer::Answer;
use tower_weir_core::line_signal::{self, Heard};
use tower_weir_core::report::Name;
use tower_weir_core::time::Nanos;
use tower_weir_core::{GrpcKind, LayerKind, Reason, Rejection};

use crate::call::{Call, Line};
use crate::classify::{is_timeout, of_refusal};
use crate::common::Common;
use crate::mode::ReadResponse;
use crate::{Classify, Verdict};

pin_project! {
    /// The future of a [`CircuitBreaker`](crate::CircuitBreaker), around the inner future `F`
    /// whose error is `E`.
    #[must_use = "futures do nothing unless polled"]
    pub struct BreakerFuture<F, E, M, C, R> {
        #[pin]
        state: State<F, E>,
        classifier: C,
        answer: R,
        mode: PhantomData<fn() -> M>,
    }
}

pin_project! {
    #[project = Projected]
    pub(crate) enum State<F, E> {
        Called { #[pin] inner: F, call: Call },
        // The parts of a `Rejection`. Moving a whole one in and out costs a third of a refusal.
        Refused { name: Option<Name>, reason: Reason, wait: Option<Nanos>, grpc: Option<GrpcKind> },
        // The inner service's `poll_ready` failed inside `call`.
        Broken { error: Option<Box<E>> },
    }
}

impl<F, E> State<F, E> {
    #[inline]
    pub(crate) fn refused(
        common: &Common,
        reason: Reason,
        wait: Option<Nanos>,
        grpc: Option<GrpcKind>,
    ) -> Self {
        Self::Refused { name: common.reporter.lease_name(), reason, wait, grpc }
    }
}

impl<F, E, M, C, R> BreakerFuture<F, E, M, C, R> {
    #[inline]
    pub(crate) fn new(state: State<F, E>, classifier: C, answer: R) -> Self {
        Self { state, classifier, answer, mode: PhantomData }
    }
}

impl<F, Res, E, M, C, R> Future for BreakerFuture<F, E, M, C, R>
where
    F: Future<Output = Result<Res, E>>,
    E: 'static,
    M: ReadResponse<Res>,
    C: Classify<Res, E>,
    R: Answer<M::Manner, Res, E>,
{
    type Output = Result<M::Response, R::Error>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        // A call that has not left its line must not reach a backend whose circuit has opened
        // since. A handler is never recalled: it may be waiting half way through its work.
        if let Projected::Called { call, .. } = this.state.as_mut().project()
            && !M::INBOUND
            && call.line() == Line::Waiting
            && call.is_admitted()
            && let Err(shut) = call.enter()
        {
            let refused =
                State::refused(&call.circuit().common, Reason::CircuitOpen, shut.wait(), None);
            this.state.set(refused);
        }
        Poll::Ready(match this.state.project() {
            Projected::Called { inner, call } => {
                call.before_poll();
                let (polled, heard) = line_signal::watch(|| inner.poll(cx));
                let Poll::Ready(mut result) = polled else {
                    call.after_pending(heard.in_line());
                    return Poll::Pending;
                };
                conclude::<M, _, _>(call, &mut result, heard, this.classifier);
                match result {
                    Ok(response) => Ok(M::deliver(response, Some(call))),
                    Err(error) => Err(R::pass(error)),
                }
            }
            Projected::Refused { name, reason, wait, grpc } => {
                let rejection = Rejection::new(
                    LayerKind::CircuitBreaker,
                    *reason,
                    wait.map(Duration::from_nanos),
                );
                let result = this.answer.refuse(rejection.with_name(name.take()).with_grpc(*grpc));
                result.map(|response| M::deliver(response, None))
            }
            Projected::Broken { error } => {
                Err(R::pass(*error.take().expect("polled after completion")))
            }
        })
    }
}

/// Gives the verdict on `result`, which came with what was `heard` from the limiters beneath.
#[inline(always)]
fn conclude<M: ReadResponse<Res>, Res, E: 'static>(
    call: &mut Call,
    result: &mut Result<Res, E>,
    heard: Heard,
    classifier: &impl Classify<Res, E>,
) {
    let error = result.as_ref().err();
    if let Some(verdict) = error.and_then(Rejection::within).and_then(of_refusal) {
        call.finish(verdict);
    } else if heard.in_line() {
        call.finish(Verdict::Ignore);
    } else if call.line() != Line::NeverJoined
        && !heard.failed_beyond_line()
        && error.is_some_and(is_timeout)
    {
        // The line used up some of the timeout, perhaps nearly all.
        call.cut_short();
    } else {
        match (classifier.classify(result), result) {
            (Verdict::Success, Ok(response)) => M::judge(response, call),
            (verdict, _) => call.finish(verdict),
        }
    }
}

impl<F, E, M, C, R> fmt::Debug for BreakerFuture<F, E, M, C, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BreakerFuture").finish_non_exhaustive()
    }
}
