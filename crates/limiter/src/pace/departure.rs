//! When calls left. Answers come in any order, and throttles sooner than successes, so the pacer
//! measures everything by departures.

use tower_weir_core::internal::{Nanos, SECOND};

/// A point in a host's stream of departures.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mark {
    pub(super) at: Nanos,
    /// The calls that had left before it, and their cost.
    pub(super) calls: u64,
    pub(super) units: u64,
}

/// What a call remembers until its answer comes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Departure {
    pub(super) mark: Mark,
    pub(super) cost: u32,
    /// Whether it was queued. If not, its success says nothing about a higher pace.
    pub(super) waited: bool,
}

impl Departure {
    /// The point just after the call.
    pub(super) fn end(&self) -> Mark {
        let Mark { at, calls, units } = self.mark;
        Mark { at, calls: calls + 1, units: units + u64::from(self.cost) }
    }
}

pub(super) fn seconds(span: Nanos) -> f64 {
    span as f64 / SECOND as f64
}

/// Saturates at zero and at the greatest span.
pub(super) fn span(seconds: f64) -> Nanos {
    (seconds * SECOND as f64).round() as Nanos
}

/// The part of a stated time that cannot be put down to rounding up to whole seconds.
pub(super) fn certain(stated: Nanos) -> Nanos {
    if stated.is_multiple_of(SECOND) { stated.saturating_sub(SECOND) } else { stated }
}
