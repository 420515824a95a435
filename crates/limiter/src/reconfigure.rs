//! Changing a limiter's settings while it runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use tower_weir_core::ConfigError;
use tower_weir_core::internal::ensure_unchanged;

use crate::algorithm::Rule;
use crate::build::{check, in_limit, rules};
use crate::limiter::Limiter;
use crate::{LimitConfig, LimiterConfig};

/// Applies `change` to the settings in force: wholly or, if any of it is bad, not at all.
pub(crate) fn reconfigure(
    limiter: &Limiter,
    change: impl FnOnce(&mut LimiterConfig),
) -> Result<(), ConfigError> {
    let (limits, turn) = (&limiter.limits, limiter.changing.lock());
    let mut next = LimiterConfig::clone(&limits.config.load());
    change(&mut next);
    let (rules, now) = (rules_under(limiter, &next)?, limiter.clock.now());
    for (limit, rules) in limits.all.iter().zip(rules) {
        for (meter, tier) in limit.meters() {
            meter.set_rule(rules[usize::from(tier)].expect("the tiers are the same"), now);
        }
    }
    if let Some(pacer) = &limits.pacer {
        pacer.set_bounds(limits.all[0].default.rule(), next.max_pause, now);
    }
    limits.config.store(Arc::new(next));
    drop(turn);
    limiter.queue.wake_all();
    Ok(())
}

/// Each limit's rules by tier, if the limiter can change to `next`.
pub(crate) fn rules_under(
    limiter: &Limiter,
    next: &LimiterConfig,
) -> Result<Vec<Vec<Option<Rule>>>, ConfigError> {
    check(next, limiter.role)?;
    let limits = &limiter.limits;
    same_layout(&limits.config.load(), next)?;
    let both = limits.all.iter().zip(next.limits());
    both.map(|(limit, (name, next))| {
        rules(limit.factory, &next, &limits.tiers).map_err(in_limit(name))
    })
    .collect()
}

/// Rejects changes to what `build` laid out: tables, keys, and which limits and tiers there are.
fn same_layout(was: &LimiterConfig, is: &LimiterConfig) -> Result<(), ConfigError> {
    ensure_unchanged("max_keys", was.max_keys, is.max_keys)?;
    ensure_unchanged("refuse_new_keys", was.refuse_new_keys, is.refuse_new_keys)?;
    ensure_unchanged("and", names(&was.and), names(&is.and))?;
    ensure_unchanged("key", &was.key, &is.key)?;
    ensure_unchanged("allow", &was.allow, &is.allow)?;
    ensure_unchanged("headers", was.headers, is.headers)?;
    ensure_unchanged("fixed_rate", was.fixed_rate, is.fixed_rate)?;
    let mut both = was.limits().zip(is.limits());
    both.try_for_each(|((name, was), (_, is))| same_limit(&was, &is).map_err(in_limit(name)))
}

fn same_limit(was: &LimitConfig, is: &LimitConfig) -> Result<(), ConfigError> {
    ensure_unchanged("tiers", names(&was.tiers), names(&is.tiers))?;
    ensure_unchanged("global", was.global, is.global)?;
    ensure_unchanged("every_call", was.every_call, is.every_call)?;
    ensure_unchanged("key", &was.key, &is.key)
}

fn names<T>(table: &BTreeMap<String, T>) -> Vec<&String> {
    table.keys().collect()
}
