//! One attempt: the client's call, what is read of its body, its timeout and its verdict.

use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use http::{Request, Response};
use pin_project_lite::pin_project;
use tokio::time::{Sleep, sleep};
use tower::Service;
use tower::timeout::error::Elapsed;
use tower_weir_core::internal::{
    AtomicSpan, CallContext, LocalArc, ShardedArc, ensure_span, opaque_debug,
};
use tower_weir_core::{BoxError, ConfigError, Error, Outcome, Rejection};
use tower_weir_http::ResponseHead;
use tower_weir_http::internal::grpc;
use tower_weir_jitter_retry::internal::refresh_grpc_timeout;

use super::body::ReadBody;

pub(super) type Classify = Arc<dyn Fn(&ResponseHead<'_>, &[u8]) -> Option<Outcome> + Send + Sync>;

/// What a layer, its services and its handles share.
pub(crate) struct AttemptSettings {
    pub(super) timeout: AtomicSpan,
    /// How much of a body to read.
    pub(super) cap: usize,
    pub(super) classify: Option<Classify>,
}

opaque_debug!(AttemptSettings);

pub(super) fn check_timeout(timeout: Option<Duration>) -> Result<(), ConfigError> {
    timeout.map_or(Ok(()), |timeout| ensure_span("attempt_timeout", timeout))
}

impl AttemptSettings {
    #[inline]
    pub(super) fn timeout(&self) -> Option<Duration> {
        self.timeout.get().map(Duration::from_nanos)
    }

    /// Puts the hook's verdict into the response, where every layer above looks for it.
    #[inline]
    fn judge<B>(&self, response: &mut Response<B>, body: &[u8]) {
        if let Some(classify) = &self.classify
            && response.extensions().get::<Rejection>().is_none()
            && let Some(mut outcome) = classify(&grpc::for_hooks((&*response).into()), body)
        {
            // Said outright, as a gRPC status alone would not be retried.
            outcome.retry = outcome.retry.or(outcome.is_retryable().then_some(true));
            response.extensions_mut().insert(outcome);
        }
    }
}

/// The innermost part of an [`OutboundService`](crate::OutboundService).
pub struct AttemptService<S, D> {
    client: S,
    settings: ShardedArc<AttemptSettings>,
    reads: PhantomData<fn() -> D>,
}

opaque_debug!(AttemptService<S, D>);

impl<S, D> AttemptService<S, D> {
    pub(super) fn new(client: S, settings: ShardedArc<AttemptSettings>) -> Self {
        Self { client, settings, reads: PhantomData }
    }
}

impl<S: Clone, D> Clone for AttemptService<S, D> {
    #[inline]
    fn clone(&self) -> Self {
        Self::new(self.client.clone(), self.settings.local_clone())
    }
}

impl<S, D, Req, Res> Service<Request<Req>> for AttemptService<S, D>
where
    S: Service<Request<Req>, Response = Response<Res>, Error: Into<BoxError> + 'static>,
    D: ReadBody<Res>,
{
    type Response = Response<D::Body>;
    type Error = Error;
    type Future = AttemptFuture<S::Future, Res, D>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.client.poll_ready(cx).map_err(Error::new)
    }

    #[inline]
    fn call(&mut self, mut request: Request<Req>) -> Self::Future {
        refresh_grpc_timeout(&mut request);
        // A server in this process must not hold the call on the strength of our `wait_up_to`.
        let context = CallContext { wait_until: None, ..CallContext::current() };
        AttemptFuture {
            step: Step::Head { future: context.enter(|| self.client.call(request)) },
            timer: self.settings.timeout().map(sleep),
            settings: self.settings.local(),
        }
    }
}

pin_project! {
    pub struct AttemptFuture<F, B, D> where D: ReadBody<B> {
        #[pin]
        step: Step<F, D::Reading>,
        #[pin]
        timer: Option<Sleep>,
        settings: LocalArc<AttemptSettings>,
    }
}

pin_project! {
    #[project = StepProjection]
    enum Step<F, R> {
        Head { #[pin] future: F },
        Body { #[pin] reading: R },
    }
}

impl<F, B, E, D> Future for AttemptFuture<F, B, D>
where
    F: Future<Output = Result<Response<B>, E>>,
    E: Into<BoxError> + 'static,
    D: ReadBody<B>,
{
    type Output = Result<Response<D::Body>, Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        loop {
            let (mut response, body) = match this.step.as_mut().project() {
                StepProjection::Head { future } => {
                    let Poll::Ready(result) = future.poll(cx) else { break };
                    match D::read(result.map_err(Error::new)?, this.settings.cap) {
                        Ok(unread) => (unread, None),
                        Err(reading) => {
                            this.step.set(Step::Body { reading });
                            continue;
                        }
                    }
                }
                StepProjection::Body { reading } => match reading.poll(cx)? {
                    Poll::Ready(read) => read,
                    Poll::Pending => break,
                },
            };
            this.settings.judge(&mut response, body.as_deref().unwrap_or_default());
            return Poll::Ready(Ok(response));
        }
        let Some(timer) = this.timer.as_pin_mut() else { return Poll::Pending };
        ready!(timer.poll(cx));
        Poll::Ready(Err(Error::new(Elapsed::new())))
    }
}
