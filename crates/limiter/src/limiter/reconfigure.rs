//! Changing a limiter's settings while it runs.

use std::fmt::Debug;

use tower_weir_core::ConfigError;
use tower_weir_core::sync::atomic::Ordering::Relaxed;
use tower_weir_core::time::{Nanos, nanos};

use super::Limiter;
use super::assemble::{check, in_limit, rules};
use crate::LimiterConfig;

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
    ) -> Result<Vec<Vec<Option<crate::algorithm::Rule>>>, ConfigError> {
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
fn same_layout(current: &LimiterConfig, next: &LimiterConfig) -> Result<(), ConfigError> {
    fn same<T: Debug + PartialEq>(name: &'static str, was: T, is: T) -> Result<(), ConfigError> {
        let allowed = format!("{was:?} as it was built, since it cannot change while running");
        ConfigError::ensure(was == is, name, is, allowed)
    }

    same("max_keys", current.max_keys, next.max_keys)?;
    same("refuse_new_keys", current.refuse_new_keys, next.refuse_new_keys)?;
    same("and", Vec::from_iter(current.and.keys()), Vec::from_iter(next.and.keys()))?;
    #[cfg(feature = "http")]
    {
        same("key", &current.key, &next.key)?;
        same("allow", &current.allow, &next.allow)?;
        same("headers", current.headers, next.headers)?;
        same("fixed_rate", current.fixed_rate, next.fixed_rate)?;
    }
    current.limits().zip(next.limits()).try_for_each(|((name, was), (_, is))| {
        let checked =
            same("tiers", Vec::from_iter(was.tiers.keys()), Vec::from_iter(is.tiers.keys()))
                .and(same("global", was.global, is.global))
                .and(same("every_call", was.every_call, is.every_call));
        #[cfg(feature = "http")]
        let checked = checked.and(same("key", &was.key, &is.key));
        checked.map_err(|error| in_limit(error, name))
    })
}
