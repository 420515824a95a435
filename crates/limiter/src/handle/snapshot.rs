//! A limiter's state, for a health or admin route.

use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "serde")]
use tower_weir_core::internal::duration_text;
use tower_weir_core::{KeyId, Rate};

use crate::limiter::Limiter;
use crate::query::Share;
use crate::top_keys::TopKeys;

/// The length of each list of keys.
const LISTED: usize = 20;

/// A limiter at one moment. It shows keys only as addresses or by their labels.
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
    /// The 20 keys whose admitted calls cost most in the last 10 to 20 minutes. Empty on `outbound`.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Vec::is_empty"))]
    pub heaviest: Vec<KeyCount>,
    /// The same for the calls that were rejected or, under `observe_only`, would have been.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Vec::is_empty"))]
    pub most_rejected: Vec<KeyCount>,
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

/// One of the keys that a snapshot lists.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct KeyCount {
    /// Its label, or else its address. Any other key may be a secret, and is not shown.
    pub key: Option<String>,
    /// Names it to [`LimiterHandle::key`](super::LimiterHandle::key).
    #[cfg_attr(feature = "serde", serde(skip))]
    pub id: KeyId,
    /// Its cost or its rejections. Above 2,048 calls a second on the layer, this is an estimate.
    pub count: u64,
}

/// A key that is locked out.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct BanSnapshot {
    /// Its label, or else its address. Any other key may be a secret, and is not shown.
    pub key: Option<String>,
    /// Names it to [`LimiterHandle::key`](super::LimiterHandle::key).
    #[cfg_attr(feature = "serde", serde(skip))]
    pub id: KeyId,
    /// What is left of the ban.
    #[cfg_attr(feature = "serde", serde(with = "duration_text"))]
    pub remaining: Duration,
    /// Whether rejections caused it, and not [`block`](super::KeyHandle::block).
    pub automatic: bool,
}

fn show(limiter: &Limiter, id: KeyId, label: Option<Arc<str>>) -> Option<String> {
    // Requests that lack their key share one id, so the label of any one of them would mislead.
    let label = label.filter(|_| id != KeyId::GLOBAL);
    label.as_deref().map(str::to_owned).or_else(|| limiter.limits.key.as_ref()?.address(id))
}

impl BanSnapshot {
    pub(super) fn all(limiter: &Limiter) -> Vec<Self> {
        let now = limiter.clock.now();
        let bans = limiter.callers.bans.get().into_iter().flat_map(|bans| bans.list(now));
        bans.map(|ban| Self {
            key: show(limiter, ban.key, ban.label),
            id: ban.key,
            remaining: Duration::from_nanos(ban.until.saturating_sub(now)),
            automatic: ban.automatic,
        })
        .collect()
    }
}

impl LimiterSnapshot {
    pub(super) fn of(limiter: &Limiter) -> Self {
        let now = limiter.clock.now();
        let named = |name: &str| (!name.is_empty()).then(|| name.to_owned());
        let (mut limits, layout) = (Vec::new(), limiter.limits.layout.load());
        for (index, limit) in limiter.limits.all.iter().enumerate() {
            for (meter, tier) in layout.meters(index) {
                meter.sweep(now);
                let (rule, keys) = (meter.rule(), meter.keys());
                let known = keys.is_none() && limiter.remote.is_none();
                limits.push(LimitSnapshot {
                    limit: named(&limit.name),
                    tier: named(tier),
                    rate: rule.rate,
                    capacity: rule.capacity,
                    tokens: known
                        .then(|| meter.quota(&Share::of(index, KeyId::GLOBAL, 0), now).remaining),
                    keys: keys.unwrap_or(0),
                });
            }
        }
        let top = |keys: &TopKeys| {
            let count = |(id, label, count)| KeyCount { key: show(limiter, id, label), id, count };
            keys.top(LISTED, now).into_iter().map(count).collect()
        };
        let slowed = limiter.limits.pacer.iter().flat_map(|pacer| pacer.slowed(now));
        let host = |(host, per_second): (Option<Arc<str>>, f64)| HostSnapshot {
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
            heaviest: top(&limiter.callers.heaviest),
            most_rejected: top(&limiter.callers.most_rejected),
            slowed_hosts: slowed.map(host).collect(),
        }
    }
}
