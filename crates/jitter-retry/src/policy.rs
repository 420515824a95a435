//! What differs between the modes: how a request is copied, and how a result is read.

use std::error::Error as StdError;
use std::time::Duration;

use tokio::time::Instant;
use tower_weir_core::{Custom, KeyId, Plain, Rejection, Standard};

use crate::budget::Budget;
use crate::series::Failure;
use crate::state::State;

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

impl Clones for Standard {}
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

/// What a mode knows about requests and results, under the policy `P`.
#[diagnostic::on_unimplemented(
    message = "this retry layer does not fit a service from `{Req}` to `Result<{Res}, {E}>`",
    note = "`outbound` needs an `http::Request` and an `http::Response`; `builder` takes any",
    note = "a `retry_if` predicate takes a reference to the inner service's own `Result`"
)]
pub trait Protocol<P, Req, Res, E> {
    /// How long this call may take.
    #[inline]
    fn time_allowed(state: &State, _request: &Req) -> Option<Duration> {
        state.deadline()
    }

    /// Tells the server about the `earlier` attempts and the deadline.
    #[inline]
    fn stamp(_request: &mut Req, _earlier: u32, _deadline: Option<Instant>) {}

    /// Runs `visit` on the budget that `request` draws on.
    #[inline]
    fn with_budget<T>(state: &State, _request: &Req, visit: impl FnOnce(&Budget) -> T) -> T {
        state.budgets.with(KeyId::GLOBAL, &state.clock, || Budget::new(None), visit)
    }

    /// The host that `request` goes to, for events.
    fn host(_request: &Req) -> Option<&str> {
        None
    }

    /// The refusal, if `response` is one that a layer beneath made up.
    #[inline]
    fn refusal(_response: &Res) -> Option<&Rejection> {
        None
    }

    /// The quick look that every result gets. `false` ends the call.
    fn may_retry(policy: &P, state: &State, result: &Result<Res, E>) -> bool;

    /// The close look at a result that passed [`may_retry`](Self::may_retry).
    fn judge(
        _state: &State,
        _request: &Req,
        _result: Result<&Res, SeenError<'_>>,
        _attempt: u32,
    ) -> Option<Failure> {
        Some(Failure::default())
    }

    /// Tells the caller that `response` took more than one attempt.
    fn count(_response: &mut Res, _attempts: u32) {}
}

impl<Req, Res, E> Protocol<Standard, Req, Res, E> for Plain {
    #[inline]
    fn may_retry(_: &Standard, _: &State, result: &Result<Res, E>) -> bool {
        result.is_err()
    }
}

impl<H: RetryIf<Res, E>, Req, Res, E> Protocol<Custom<H>, Req, Res, E> for Plain {
    #[inline]
    fn may_retry(policy: &Custom<H>, _: &State, result: &Result<Res, E>) -> bool {
        policy.0.retry_if(result)
    }
}
