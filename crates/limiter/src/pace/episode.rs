//! A run of refusals, which counts as one objection however many calls were in flight.

use tower_weir_core::internal::Nanos;

use super::gap::{Gap, Mark};

/// One sign that the quota is spent.
#[derive(Clone, Copy, Debug)]
pub(super) struct Refusal {
    pub(super) left: Mark,
    pub(super) cost: u64,
    /// The call itself was served, and took the last of the quota.
    pub(super) served: bool,
    /// The pause that was asked for, or zero.
    pub(super) wait: Nanos,
    /// The part of it that cannot be put down to rounding.
    pub(super) certain_wait: Nanos,
    /// The pace that the server's headers promise.
    pub(super) promised: Option<Gap>,
}

/// It lasts until a call is accepted that left after the first refusal was heard.
#[derive(Debug)]
pub(super) struct Episode {
    pub(super) heard_at: Nanos,
    pub(super) calls: u64,
    first: Mark,
    pub(super) last: Refusal,
    refused_units: u64,
}

impl Episode {
    pub(super) fn new(now: Nanos, first: Refusal) -> Self {
        Self { heard_at: now, calls: 0, first: first.left, last: first, refused_units: 0 }
    }

    pub(super) fn add(&mut self, refusal: Refusal) {
        if refusal.left.sent < self.first.sent {
            self.first = refusal.left;
        }
        if refusal.left.sent > self.last.left.sent {
            self.last = refusal;
        }
        self.calls += 1;
        self.refused_units += if refusal.served { 0 } else { refusal.cost };
    }

    /// From the first refused call to the last.
    pub(super) fn span(&self) -> Nanos {
        self.last.left.at.saturating_sub(self.first.at)
    }

    /// The units that left between `mark` and the first refused call, if `mark` came first.
    pub(super) fn clean_since(&self, mark: Mark) -> Option<u64> {
        self.first.sent.checked_sub(mark.sent)
    }

    /// The units accepted among the refused calls.
    pub(super) fn accepted(&self) -> u64 {
        self.accepted_since(self.first)
    }

    /// The pace at which the server accepted calls from `mark` until `tail` after the last refusal.
    pub(super) fn pace_since(&self, mark: Mark, tail: Nanos) -> Gap {
        let span = self.last.left.at.saturating_sub(mark.at).saturating_add(tail);
        Gap::new(span, self.accepted_since(mark).max(self.last.cost))
    }

    /// A call with no answer yet counts as accepted, as refusals are the quicker answers.
    pub(super) fn accepted_since(&self, mark: Mark) -> u64 {
        (self.last.left.sent + self.last.cost).saturating_sub(mark.sent + self.refused_units)
    }
}
