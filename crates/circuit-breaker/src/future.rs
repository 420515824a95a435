use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;
use tower_weir_core::answer::Answer;
use tower_weir_core::{Reason, Rejection, line_signal};

use crate::call::{Call, Line};
use crate::classify::{is_timeout, of_refusal};
use crate::mode::ReadResponse;
use crate::{Classify, Verdict};

const FINISHED: &str = "a breaker's future was polled after it finished";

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
        Refused { rejection: Option<Rejection> },
        // The inner service's `poll_ready` failed inside `call`.
        Broken { error: Option<Box<E>> },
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
        let rejection = match this.state.as_mut().project() {
            Projected::Refused { rejection } => rejection.take().expect(FINISHED),
            Projected::Broken { error } => {
                return Poll::Ready(Err(R::pass(*error.take().expect(FINISHED))));
            }
            Projected::Called { inner, call } => {
                // A call that has not left its line must not reach a backend whose circuit has
                // opened since. A handler is never recalled: it may be waiting half way through.
                let recallable = !M::INBOUND && call.line() == Line::Waiting && call.is_admitted();
                if recallable && let Err(shut) = call.enter() {
                    let rejection =
                        call.circuit().common.rejection(Reason::CircuitOpen, shut.wait());
                    this.state.set(State::Refused { rejection: None });
                    rejection
                } else {
                    call.before_poll();
                    let (polled, in_line) = line_signal::watch(|| inner.poll(cx));
                    let Poll::Ready(mut result) = polled else {
                        call.after_pending(in_line);
                        return Poll::Pending;
                    };
                    conclude::<M, _, _>(call, &mut result, in_line, this.classifier);
                    return Poll::Ready(match result {
                        Ok(response) => Ok(M::deliver(response, Some(call))),
                        Err(error) => Err(R::pass(error)),
                    });
                }
            }
        };
        Poll::Ready(this.answer.refuse(rejection).map(|response| M::deliver(response, None)))
    }
}

/// Gives the verdict on `result`. `in_line` says that it came about without the call ever leaving.
#[inline(always)]
fn conclude<M: ReadResponse<Res>, Res, E: 'static>(
    call: &mut Call,
    result: &mut Result<Res, E>,
    in_line: bool,
    classifier: &impl Classify<Res, E>,
) {
    let error = result.as_ref().err();
    if let Some(verdict) = error.and_then(Rejection::within).and_then(of_refusal) {
        call.finish(verdict);
    } else if in_line {
        call.finish(Verdict::Ignore);
    } else if call.line() != Line::NeverJoined && error.is_some_and(is_timeout) {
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
