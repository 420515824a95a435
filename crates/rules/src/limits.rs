//! Building one rule's limits, and taking over from those of the same rule before a reload.

use tower_weir_burst_bucket::BurstBucketLayer;
use tower_weir_concurrency_limit::ConcurrencyLimitLayer;
use tower_weir_core::internal::within;
use tower_weir_core::{ConfigError, Custom, KeyConfig};
use tower_weir_http::Inbound;
use tower_weir_limiter::internal::{erase, for_rule};
use tower_weir_rate_limit::RateLimitLayer;

use crate::chain::{Answer, CostInBody, RateLayer};
use crate::config::RuleConfig;
use crate::hooks::{self, Hooks};

pub(crate) type SlotLayer<R> = ConcurrencyLimitLayer<Inbound, Custom<Answer<R>>>;

/// A change to a running limit. It has been checked, and is made once all others have been too.
pub(crate) type Change = Box<dyn FnOnce() -> Result<(), ConfigError>>;

/// The limits that one rule owns.
#[derive(Clone)]
pub(crate) struct Limits<R> {
    pub(crate) rate: Option<RateLayer<R>>,
    pub(crate) concurrency: Option<SlotLayer<R>>,
}

/// Gives either kind of builder what the code says about all of a rule's limits.
macro_rules! with_hooks {
    ($builder:expr, $hooks:expr, $own:ident, $rule:expr) => {{
        let mut builder = $builder.name($hooks.name.clone().unwrap_or_else(|| "rules".into()));
        if let Some(key) = $hooks.keys.get(&$rule.name) {
            builder = builder.key(key.clone());
        }
        for listener in $hooks.listeners.iter().cloned() {
            builder = builder.on_event(move |event| listener(event));
        }
        hooks::apply(&$hooks.$own, &$rule.name, builder)
    }};
}

/// Keeps the layer `$old` in place of `$new`, with a [`Change`] to the new one's settings. Usage
/// means nothing under another key, so then the new one stays.
macro_rules! take_over {
    ($new:expr, $old:expr, $changes:expr) => {{
        let (handle, config) = ($old.handle(), $new.handle().config());
        match handle.check(&config) {
            Ok(()) => {
                $changes.push(Box::new(move || handle.apply(&config)));
                *$new = $old.clone();
                Ok(())
            }
            Err(error) if error.setting() == "key" => Ok(()),
            Err(error) => Err(error),
        }
    }};
}

impl<R: Clone> Limits<R> {
    /// `default_key` is the file's.
    pub(crate) fn new(
        rule: &RuleConfig,
        default_key: Option<&KeyConfig>,
        hooks: &Hooks,
        on_reject: &R,
    ) -> Result<Self, ConfigError> {
        let default_key = default_key.filter(|_| !hooks.keys.contains_key(&rule.name));
        let key =
            |own: Option<KeyConfig>| own.or_else(|| rule.key.as_ref().or(default_key).cloned());
        let answer = || Answer(on_reject.clone());

        let rate = rule.own_limit().cloned().map(|mut config| {
            (config.key, config.observe_only) = (key(config.key), rule.observe_only);
            let builder = match config.burst {
                Some(_) => erase(BurstBucketLayer::inbound_from(config)),
                None => erase(RateLimitLayer::inbound_from(config)),
            };
            let builder = with_hooks!(for_rule(builder, &rule.name), hooks, limits, rule);
            builder.cost_with(CostInBody).on_reject_with(answer()).build()
        });
        let concurrency = rule.concurrency.clone().map(|mut config| {
            (config.key, config.observe_only) = (key(config.key), rule.observe_only);
            let builder = ConcurrencyLimitLayer::inbound(1).config(config);
            let builder = tower_weir_concurrency_limit::internal::for_rule(builder, &rule.name);
            with_hooks!(builder, hooks, concurrency, rule).on_reject_with(answer()).build()
        });
        Ok(Self {
            rate: rate.transpose().map_err(within("limit"))?,
            concurrency: concurrency.transpose().map_err(within("concurrency"))?,
        })
    }

    /// Goes on with `old`'s state wherever it can, and adds the changes which that needs.
    pub(crate) fn take_over(
        &mut self,
        old: &Self,
        changes: &mut Vec<Change>,
    ) -> Result<(), ConfigError> {
        let is_bucket = |layer: &RateLayer<R>| layer.handle().config().burst.is_some();
        if let (Some(new), Some(old)) = (&mut self.rate, &old.rate)
            && is_bucket(new) == is_bucket(old)
        {
            take_over!(new, old, changes).map_err(within("limit"))?;
        }
        if let (Some(new), Some(old)) = (&mut self.concurrency, &old.concurrency) {
            take_over!(new, old, changes).map_err(within("concurrency"))?;
        }
        Ok(())
    }
}
