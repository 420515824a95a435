//! What the result of a call says about the backend.

use std::any::Any;
use std::error::Error as StdError;
use std::iter;

use tower_weir_core::{BoxError, Error, LayerKind, Reason, Rejection};

/// What a result says about the backend's health.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Verdict {
    /// The backend did its job, even if the answer is no.
    Success,
    /// The backend is in trouble.
    Failure,
    /// Nothing. The call is not counted, and a probe gives its slot back.
    Ignore,
}

/// Judges results. Closures implement it; so may your structs.
///
/// Each call takes a clone of it. It never sees the refusals of tower-weir layers beneath.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot classify a `Result<{Res}, {E}>`",
    note = "a classifier takes a reference to the inner service's `Result` and returns a `Verdict`"
)]
pub trait Classify<Res, E> {
    /// The verdict on one call.
    fn classify(&self, result: &Result<Res, E>) -> Verdict;
}

impl<F: Fn(&Result<Res, E>) -> Verdict, Res, E> Classify<Res, E> for F {
    fn classify(&self, result: &Result<Res, E>) -> Verdict {
        self(result)
    }
}

/// The default classifier: every error is a failure.
#[derive(Clone, Copy, Debug, Default)]
pub struct EveryError;

impl<Res, E> Classify<Res, E> for EveryError {
    #[inline]
    fn classify(&self, result: &Result<Res, E>) -> Verdict {
        if result.is_ok() { Verdict::Success } else { Verdict::Failure }
    }
}

/// The verdict on a refusal by a layer beneath, or `None` if it is really a timeout.
pub(crate) fn of_refusal(rejection: &Rejection) -> Option<Verdict> {
    match (rejection.layer(), rejection.reason(), rejection.last_status()) {
        // Retry had a real answer from the backend before its next attempt was refused.
        (_, _, Some(500..)) => Some(Verdict::Failure),
        (LayerKind::JitterRetry, Reason::DeadlineExceeded, _) => None,
        _ => Some(Verdict::Ignore),
    }
}

/// Whether `error` comes from tower's timeout, tokio's, or retry's deadline.
pub(crate) fn is_timeout<E: 'static>(error: &E) -> bool {
    use tokio::time::error::Elapsed;

    let any: &dyn Any = error;
    let outermost: Option<&(dyn StdError + 'static)> = match any.downcast_ref::<BoxError>() {
        Some(boxed) => Some(boxed.as_ref()),
        None => any.downcast_ref::<Error>().map(|ours| ours as _),
    };
    any.is::<Elapsed>()
        || Rejection::within(error).is_some_and(|r| r.reason() == Reason::DeadlineExceeded)
        || iter::successors(outermost, |&error| error.source())
            .any(|error| error.is::<tower::timeout::error::Elapsed>() || error.is::<Elapsed>())
}
