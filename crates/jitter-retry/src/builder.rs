use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use tower_weir_core::report::Reporter;
use tower_weir_core::{
    ConfigError, Custom, Event, LayerKind, Listener, Plain, Rate, Rejection, Standard,
};

use crate::state::{State, TypedHooks};
use crate::{Jitter, JitterRetryLayer, RetryConfig};

/// Sets up a [`JitterRetryLayer`].
#[derive(Clone, Debug)]
#[must_use = "call `build` to get the layer"]
pub struct RetryBuilder<M = Plain, P = Standard, R = Standard> {
    pub(crate) settings: Settings,
    policy: P,
    answer: R,
    mode: PhantomData<fn() -> M>,
}

/// The part of a builder that has no type parameter.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) config: RetryConfig,
    pub(crate) reporter: Reporter,
    #[cfg(feature = "http")]
    pub(crate) hooks: crate::outbound::Hooks,
}

impl<M> RetryBuilder<M> {
    pub(crate) fn new() -> Self {
        let settings = Settings {
            config: RetryConfig::default(),
            reporter: Reporter::new(LayerKind::JitterRetry),
            #[cfg(feature = "http")]
            hooks: crate::outbound::Hooks::default(),
        };
        Self { settings, policy: Standard, answer: Standard, mode: PhantomData }
    }
}

impl<R> RetryBuilder<Plain, Standard, R> {
    /// Retries the results that `predicate` picks, successes included, instead of every error.
    pub fn retry_if<F, Res, E>(self, predicate: F) -> RetryBuilder<Plain, Custom<F>, R>
    where
        F: Fn(&Result<Res, E>) -> bool,
    {
        self.retry_if_with(predicate)
    }

    /// [`retry_if`](Self::retry_if) for a type that implements [`RetryIf`](crate::RetryIf).
    pub fn retry_if_with<H>(self, predicate: H) -> RetryBuilder<Plain, Custom<H>, R> {
        self.with_policy(Custom(predicate))
    }
}

impl<M, P, R> RetryBuilder<M, P, R> {
    /// Makes at most this many attempts at a call, counting the first.
    ///
    /// The default is 3. The default alone also lets a call outlast up to 16 refusals that an
    /// `outbound` limiter beneath has slowed down for, so that a batch survives while the limiter
    /// looks for a limit that it was not told.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.settings.config.attempts = Some(attempts);
        self
    }

    /// The ceiling of the first sleep, which doubles up to `cap`. The default is 100 ms and 10 s.
    pub fn backoff(mut self, base: Duration, cap: Duration) -> Self {
        self.settings.config.backoff_base = base;
        self.settings.config.backoff_cap = cap;
        self
    }

    /// How a sleep is drawn. The default is [`Jitter::Full`].
    pub fn jitter(mut self, jitter: Jitter) -> Self {
        self.settings.config.jitter = jitter;
        self
    }

    /// Allows `ratio` retries for each call, and `floor` on top. The default is 0.2, and 10 in
    /// 10 s.
    ///
    /// What the last 1,000 calls earned can be saved up. First attempts need no budget, and a call
    /// that finds it spent ends with its own result.
    pub fn budget(mut self, ratio: f64, floor: Rate) -> Self {
        let config = &mut self.settings.config;
        (config.budget, config.budget_ratio, config.budget_floor) = (true, ratio, floor);
        self
    }

    /// Lets every call use all its attempts, which multiplies the load on a failing backend.
    pub fn no_budget(mut self) -> Self {
        self.settings.config.budget = false;
        self
    }

    /// Limits each call, with all its attempts and sleeps, to this long.
    ///
    /// A retry that could not start in time is not made, and the caller gets the last result at
    /// once. An attempt that is still under way is dropped, and the caller gets a [`Rejection`]
    /// for [`Reason::DeadlineExceeded`](crate::Reason::DeadlineExceeded).
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.settings.config.deadline = Some(deadline);
        self
    }

    /// Makes the sleeps repeatable, for tests. Processes that share a seed retry in step.
    pub fn seed(mut self, seed: u64) -> Self {
        self.settings.config.seed = Some(seed);
        self
    }

    /// Replaces every plain setting.
    pub fn config(mut self, config: RetryConfig) -> Self {
        self.settings.config = config;
        self
    }

    /// Names the layer in events, rejections, logs and metrics.
    pub fn name(mut self, name: impl Into<Arc<str>>) -> Self {
        self.settings.reporter.set_name(name);
        self
    }

    /// Calls `listener` for each retry, and for each call that is given up.
    pub fn on_event(self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.listener(listener)
    }

    /// [`on_event`](Self::on_event) for a type that implements [`Listener`].
    pub fn listener(mut self, listener: impl Listener) -> Self {
        self.settings.reporter.add_listener(listener);
        self
    }

    /// Turns a passed deadline, or a refusal by a layer beneath, into the service's own result.
    /// The layer then keeps the inner error type.
    pub fn on_reject<F, Res, E>(self, hook: F) -> RetryBuilder<M, P, Custom<F>>
    where
        F: Fn(Rejection) -> Result<Res, E>,
    {
        self.on_reject_with(hook)
    }

    /// [`on_reject`](Self::on_reject) for a type that implements [`OnReject`](crate::OnReject).
    pub fn on_reject_with<H>(self, hook: H) -> RetryBuilder<M, P, Custom<H>> {
        let Self { settings, policy, mode, .. } = self;
        RetryBuilder { settings, policy, answer: Custom(hook), mode }
    }

    /// Makes the layer, and the state that all its services share.
    ///
    /// # Errors
    ///
    /// If a setting cannot work, such as zero attempts or a base above the cap.
    pub fn build(self) -> Result<JitterRetryLayer<M, P, R>, ConfigError> {
        let Self { settings, policy, answer, mode } = self;
        let state = Arc::new(State::new(settings)?);
        Ok(JitterRetryLayer { state, hooks: Arc::new(TypedHooks { policy, answer }), mode })
    }

    pub(crate) fn with_policy<Q>(self, policy: Q) -> RetryBuilder<M, Q, R> {
        let Self { settings, answer, mode, .. } = self;
        RetryBuilder { settings, policy, answer, mode }
    }
}
