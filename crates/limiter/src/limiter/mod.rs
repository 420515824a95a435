//! The state behind a layer, and the decisions on it that need no waiting.

mod admit;
mod assemble;
mod queue;
mod reconfigure;
mod settle;

use std::fmt;

use tower_weir_core::KeyId;
use tower_weir_core::report::Reporter;
use tower_weir_core::sync::Mutex;
use tower_weir_core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::Relaxed};
use tower_weir_core::time::{Clock, Nanos};

pub(crate) use self::admit::Admission;
pub(crate) use self::assemble::Blueprint;
use crate::LimiterConfig;
use crate::claim::Claim;
use crate::line::Lines;
use crate::meter::{Amendment, Meter, Recipe, Share};
use crate::mode::Entry;
use crate::remote::Remote;
use crate::tally::{Ahead, Ask, Tally};

/// Everything that the clones of one layer share.
pub struct Limiter {
    pub(crate) clock: Clock,
    /// The layer's own limit, then the further ones by name.
    pub(crate) limits: Box<[Account]>,
    /// Tier names by index. The default tier is first, and has none.
    pub(crate) tiers: Box<[String]>,
    pub(crate) remote: Option<Remote>,
    /// Under backpressure, permits that ready services hold and have not used yet.
    pub(crate) reserved: Option<Mutex<u32>>,
    #[cfg(feature = "http")]
    pub(crate) http: crate::http::Policy,
    pub(crate) live: Live,
    pub(crate) lines: Lines,
    pub(crate) reporter: Reporter,
    /// One limit and nothing beside it, so its meter alone can admit a call.
    simple: bool,
    entry: Entry,
    config: Mutex<LimiterConfig>,
}

/// The settings that calls read and a handle may change.
#[derive(Default)]
pub(crate) struct Live {
    max_wait: AtomicU64,
    max_waiters: AtomicUsize,
    observe_only: AtomicBool,
    #[cfg(feature = "metrics")]
    publish_due: AtomicU64,
}

impl Live {
    #[inline]
    pub(crate) fn max_wait(&self) -> Nanos {
        self.max_wait.load(Relaxed)
    }

    pub(crate) fn max_waiters(&self) -> usize {
        self.max_waiters.load(Relaxed)
    }

    #[inline]
    pub(crate) fn observe_only(&self) -> bool {
        self.observe_only.load(Relaxed)
    }
}

/// One limit at work.
pub(crate) struct Account {
    pub(crate) name: String,
    pub(crate) scope: Scope,
    pub(crate) every_call: bool,
    /// The first limit that has the same scope, whose lines this one shares.
    source: u8,
    /// Whether any of the limits that share those lines sets tiers apart.
    lines_by_tier: bool,
    recipe: Recipe,
    default: Box<dyn Meter>,
    /// By tier. The default meter serves those that have none.
    by_tier: Box<[Option<Box<dyn Meter>>]>,
}

/// Where a limit takes its key from.
pub(crate) enum Scope {
    Global,
    Layer,
    #[cfg(feature = "http")]
    Own(tower_weir_http::Key),
}

impl Account {
    /// The meter that counts a tier's calls, and the tier that it belongs to.
    #[inline]
    pub(crate) fn meter(&self, tier: u8) -> (&dyn Meter, u8) {
        match self.by_tier.get(usize::from(tier)) {
            Some(Some(meter)) => (meter.as_ref(), tier),
            _ => (self.default.as_ref(), 0),
        }
    }

    pub(crate) fn meters(&self) -> impl Iterator<Item = (&dyn Meter, u8)> {
        let tiers = self.by_tier.iter().zip(0..);
        let tiers = tiers.filter_map(|(meter, tier)| Some((meter.as_deref()?, tier)));
        [self.meter(0)].into_iter().chain(tiers)
    }

    #[inline]
    pub(crate) fn cost(&self, cost: u32) -> u32 {
        if self.every_call { 1 } else { cost }
    }

    #[inline]
    pub(crate) fn ahead(&self, ask: &Ask<'_>) -> u64 {
        match (self.source == ask.line, self.every_call) {
            (false, _) => 0,
            (true, true) => ask.ahead.calls,
            (true, false) => ask.ahead.units,
        }
    }
}

impl Limiter {
    /// A look at the limits as of now.
    #[inline]
    pub(crate) fn ask<'a>(&self, host: Option<&'a str>) -> Ask<'a> {
        self.ask_at(self.clock.now(), host)
    }

    #[inline]
    fn ask_at<'a>(&self, now: Nanos, host: Option<&'a str>) -> Ask<'a> {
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

    /// Forgets a key's usage in every tier. `key` says which key a limit knows it by, if any.
    pub(crate) fn reset(&self, key: impl Fn(usize) -> Option<KeyId>) {
        let now = self.clock.now();
        for (index, limit) in self.limits.iter().enumerate() {
            for ((meter, _), key) in limit.meters().zip(key(index).into_iter().cycle()) {
                meter.amend(Amendment::Reset, key, now, 0, 0);
            }
        }
        #[cfg(feature = "http")]
        if let Some((gate, key)) = self.http.gate.as_ref().zip(key(0)) {
            gate.forget(key, now);
        }
        self.lines.nudge_all();
    }

    pub(crate) fn tier_index(&self, name: &str) -> u8 {
        self.tiers.binary_search_by(|tier| tier.as_str().cmp(name)).map_or(0, |index| index as u8)
    }

    /// Keeps the gauge of keys current, at a cost that a flood does not multiply.
    #[inline]
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub(crate) fn publish_keys(&self, now: Nanos) {
        #[cfg(feature = "metrics")]
        if now >= self.live.publish_due.load(Relaxed) {
            self.live.publish_due.store(now + tower_weir_core::time::SECOND, Relaxed);
            self.reporter.gauge(tower_weir_core::report::Gauge::Keys, || self.keys());
        }
    }

    pub(crate) fn keys(&self) -> usize {
        self.limits.iter().flat_map(Account::meters).filter_map(|(meter, _)| meter.keys()).sum()
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter")
            .field("name", &self.reporter.name())
            .field("rate", &self.limits[0].default.rule().rate)
            .finish_non_exhaustive()
    }
}
