//! Putting one question to every limit, all or nothing.

use tower_weir_core::time::Nanos;

use super::Limiter;
use crate::claim::Claim;
use crate::meter::Share;
use crate::tally::{Ahead, Ask, Tally};

impl Limiter {
    /// A look at the limits as of now.
    #[inline]
    pub(crate) fn ask<'a>(&self, host: Option<&'a str>) -> Ask<'a> {
        self.ask_at(self.clock.now(), host)
    }

    #[inline]
    pub(super) fn ask_at<'a>(&self, now: Nanos, host: Option<&'a str>) -> Ask<'a> {
        Ask { now, want_quota: self.wants_quota(), host, ..Ask::default() }
    }

    #[inline]
    pub(crate) fn wants_quota(&self) -> bool {
        #[cfg(feature = "http")]
        return self.http.wants_quota;
        #[cfg(not(feature = "http"))]
        false
    }

    /// Asks this process's own meters, leaving alone what ready services have reserved.
    #[inline]
    pub(crate) fn decide(&self, claim: &mut Claim, ask: &Ask<'_>) -> Tally {
        match &self.reserved {
            None => self.decide_all(claim, ask),
            Some(reserved) => {
                let held = reserved.lock();
                self.decide_behind(*held, claim, ask)
            }
        }
    }

    pub(crate) fn decide_behind(&self, reserved: u32, claim: &mut Claim, ask: &Ask<'_>) -> Tally {
        let (Ahead { calls, units }, reserved) = (ask.ahead, u64::from(reserved));
        let ahead = Ahead { calls: calls + reserved, units: units + reserved };
        self.decide_all(claim, &Ask { ahead, ..*ask })
    }

    #[inline]
    fn decide_all(&self, claim: &mut Claim, ask: &Ask<'_>) -> Tally {
        let mut tally = Tally::default();
        self.decide_from(0, claim, ask, &mut tally);
        claim.set_standing(tally.standing);
        tally
    }

    #[inline]
    fn decide_from(&self, index: usize, claim: &mut Claim, ask: &Ask<'_>, tally: &mut Tally) {
        let limit = &self.limits[index];
        let (meter, _) = limit.meter(claim.tier);
        let (key, cost) = (claim.key(index), limit.cost(claim.cost));
        let share = Share { limit: index, key, cost, ahead: limit.ahead(ask) };
        let more = index + 1 < self.limits.len();
        let stamp = if more {
            let mut rest = |tally: &mut Tally| self.decide_from(index + 1, claim, ask, tally);
            meter.decide(&share, ask, tally, Some(&mut rest))
        } else if self.is_paced() {
            meter.decide(&share, ask, tally, Some(&mut |tally| self.pace(claim, ask, tally)))
        } else {
            meter.decide(&share, ask, tally, None)
        };
        claim.part(index).stamp = stamp;
    }

    #[inline]
    pub(crate) fn is_paced(&self) -> bool {
        #[cfg(feature = "http")]
        return self.http.gate.is_some();
        #[cfg(not(feature = "http"))]
        false
    }

    /// Asks the gate that servers' answers control, as if it were one more limit.
    #[cfg_attr(not(feature = "http"), expect(unused_variables))]
    pub(crate) fn pace(&self, claim: &mut Claim, ask: &Ask<'_>, tally: &mut Tally) {
        #[cfg(feature = "http")]
        if let Some(gate) = &self.http.gate {
            let own = &self.limits[0];
            let share =
                Share { limit: 0, key: claim.key(0), cost: claim.cost, ahead: own.ahead(ask) };
            claim.set_departure(gate.decide(&share, ask, tally));
        }
    }
}
