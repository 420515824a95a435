//! The last stop before the client: tower's timeout, for a duration that can change or be unset.

use std::task::{Context, Poll};
use std::time::Duration;

use http::Request;
use tower::Service;
use tower::timeout::Timeout;
use tower::timeout::future::ResponseFuture;
use tower::util::future::{EitherResponseFuture, MapErrFuture};
use tower::util::{Either, MapErr};
use tower_weir_core::internal::{AtomicSpan, ShardedArc, ensure_span, nanos};
use tower_weir_core::{BoxError, ConfigError, Error};
use tower_weir_jitter_retry::internal::refresh_grpc_timeout;

/// The attempt timeout that a layer, its services and its handles share.
#[derive(Clone, Debug)]
pub(super) struct LiveTimeout(ShardedArc<AtomicSpan>);

impl LiveTimeout {
    pub(super) fn new(timeout: Option<Duration>) -> Result<Self, ConfigError> {
        Self::check(timeout).map(|()| Self(ShardedArc::new(AtomicSpan::new(timeout.map(nanos)))))
    }

    pub(super) fn check(timeout: Option<Duration>) -> Result<(), ConfigError> {
        timeout.map_or(Ok(()), |timeout| ensure_span("attempt_timeout", timeout))
    }

    #[inline]
    pub(super) fn get(&self) -> Option<Duration> {
        self.0.get().map(Duration::from_nanos)
    }

    pub(super) fn set(&self, timeout: Option<Duration>) {
        self.0.set(timeout.map(nanos));
    }
}

/// The innermost part of an [`OutboundService`](crate::OutboundService).
#[derive(Debug)]
pub struct AttemptTimeout<S> {
    client: S,
    timeout: LiveTimeout,
}

impl<S> AttemptTimeout<S> {
    pub(super) fn new(client: S, timeout: LiveTimeout) -> Self {
        Self { client, timeout }
    }
}

impl<S: Clone> Clone for AttemptTimeout<S> {
    #[inline]
    fn clone(&self) -> Self {
        Self::new(self.client.clone(), LiveTimeout(self.timeout.0.local_clone()))
    }
}

type Flattened<F, E> = MapErrFuture<F, fn(E) -> Error>;

impl<S, B> Service<Request<B>> for AttemptTimeout<S>
where
    S: Service<Request<B>, Error: Into<BoxError> + 'static>,
{
    type Response = S::Response;
    type Error = Error;
    type Future = EitherResponseFuture<
        Flattened<ResponseFuture<S::Future>, BoxError>,
        Flattened<S::Future, S::Error>,
    >;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        self.client.poll_ready(cx).map_err(Error::new)
    }

    #[inline]
    fn call(&mut self, mut request: Request<B>) -> Self::Future {
        refresh_grpc_timeout(&mut request);
        let client = &mut self.client;
        let mut attempt = match self.timeout.get() {
            Some(timeout) => {
                Either::Left(MapErr::new(Timeout::new(client, timeout), Error::new as fn(_) -> _))
            }
            None => Either::Right(MapErr::new(client, Error::new as fn(_) -> _)),
        };
        attempt.call(request)
    }
}
