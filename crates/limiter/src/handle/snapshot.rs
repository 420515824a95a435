//! A limiter's state, for a health or admin route.

use tower_weir_core::{KeyId, Rate};

use crate::limiter::Limiter;

/// A limiter at one moment. It holds no client's key.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct LimiterSnapshot {
    /// The layer's name.
    pub name: String,
    /// The layer's own rate.
    pub rate: Rate,
    /// What is left of the layer's own limit, unless it has keys or is shared.
    pub tokens: Option<u32>,
    /// The calls in the queue.
    pub waiters: usize,
    /// The keys that have usage, summed over limits and tiers.
    pub keys: usize,
    /// Whether the shared store is failing, if there is one.
    pub store_down: Option<bool>,
    /// Every limit and tier, the layer's own first.
    pub limits: Vec<LimitSnapshot>,
    /// The hosts that an `outbound` limiter holds below its rate.
    pub slowed_hosts: Vec<HostSnapshot>,
}

/// One limit in one tier.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct LimitSnapshot {
    /// Its name, unless it is the layer's own.
    pub limit: Option<String>,
    /// The tier's name, unless it is the default.
    pub tier: Option<String>,
    /// Its rate.
    pub rate: Rate,
    /// Its burst, or else its rate's count.
    pub capacity: u32,
    /// What is left, unless it has keys or is shared.
    pub tokens: Option<u32>,
    /// The keys that have usage.
    pub keys: usize,
}

/// A host whose answers have slowed the limiter.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct HostSnapshot {
    /// Its name, if requests give one.
    pub host: Option<String>,
    /// The current pace.
    pub per_second: f64,
}

impl LimiterSnapshot {
    pub(super) fn of(limiter: &Limiter) -> Self {
        let now = limiter.clock.now();
        let named = |name: &String| Some(name.clone()).filter(|name| !name.is_empty());
        let mut limits = Vec::new();
        for limit in &limiter.limits.all {
            for (meter, tier) in limit.meters() {
                meter.sweep(now);
                let (rule, keys) = (meter.rule(), meter.keys());
                let known = keys.is_none() && limiter.remote.is_none();
                limits.push(LimitSnapshot {
                    limit: named(&limit.name),
                    tier: named(&limiter.limits.tiers[usize::from(tier)]),
                    rate: rule.rate,
                    capacity: rule.capacity,
                    tokens: known.then(|| meter.quota(KeyId::GLOBAL, now).remaining),
                    keys: keys.unwrap_or(0),
                });
            }
        }
        let slowed = limiter.limits.pacer.iter().flat_map(|pacer| pacer.slowed(now));
        let host = |(host, per_second): (Option<std::sync::Arc<str>>, f64)| HostSnapshot {
            host: host.as_deref().map(str::to_owned),
            per_second,
        };
        Self {
            name: limiter.reporter.name().to_owned(),
            rate: limits[0].rate,
            tokens: limits[0].tokens,
            waiters: limiter.queue.len(),
            keys: limiter.limits.keys(),
            store_down: limiter.remote.as_ref().map(|remote| remote.is_down()),
            limits,
            slowed_hosts: slowed.map(host).collect(),
        }
    }
}
