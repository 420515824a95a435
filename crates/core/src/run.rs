//! The results of plain async functions under a policy.

use std::error::Error as StdError;
use std::fmt;

use crate::{Outcome, Rejection};

/// Why a function that was given to `run` has no result. `E` is the function's own error.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RunError<E> {
    /// Its last attempt failed with this error.
    Failed(E),
    /// Its last attempt outlasted the attempt timeout.
    TimedOut,
    /// A policy rejected the call.
    Rejected(Rejection),
}

impl<E: fmt::Display> fmt::Display for RunError<E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(error) => error.fmt(f),
            Self::TimedOut => f.write_str("the attempt timed out"),
            Self::Rejected(rejection) => rejection.fmt(f),
        }
    }
}

impl<E: StdError> StdError for RunError<E> {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        if let Self::Failed(error) = self { error.source() } else { None }
    }
}

/// One attempt at a function, as it passes out through the policies.
#[derive(Debug)]
pub struct Attempted<T, E> {
    /// What the caller gets, unless there is another attempt.
    pub result: Result<T, RunError<E>>,
    /// What the policies make of it.
    pub outcome: Outcome,
}

impl<T, E> Attempted<T, E> {
    /// The function's own result, as `classify` judges it.
    #[inline]
    pub fn new(result: Result<T, E>, classify: impl FnOnce(&Result<T, E>) -> Outcome) -> Self {
        Self { outcome: classify(&result), result: result.map_err(RunError::Failed) }
    }
}

impl<T, E> From<Rejection> for Attempted<T, E> {
    fn from(rejection: Rejection) -> Self {
        Self { outcome: (&rejection).into(), result: Err(RunError::Rejected(rejection)) }
    }
}
