//! What differs between the modes: how a request is copied, and how a result is read.

use std::any::Any;
use std::error::Error as StdError;
use std::time::Duration;

use tokio::time::Instant;
use tower_weir_core::internal::{ReadRequest, ReadResponse};
use tower_weir_core::{Custom, Error, Outcome, Plain, Rejection};

use crate::series::Failure;

/// Chooses the results that are worth another attempt. Closures implement it; so may your structs.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot judge a service that returns `Result<{Res}, {E}>`",
    note = "a `retry_if` predicate takes a reference to the inner service's own `Result`"
)]
pub trait RetryIf<Res, E> {
    /// Whether to try again. It never sees a [`Rejection`], which is not retried.
    fn retry_if(&self, result: &Result<Res, E>) -> bool;
}

impl<F: Fn(&Result<Res, E>) -> bool, Res, E> RetryIf<Res, E> for F {
    fn retry_if(&self, result: &Result<Res, E>) -> bool {
        self(result)
    }
}

/// Retry's usual choice: every error from `builder`, and what is safe to repeat from `outbound`.
#[derive(Clone, Copy, Debug, Default)]
pub struct DefaultRetry;

impl<Res, E> RetryIf<Res, E> for DefaultRetry {
    #[inline]
    fn retry_if(&self, result: &Result<Res, E>) -> bool {
        result.is_err()
    }
}

impl<H: RetryIf<Res, E>, Res, E> RetryIf<Res, E> for Custom<H> {
    #[inline]
    fn retry_if(&self, result: &Result<Res, E>) -> bool {
        self.0.retry_if(result)
    }
}

/// Makes one request into many.
#[diagnostic::on_unimplemented(
    message = "retry cannot send `{Req}` a second time",
    label = "this request is not `Clone`",
    note = "for a streaming HTTP body, use `JitterRetryLayer::outbound().replay(cap)` or \
            `OutboundLayer::builder().replay(cap)`, which keep up to `cap` bytes of it",
    note = "otherwise make the request `Clone`, as it is with the body `http_body_util::Full`"
)]
pub trait Resend<Req> {
    /// What the inner service is called with.
    type Request;

    /// The original, which stays unsent for as long as the call lasts.
    fn keep(&self, request: Req) -> Self::Request;

    /// The request for one attempt.
    fn copy(original: &Self::Request) -> Self::Request;

    /// Whether another copy would be whole.
    fn can_resend(_original: &Self::Request) -> bool {
        true
    }

    /// Takes back what earlier copies still hold, if another copy would be whole.
    fn reclaim(_original: &mut Self::Request) -> bool {
        true
    }
}

/// A policy under which requests are cloned.
pub trait Clones {}

impl Clones for DefaultRetry {}
impl<H> Clones for Custom<H> {}

#[diagnostic::do_not_recommend]
impl<P: Clones, Req: Clone> Resend<Req> for P {
    type Request = Req;

    #[inline]
    fn keep(&self, request: Req) -> Req {
        request
    }

    #[inline]
    fn copy(original: &Req) -> Req {
        original.clone()
    }
}

/// An attempt's error, unless `on_reject` has kept it in a type that nothing is known about.
pub(crate) type SeenError<'a> = Option<&'a (dyn StdError + Send + Sync + 'static)>;

/// What retry needs to know of a mode beyond what every layer does, under the policy `P`.
#[diagnostic::on_unimplemented(
    message = "this retry layer does not fit a service from `{Req}` to `Result<{Res}, {E}>`",
    note = "`outbound` needs an `http::Request` and an `http::Response`; `builder` takes any",
    note = "a `retry_if` predicate takes a reference to the inner service's own `Result`"
)]
pub trait Retries<P, Req, Res, E>: ReadRequest<Req> + ReadResponse<Res> {
    /// How long this call may take, where the layer allows `usual`.
    #[inline]
    fn time_allowed(_request: &Req, usual: Option<Duration>) -> Option<Duration> {
        usual
    }

    /// Tells the server about the `earlier` attempts and the deadline.
    #[inline]
    fn stamp(_request: &mut Req, _earlier: u32, _deadline: Option<Instant>) {}

    /// The rejection that ends the call, if `response` is one that a layer beneath made up.
    #[inline]
    fn final_rejection(response: &Res) -> Option<&Rejection> {
        Self::rejection(response)
    }

    /// A quick look that every result gets. `false` ends the call.
    fn may_retry(&self, policy: &P, result: &Result<Res, E>) -> bool;

    /// `error` as a trait object, if its type is known.
    fn see<T: 'static>(error: &T) -> SeenError<'_> {
        Some((error as &dyn Any).downcast_ref::<Error>()?)
    }

    /// A close look at a result that passed [`may_retry`](Self::may_retry), from attempt `_number`.
    fn failure(
        &self,
        _request: &Req,
        _result: Result<&Res, SeenError<'_>>,
        _number: u32,
    ) -> Option<Failure> {
        Some(Failure::new(Outcome::TRANSIENT))
    }

    /// Tells the caller that `response` took more than one attempt.
    fn count(_response: &mut Res, _attempts: u32) {}
}

impl<P: RetryIf<Res, E>, Req, Res, E> Retries<P, Req, Res, E> for Plain {
    #[inline]
    fn may_retry(&self, policy: &P, result: &Result<Res, E>) -> bool {
        policy.retry_if(result)
    }
}
