//! Further limits, as a builder is given them.

use tower_weir_core::Rate;
use tower_weir_core::internal::{AnyHook, AnyKey};

use crate::meter::Factory;
use crate::{Calendar, LimitConfig, TierConfig};

/// A further limit for a builder's [`and`](crate::LimiterBuilder::and), from
/// `RateLimitLayer::limit` or `BurstBucketLayer::limit`.
///
/// It counts by the layer's key unless told otherwise.
#[derive(Clone, Debug)]
#[must_use]
pub struct Limit {
    pub(crate) config: LimitConfig,
    pub(crate) hooks: LimitHooks,
}

/// What only code can say about a limit.
#[derive(Clone, Debug)]
pub(crate) struct LimitHooks {
    pub(crate) factory: Factory,
    pub(crate) key: Option<AnyKey>,
    pub(crate) rate_by: Option<AnyHook>,
}

/// A limit that runs `factory`'s algorithm.
pub fn limit(factory: Factory, rate: Rate, burst: Option<u32>) -> Limit {
    Limit {
        config: LimitConfig::new(rate, burst),
        hooks: LimitHooks { factory, key: None, rate_by: None },
    }
}

impl Limit {
    /// Counts all calls together, whatever their key.
    pub fn global(mut self) -> Self {
        self.config.global = true;
        self
    }

    /// Counts each call as one, whatever it costs or is settled at: requests beside tokens.
    pub fn every_call(mut self) -> Self {
        self.config.every_call = true;
        self
    }

    /// Makes a daily or monthly rate start afresh by `calendar`, instead of sliding.
    pub fn calendar(mut self, calendar: Calendar) -> Self {
        self.config.calendar = Some(calendar);
        self
    }

    /// Gives a tier its own rate, and a bucket's tier its own burst (otherwise pass `None`).
    pub fn tier(mut self, name: &str, rate: Rate, burst: impl Into<Option<u32>>) -> Self {
        self.config.tiers.insert(name.to_owned(), TierConfig { rate, burst: burst.into() });
        self
    }
}
