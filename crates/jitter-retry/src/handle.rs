use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use tower_weir_core::ConfigError;

use crate::RetryConfig;
use crate::retry::Retry;

/// Reads and changes a running [`JitterRetryLayer`](crate::JitterRetryLayer).
#[derive(Clone, Debug)]
pub struct RetryHandle(pub(crate) Arc<Retry>);

/// What a retry layer has done, and may still do.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct RetrySnapshot {
    /// The layer's name.
    pub name: String,
    /// The retries scheduled since it was built.
    pub retries: u64,
    /// The calls that ended in a failure that was worth repeating.
    pub gave_up: u64,
    /// Its budgets, by host. Empty before the first call, and without a budget.
    pub budgets: Vec<BudgetSnapshot>,
}

/// One retry budget.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct BudgetSnapshot {
    /// The host of the first request that used it, if that named one.
    pub host: Option<String>,
    /// How many retries it could pay for at once.
    pub available: u64,
}

impl RetryHandle {
    /// The layer's counts and budgets.
    pub fn snapshot(&self) -> RetrySnapshot {
        let Retry { config, budgets, clock, reporter, .. } = &*self.0;
        let (config, [retries, gave_up]) =
            (config.load(), [&self.0.retries, &self.0.gave_up].map(|it| it.load(Relaxed)));
        let all = if config.budget { budgets.all(clock) } else { Vec::new() };
        let mut budgets = Vec::from_iter(all.iter().map(|budget| BudgetSnapshot {
            host: budget.host.as_deref().map(str::to_owned),
            available: budget.available(&config, clock.now()),
        }));
        budgets.sort();
        RetrySnapshot { name: reporter.name().to_owned(), retries, gave_up, budgets }
    }

    /// The settings in force.
    pub fn config(&self) -> RetryConfig {
        RetryConfig::clone(&self.0.config.load())
    }

    /// Changes the settings and keeps the budgets. A call under way keeps its deadline.
    ///
    /// # Errors
    ///
    /// If `config` is invalid, or changes `seed`, `key` or `max_keys`. Nothing has changed then.
    pub fn apply(&self, config: &RetryConfig) -> Result<(), ConfigError> {
        self.check(config)?;
        self.0.set_config(config.clone());
        Ok(())
    }

    /// Says whether [`apply`](Self::apply) would accept `config`.
    pub fn check(&self, config: &RetryConfig) -> Result<(), ConfigError> {
        self.config().validate_change(config)
    }
}
