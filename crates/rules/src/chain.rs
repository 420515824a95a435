//! Carrying a request through the rate limits that its rules chose.
//!
//! Each limiter is the ordinary `inbound` service, put around the inner service for this one call.
//! The request's body carries its cost and the limiters still to come, so nothing is allocated for
//! the first of them.

use std::mem;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};

use http::{Request, Response};
use pin_project_lite::pin_project;
use smallvec::SmallVec;
use tower_service::Service;
use tower_weir_core::internal::Reject;
use tower_weir_core::{Custom, OnReject, Rejection};
use tower_weir_http::Inbound;
use tower_weir_limiter::internal::{LimiterLayer, service_for_call};
use tower_weir_limiter::{Cost, LimiterFuture};

pub(crate) type RateLayer<R> = LimiterLayer<Inbound, CostInBody, Custom<Answer<R>>>;
pub(crate) type RateFuture<S, B, R> =
    LimiterFuture<Chain<S>, Request<Routed<B, R>>, Inbound, CostInBody, Custom<Answer<R>>>;

/// A limiter, and what one request costs there.
pub(crate) type Charge<R> = (RateLayer<R>, u32);

pub(crate) struct Routed<B, R> {
    pub(crate) body: B,
    /// At the limiter that has the request now.
    pub(crate) cost: u32,
    /// The next is the last.
    pub(crate) charges: SmallVec<[Charge<R>; 2]>,
}

#[derive(Clone, Copy)]
pub(crate) struct CostInBody;

impl<B, R> Cost<Request<Routed<B, R>>> for CostInBody {
    fn cost(&self, request: &Request<Routed<B, R>>) -> u32 {
        request.body().cost
    }
}

/// The layer's way of rejecting, as a hook that each of its limits can take.
#[derive(Clone)]
pub(crate) struct Answer<R>(pub(crate) R);

impl<R: Reject<Inbound, Res, E, Error = E>, Res, E> OnReject<Res, E> for Answer<R> {
    fn on_reject(&self, rejection: Rejection) -> Result<Res, E> {
        self.0.reject(rejection)
    }
}

/// Passes a request to its next limiter, or after the last to the inner service.
#[derive(Clone)]
pub(crate) struct Chain<S> {
    pub(crate) inner: S,
    /// Tells queues which service their calls wait for.
    pub(crate) id: usize,
}

/// One call of a [`Chain`], before its future is stored.
pub(crate) enum Step<F, L> {
    Inner(F),
    Limiter(L),
}

impl<S> Chain<S> {
    pub(crate) fn new(inner: S) -> Self {
        static SERVICES: AtomicUsize = AtomicUsize::new(1);
        Self { inner, id: SERVICES.fetch_add(1, Relaxed) }
    }
}

impl<S: Clone> Chain<S> {
    /// This instance, which has been made ready, leaving a clone in its place.
    pub(crate) fn take_ready(&mut self) -> Self {
        let clone = self.clone();
        mem::replace(self, clone)
    }

    pub(crate) fn step<B, R, Out>(
        &mut self,
        mut request: Request<Routed<B, R>>,
    ) -> Step<S::Future, RateFuture<S, B, R>>
    where
        S: Service<Request<B>, Response = Response<Out>, Error: 'static>,
        R: Reject<Inbound, Response<Out>, S::Error, Error = S::Error>,
    {
        let Some((limiter, cost)) = request.body_mut().charges.pop() else {
            return Step::Inner(self.inner.call(request.map(|routed| routed.body)));
        };
        request.body_mut().cost = cost;
        let id = self.id;
        Step::Limiter(service_for_call(limiter, self.take_ready(), id).call(request))
    }
}

impl<S, B, R, Out> Service<Request<Routed<B, R>>> for Chain<S>
where
    S: Service<Request<B>, Response = Response<Out>, Error: 'static> + Clone,
    R: Reject<Inbound, Response<Out>, S::Error, Error = S::Error>,
{
    type Response = Response<Out>;
    type Error = S::Error;
    type Future = ChainFuture<S, B, R, Out>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Routed<B, R>>) -> Self::Future {
        match self.step(request) {
            Step::Inner(future) => ChainFuture::Inner { future },
            Step::Limiter(future) => ChainFuture::Limiter { future: Box::pin(future) },
        }
    }
}

pin_project! {
    #[project = Projection]
    pub(crate) enum ChainFuture<S, B, R, Out>
    where
        S: Service<Request<B>, Response = Response<Out>>,
        S: Clone,
        S::Error: 'static,
        R: Reject<Inbound, Response<Out>, S::Error, Error = S::Error>,
    {
        Inner { #[pin] future: S::Future },
        // Boxed, because it holds another of these.
        Limiter { future: Pin<Box<RateFuture<S, B, R>>> },
    }
}

impl<S, B, R, Out> Future for ChainFuture<S, B, R, Out>
where
    S: Service<Request<B>, Response = Response<Out>, Error: 'static> + Clone,
    R: Reject<Inbound, Response<Out>, S::Error, Error = S::Error>,
{
    type Output = Result<Response<Out>, S::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        match self.project() {
            Projection::Inner { future } => future.poll(cx),
            Projection::Limiter { future } => future.as_mut().poll(cx),
        }
    }
}
