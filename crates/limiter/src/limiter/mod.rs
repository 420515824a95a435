//! The state behind a layer.

mod admit;
mod assemble;
mod decide;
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
use crate::line::Lines;
use crate::meter::{Amendment, Meter, Recipe};
use crate::mode::Entry;
use crate::remote::Remote;
use crate::tally::Ask;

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
