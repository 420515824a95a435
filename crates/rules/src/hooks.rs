//! What only code can say about rules. It is applied again at each reload.

use std::collections::BTreeMap;
use std::sync::Arc;

use tower_weir_concurrency_limit::ConcurrencyBuilder;
use tower_weir_core::internal::opaque_debug;
use tower_weir_core::{ConfigError, Event};
use tower_weir_http::{Inbound, Key};
use tower_weir_limiter::LimiterBuilder;

use crate::config::{RuleConfig, RulesConfig};

/// The builder of one rule's `limit`, which may be a bucket or a window.
pub type RuleLimiterBuilder = LimiterBuilder<(), Inbound>;

/// Gets a rule's name, and a builder that holds the file's settings.
type Hook<B> = Arc<dyn Fn(&str, B) -> B + Send + Sync>;

type Listener = Arc<dyn Fn(&Event<'_>) + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Hooks {
    pub(crate) name: Option<Arc<str>>,
    pub(crate) listeners: Vec<Listener>,
    pub(crate) keys: BTreeMap<String, Key>,
    /// Each is for the rule of this name, or for all.
    pub(crate) limits: Vec<(Option<String>, Hook<RuleLimiterBuilder>)>,
    pub(crate) concurrency: Vec<(Option<String>, Hook<ConcurrencyBuilder<Inbound>>)>,
}

opaque_debug!(Hooks);

impl Hooks {
    /// Fails if a hook has nothing to apply to, as after a rule is renamed in the file alone.
    pub(crate) fn check(&self, config: &RulesConfig) -> Result<(), ConfigError> {
        let needs = |name: &String, what: &str, has: fn(&RuleConfig) -> bool| {
            if config.rules.iter().any(|rule| rule.name == *name && has(rule)) {
                return Ok(());
            }
            let allowed =
                format!("a list that has such a rule with {what}, as the code adds to it");
            Err(ConfigError::new("rules", format_args!("without {name:?}"), allowed))
        };
        for name in self.keys.keys() {
            needs(name, "a limit of its own", |it| {
                it.own_limit().is_some() || it.concurrency.is_some()
            })?;
        }
        for name in self.limits.iter().filter_map(|(name, _)| name.as_ref()) {
            needs(name, "a `limit` of its own", |rule| rule.own_limit().is_some())?;
        }
        for name in self.concurrency.iter().filter_map(|(name, _)| name.as_ref()) {
            needs(name, "`concurrency`", |rule| rule.concurrency.is_some())?;
        }
        Ok(())
    }
}

/// `builder` after the hooks that are for `rule`, in the order in which they were added.
pub(crate) fn apply<B>(hooks: &[(Option<String>, Hook<B>)], rule: &str, builder: B) -> B {
    let own = hooks.iter().filter(|(name, _)| name.as_deref().is_none_or(|name| name == rule));
    own.fold(builder, |builder, (_, hook)| hook(rule, builder))
}
