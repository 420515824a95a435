//! How many retries one host may get.
//!
//! Calls earn savings, which retries spend. When those run out there is the floor, a small bucket
//! that refills with time, so that a quiet client can retry at all.

use std::sync::Arc;

use tower_weir_core::internal::{
    Nanos, Weighed, atomic::AtomicU64, atomic::Ordering::Relaxed, nanos,
};

use crate::RetryConfig;

/// What one call earns. Savings are counted in calls, so earning needs no setting.
const CALL: u64 = 1_000_000;

/// Only this many calls are remembered, so a long healthy spell cannot pay for a storm. It also
/// means that healthy traffic finds the savings full, and writes to no shared memory.
const FULL: u64 = 1_000 * CALL;

const NOT_FAILING: Nanos = Nanos::MAX;

#[derive(Debug)]
pub(crate) struct Budget {
    pub(crate) host: Option<Arc<str>>,
    savings: AtomicU64,
    /// When the floor will be whole again.
    floor_whole_at: AtomicU64,
    /// Since when the host has throttled or failed every call.
    failing_since: AtomicU64,
}

/// The settings, in the budget's units.
struct Prices {
    retry: u64,
    floor_gap: Nanos,
    floor_span: Nanos,
}

impl Prices {
    fn of(config: &RetryConfig) -> Self {
        let count = u64::from(config.budget_floor.count());
        let floor_gap = nanos(config.budget_floor.period()).div_ceil(count);
        // A ratio of zero makes the price saturate, and no savings reach it.
        let retry = (CALL as f64 / config.budget_ratio).ceil() as u64;
        Self { retry, floor_gap, floor_span: floor_gap * count }
    }
}

impl Budget {
    pub(crate) fn new(host: Option<Arc<str>>) -> Self {
        Self {
            host,
            savings: AtomicU64::new(0),
            floor_whole_at: AtomicU64::new(0),
            failing_since: AtomicU64::new(NOT_FAILING),
        }
    }

    /// Counts a call whose first attempt has ended.
    #[inline]
    pub(crate) fn earn(&self) {
        let add = |savings| (savings < FULL).then(|| FULL.min(savings + CALL));
        let _already_full = self.savings.fetch_update(Relaxed, Relaxed, add);
    }

    /// Pays for one retry, if it can.
    pub(crate) fn spend(&self, config: &RetryConfig, now: Nanos) -> bool {
        let prices = Prices::of(config);
        let from_savings = |savings: u64| savings.checked_sub(prices.retry);
        let from_floor = |whole_at: Nanos| {
            let owed = whole_at.saturating_sub(now) + prices.floor_gap;
            (owed <= prices.floor_span).then(|| now + owed)
        };
        self.savings.fetch_update(Relaxed, Relaxed, from_savings).is_ok()
            || self.floor_whole_at.fetch_update(Relaxed, Relaxed, from_floor).is_ok()
    }

    /// How many retries could be paid for at once.
    pub(crate) fn available(&self, config: &RetryConfig, now: Nanos) -> u64 {
        let prices = Prices::of(config);
        let owed = self.floor_whole_at.load(Relaxed).saturating_sub(now);
        let floor = prices.floor_span.saturating_sub(owed) / prices.floor_gap;
        self.savings.load(Relaxed) / prices.retry + floor
    }

    /// Notes a failure that is the host's doing, and says since when it has given no answer.
    pub(crate) fn note_failure(&self, now: Nanos) -> Nanos {
        self.failing_since.fetch_min(now, Relaxed).min(now)
    }

    /// Notes an answer that needs no retry.
    #[inline]
    pub(crate) fn note_answer(&self) {
        if self.failing_since.load(Relaxed) != NOT_FAILING {
            self.failing_since.store(NOT_FAILING, Relaxed);
        }
    }
}

impl Weighed for Budget {
    /// A new budget has a whole floor, so what must not be forgotten is a spent one.
    fn weight(&self, now: Nanos) -> u64 {
        let remembers =
            self.savings.load(Relaxed) > CALL || self.failing_since.load(Relaxed) != NOT_FAILING;
        self.floor_whole_at.load(Relaxed).saturating_sub(now).max(remembers.into())
    }
}
