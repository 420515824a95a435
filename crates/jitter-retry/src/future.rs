use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tokio::time::{Instant, Sleep, sleep_until};
use tower_service::Service;
use tower_weir_core::answer::Answer;
use tower_weir_core::striped::Lease;

use crate::call::{Call, Step};
use crate::policy::{Protocol, Resend};
use crate::state::Shared;

pin_project! {
    /// The result of a call through a [`JitterRetry`](crate::JitterRetry).
    pub struct RetryFuture<S, Req, M, P, R>
    where
        P: Resend<Req>,
        S: Service<P::Request>,
        R: Answer<M, S::Response, S::Error>,
    {
        // Dropped as soon as it ends, as it may hold a permit that the next one needs.
        #[pin]
        attempt: Option<S::Future>,
        // Runs to the end of the backoff or else, once the call has had to wait, to the deadline.
        #[pin]
        timer: Option<Sleep>,
        backing_off: bool,
        call: Call<S, Req, M, P, R>,
    }
}

impl<S, Req, M, P, R> RetryFuture<S, Req, M, P, R>
where
    P: Resend<Req>,
    S: Service<P::Request, Error: 'static> + Clone,
    M: Protocol<P, P::Request, S::Response, S::Error>,
    R: Answer<M, S::Response, S::Error, Error: 'static>,
{
    #[inline]
    pub(crate) fn start(ready: &mut S, request: Req, shared: Lease<Shared<S, P, R>>) -> Self {
        let (attempt, call) = Call::start(ready, request, shared);
        Self { attempt: Some(attempt), timer: None, backing_off: false, call }
    }
}

impl<S, Req, M, P, R> Future for RetryFuture<S, Req, M, P, R>
where
    P: Resend<Req>,
    S: Service<P::Request, Error: 'static> + Clone,
    M: Protocol<P, P::Request, S::Response, S::Error>,
    R: Answer<M, S::Response, S::Error, Error: 'static>,
{
    type Output = Result<S::Response, R::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        loop {
            if *this.backing_off {
                ready!(this.timer.as_mut().as_pin_mut().expect("set with the flag").poll(cx));
                this.timer.set(None);
                *this.backing_off = false;
            }
            let step = match this.attempt.as_mut().as_pin_mut() {
                Some(attempt) => match attempt.poll(cx) {
                    Poll::Ready(mut result) => {
                        this.attempt.set(None);
                        if this.call.accept(&mut result) {
                            return Poll::Ready(result.map_err(R::pass));
                        }
                        Poll::Ready(this.call.conclude(result))
                    }
                    Poll::Pending => Poll::Pending,
                },
                None => match this.call.poll_attempt(cx) {
                    Poll::Ready(Ok(attempt)) => {
                        this.attempt.set(Some(attempt));
                        continue;
                    }
                    Poll::Ready(Err(end)) => return Poll::Ready(end),
                    Poll::Pending => Poll::Pending,
                },
            };
            match step {
                Poll::Ready(Step::Finish(result)) => return Poll::Ready(result),
                Poll::Ready(Step::SleepUntil(wake)) => {
                    this.timer.set(Some(sleep_until(wake)));
                    *this.backing_off = true;
                }
                Poll::Pending => {
                    ready!(poll_deadline(this.timer, this.call.deadline(), cx));
                    this.attempt.set(None);
                    return Poll::Ready(this.call.expire());
                }
            }
        }
    }
}

#[inline]
fn poll_deadline(
    mut timer: Pin<&mut Option<Sleep>>,
    deadline: Option<Instant>,
    cx: &mut Context<'_>,
) -> Poll<()> {
    let Some(deadline) = deadline else { return Poll::Pending };
    // A timer stays pending, however late, once the attempt has spent the task's cooperative budget.
    if deadline <= Instant::now() {
        return Poll::Ready(());
    }
    if timer.is_none() {
        timer.set(Some(sleep_until(deadline)));
    }
    timer.as_pin_mut().map_or(Poll::Pending, |timer| timer.poll(cx))
}

impl<S, Req, M, P, R> fmt::Debug for RetryFuture<S, Req, M, P, R>
where
    P: Resend<Req>,
    S: Service<P::Request>,
    R: Answer<M, S::Response, S::Error>,
{
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RetryFuture")
            .field("backing_off", &self.backing_off)
            .finish_non_exhaustive()
    }
}
