use std::collections::BTreeMap;
use std::fmt;
use std::hash::Hash;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use tower_weir_core::report::Reporter;
use tower_weir_core::striped::Striped;
use tower_weir_core::{
    Backpressure, ConfigError, Custom, Event, Listener, Plain, Rejection, Standard,
};

use crate::layer::{Family, LimiterLayer, Shared};
use crate::limiter::Blueprint;
use crate::meter::Recipe;
use crate::mode::Mode;
use crate::remote::Remote;
use crate::store::Store;
use crate::{Keyed, Limit, LimiterConfig, UnitCost};

/// Builds a `RateLimitLayer` or a `BurstBucketLayer`, which is `L`. Setters never fail;
/// [`build`](Self::build) checks everything.
#[must_use]
pub struct LimiterBuilder<L, M = Plain, C = UnitCost, R = Standard> {
    pub(crate) plan: Blueprint,
    mode: M,
    cost: C,
    answer: R,
    layer: PhantomData<fn() -> L>,
}

impl<L: Family, M> LimiterBuilder<L, M> {
    /// `own` is the algorithm of the layer's own limit, and `further` that of limits which only
    /// `config` names.
    #[doc(hidden)]
    pub fn new(mode: M, config: LimiterConfig, own: Recipe, further: Recipe) -> Self {
        let plan = Blueprint {
            config,
            reporter: Reporter::new(L::KIND),
            own,
            further,
            limits: BTreeMap::new(),
            remote: None,
            mistake: None,
            #[cfg(feature = "http")]
            http: crate::http::Hooks::default(),
        };
        Self { plan, mode, cost: UnitCost, answer: Standard, layer: PhantomData }
    }
}

impl<L, M, C, R> LimiterBuilder<L, M, C, R> {
    /// Checks the settings and creates the state that every clone and service will share.
    pub fn build(self) -> Result<L::Layer<M, C, R>, ConfigError>
    where
        L: Family,
        M: Mode,
    {
        self.build_bare().map(L::wrap)
    }

    /// Builds what both limiter layers are made of, for a stack that takes either.
    #[doc(hidden)]
    pub fn build_bare(self) -> Result<LimiterLayer<M, C, R>, ConfigError>
    where
        M: Mode,
    {
        let Self { plan, mode, cost, answer, .. } = self;
        let limiter = Arc::new(plan.assemble(M::ENTRY)?);
        Ok(LimiterLayer(Striped::new(Shared { limiter, mode, cost, answer })))
    }

    /// The same builder, in a type that does not say which of the two layers it is for.
    #[doc(hidden)]
    pub fn of_either_kind(self) -> LimiterBuilder<(), M, C, R> {
        let Self { plan, mode, cost, answer, .. } = self;
        LimiterBuilder { plan, mode, cost, answer, layer: PhantomData }
    }

    /// Replaces every plain setting, and keeps the hooks.
    pub fn config(mut self, config: LimiterConfig) -> Self {
        self.plan.config = config;
        self
    }

    /// Names the layer in rejections, events, logs, metrics and the IETF quota headers.
    pub fn name(mut self, name: impl Into<Arc<str>>) -> Self {
        self.plan.reporter.set_name(name);
        self
    }

    /// Refuses a call that cannot leave within this time, at once if that is known at once.
    ///
    /// The default is zero on `inbound`, and no limit elsewhere.
    pub fn max_wait(mut self, max_wait: Duration) -> Self {
        self.plan.config.max_wait = Some(max_wait);
        self
    }

    /// Refuses a call that would have to wait while this many do. The default is 100,000.
    pub fn max_waiters(mut self, max_waiters: usize) -> Self {
        self.plan.config.max_waiters = max_waiters;
        self
    }

    /// Bounds the keys that each limit and tier holds. The default is 1,000,000.
    ///
    /// A full table drops refilled keys, then those that have used least, and never one that has
    /// used more than the newcomer.
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.plan.config.max_keys = max_keys;
        self
    }

    /// Refuses new keys while the table is full, instead of dropping old ones.
    pub fn refuse_new_keys(mut self) -> Self {
        self.plan.config.refuse_new_keys = true;
        self
    }

    /// Refuses and delays nothing, and reports what it would have refused.
    pub fn observe_only(mut self) -> Self {
        self.plan.config.observe_only = true;
        self
    }

    /// Adds a limit. A call is charged to all of them or, if any refuses it, to none.
    pub fn and(mut self, name: &str, limit: Limit) -> Self {
        if self.plan.config.and.insert(name.to_owned(), limit.config).is_some() {
            self.plan.mistake.get_or_insert(ConfigError::new("and", name, "a name used only once"));
        }
        self.plan.limits.insert(name.to_owned(), limit.hooks);
        self
    }

    /// Keeps usage in `store`, so that every process which gives the same `name` shares one quota.
    pub fn shared(mut self, store: impl Store, name: impl Into<String>) -> Self {
        self.plan.remote = Some(Remote::new(Arc::new(store), name.into()));
        self
    }

    /// Calls `listener` for every event, after those added before it.
    pub fn on_event(self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.listener(listener)
    }

    /// [`on_event`](Self::on_event), for a struct of yours.
    pub fn listener(mut self, listener: impl Listener) -> Self {
        self.plan.reporter.add_listener(listener);
        self
    }

    /// Turns a refusal into the service's own result. The layer then keeps the inner error type.
    ///
    /// Other layers cannot tell that result from a real one, so use this on the outermost.
    pub fn on_reject<F, Res, E>(self, hook: F) -> LimiterBuilder<L, M, C, Custom<F>>
    where
        F: Fn(Rejection) -> Result<Res, E>,
    {
        self.on_reject_with(hook)
    }

    /// [`on_reject`](Self::on_reject), for a struct of yours that is `OnReject`.
    pub fn on_reject_with<H>(self, hook: H) -> LimiterBuilder<L, M, C, Custom<H>> {
        self.answer(Custom(hook))
    }

    pub(crate) fn answer<A>(self, answer: A) -> LimiterBuilder<L, M, C, A> {
        let Self { plan, mode, cost, layer, .. } = self;
        LimiterBuilder { plan, mode, cost, answer, layer }
    }

    fn mode<N>(self, mode: N) -> LimiterBuilder<L, N, C, R> {
        let Self { plan, cost, answer, layer, .. } = self;
        LimiterBuilder { plan, mode, cost, answer, layer }
    }
}

impl<L, M: crate::mode::Queues, C, R> LimiterBuilder<L, M, C, R> {
    /// Charges each request what `cost` says, instead of one.
    ///
    /// A cost above the burst, or above the rate's count where there is no burst, is refused.
    pub fn cost<F: Fn(&Req) -> u32, Req>(self, cost: F) -> LimiterBuilder<L, M, F, R> {
        self.cost_with(cost)
    }

    /// [`cost`](Self::cost), for a struct of yours that is [`Cost`](crate::Cost).
    pub fn cost_with<H>(self, cost: H) -> LimiterBuilder<L, M, H, R> {
        let Self { plan, mode, answer, layer, .. } = self;
        LimiterBuilder { plan, mode, cost, answer, layer }
    }
}

impl<L, C, R> LimiterBuilder<L, Plain, C, R> {
    /// Gives each key its own quota and its own line.
    pub fn key<F: Fn(&Req) -> K, Req, K: Hash>(self, key: F) -> LimiterBuilder<L, Keyed<F>, C, R> {
        self.key_with(key)
    }

    /// [`key`](Self::key), for a struct of yours that is [`KeyOf`](crate::KeyOf).
    pub fn key_with<H>(self, key: H) -> LimiterBuilder<L, Keyed<H>, C, R> {
        self.mode(Keyed(key))
    }
}

impl<L, R> LimiterBuilder<L, Plain, UnitCost, R> {
    /// Waits in `poll_ready` instead of in the call's future, as tower's own limiter does.
    ///
    /// `LoadShed` and `Balance` then steer around the service, which need not be `Clone`. The
    /// request is not known at that point, so there can be no key and no cost.
    pub fn backpressure(self) -> LimiterBuilder<L, Backpressure, UnitCost, R> {
        self.mode(Backpressure)
    }
}

impl<L, M: Clone, C: Clone, R: Clone> Clone for LimiterBuilder<L, M, C, R> {
    fn clone(&self) -> Self {
        let (mode, cost, answer) = (self.mode.clone(), self.cost.clone(), self.answer.clone());
        Self { plan: self.plan.clone(), mode, cost, answer, layer: PhantomData }
    }
}

impl<L, M, C, R> fmt::Debug for LimiterBuilder<L, M, C, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LimiterBuilder").field("config", &self.plan.config).finish_non_exhaustive()
    }
}
