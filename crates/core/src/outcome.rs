//! How one attempt ended, in the terms that every policy acts on.

use std::time::Duration;

use crate::Rejection;
use crate::rejection::is_retry_timeout;

/// What an attempt's result says about the backend.
///
/// | Kind | Retry | Breaker | Limiter |
/// |---|---|---|---|
/// | `Success`, `CallerError` | stops | a success | |
/// | `Throttled` | repeats | a success | slows down |
/// | `Overloaded` | repeats | a failure | slows down if that helps |
/// | `Transient` | repeats | a failure | |
/// | `Permanent` | stops | a failure | |
/// | `Inconclusive` | stops | not counted | |
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum OutcomeKind {
    /// The backend did the work.
    Success,
    /// The backend is well, and the request was at fault, as with a 404.
    CallerError,
    /// The backend turned the call away because a quota is spent, as with a 429.
    Throttled,
    /// The backend is unavailable, perhaps from too much load, as with a 503.
    Overloaded,
    /// A failure that may pass, such as a lost connection or a 502.
    Transient,
    /// A failure that would happen again, such as a bad certificate or a 501.
    Permanent,
    /// Nothing was learned, as when the call was cancelled or a layer rejected it.
    Inconclusive,
}

/// The verdict on one attempt. Retry, the breaker and the limiters all read the same one.
///
/// ```
/// # use std::time::Duration;
/// # use tower_weir_core::{Outcome, OutcomeKind};
/// let outcome = Outcome::THROTTLED.with_wait(Duration::from_secs(2));
/// assert_eq!(outcome.kind, OutcomeKind::Throttled);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// What it says about the backend.
    pub kind: OutcomeKind,
    /// How long the backend asks its callers to wait.
    pub wait: Option<Duration>,
    /// Whether the backend certainly did not act on the request. Any request may then be repeated.
    pub unsent: bool,
    /// Whether to repeat the attempt, where that differs from what `kind` implies.
    pub retry: Option<bool>,
}

impl Outcome {
    /// [`OutcomeKind::Success`]
    pub const SUCCESS: Self = Self::new(OutcomeKind::Success);
    /// [`OutcomeKind::CallerError`]
    pub const CALLER_ERROR: Self = Self::new(OutcomeKind::CallerError);
    /// [`OutcomeKind::Throttled`]
    pub const THROTTLED: Self = Self::new(OutcomeKind::Throttled);
    /// [`OutcomeKind::Overloaded`]
    pub const OVERLOADED: Self = Self::new(OutcomeKind::Overloaded);
    /// [`OutcomeKind::Transient`]
    pub const TRANSIENT: Self = Self::new(OutcomeKind::Transient);
    /// [`OutcomeKind::Permanent`]
    pub const PERMANENT: Self = Self::new(OutcomeKind::Permanent);
    /// [`OutcomeKind::Inconclusive`]
    pub const INCONCLUSIVE: Self = Self::new(OutcomeKind::Inconclusive);

    const fn new(kind: OutcomeKind) -> Self {
        Self { kind, wait: None, unsent: false, retry: None }
    }

    /// The same, with a wait that the backend asks for.
    #[must_use]
    pub const fn with_wait(self, wait: Duration) -> Self {
        Self { wait: Some(wait), ..self }
    }

    /// The same, for a request that the backend certainly did not act on.
    #[must_use]
    pub const fn unsent(self) -> Self {
        Self { unsent: true, ..self }
    }

    /// Whether another attempt might do better.
    #[inline]
    pub fn is_retryable(&self) -> bool {
        use OutcomeKind::{Overloaded, Throttled, Transient};
        self.retry.unwrap_or(matches!(self.kind, Throttled | Overloaded | Transient))
    }
}

/// The outcome of a call that a layer beneath has rejected.
impl From<&Rejection> for Outcome {
    fn from(rejection: &Rejection) -> Self {
        // Retry rejects a call after real attempts, and the last of those is then the evidence.
        let outcome = match rejection.last_status() {
            Some(500..) => Self::TRANSIENT,
            _ if is_retry_timeout(rejection) => Self::TRANSIENT,
            Some(_) => Self::INCONCLUSIVE,
            None => Self::INCONCLUSIVE.unsent(),
        };
        Self { retry: Some(false), ..outcome }
    }
}
