//! The rules from outside the request path.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tower_weir_concurrency_limit::{ConcurrencyHandle, ConcurrencySnapshot};
use tower_weir_core::ConfigError;
use tower_weir_core::internal::{Mutex, opaque_debug};
use tower_weir_limiter::{LimiterHandle, LimiterSnapshot};

use crate::config::RulesConfig;
use crate::hooks::Hooks;
use crate::table::Table;

/// What a layer, its services and its handles share.
pub(crate) struct State<R> {
    pub(crate) table: ArcSwap<Table<R>>,
    hooks: Hooks,
    on_reject: R,
    reloading: Mutex<()>,
}

impl<R: Clone> State<R> {
    pub(crate) fn new(
        config: RulesConfig,
        hooks: Hooks,
        on_reject: R,
    ) -> Result<Self, ConfigError> {
        let (table, _) = Table::new(config, &hooks, &on_reject, None)?;
        Ok(Self {
            table: ArcSwap::from_pointee(table),
            hooks,
            on_reject,
            reloading: Mutex::default(),
        })
    }
}

/// A [`State`] without its type parameter, which a handle has no use for.
pub(crate) trait Control: Send + Sync {
    fn load(&self, config: &RulesConfig, for_real: bool) -> Result<(), ConfigError>;
    fn config(&self) -> RulesConfig;
    fn limit(&self, rule: &str) -> Option<LimiterHandle>;
    fn concurrency(&self, rule: &str) -> Option<ConcurrencyHandle>;
}

impl<R: Clone + Send + Sync> Control for State<R> {
    fn load(&self, config: &RulesConfig, for_real: bool) -> Result<(), ConfigError> {
        let _turn = self.reloading.lock();
        let old = self.table.load_full();
        let (table, changes) =
            Table::new(config.clone(), &self.hooks, &self.on_reject, Some(&old))?;
        if for_real {
            changes.into_iter().try_for_each(|change| change())?;
            self.table.store(Arc::new(table));
        }
        Ok(())
    }

    fn config(&self) -> RulesConfig {
        self.table.load().config.clone()
    }

    fn limit(&self, rule: &str) -> Option<LimiterHandle> {
        Some(self.table.load().named(rule)?.1.rate.as_ref()?.handle())
    }

    fn concurrency(&self, rule: &str) -> Option<ConcurrencyHandle> {
        Some(self.table.load().named(rule)?.0.concurrency.as_ref()?.handle())
    }
}

/// Reloads a running [`RulesLayer`](crate::RulesLayer), and reaches each rule's limits.
#[derive(Clone)]
pub struct RulesHandle(pub(crate) Arc<dyn Control>);

opaque_debug!(RulesHandle);

/// The state of the limits that one rule owns.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct RuleSnapshot {
    /// The rule's name.
    pub name: String,
    /// Its rate limit, unless it has none or shares another rule's.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub limit: Option<LimiterSnapshot>,
    /// Its limit on requests in flight.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub concurrency: Option<ConcurrencySnapshot>,
}

impl RulesHandle {
    /// Replaces the rules. On an error nothing changes.
    ///
    /// A rule that keeps its name keeps its usage and bans, wherever it moves and whatever it now
    /// matches. A limit starts afresh if it counts by another key, or changes between a bucket and a
    /// window. Any other change that [`LimiterHandle::apply`] does not take is an error, so that no
    /// quota is refilled by accident: to make one, give the rule a new name.
    pub fn apply(&self, config: &RulesConfig) -> Result<(), ConfigError> {
        self.0.load(config, true)
    }

    /// Says whether [`apply`](Self::apply) would accept `config`, and changes no rule.
    pub fn check(&self, config: &RulesConfig) -> Result<(), ConfigError> {
        self.0.load(config, false)
    }

    /// The rules as they were last loaded.
    pub fn config(&self) -> RulesConfig {
        self.0.config()
    }

    /// The rate limit that a rule's requests are charged to, for its keys and bans.
    ///
    /// Settings that are changed through it last until the next reload.
    pub fn limit(&self, rule: &str) -> Option<LimiterHandle> {
        self.0.limit(rule)
    }

    /// A rule's limit on requests in flight.
    pub fn concurrency(&self, rule: &str) -> Option<ConcurrencyHandle> {
        self.0.concurrency(rule)
    }

    /// Each rule, in order. It visits every key, so keep it off the request path.
    pub fn snapshot(&self) -> Vec<RuleSnapshot> {
        let rules = self.config().rules.into_iter().map(|rule| RuleSnapshot {
            limit: rule.own_limit().and(self.limit(&rule.name)).map(|limit| limit.snapshot()),
            concurrency: self.concurrency(&rule.name).map(|limit| limit.snapshot()),
            name: rule.name,
        });
        rules.collect()
    }
}
