//! Which line a call belongs in, and when the next in line is due.

use tower_weir_core::report::Gauge;
use tower_weir_core::time::Nanos;

use super::{Account, Limiter};
use crate::claim::Claim;
use crate::line::{LineId, Place};
use crate::meter::Share;
use crate::tally::{Ahead, Ask, Tally};

impl Limiter {
    /// The line in which a call waits for one of its limits.
    pub(crate) fn line_for(&self, claim: &Claim, limit: usize) -> LineId {
        let Account { source, lines_by_tier, .. } = self.limits[limit];
        let tier = if lines_by_tier { claim.tier } else { 0 };
        LineId { source, tier, key: claim.key(limit) }
    }

    /// A line of calls that came first and wait for one of this call's keys.
    #[inline]
    pub(crate) fn line_in_the_way(&self, claim: &Claim) -> Option<(LineId, Ahead)> {
        if self.lines.waiting() == 0 {
            return None;
        }
        self.lines_of(claim).find_map(|line| Some((line, self.lines.length(line)?)))
    }

    pub(super) fn lines_of(&self, claim: &Claim) -> impl Iterator<Item = LineId> {
        let sources = (0..self.limits.len()).filter(|&i| usize::from(self.limits[i].source) == i);
        sources.map(|limit| self.line_for(claim, limit))
    }

    pub(crate) fn leave_line(&self, place: Place) {
        let line = place.line;
        self.lines.leave(place, |cost| Some(self.clock.instant(self.next_turn(line, cost)?)));
        self.reporter.gauge(Gauge::Waiters, || self.lines.waiting());
    }

    /// When the limits behind `line` have room for `cost`, if that is known to be later than now.
    fn next_turn(&self, line: LineId, cost: u32) -> Option<Nanos> {
        if self.remote.is_some() || self.live.observe_only() {
            return None;
        }
        let ask = Ask { now: self.clock.now(), ..Ask::default() };
        let share = |cost| Share { limit: 0, key: line.key, cost, ahead: 0 };
        let mut tally = Tally::default();
        for limit in self.limits.iter().filter(|limit| limit.source == line.source) {
            limit.meter(line.tier).0.decide(&share(limit.cost(cost)), &ask, &mut tally, None);
        }
        #[cfg(feature = "http")]
        if let Some(gate) = self.http.gate.as_ref().filter(|_| line.source == 0) {
            gate.decide(&share(cost), &ask, &mut tally);
        }
        (tally.wait > 0 && tally.hopeless.is_none()).then(|| ask.now.saturating_add(tally.wait))
    }
}
