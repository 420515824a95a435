use std::fmt;
use std::marker::PhantomData;
use std::task::{Context, Poll};

use tower_service::Service;
use tower_weir_core::answer::Answer;
use tower_weir_core::striped::Striped;
use tower_weir_core::{Plain, Standard};

use crate::RetryFuture;
use crate::policy::{Protocol, Resend};
use crate::state::Shared;

/// The service that a [`JitterRetryLayer`](crate::JitterRetryLayer) makes.
///
/// It is a `Service` if `S` is `Clone` and so is the request, or else after `.replay(cap)`.
// When a method such as `oneshot` does not apply, rustc drops our diagnostics and quotes only the
// line that declares this type, so the hint has to be on that line.
#[rustfmt::skip]
pub struct JitterRetry<S, M = Plain, P = Standard, R = Standard> { // Streams need `.replay(cap)`.
    inner: S,
    shared: Striped<Shared<S, P, R>>,
    mode: PhantomData<fn() -> M>,
}

impl<S, M, P, R> JitterRetry<S, M, P, R> {
    pub(crate) fn new(inner: S, shared: Striped<Shared<S, P, R>>) -> Self {
        Self { inner, shared, mode: PhantomData }
    }
}

impl<S, Req, M, P, R> Service<Req> for JitterRetry<S, M, P, R>
where
    P: Resend<Req>,
    S: Service<P::Request, Error: 'static> + Clone,
    M: Protocol<P, P::Request, S::Response, S::Error>,
    R: Answer<M, S::Response, S::Error, Error: 'static>,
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
        RetryFuture::start(&mut self.inner, request, self.shared.lease())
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
        let name = self.shared.state.reporter.name();
        f.debug_struct("JitterRetry").field("name", &name).field("inner", &self.inner).finish()
    }
}
