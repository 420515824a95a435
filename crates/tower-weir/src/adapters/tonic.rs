use std::sync::Arc;
use std::task::{Context, Poll};

use http::{Request, Response};
use tonic::body::Body;
use tonic::{Code, Status, TimeoutExpired};
use tower::timeout::error::Elapsed;
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceExt};

use super::BoxFuture;
use crate::{
    BoxError, Cost, DefaultReject, Error, OutboundLayer, Reason, Rejection, ReplayBody, Streamed,
};

/// A tonic `Channel` beneath an [`OutboundLayer`]. Give it to a generated client in its place.
///
/// A rejection reaches the caller as `UNAVAILABLE` from the breaker, `RESOURCE_EXHAUSTED` from the
/// limiter, or `DEADLINE_EXCEEDED`. The status's `source()` is then the [`Rejection`].
#[derive(Clone, Debug)]
pub struct TonicChannel(BoxCloneSyncService<Request<Body>, Response<Body>, Status>);

impl<P, C, D, F> OutboundLayer<P, C, DefaultReject, D, F> {
    /// Wraps a tonic `Channel`, and replays request bodies.
    ///
    /// Requests above a channel name no host and so share one state: build a layer per channel.
    /// A call that the server may have seen is repeated only if it opts in, through
    /// [`RetryOverride::idempotent`](crate::RetryOverride::idempotent) or
    /// [`Repeat`](crate::Repeat).
    pub fn tonic<S>(&self, channel: S) -> TonicChannel
    where
        S: Service<Request<Body>, Response = Response<Body>> + Clone + Send + Sync + 'static,
        S::Error: Into<BoxError>,
        S::Future: Send,
        C: Cost<Request<ReplayBody<Body>>> + Send + Sync + 'static,
    {
        let channel = channel.map_request(|call: Request<ReplayBody<Body>>| call.map(Body::new));
        TonicChannel(BoxCloneSyncService::new(
            self.replaying::<Streamed>()
                .layer_in_place(channel, |it| it.map(Body::new))
                .map_err(status),
        ))
    }
}

impl Service<Request<Body>> for TonicChannel {
    type Response = Response<Body>;
    type Error = Status;
    type Future = BoxFuture<'static, Result<Response<Body>, Status>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Status>> {
        self.0.poll_ready(cx)
    }

    fn call(&mut self, request: Request<Body>) -> Self::Future {
        self.0.call(request)
    }
}

fn status(error: Error) -> Status {
    // The channel keeps a timer of its own for `grpc-timeout`, which may beat ours.
    let timed_out = error.downcast_ref::<Elapsed>().is_some()
        || error.downcast_ref::<TimeoutExpired>().is_some();
    let code = match error.rejection().map(Rejection::reason) {
        Some(Reason::CircuitOpen | Reason::StoreUnavailable) => Code::Unavailable,
        Some(Reason::DeadlineExceeded) => Code::DeadlineExceeded,
        Some(_) => Code::ResourceExhausted,
        None if timed_out => Code::DeadlineExceeded,
        None => return Status::from_error(error.into_inner()),
    };
    let mut status = Status::new(code, error.to_string());
    status.set_source(Arc::from(error.into_inner()));
    status
}
