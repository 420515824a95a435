use std::hash::Hash;
use std::time::Duration;

use tower_weir_core::internal::{Mode, Parts, Settings, ShardedArc, TakesHooks, shared_settings};
use tower_weir_core::{ConfigError, DefaultReject, Keyed, LayerKind, Plain, Priority};

use crate::config::ConcurrencyConfig;
use crate::layer::ConcurrencyLimitLayer;
use crate::limiter::{Extra, Limiter};

/// Builds a [`ConcurrencyLimitLayer`]. Setters never fail; [`build`](Self::build) checks everything.
///
/// ```
/// # use std::time::Duration;
/// # use tower_weir_concurrency_limit::{ConcurrencyLimitLayer, Priority};
/// struct Job { tenant: u64, urgent: bool }
///
/// let limit = ConcurrencyLimitLayer::builder(4)
///     .key(|job: &Job| job.tenant)
///     .priority(|job: &Job| if job.urgent { Priority::High } else { Priority::Normal })
///     .max_wait(Duration::from_secs(2))
///     .build()?;
/// # Ok::<(), tower_weir_concurrency_limit::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct ConcurrencyBuilder<M = Plain, R = DefaultReject>(
    pub(crate) Parts<Settings<ConcurrencyConfig, Extra>, M, (), R>,
);

impl ConcurrencyLimitLayer {
    /// At most `max_in_flight` calls to any service. A slot is held until the call's result, and
    /// the other calls wait.
    pub fn builder(max_in_flight: u32) -> ConcurrencyBuilder {
        ConcurrencyBuilder::new(ConcurrencyConfig::new(max_in_flight))
    }
}

impl<M: Default> ConcurrencyBuilder<M> {
    pub(crate) fn new(config: ConcurrencyConfig) -> Self {
        let policy = Settings::new(LayerKind::ConcurrencyLimit, config, Extra::default());
        Self(Parts { policy, mode: M::default(), hook: (), on_reject: DefaultReject })
    }
}

impl<M, R> ConcurrencyBuilder<M, R> {
    /// Checks the settings and creates the state that every clone and service will share.
    pub fn build(self) -> Result<ConcurrencyLimitLayer<M, R>, ConfigError>
    where
        M: Mode,
    {
        let parts = self.0.build(Limiter::new)?.map_policy(ShardedArc::new);
        Ok(ConcurrencyLimitLayer(ShardedArc::new(parts)))
    }

    shared_settings!(ConcurrencyBuilder<M>, ConcurrencyConfig);

    /// Finds the limit by itself, and shares it fairly among keys. `max_in_flight` is then the most
    /// that it may be, for all keys together.
    pub fn adaptive(mut self) -> Self {
        self.0.policy.config.adaptive = true;
        self
    }

    /// Rejects a call that finds no slot within this time.
    ///
    /// The default is zero on `inbound`, and no limit elsewhere. An adaptive limit chooses the wait
    /// by itself, up to this.
    pub fn max_wait(mut self, max_wait: Duration) -> Self {
        self.0.policy.config.max_wait = Some(max_wait);
        self
    }

    /// Bounds the calls that wait. The default is 100,000.
    pub fn max_waiters(mut self, max_waiters: usize) -> Self {
        self.0.policy.config.max_waiters = max_waiters;
        self
    }

    /// Bounds the keys that have calls in flight under a fixed limit. Calls with further keys are
    /// rejected. The default is 1,000,000.
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.0.policy.config.max_keys = max_keys;
        self
    }

    /// Rejects and delays nothing, and reports what a fixed limit would have rejected at once.
    pub fn observe_only(mut self) -> Self {
        self.0.policy.config.observe_only = true;
        self
    }
}

// The HTTP modes have a `key` and a `priority` of their own, so these cannot be generic over the mode.
macro_rules! takes_hooks {
    ($([$($parameter:ident),*] $mode:ty, $key:ty, $priority:ty;)*) => {$(
        impl<R, $($parameter),*> ConcurrencyBuilder<$mode, R> {
            /// Gives each key its own slots or, under an adaptive limit, its fair share.
            pub fn key<F: Fn(&Req) -> T, Req, T: Hash>(self, key: F) -> ConcurrencyBuilder<Keyed<F, $priority>, R> {
                self.key_with(key)
            }

            /// [`key`](Self::key), for a type of your own that implements [`KeyOf`](crate::KeyOf).
            pub fn key_with<H>(self, key: H) -> ConcurrencyBuilder<Keyed<H, $priority>, R> {
                ConcurrencyBuilder(self.0.map_mode(|mode| mode.with_key(key)))
            }

            /// Says which requests get a free slot first.
            pub fn priority<F: Fn(&Req) -> Priority, Req>(self, hook: F) -> ConcurrencyBuilder<Keyed<$key, F>, R> {
                self.priority_with(hook)
            }

            /// [`priority`](Self::priority), for a type of your own that implements
            /// [`PriorityOf`](crate::PriorityOf).
            pub fn priority_with<H>(self, hook: H) -> ConcurrencyBuilder<Keyed<$key, H>, R> {
                ConcurrencyBuilder(self.0.map_mode(|mode| mode.with_priority(hook)))
            }
        }
    )*};
}

takes_hooks! {
    [] Plain, (), ();
    [K, P] Keyed<K, P>, K, P;
}

/// The same builder, for the limit of one rule. Rejections, events and metrics name the rule.
pub fn for_rule<M, R>(
    mut builder: ConcurrencyBuilder<M, R>,
    rule: &str,
) -> ConcurrencyBuilder<M, R> {
    builder.0.policy.reporter.set_rule(rule);
    builder
}
