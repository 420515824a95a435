//! What the result of a call says about the backend.

use std::any::Any;

use tower_weir_core::internal::causes;
use tower_weir_core::{BoxError, Error, Outcome, OutcomeKind};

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

impl From<Outcome> for Verdict {
    #[inline]
    fn from(outcome: Outcome) -> Self {
        match outcome.kind {
            OutcomeKind::Success | OutcomeKind::CallerError | OutcomeKind::Throttled => {
                Self::Success
            }
            OutcomeKind::Inconclusive => Self::Ignore,
            _ => Self::Failure,
        }
    }
}

impl From<Verdict> for Outcome {
    fn from(verdict: Verdict) -> Self {
        match verdict {
            Verdict::Success => Self::SUCCESS,
            Verdict::Failure => Self::TRANSIENT,
            Verdict::Ignore => Self::INCONCLUSIVE,
        }
    }
}

/// Judges results. Closures implement it; so may your structs.
///
/// It never sees the rejections of tower-weir layers beneath.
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

/// The classifier that [`classify_error`](crate::BreakerBuilder::classify_error) makes.
#[derive(Clone, Copy, Debug)]
pub struct OnError<F>(pub(crate) F);

impl<F: Fn(&E) -> Verdict, Res, E> Classify<Res, E> for OnError<F> {
    fn classify(&self, result: &Result<Res, E>) -> Verdict {
        result.as_ref().err().map_or(Verdict::Success, &self.0)
    }
}

/// Whether `error` comes from tower's timeout or tokio's.
pub(crate) fn is_timeout<E: 'static>(error: &E) -> bool {
    use tokio::time::error::Elapsed;

    let any: &dyn Any = error;
    let boxed = any.downcast_ref::<BoxError>().map(|boxed| &**boxed);
    let known = boxed.or_else(|| any.downcast_ref().map(Error::get_ref));
    let is_elapsed = |it: &(dyn std::error::Error + 'static)| {
        it.is::<tower::timeout::error::Elapsed>() || it.is::<Elapsed>()
    };
    any.is::<Elapsed>() || known.is_some_and(|error| causes(error).any(is_elapsed))
}
