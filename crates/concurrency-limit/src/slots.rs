//! The slots of one layer, of either kind, and the settings in force.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tower_weir_core::internal::atomic::{AtomicU32, Ordering::Relaxed};
use tower_weir_core::internal::{Clock, LaneId, Load, NEVER, Nanos, Supply, ensure};
use tower_weir_core::{ConfigError, KeyId};

use crate::adaptive::Adaptive;
use crate::config::ConcurrencyConfig;
use crate::fixed::Fixed;

#[derive(Debug)]
#[allow(clippy::large_enum_variant, reason = "a layer has one, and every call reads it")]
pub(crate) enum Kind {
    Fixed(Fixed),
    Adaptive(Adaptive),
}

#[derive(Debug, Default)]
pub(crate) struct InForce {
    pub(crate) config: ConcurrencyConfig,
    /// Tier `n` is named `tiers[n - 1]`. Waiting calls hold these numbers, so names are only added.
    tiers: Vec<String>,
}

impl InForce {
    pub(crate) fn changed_to(&self, config: ConcurrencyConfig) -> Result<Self, ConfigError> {
        let added = config.tiers.keys().filter(|name| !self.tiers.contains(name));
        let tiers = Vec::from_iter(self.tiers.iter().chain(added).cloned());
        ensure(tiers.len() <= u8::MAX.into(), "tiers", tiers.len(), "at most 255 names")?;
        Ok(Self { config, tiers })
    }
}

#[derive(Debug)]
pub(crate) struct Slots {
    pub(crate) kind: Kind,
    pub(crate) in_force: ArcSwap<InForce>,
    /// A copy of the setting that every call needs.
    max_in_flight: AtomicU32,
}

impl Slots {
    pub(crate) fn new(in_force: InForce, has_keys: bool, clock: Clock) -> Self {
        let kind = match &in_force.config {
            config if config.adaptive => Kind::Adaptive(Adaptive::new(clock)),
            config => Kind::Fixed(Fixed::new(has_keys.then_some(config.max_keys), clock)),
        };
        let slots = Self { kind, in_force: ArcSwap::default(), max_in_flight: AtomicU32::new(0) };
        slots.apply(in_force);
        slots
    }

    pub(crate) fn apply(&self, in_force: InForce) {
        let max_in_flight = in_force.config.max_in_flight.unwrap_or(u32::MAX);
        self.in_force.store(Arc::new(in_force));
        self.max_in_flight.store(max_in_flight, Relaxed);
        if let Kind::Adaptive(adaptive) = &self.kind {
            adaptive.set_ceiling(max_in_flight);
        }
    }

    /// A tier's number. An unknown name gets the default tier's, which is 0.
    pub(crate) fn tier(&self, name: &str) -> u8 {
        self.in_force.load().tiers.iter().position(|it| it == name).map_or(0, |at| at as u8 + 1)
    }

    /// The fixed limit in a tier.
    #[inline]
    pub(crate) fn limit(&self, tier: u8) -> u32 {
        let own = tier.checked_sub(1).and_then(|at| {
            let in_force = self.in_force.load();
            in_force.config.tiers.get(&in_force.tiers[usize::from(at)]).copied()
        });
        own.unwrap_or_else(|| self.max_in_flight.load(Relaxed))
    }

    /// Where a call waits. All keys wait together for an adaptive limit.
    pub(crate) fn lane(&self, key: KeyId, tier: u8) -> LaneId {
        let key = if let Kind::Fixed(_) = self.kind { key } else { KeyId::GLOBAL };
        LaneId { limit: 0, tier, resource: 0, key }
    }

    /// Every lane in which a call may wait for a slot of `key`.
    pub(crate) fn lanes(&self, key: KeyId) -> impl Iterator<Item = LaneId> {
        (0..=self.in_force.load().tiers.len() as u8).map(move |tier| self.lane(key, tier))
    }
}

impl Supply for Slots {
    /// A call may end at any moment.
    fn is_predictable(&self) -> bool {
        false
    }

    fn wait(&self, lane: LaneId, ahead: Load, _: u32, now: Nanos) -> Nanos {
        match &self.kind {
            Kind::Adaptive(adaptive) => adaptive.wait(ahead.calls, now),
            Kind::Fixed(fixed) => {
                let taken = u64::from(fixed.in_flight(lane.key)) + ahead.calls;
                if taken < self.limit(lane.tier).into() { 0 } else { NEVER }
            }
        }
    }
}
