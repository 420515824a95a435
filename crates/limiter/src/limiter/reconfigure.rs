//! Changing a limiter's settings while it runs.

use std::collections::BTreeMap;

use tower_weir_core::ConfigError;
use tower_weir_core::sync::atomic::Ordering::Relaxed;
use tower_weir_core::time::{Nanos, nanos};

use super::Limiter;
use super::assemble::{check, in_limit, rules};
use crate::algorithm::Rule;
use crate::{LimitConfig, LimiterConfig};

impl Limiter {
    pub(crate) fn config(&self) -> LimiterConfig {
        self.config.lock().clone()
    }

    /// Applies `change` to the settings in force: wholly or, if any of it is bad, not at all.
    pub(crate) fn reconfigure(
        &self,
        change: impl FnOnce(&mut LimiterConfig),
    ) -> Result<(), ConfigError> {
        let mut current = self.config.lock();
        let mut next = current.clone();
        change(&mut next);
        let rules = self.rules_under(&current, &next)?;

        let now = self.clock.now();
        for (limit, rules) in self.limits.iter().zip(rules) {
            for (meter, tier) in limit.meters() {
                meter.set_rule(rules[usize::from(tier)].expect("the tiers are the same"), now);
            }
        }
        self.tune(&next);
        *current = next;
        drop(current);
        self.lines.nudge_all();
        Ok(())
    }

    /// Says whether `reconfigure` would accept `next`.
    pub(crate) fn vet(&self, next: &LimiterConfig) -> Result<(), ConfigError> {
        self.rules_under(&self.config.lock(), next).map(drop)
    }

    fn rules_under(
        &self,
        current: &LimiterConfig,
        next: &LimiterConfig,
    ) -> Result<Vec<Vec<Option<Rule>>>, ConfigError> {
        check(next, self.entry)?;
        same_layout(current, next)?;
        let limits = self.limits.iter().zip(next.limits());
        limits
            .map(|(limit, (name, next))| {
                rules(limit.recipe, &next, &self.tiers).map_err(|error| in_limit(error, name))
            })
            .collect()
    }

    /// Publishes the settings that calls read.
    pub(super) fn tune(&self, config: &LimiterConfig) {
        let unset = if self.entry.waits_by_default() { Nanos::MAX } else { 0 };
        self.live.max_wait.store(config.max_wait.map_or(unset, nanos), Relaxed);
        self.live.max_waiters.store(config.max_waiters, Relaxed);
        self.live.observe_only.store(config.observe_only, Relaxed);
        #[cfg(feature = "http")]
        if let Some(gate) = &self.http.gate {
            gate.set_bounds(self.limits[0].default.rule(), config.max_pause, self.clock.now());
        }
    }
}

/// Refuses changes to what `build` laid out: tables, keys, and which limits and tiers there are.
fn same_layout(was: &LimiterConfig, is: &LimiterConfig) -> Result<(), ConfigError> {
    ConfigError::ensure_unchanged("max_keys", was.max_keys, is.max_keys)?;
    ConfigError::ensure_unchanged("refuse_new_keys", was.refuse_new_keys, is.refuse_new_keys)?;
    ConfigError::ensure_unchanged("and", names(&was.and), names(&is.and))?;
    #[cfg(feature = "http")]
    {
        ConfigError::ensure_unchanged("key", &was.key, &is.key)?;
        ConfigError::ensure_unchanged("allow", &was.allow, &is.allow)?;
        ConfigError::ensure_unchanged("headers", was.headers, is.headers)?;
        ConfigError::ensure_unchanged("fixed_rate", was.fixed_rate, is.fixed_rate)?;
    }
    was.limits().zip(is.limits()).try_for_each(|((name, was), (_, is))| {
        same_limit(&was, &is).map_err(|error| in_limit(error, name))
    })
}

fn same_limit(was: &LimitConfig, is: &LimitConfig) -> Result<(), ConfigError> {
    ConfigError::ensure_unchanged("tiers", names(&was.tiers), names(&is.tiers))?;
    ConfigError::ensure_unchanged("global", was.global, is.global)?;
    ConfigError::ensure_unchanged("every_call", was.every_call, is.every_call)?;
    #[cfg(feature = "http")]
    ConfigError::ensure_unchanged("key", &was.key, &is.key)?;
    Ok(())
}

fn names<T>(table: &BTreeMap<String, T>) -> Vec<&String> {
    table.keys().collect()
}
