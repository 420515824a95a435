use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;
use tower_service::Service;
use tower_weir_core::answer::Answer;
use tower_weir_core::striped::Lease;
use tower_weir_core::{GrpcKind, Reason, Rejection, line_signal};

use crate::claim::Claim;
use crate::layer::Shared;
use crate::mode::Serves;
use crate::waiter::{Door, Exit, Waiter};

pin_project! {
    /// The response future of a limited service. Dropping it gives back its place in line.
    pub struct LimiterFuture<S, Req, M, C, R> where S: Service<Req> {
        #[pin]
        state: State<S, Req>,
        shared: Lease<Shared<M, C, R>>,
    }
}

pin_project! {
    #[project = StateProjection]
    pub(crate) enum State<S, Req> where S: Service<Req> {
        Called { #[pin] future: S::Future, claim: Claim },
        // The rejection is made again when it is needed, being larger than most inner futures.
        Refused { reason: Reason, wait: Option<Duration>, grpc: Option<GrpcKind>, claim: Claim },
        // Boxed, so that calls which never wait do not carry room for it.
        Waiting { waiting: Box<Waiting<S, Req>> },
    }
}

impl<S: Service<Req>, Req> State<S, Req> {
    pub(crate) fn refused<M: Serves<Req, S::Response>>(
        rejection: &Rejection,
        request: &Req,
        claim: Claim,
    ) -> Self {
        let (reason, wait) = (rejection.reason(), rejection.retry_after());
        Self::Refused { reason, wait, grpc: M::grpc_kind(request), claim }
    }
}

pub(crate) struct Waiting<S, Req> {
    waiter: Waiter,
    door: ServiceDoor<S, Req>,
    request: Option<Req>,
}

impl<S, Req> Waiting<S, Req> {
    /// `service` must not have been readied.
    pub(crate) fn new(waiter: Waiter, service: S, request: Req) -> Box<Self> {
        let door = ServiceDoor { service, readiness: Readiness::Unasked, request: PhantomData };
        Box::new(Self { waiter, door, request: Some(request) })
    }
}

struct ServiceDoor<S, Req> {
    service: S,
    readiness: Readiness,
    request: PhantomData<fn(Req)>,
}

#[derive(PartialEq)]
enum Readiness {
    Unasked,
    Asked,
    Ready,
}

impl<S: Service<Req> + Clone, Req> Door for ServiceDoor<S, Req> {
    type Error = S::Error;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        if self.readiness != Readiness::Ready {
            self.readiness = Readiness::Asked;
            ready!(self.service.poll_ready(cx))?;
            self.readiness = Readiness::Ready;
        }
        Poll::Ready(Ok(()))
    }

    fn release(&mut self) {
        if std::mem::replace(&mut self.readiness, Readiness::Unasked) != Readiness::Unasked {
            self.service = self.service.clone();
        }
    }
}

impl<S: Service<Req>, Req, M, C, R> LimiterFuture<S, Req, M, C, R> {
    #[inline]
    pub(crate) fn new(state: State<S, Req>, shared: Lease<Shared<M, C, R>>) -> Self {
        Self { state, shared }
    }
}

impl<S: Service<Req> + Clone, Req> Waiting<S, Req> {
    /// Waits its turn, then charges and calls in one step.
    #[inline(never)]
    fn poll<M: Serves<Req, S::Response>>(
        &mut self,
        cx: &mut Context<'_>,
        limiter: &crate::limiter::Limiter,
    ) -> Poll<Result<State<S, Req>, S::Error>> {
        let host = self.request.as_ref().and_then(M::host);
        let exit = ready!(self.waiter.poll(cx, &mut self.door, host));
        let mut request = self.request.take().expect("polled after completion");
        let claim = std::mem::replace(&mut self.waiter.claim, Claim::none());
        Poll::Ready(match exit {
            Exit::Admitted => {
                M::admitted(limiter, &mut request, claim.quota());
                Ok(State::Called { future: self.door.service.call(request), claim })
            }
            Exit::Refused(rejection) => Ok(State::refused::<M>(&rejection, &request, claim)),
            Exit::Broken(error) => Err(error),
        })
    }
}

impl<S, Req, M, C, R> Future for LimiterFuture<S, Req, M, C, R>
where
    S: Service<Req, Error: 'static> + Clone,
    M: Serves<Req, S::Response>,
    R: Answer<M, S::Response, S::Error>,
{
    type Output = Result<S::Response, R::Error>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.as_mut().project();
        let StateProjection::Called { future, claim } = this.state.project() else {
            return self.poll_uncalled(cx);
        };
        // The response is changed where it lies: moving it costs more than all the rest.
        let mut polled = future.poll(cx);
        match &mut polled {
            Poll::Ready(Ok(response)) => M::answered(&this.shared.limiter, response, claim),
            Poll::Ready(Err(error)) => this.shared.limiter.failed(claim, error),
            Poll::Pending if claim.waited => line_signal::pending_beyond_line(),
            Poll::Pending => {}
        }
        polled.map_err(R::pass)
    }
}

impl<S, Req, M, C, R> LimiterFuture<S, Req, M, C, R>
where
    S: Service<Req, Error: 'static> + Clone,
    M: Serves<Req, S::Response>,
    R: Answer<M, S::Response, S::Error>,
{
    #[inline(never)]
    fn poll_uncalled(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<<Self as Future>::Output> {
        let mut this = self.as_mut().project();
        let Shared { limiter, answer, .. } = &**this.shared;
        match this.state.as_mut().project() {
            StateProjection::Refused { reason, wait, grpc, claim } => {
                let rejection = || limiter.reporter.rejection(*reason, *wait).with_grpc(*grpc);
                let mut result = answer.refuse(rejection());
                if let Ok(response) = &mut result {
                    M::refused(limiter, response, rejection, claim);
                }
                return Poll::Ready(result);
            }
            StateProjection::Waiting { waiting } => {
                let next = ready!(waiting.poll::<M>(cx, limiter)).map_err(R::pass)?;
                this.state.set(next);
            }
            StateProjection::Called { .. } => {}
        }
        self.poll(cx)
    }
}

impl<S: Service<Req>, Req, M, C, R> fmt::Debug for LimiterFuture<S, Req, M, C, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimiterFuture").finish_non_exhaustive()
    }
}
