use std::collections::BTreeMap;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use tower_weir_core::internal::{
    KeyType, Mode, Parts, Settings, ShardedArc, TakesHooks, shared_settings,
};
use tower_weir_core::{
    Backpressure, ConfigError, DefaultReject, Keyed, LayerKind, Plain, Priority, Rate,
};

use crate::build::{Extra, build};
use crate::layer::{Family, LimiterLayer, Queues};
use crate::meter::Factory;
use crate::remote::Remote;
use crate::store::Store;
use crate::{BanConfig, Calendar, Limit, LimiterConfig, UnitCost};

/// Builds a `RateLimitLayer` or a `BurstBucketLayer`, which is `L`. Setters never fail;
/// [`build`](Self::build) checks everything.
///
/// ```
/// # use std::time::{Duration, SystemTime};
/// # use tower_weir_burst_bucket::{BurstBucketLayer, Priority, Rate};
/// struct Job { tenant: u64, rows: u32, urgent: bool }
///
/// let limit = BurstBucketLayer::builder(Rate::per_second(100), 500)
///     .key(|job: &Job| job.tenant)
///     .cost(|job: &Job| job.rows)
///     .priority(|job: &Job| if job.urgent { Priority::High } else { Priority::Normal })
///     .max_wait(Duration::from_secs(2))
///     .build()?;
/// # Ok::<(), tower_weir_burst_bucket::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct LimiterBuilder<L, M = Plain, C = UnitCost, R = DefaultReject>(
    pub(crate) Parts<Settings<LimiterConfig, Extra>, M, C, R>,
    pub(crate) PhantomData<fn() -> L>,
);

/// A builder whose own limit runs the algorithm `own`. Limits that only `config` names run `further`.
pub fn builder<L, M: Default>(
    kind: LayerKind,
    config: LimiterConfig,
    own: Factory,
    further: Factory,
) -> LimiterBuilder<L, M> {
    let extra = Extra {
        own,
        further,
        limits: BTreeMap::new(),
        remote: None,
        rate_by: None,
        key_type: None,
        wall_clock: None,
        mistake: None,
    };
    let policy = Settings::new(kind, config, extra);
    LimiterBuilder(
        Parts { policy, mode: M::default(), hook: UnitCost, on_reject: DefaultReject },
        PhantomData,
    )
}

/// The same builder, for a stack that takes either limiter. It builds a bare [`LimiterLayer`].
pub fn erase<L, M, C, R>(builder: LimiterBuilder<L, M, C, R>) -> LimiterBuilder<(), M, C, R> {
    LimiterBuilder(builder.0, PhantomData)
}

/// The same builder, for the limiter of one rule. Rejections, events and metrics name the rule.
pub fn for_rule<L, M, C, R>(
    mut builder: LimiterBuilder<L, M, C, R>,
    rule: &str,
) -> LimiterBuilder<L, M, C, R> {
    builder.0.policy.reporter.set_rule(rule);
    builder
}

impl<L, M, C, R> LimiterBuilder<L, M, C, R> {
    /// Checks the settings and creates the state that every clone and service will share.
    pub fn build(self) -> Result<L::Layer<M, C, R>, ConfigError>
    where
        L: Family,
        M: Mode,
    {
        let parts = self.0.build(build)?.map_policy(Arc::new);
        Ok(L::wrap(LimiterLayer(ShardedArc::new(parts))))
    }

    shared_settings!(LimiterBuilder<L, M, C>, LimiterConfig, PhantomData);

    /// Rejects a call that cannot leave within this time, at once if that is known at once.
    ///
    /// The default is zero on `inbound`, and no limit elsewhere.
    pub fn max_wait(mut self, max_wait: Duration) -> Self {
        self.0.policy.config.max_wait = Some(max_wait);
        self
    }

    /// Bounds the calls that wait. The default is 100,000.
    ///
    /// In a full queue, a call takes the place of the newest call of a key that has more waiting
    /// than its own, or as many and a lower priority. If there is none, it is rejected.
    pub fn max_waiters(mut self, max_waiters: usize) -> Self {
        self.0.policy.config.max_waiters = max_waiters;
        self
    }

    /// Bounds the keys that each limit and tier holds. The default is 1,000,000.
    ///
    /// A full table drops refilled keys, then those that have used least. Keys that have been
    /// rejected go last, and the newest quarter stays, so that new keys are limited too.
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.0.policy.config.max_keys = max_keys;
        self
    }

    /// Rejects new keys while the table is full, instead of dropping old ones.
    pub fn refuse_new_keys(mut self) -> Self {
        self.0.policy.config.refuse_new_keys = true;
        self
    }

    /// Rejects and delays nothing, and reports what it would have rejected.
    pub fn observe_only(mut self) -> Self {
        self.0.policy.config.observe_only = true;
        self
    }

    /// Adds a limit. A call is charged to all of them or, if any rejects it, to none.
    pub fn and(mut self, name: &str, limit: Limit) -> Self {
        let Settings { config, extra, .. } = &mut self.0.policy;
        if config.and.insert(name.to_owned(), limit.config).is_some() {
            extra.mistake.get_or_insert(ConfigError::new("and", name, "a name used only once"));
        }
        extra.limits.insert(name.to_owned(), limit.hooks);
        self
    }

    /// Makes the layer's own daily or monthly rate start afresh by `calendar`, instead of sliding.
    /// Calls are then not spaced. It needs the feature `calendar`.
    pub fn calendar(mut self, calendar: Calendar) -> Self {
        self.0.policy.config.calendar = Some(calendar);
        self
    }

    /// Has calendar quotas take `now` for the time at which the layer is built, for tests. From then
    /// on they follow tokio's clock, so a paused test can sleep across the end of a month.
    pub fn wall_clock(mut self, now: SystemTime) -> Self {
        self.0.policy.extra.wall_clock = Some(now);
        self
    }

    /// Locks a key out for `duration` once it has been rejected as often as `after` says.
    ///
    /// The period runs from the key's first rejection. Only limits that count by the layer's key lead
    /// to a ban, so nobody is locked out because a global limit is spent.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_weir_burst_bucket::{BurstBucketLayer, Rate};
    /// let limit = BurstBucketLayer::inbound(Rate::per_second(10), 20)
    ///     .per_ip()
    ///     .ban(Rate::per_minute(100), Duration::from_secs(3_600))
    ///     .build()?;
    /// # Ok::<(), tower_weir_burst_bucket::ConfigError>(())
    /// ```
    pub fn ban(mut self, after: Rate, duration: Duration) -> Self {
        self.0.policy.config.ban = Some(BanConfig { after, duration });
        self
    }

    /// Keeps usage in `store`, so that every process which gives the same `name` shares one quota.
    pub fn shared(mut self, store: impl Store, name: impl Into<String>) -> Self {
        self.0.policy.extra.remote = Some(Remote::new(Arc::new(store), name.into()));
        self
    }
}

impl<L, M: Queues, C, R> LimiterBuilder<L, M, C, R> {
    /// Charges each request what `cost` says, instead of one.
    ///
    /// A cost above the burst, or above the rate's count where there is no burst, is rejected.
    pub fn cost<F: Fn(&Req) -> u32, Req>(self, cost: F) -> LimiterBuilder<L, M, F, R> {
        self.cost_with(cost)
    }

    /// [`cost`](Self::cost), for a type of your own that implements [`Cost`](crate::Cost).
    pub fn cost_with<H>(self, cost: H) -> LimiterBuilder<L, M, H, R> {
        LimiterBuilder(self.0.with_hook(cost), PhantomData)
    }
}

// The HTTP modes have a `key` and a `priority` of their own, so these cannot be generic over the mode.
macro_rules! takes_hooks {
    ($([$($parameter:ident),*] $mode:ty, $key:ty, $priority:ty;)*) => {$(
        impl<L, C, R, $($parameter),*> LimiterBuilder<L, $mode, C, R> {
            /// Gives each key its own quota. A key at its limit holds up no other.
            pub fn key<F, Req, T>(self, key: F) -> LimiterBuilder<L, Keyed<F, $priority>, C, R>
            where
                F: Fn(&Req) -> T,
                T: Hash,
            {
                let mut builder = self.key_with(key);
                builder.0.policy.extra.key_type = KeyType::of::<T>();
                builder
            }

            /// [`key`](Self::key), for a type of your own that implements [`KeyOf`](crate::KeyOf).
            pub fn key_with<H>(mut self, key: H) -> LimiterBuilder<L, Keyed<H, $priority>, C, R> {
                self.0.policy.extra.key_type = None;
                LimiterBuilder(self.0.map_mode(|mode| mode.with_key(key)), PhantomData)
            }

            /// Gives each request its [`Priority`], in this queue and in those of the layers beneath.
            pub fn priority<F, Req>(self, priority: F) -> LimiterBuilder<L, Keyed<$key, F>, C, R>
            where
                F: Fn(&Req) -> Priority,
            {
                self.priority_with(priority)
            }

            /// [`priority`](Self::priority), for a type of your own that implements
            /// [`PriorityOf`](crate::PriorityOf).
            pub fn priority_with<H>(self, priority: H) -> LimiterBuilder<L, Keyed<$key, H>, C, R> {
                LimiterBuilder(self.0.map_mode(|mode| mode.with_priority(priority)), PhantomData)
            }
        }
    )*};
}

takes_hooks! {
    [] Plain, (), ();
    [K, P] Keyed<K, P>, K, P;
}

impl<L, R> LimiterBuilder<L, Plain, UnitCost, R> {
    /// Waits in `poll_ready` instead of in the call's future, as tower's own limiter does.
    ///
    /// `LoadShed` and `Balance` then steer around the service, which need not be `Clone`. The
    /// request is not known at that point, so there can be no key, cost or priority.
    pub fn backpressure(self) -> LimiterBuilder<L, Backpressure, UnitCost, R> {
        LimiterBuilder(self.0.map_mode(|_| Backpressure), PhantomData)
    }
}
