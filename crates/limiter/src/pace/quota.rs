//! Mirrors one quota that a server advertises, in the quota's own unit.
//!
//! What is left is spent at the ceiling, so a small job under a large quota is not slowed. Calls in
//! flight count against it. One that refills all the while then admits calls as it refills. Any
//! other is closed until its reset, and from then on is spent evenly over its window.

use tower_weir_core::internal::{Advertised, Nanos, SECOND, Unit, nanos};

use super::controller::LONGEST_GAP;
use super::departure::{Departure, Mark, certain, seconds, span};

/// The share of a quota that is left unused, for jitter on the path.
const MARGIN: f64 = 0.012;
/// What so many reports in a row agree on is believed.
const AGREEING: u8 = 4;
/// The longest that calls are held on the word of several answers.
pub(super) const LONGEST_PAUSE: Nanos = 3_600 * SECOND;

#[derive(Debug, Default)]
pub(super) struct Quota {
    /// The latest report, and the point just after the call that brought it.
    report: Advertised,
    as_of: Mark,
    /// What remained then, less all that has left since.
    left: f64,
    /// The units a second that come back, if it refills all the while.
    refill: Option<f64>,
    /// The latest that a call waits for more.
    closed_until: Nanos,
    /// The stated window, or else the longest reset that was seen.
    window: Nanos,
    /// The reports in a row that counted down to one reset, and that found the quota whole.
    countdowns: u8,
    wholes: u8,
    /// When it first ran out at its present size.
    paced_since: Option<Nanos>,
    /// The earliest that the next call may leave.
    pub(super) due: Nanos,
}

impl Quota {
    /// The units of this quota that a call takes.
    fn units(&self, cost: u32) -> f64 {
        if self.report.unit == Unit::Requests { 1.0 } else { cost.into() }
    }

    /// The even pace in cost a second. It is infinite until the quota has run out.
    pub(super) fn pace(&self, cost: u32) -> f64 {
        // One that is always whole is a small, quick bucket, whose reset is nothing but rounding.
        let is_window = self.refill.is_none() && self.wholes < AGREEING;
        match self.report.limit {
            Some(limit @ 2..) if is_window && self.paced_since.is_some() => {
                let calls = limit as f64 * (1.0 - MARGIN) / self.units(cost);
                f64::from(cost) * (calls / seconds(self.window)).max(1.0 / LONGEST_GAP)
            }
            _ => f64::INFINITY,
        }
    }

    fn was_paced(&self, call: Departure) -> bool {
        self.paced_since.is_some_and(|since| since < call.mark.at)
    }

    /// When a call may leave, if `ahead` units of cost go before it.
    pub(super) fn turn(&self, now: Nanos, ahead: u64, cost: u32) -> Nanos {
        let short = self.units(cost) * (1.0 + ahead as f64 / f64::from(cost)) - self.left;
        let opens_at = match self.refill {
            None if short > 0.0 => self.closed_until,
            None => 0,
            Some(refill) => {
                let size = self.report.limit.filter(|_| self.report.until_whole).unwrap_or(0);
                let refilled = span((short + size as f64 * MARGIN) / refill);
                let at = self.as_of.at.saturating_add(refilled);
                if ahead == 0 { at.min(self.closed_until) } else { at }
            }
        };
        opens_at.max(self.due).max(now).saturating_add(span(ahead as f64 / self.pace(cost)))
    }

    /// Counts a call, which may make up for leaving `slack` late.
    pub(super) fn depart(&mut self, now: Nanos, cost: u32, slack: Nanos) {
        self.left -= self.units(cost);
        let gap = span(f64::from(cost) / self.pace(cost));
        self.due = self.due.clamp(now.saturating_sub(slack), now).saturating_add(gap);
    }

    /// Counts a cost that turned out to be `more` than was charged. The next report shows a refund.
    pub(super) fn settle(&mut self, more: u32) {
        self.left -= if self.report.unit == Unit::Requests { 0.0 } else { more.into() };
    }

    /// Takes in what the answer to `call` reported, when the host's calls have come to `next`.
    pub(super) fn update(
        &mut self,
        report: Advertised,
        (call, next): (Departure, Mark),
        is_throttled: bool,
        max_pause: Nanos,
    ) {
        if call.mark.calls < self.as_of.calls {
            return;
        }
        let (old, reset) = (self.report, report.reset.map_or(0, nanos));
        let elapsed = call.mark.at.saturating_sub(self.as_of.at);
        (self.report, self.as_of) = (report, call.end());
        self.window = report.window.map_or(self.window.max(reset), nanos);

        let drift = old.reset.map_or(0, nanos).abs_diff(reset.saturating_add(elapsed));
        let counts_down = drift <= 2 * SECOND && report.remaining < old.remaining.max(1);
        self.countdowns = if counts_down { self.countdowns.saturating_add(1) } else { 0 };
        let used = report.limit.map_or(0, |limit| limit.saturating_sub(report.remaining));
        if self.wholes < AGREEING {
            self.wholes = if used == 1 && elapsed < self.window / 2 { self.wholes + 1 } else { 0 };
        }
        self.refill = match report.reset {
            // A count with no time is taken to refill slowly, unless it is stuck at zero.
            None => (report.remaining > 0 || old.remaining > 0).then_some(1.0),
            Some(_) if !report.until_whole => None,
            Some(_) if used == 0 || reset == 0 => self.refill,
            Some(_) => Some(used as f64 / seconds(reset)),
        };

        let closed = match self.refill {
            Some(_) => max_pause,
            // Once calls are spread evenly, only what cannot be rounding holds them.
            None if self.was_paced(call) || certain(reset) == 0 => certain(reset),
            None => reset,
        };
        let longest = max_pause.max(if self.countdowns >= AGREEING { LONGEST_PAUSE } else { 0 });
        self.closed_until = call.mark.at.saturating_add(closed).min(next.at + longest);
        let in_flight = match report.unit {
            Unit::Requests => next.calls - self.as_of.calls,
            _ => next.units - self.as_of.units,
        };
        self.left = report.remaining as f64 - in_flight as f64;
        let ran_out = self.left < self.units(call.cost) && (is_throttled || closed > 0);
        if self.paced_since.map_or(ran_out, |_| report.limit != old.limit) {
            self.paced_since = Some(next.at);
        }
    }

    /// Whether it accounts for a throttle of `call`, which left before the quota could be heeded.
    pub(super) fn explains(&self, call: Departure, remaining: u64) -> bool {
        let is_heeded = self.refill.is_some() || self.pace(call.cost).is_finite();
        let was_spent = (remaining as f64) < self.units(call.cost);
        is_heeded && was_spent && self.paced_since.is_some() && !self.was_paced(call)
    }

    /// For how long `call` has closed the quota although it kept to the even pace, which must then
    /// be too high. Another client may share the quota, or it may be a bucket and not a window.
    pub(super) fn overrun(&self, call: Departure) -> Option<Nanos> {
        let closed = self.closed_until.saturating_sub(call.mark.at);
        let is_spent = self.report.remaining == 0 && self.as_of.calls == call.end().calls;
        let gaps = seconds(closed) * self.pace(call.cost) / f64::from(call.cost);
        (self.was_paced(call) && is_spent && gaps.is_finite() && gaps > f64::from(AGREEING))
            .then_some(closed)
    }
}
