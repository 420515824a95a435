//! Following a response to the end of its body, and a gRPC one to the status in its trailers.

use std::any::Any;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use tower_weir_core::internal::{Nanos, SECOND};
use tower_weir_http::internal::{GrpcRule, grpc};

use crate::{BreakerPermit, Verdict};

/// A stream may never end, so a probe whose messages still flow this long after its headers has
/// passed.
const STREAM_PROVEN_AFTER: Nanos = SECOND;

pin_project! {
    /// A response body that tells its breaker how a call ended. Its frames pass unchanged.
    ///
    /// An error in the body is a failure. A body that is dropped before its end is a success,
    /// except that a gRPC one which has delivered no data is not counted.
    #[derive(Debug, Default)]
    pub struct WatchedBody<B> {
        #[pin]
        inner: B,
        watch: Option<Watch>,
    }
}

#[derive(Debug)]
struct Watch {
    permit: BreakerPermit,
    /// `None` unless the response is gRPC.
    rule: Option<GrpcRule>,
    headers_at: Nanos,
    delivered: bool,
}

impl<B> WatchedBody<B> {
    pub(super) fn new(inner: B, permit: Option<BreakerPermit>, rule: Option<&GrpcRule>) -> Self {
        let watch = |mut permit: BreakerPermit| Watch {
            headers_at: permit.stop_timer(),
            permit,
            rule: rule.cloned(),
            delivered: rule.is_none(),
        };
        Self { inner, watch: permit.map(watch) }
    }
}

impl Watch {
    /// The verdict, if the body's next item settles it.
    fn see<D, E>(&mut self, item: &Option<Result<Frame<D>, E>>) -> Option<Verdict> {
        let circuit = self.permit.circuit();
        match item.as_ref().map(|item| item.as_ref().map(Frame::trailers_ref)) {
            None => Some(Verdict::Success),
            Some(Err(_)) => Some(Verdict::Failure),
            Some(Ok(Some(trailers))) => {
                let code = grpc::status(trailers).unwrap_or(grpc::UNKNOWN);
                Some(self.rule.as_ref().map_or(Verdict::Success, |rule| rule.outcome(code).into()))
            }
            Some(Ok(None)) => {
                self.delivered = true;
                let half_open = circuit.fast_path.state().is_none();
                (half_open && circuit.common.clock.now() >= self.headers_at + STREAM_PROVEN_AFTER)
                    .then_some(Verdict::Success)
            }
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        self.permit.record(if self.delivered { Verdict::Success } else { Verdict::Ignore });
    }
}

impl<B: Body> Body for WatchedBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let this = self.project();
        let item = ready!(this.inner.poll_frame(cx));
        if let Some(watch) = this.watch
            && let Some(verdict) = watch.see(&item)
        {
            watch.permit.record(verdict);
            *this.watch = None;
        }
        Poll::Ready(item)
    }

    fn is_end_stream(&self) -> bool {
        self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

/// For the ready-made rejections of an outer `inbound` layer.
impl<B: From<String>> From<String> for WatchedBody<B> {
    fn from(text: String) -> Self {
        Self { inner: text.into(), watch: None }
    }
}

/// Watches a body without changing its type, which is possible for those that box any other.
#[cfg_attr(
    not(any(feature = "axum", feature = "reqwest", feature = "tonic")),
    expect(unused_variables)
)]
pub(super) fn watch_in_place(
    body: &mut dyn Any,
    mut permit: BreakerPermit,
    rule: Option<&GrpcRule>,
) {
    #[cfg(feature = "tonic")]
    if let Some(body) = body.downcast_mut::<tonic::body::Body>() {
        *body = tonic::body::Body::new(WatchedBody::new(std::mem::take(body), Some(permit), rule));
        return;
    }
    #[cfg(feature = "axum")]
    if let Some(body) = body.downcast_mut::<axum::body::Body>() {
        *body = axum::body::Body::new(WatchedBody::new(std::mem::take(body), Some(permit), rule));
        return;
    }
    #[cfg(feature = "reqwest")]
    if let Some(body) = body.downcast_mut::<reqwest::Body>() {
        *body = reqwest::Body::wrap(WatchedBody::new(std::mem::take(body), Some(permit), rule));
        return;
    }
    permit.record(Verdict::Success);
}

/// Whether this is a client's body that [`watch_in_place`] can follow.
#[inline]
pub(super) fn is_client_body(_body: &dyn Any) -> bool {
    #[cfg(feature = "reqwest")]
    if let Some(body) = _body.downcast_ref::<reqwest::Body>() {
        return body.as_bytes().is_none() && !body.is_end_stream();
    }
    false
}
