use std::sync::Arc;

use tower_weir_concurrency_limit::ConcurrencyBuilder;
use tower_weir_core::internal::ShardedArc;
use tower_weir_core::{ConfigError, Custom, DefaultReject, Event, Rejection};
use tower_weir_http::{Inbound, Key, ProblemJson, TextBody};

use crate::config::RulesConfig;
use crate::handle::State;
use crate::hooks::{Hooks, RuleLimiterBuilder};
use crate::layer::RulesLayer;

/// Adds what only code can say to a set of rules. It holds through every reload.
///
/// ```
/// # #[cfg(feature = "serde")] {
/// # use tower_weir_core::Rate;
/// # use tower_weir_http::Key;
/// # use tower_weir_rules::RulesLayer;
/// #[derive(Clone)]
/// struct Account { id: u64, rate: Rate }
///
/// # let config = toml::from_str(r#"rules = [
/// #     { name = "login", path = "/login", limit.rate = "5/min" }, { name = "api", limit.rate = "5/s" },
/// # ]"#)?;
/// let rules = RulesLayer::builder(config)
///     .limit("login", |limit| limit.count_only(|status| status == 401))
///     .key("api", Key::from_fn(|request| request.extensions.get::<Account>().map(|a| a.id)))
///     .limit("api", |limit| limit.rate_by(|request| request.extensions.get::<Account>().map(|a| a.rate)))
///     .problem_json()
///     .build()?;
/// # }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct RulesBuilder<R = DefaultReject> {
    config: RulesConfig,
    hooks: Hooks,
    on_reject: R,
}

impl RulesLayer {
    /// A layer for an HTTP or gRPC server, with these rules to begin with.
    pub fn builder(config: RulesConfig) -> RulesBuilder {
        RulesBuilder { config, hooks: Hooks::default(), on_reject: DefaultReject }
    }
}

impl<R> RulesBuilder<R> {
    /// Checks the rules and creates the state that every clone and service will share.
    pub fn build(self) -> Result<RulesLayer<R>, ConfigError>
    where
        R: Clone,
    {
        let state = State::new(self.config, self.hooks, self.on_reject)?;
        Ok(RulesLayer(ShardedArc::new(Arc::new(state))))
    }

    /// Names the layer in rejections, events, logs and metrics. The default is `rules`.
    pub fn name(mut self, name: impl Into<Arc<str>>) -> Self {
        self.hooks.name = Some(name.into());
        self
    }

    /// Calls `listener` for the events of every rule.
    pub fn on_event(mut self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.hooks.listeners.push(Arc::new(listener));
        self
    }

    /// Has a rule's limits count by `key`, such as the account that an outer layer signed in. The
    /// file must then give that rule none.
    pub fn key(mut self, rule: &str, key: impl Into<Key>) -> Self {
        self.hooks.keys.insert(rule.to_owned(), key.into());
        self
    }

    /// Adds hooks to one rule's `limit`, such as `rate_by` or `count_only`.
    ///
    /// Rules that lack that limit are then an error, so a renamed rule cannot lose its hooks.
    pub fn limit<F>(mut self, rule: &str, hook: F) -> Self
    where
        F: Fn(RuleLimiterBuilder) -> RuleLimiterBuilder + Send + Sync + 'static,
    {
        self.hooks.limits.push((Some(rule.to_owned()), Arc::new(move |_, limit| hook(limit))));
        self
    }

    /// Adds to every `limit`, also those of later reloads. `hook` gets the rule's name too.
    pub fn every_limit<F>(mut self, hook: F) -> Self
    where
        F: Fn(&str, RuleLimiterBuilder) -> RuleLimiterBuilder + Send + Sync + 'static,
    {
        self.hooks.limits.push((None, Arc::new(hook)));
        self
    }

    /// [`limit`](Self::limit), for a rule's `concurrency`.
    pub fn concurrency<F>(mut self, rule: &str, hook: F) -> Self
    where
        F: Fn(ConcurrencyBuilder<Inbound>) -> ConcurrencyBuilder<Inbound> + Send + Sync + 'static,
    {
        self.hooks.concurrency.push((Some(rule.to_owned()), Arc::new(move |_, limit| hook(limit))));
        self
    }

    /// Gives rejections their status's name as a body.
    pub fn plain_text(self) -> RulesBuilder<TextBody> {
        self.rejecting(TextBody)
    }

    /// Gives rejections an RFC 9457 JSON body, which names the rule or its further limit.
    pub fn problem_json(self) -> RulesBuilder<ProblemJson> {
        self.rejecting(ProblemJson)
    }

    /// Turns a rejection into the service's own result.
    pub fn on_reject<F, Res, E>(self, hook: F) -> RulesBuilder<Custom<F>>
    where
        F: Fn(Rejection) -> Result<Res, E> + Clone,
    {
        self.rejecting(Custom(hook))
    }

    fn rejecting<A>(self, on_reject: A) -> RulesBuilder<A> {
        RulesBuilder { config: self.config, hooks: self.hooks, on_reject }
    }
}
