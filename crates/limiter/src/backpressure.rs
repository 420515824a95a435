//! A limiter that waits in `poll_ready`.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tower_service::Service;
use tower_weir_core::answer::Answer;
use tower_weir_core::striped::{Lease, Striped};
use tower_weir_core::{Backpressure, Reason, Rejection, Standard};

use crate::UnitCost;
use crate::claim::Claim;
use crate::layer::Shared;
use crate::limiter::Admission;
use crate::reservation::Reservation;

/// A service behind a limiter with `.backpressure()`. It is ready once it holds a permit.
///
/// The permit is charged when the call is made, and goes back if the service is dropped first.
pub struct BackpressureService<S, R = Standard> {
    inner: S,
    reservation: Reservation,
    shared: Striped<Shared<Backpressure, UnitCost, R>>,
}

impl<S, R> BackpressureService<S, R> {
    pub(crate) fn new(inner: S, shared: Striped<Shared<Backpressure, UnitCost, R>>) -> Self {
        Self { inner, reservation: Reservation::new(Arc::clone(&shared.limiter)), shared }
    }
}

impl<S, Req, R> Service<Req> for BackpressureService<S, R>
where
    S: Service<Req, Error: 'static>,
    R: Answer<Backpressure, S::Response, S::Error>,
{
    type Response = S::Response;
    type Error = R::Error;
    type Future = BackpressureFuture<S::Future, R>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), R::Error>> {
        ready!(self.reservation.poll_hold(cx));
        self.inner.poll_ready(cx).map_err(R::pass)
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let limiter = &self.shared.limiter;
        let (mut claim, tally) = self.reservation.spend();
        // Only a lowered limit, or one that merely observes, leaves a ready service with no permit.
        let admission = if tally.passes() {
            Admission::Go
        } else {
            let wait = Duration::from_nanos(tally.wait);
            limiter.refuse(&mut claim, Reason::OverLimit, Some(wait), None)
        };
        let (future, rejection) = match admission {
            Admission::Refused(rejection) => (None, Some(rejection)),
            _ => (Some(self.inner.call(request)), None),
        };
        BackpressureFuture { future, rejection, claim, shared: self.shared.lease() }
    }
}

impl<S: Clone, R> Clone for BackpressureService<S, R> {
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.shared.local_clone())
    }
}

impl<S: fmt::Debug, R> fmt::Debug for BackpressureService<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BackpressureService").field(&self.shared.limiter).field(&self.inner).finish()
    }
}

pin_project! {
    /// The response future of a [`BackpressureService`].
    pub struct BackpressureFuture<F, R> {
        #[pin]
        future: Option<F>,
        rejection: Option<Rejection>,
        claim: Claim,
        shared: Lease<Shared<Backpressure, UnitCost, R>>,
    }
}

impl<F, Res, E, R> Future for BackpressureFuture<F, R>
where
    F: Future<Output = Result<Res, E>>,
    E: 'static,
    R: Answer<Backpressure, Res, E>,
{
    type Output = Result<Res, R::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let Some(future) = this.future.as_pin_mut() else {
            let rejection = this.rejection.take().expect("polled after completion");
            return Poll::Ready(this.shared.answer.refuse(rejection));
        };
        future.poll(cx).map_err(|error| {
            this.shared.limiter.failed(this.claim, &error);
            R::pass(error)
        })
    }
}

impl<F, R> fmt::Debug for BackpressureFuture<F, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BackpressureFuture").finish_non_exhaustive()
    }
}
