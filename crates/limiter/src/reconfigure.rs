//! Putting settings in force, at first and while the limiter runs.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tower_weir_core::{ConfigError, Reason};

use crate::LimiterConfig;
use crate::algorithm::Rule;
use crate::layout::{Layout, Tier};
use crate::limiter::Limiter;
use crate::validate::{Validated, validate};

/// Applies `change` to the settings in force: wholly or, if any of it is bad, not at all.
pub(crate) fn reconfigure(
    limiter: &Limiter,
    change: impl FnOnce(&mut LimiterConfig),
) -> Result<(), ConfigError> {
    let turn = limiter.changing.lock();
    let mut next = LimiterConfig::clone(&limiter.limits.config.load());
    change(&mut next);
    install(limiter, validate(limiter, &next)?, next);
    drop(turn);
    limiter.queue.wake_all();
    Ok(())
}

/// Tiers that keep their names keep their usage.
pub(crate) fn install(limiter: &Limiter, validated: Validated, config: LimiterConfig) {
    let (limits, Validated { tiers, keys, allow }) = (&limiter.limits, validated);
    let previous = limits.layout.load_full();
    let mut indices = previous.indices.clone();
    indices.retain(|name, _| tiers.contains_key(name));
    let kept = Vec::from_iter(indices.values().copied());
    let mut free = (0..=u8::MAX).filter(|index| !kept.contains(index));

    let mut by_index = BTreeMap::new();
    for (name, rules) in tiers {
        let before = previous.indices.get(&name).map(|&index| previous.tier(index));
        // The default tier's empty name sorts first, so it gets index zero.
        let index = *indices
            .entry(name.clone())
            .or_insert_with(|| free.next().expect("the tiers were counted"));
        let tier = tier(limiter, name, &rules, before);
        announce(&tier, &config);
        by_index.insert(index, tier);
    }
    let last = by_index.keys().copied().max().unwrap_or(0);
    let tiers = (0..=last).map(|index| by_index.remove(&index)).collect();

    if let Some(pacer) = &limits.pacer {
        pacer.reconfigure(limits.all[0].meter.rule(), &config, limiter.clock.now());
    }
    limits.layout_identifies.fetch_or(allow.is_some() || keys.iter().any(Option::is_some), Relaxed);
    limits.layout.store(Arc::new(Layout { tiers, indices, keys, allow }));
    limits.observe_only.store(config.observe_only, Relaxed);
    limits.config.store(Arc::new(config));
}

fn tier(limiter: &Limiter, name: String, rules: &[Option<Rule>], before: Option<&Tier>) -> Tier {
    let (all, now) = (&limiter.limits.all, limiter.clock.now());
    let meters = all.iter().zip(rules).enumerate().map(|(index, (limit, &rule))| {
        let kept = before.and_then(|tier| tier.meters[index].clone());
        let meter = kept.or(name.is_empty().then(|| limit.meter.clone()));
        let meter = meter.or_else(|| Some(limit.meter.for_tier(rule?)))?;
        meter.set_rule(rule?, now);
        Some(meter)
    });
    let reporters = all.iter().map(|limit| limiter.reporter.for_part(&limit.name, &name));
    Tier { meters: meters.collect(), reporters: reporters.collect(), name }
}

/// Makes the series that a share of rejected calls is drawn from exist before their first call.
fn announce(tier: &Tier, config: &LimiterConfig) {
    let announce =
        |limit: usize, reason| tier.reporters[limit].announce(reason, config.observe_only);
    announce(0, None);
    (0..tier.reporters.len()).for_each(|limit| announce(limit, Some(Reason::OverLimit)));
    config.ban.iter().for_each(|_| announce(0, Some(Reason::Banned)));
}
