use std::fmt;
use std::task::{Context, Poll};

use tower_service::Service;
use tower_weir_core::internal::{Reject, ShardedArc};
use tower_weir_core::{DefaultReject, Plain};

use crate::future::{RetryFuture, Shared};
use crate::protocol::{DefaultRetry, Resend, Retries};

/// The service that a [`JitterRetryLayer`](crate::JitterRetryLayer) makes.
///
/// It is a `Service` if `S` is `Clone` and so is the request, or else after `.replay(cap)`.
// When a method such as `oneshot` does not apply, rustc drops our diagnostics and quotes only the
// line that declares this type, so the hint has to be on that line.
#[rustfmt::skip]
pub struct JitterRetry<S, M = Plain, P = DefaultRetry, R = DefaultReject> { // Streams need `.replay(cap)`.
    inner: S,
    shared: ShardedArc<Shared<S, M, P, R>>,
}

impl<S, M, P, R> JitterRetry<S, M, P, R> {
    pub(crate) fn new(inner: S, shared: ShardedArc<Shared<S, M, P, R>>) -> Self {
        Self { inner, shared }
    }
}

impl<S, Req, M, P, R> Service<Req> for JitterRetry<S, M, P, R>
where
    P: Resend<Req>,
    S: Service<P::Request, Error: 'static> + Clone,
    M: Retries<P, P::Request, S::Response, S::Error>,
    R: Reject<M, S::Response, S::Error, Error: 'static>,
{
    type Response = S::Response;
    type Error = R::Error;
    type Future = RetryFuture<S, Req, M, P, R>;

    #[inline]
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), R::Error>> {
        self.inner.poll_ready(cx).map_err(R::pass)
    }

    #[inline]
    fn call(&mut self, request: Req) -> Self::Future {
        RetryFuture::start(&mut self.inner, request, self.shared.local())
    }
}

impl<S: Clone, M, P, R> Clone for JitterRetry<S, M, P, R> {
    #[inline]
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.shared.local_clone())
    }
}

impl<S: fmt::Debug, M, P, R> fmt::Debug for JitterRetry<S, M, P, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.shared.parts.policy.reporter.name();
        f.debug_struct("JitterRetry").field("name", &name).field("inner", &self.inner).finish()
    }
}
