//! Finds and holds a server's real limit beneath the configured ceiling.
//!
//! Three things can hold a call back: a stated pause, the advertised quota, and the pace that the
//! search has learned. `docs/pacing.md` explains them.

mod advertised;
mod climb;
mod episode;
mod gap;
mod host;
mod pacer;
mod search;
#[cfg(test)]
mod tests;

use tower_weir_core::internal::{Advertisement, Nanos, Unit, nanos};
use tower_weir_core::{Outcome, OutcomeKind, Rate};

use self::host::Pace;
pub(crate) use self::pacer::Pacer;

/// What the user configured.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    /// The rate that the configured limiter enforces. It may change between calls.
    pub(crate) ceiling: Rate,
    /// What that limiter lets leave at once: 1 for a metronome.
    pub(crate) burst: u32,
    /// The longest that a server may pause its callers.
    pub(crate) max_pause: Nanos,
}

/// What a call remembers of its departure until its answer comes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Departure {
    at: Nanos,
    /// The low bits of the units that had left before it.
    sent: u32,
    cost: u32,
}

/// What a response says about the quota. The default is an ordinary answer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Feedback {
    /// The call was refused because the quota is spent.
    pub(crate) refused: bool,
    /// How long the server asks its callers to wait.
    pub(crate) wait: Option<Nanos>,
    /// What is left of the quota.
    pub(crate) remaining: Option<u64>,
    /// The time until the quota is renewed.
    pub(crate) reset: Option<Nanos>,
    /// The size of the quota.
    pub(crate) limit: Option<u64>,
    /// The period that `limit` covers.
    pub(crate) window: Option<Nanos>,
}

impl Feedback {
    #[inline]
    pub(crate) fn new(outcome: Outcome, advertised: &Advertisement) -> Self {
        // Tokens say nothing about the number of requests, until there are none.
        let quotas = advertised.quotas.iter();
        let quotas = quotas.filter(|quota| quota.unit == Unit::Requests || quota.remaining == 0);
        let quota = quotas.min_by_key(|quota| (quota.remaining, std::cmp::Reverse(quota.reset)));
        Self {
            refused: outcome.kind == OutcomeKind::Throttled,
            wait: outcome.wait.map(nanos),
            remaining: quota.map(|quota| quota.remaining),
            reset: quota.and_then(|quota| quota.reset).map(nanos),
            limit: quota.and_then(|quota| quota.limit),
            window: quota.and_then(|quota| quota.window).map(nanos),
        }
    }

    #[inline]
    fn is_ordinary(&self) -> bool {
        !self.refused && self.wait.is_none() && self.remaining.is_none()
    }
}

/// What a response changed, for events.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Lesson {
    /// The host is paused for this long.
    pub(crate) paused: Option<Nanos>,
    /// The pace fell to this many units a second.
    pub(crate) lowered: Option<f64>,
    /// The pace rose to this many units a second.
    pub(crate) raised: Option<f64>,
    /// The head of the line may leave sooner than it was told.
    pub(crate) sooner: bool,
}
