//! What a server's headers say is left of the quota.
//!
//! The rest is not spread over the time until it is renewed: that would slow a small job under a
//! large quota, and starve the client of a bucket, which refills all the while.

use tower_weir_core::internal::{Nanos, SECOND};

use super::Feedback;
use super::gap::{Gap, Mark};

/// How far, in thousandths, a pace may be above a promise and still be said to keep to it.
const PLAUSIBLE: u64 = 250;

/// What to make of "5, renewed within a second". A window of one second says that, but so does a
/// bucket of 5 that refills a thousand times a second.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Credence {
    /// The times are more than rounding, or the search has come to about the promised pace.
    Believed,
    Doubted,
    /// At the promised pace the quota was whole for two calls in a row, so it is a quick bucket.
    Disproved,
}

#[derive(Debug, Default)]
pub(super) struct Advertised {
    /// The units sent up to and including the latest call to report.
    reported: u64,
    remaining: u64,
    renews_at: Nanos,
    /// The longest time to renewal that was seen, which stands in for an unstated window.
    window: Nanos,
    /// Once this many units have left, the calls in flight will have used up the quota.
    allowance: u64,
    closed_until: Nanos,
    /// The latest call to report found the quota whole.
    was_whole: bool,
}

impl Advertised {
    /// What is left, and for how long. A count with no time, as Shopify sends, is taken to last a
    /// second, unless it is stuck at zero.
    pub(super) fn report(&self, feedback: &Feedback) -> Option<(u64, Nanos)> {
        let remaining = feedback.remaining?;
        let assumed = (remaining > 0 || self.remaining > 0).then_some(SECOND);
        Some((remaining, feedback.reset.or(assumed)?))
    }

    /// Takes in a report. Calls in flight count against it until `enforce_until`, if that is set.
    pub(super) fn note(
        &mut self,
        left: Mark,
        cost: u64,
        (remaining, reset): (u64, Nanos),
        enforce_until: Option<Nanos>,
    ) {
        if left.sent < self.reported {
            return;
        }
        // Resets are rounded up to seconds, so a window's earliest report is its most exact.
        let renews_at = left.at.saturating_add(reset);
        let agrees =
            (renews_at.saturating_sub(SECOND).max(left.at)..renews_at).contains(&self.renews_at);
        let stated = self.reported > 0 && self.window > 0;
        if remaining > self.remaining || !(stated && agrees) {
            self.renews_at = renews_at;
        }
        let refilled = self.reported > 0 && remaining >= self.remaining;
        (self.reported, self.remaining) = (left.sent + cost, remaining);
        if refilled {
            self.closed_until = 0;
        } else if let Some(latest) = enforce_until {
            // The server may count calls where the client counts cost.
            self.allowance = self.reported.saturating_add(remaining.saturating_mul(cost));
            self.closed_until = self.renews_at.min(latest);
        }
    }

    /// When a call may leave after `sent` units have.
    pub(super) fn opens_at(&self, sent: u64) -> Nanos {
        if sent >= self.allowance { self.closed_until } else { 0 }
    }

    pub(super) fn renews_at(&self) -> Nanos {
        self.renews_at
    }

    /// The pace that the size of the quota promises for calls of this cost.
    pub(super) fn promised(&mut self, feedback: &Feedback, cost: u64) -> Option<Gap> {
        self.window = self.window.max(feedback.reset.unwrap_or(0));
        let window = feedback.window.unwrap_or(self.window);
        // A quota of one never shows a refill, so nothing could disprove "one within a second".
        let least = if self.is_vague(feedback) { 2 } else { 1 };
        let limit = feedback.limit.filter(|limit| *limit >= least && window > 0)?;
        Some(Gap::new(window, limit.saturating_mul(cost)))
    }

    /// Weighs an answer that came at a pace of `gap`.
    pub(super) fn credence(
        &mut self,
        feedback: &Feedback,
        gap: Gap,
        promised: Option<Gap>,
    ) -> Credence {
        let whole = feedback.remaining.is_some_and(|left| feedback.limit == left.checked_add(1));
        let whole_again = std::mem::replace(&mut self.was_whole, whole) && whole;
        let keeps_to_it = promised.is_some_and(|promised| gap.slower(PLAUSIBLE) >= promised);
        match (self.is_vague(feedback), keeps_to_it, whole_again) {
            (false, ..) | (true, true, false) => Credence::Believed,
            (true, true, true) => Credence::Disproved,
            (true, false, _) => Credence::Doubted,
        }
    }

    /// Every reset so far may have been nothing but rounding.
    fn is_vague(&self, feedback: &Feedback) -> bool {
        feedback.reset.is_some() && self.window == SECOND
    }
}
