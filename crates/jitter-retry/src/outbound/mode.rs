//! What retry reads in HTTP messages, and writes to them.

use std::time::Duration;

use http::{Request, Response};
use tokio::time::Instant;
use tower_weir_core::internal::ReadResponse;
use tower_weir_core::{Outcome, Reason, Rejection};
use tower_weir_http::Outbound;
use tower_weir_http::internal::{HttpMode, classify, grpc};

use super::extensions::{AttemptCount, RetryOverride};
use super::{attempt, grpc_headers};
use crate::protocol::{Retries, SeenError};
use crate::series::Failure;

impl<P, B, C, E> Retries<P, Request<B>, Response<C>, E> for Outbound {
    #[inline]
    fn time_allowed(request: &Request<B>, usual: Option<Duration>) -> Option<Duration> {
        let ours =
            request.extensions().get::<RetryOverride>().and_then(|own| own.deadline).or(usual);
        let is_grpc = grpc::is_grpc(request.headers());
        ours.into_iter()
            .chain(is_grpc.then(|| grpc_headers::timeout(request.headers())).flatten())
            .min()
    }

    #[inline]
    fn stamp(request: &mut Request<B>, earlier: u32, deadline: Option<Instant>) {
        if grpc::is_grpc(request.headers()) {
            grpc_headers::stamp(request, earlier, deadline);
        }
    }

    /// An `inbound` limiter beneath stands for a server, and its 429 is obeyed like any other.
    #[inline]
    fn final_rejection(response: &Response<C>) -> Option<&Rejection> {
        Self::rejection(response).filter(|rejection| rejection.reason() != Reason::OverLimit)
    }

    #[inline]
    fn may_retry(&self, _: &P, result: &Result<Response<C>, E>) -> bool {
        let is_success = |response| self.outcome(response) == Outcome::SUCCESS;
        self.hooks().retry_if.is_some() || !result.as_ref().is_ok_and(is_success)
    }

    fn see<T: 'static>(error: &T) -> SeenError<'_> {
        classify::as_error(error)
    }

    fn failure(
        &self,
        request: &Request<B>,
        result: Result<&Response<C>, SeenError<'_>>,
        number: u32,
    ) -> Option<Failure> {
        attempt::failure(self, request, result, number)
    }

    fn count(response: &mut Response<C>, attempts: u32) {
        response.extensions_mut().insert(AttemptCount(attempts));
    }
}
