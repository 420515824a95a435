use std::sync::Arc;
use std::time::Duration;

use tower_weir_core::internal::{Mode, ModeSettings, Parts, Role, Settings, shared_settings};
use tower_weir_core::{ConfigError, Custom, DefaultReject, LayerKind, Plain, Rate};

use crate::retry::Retry;
use crate::{DefaultRetry, Jitter, JitterRetryLayer, RetryConfig};

/// Sets up a [`JitterRetryLayer`].
///
/// ```
/// # use std::time::Duration;
/// # use tower_weir_jitter_retry::JitterRetryLayer;
/// let retry = JitterRetryLayer::builder().attempts(5).deadline(Duration::from_secs(10)).build()?;
/// # Ok::<(), tower_weir_jitter_retry::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct RetryBuilder<M = Plain, P = DefaultRetry, R = DefaultReject>(
    pub(crate) Parts<Settings<RetryConfig, WaitUpTo>, M, P, R>,
);

type WaitUpTo = Option<Duration>;

impl JitterRetryLayer {
    /// For any async function, or any service whose request is `Clone`. It retries every error.
    pub fn builder() -> RetryBuilder {
        RetryBuilder::new(Plain)
    }
}

impl<M> RetryBuilder<M> {
    pub(crate) fn new(mode: M) -> Self {
        let policy = Settings::new(LayerKind::JitterRetry, RetryConfig::default(), None);
        Self(Parts { policy, mode, hook: DefaultRetry, on_reject: DefaultReject })
    }
}

impl<R> RetryBuilder<Plain, DefaultRetry, R> {
    /// Retries the results that `predicate` picks, successes included, instead of every error.
    pub fn retry_if<F, Res, E>(self, predicate: F) -> RetryBuilder<Plain, Custom<F>, R>
    where
        F: Fn(&Result<Res, E>) -> bool,
    {
        self.retry_if_with(predicate)
    }

    /// [`retry_if`](Self::retry_if) for a type that implements [`RetryIf`](crate::RetryIf).
    pub fn retry_if_with<H>(self, predicate: H) -> RetryBuilder<Plain, Custom<H>, R> {
        RetryBuilder(self.0.with_hook(Custom(predicate)))
    }
}

impl<M, P, R> RetryBuilder<M, P, R> {
    /// Makes at most this many attempts at a call, counting the first.
    ///
    /// The default is 3. When a server answers 429, an `outbound` limiter beneath slows down and the
    /// call is retried. Unless you set this, up to 16 of those retries are not counted.
    pub fn attempts(mut self, attempts: u32) -> Self {
        self.0.policy.config.attempts = Some(attempts);
        self
    }

    /// The ceiling of the first sleep, which doubles up to `cap`. The default is 100 ms and 10 s.
    pub fn backoff(mut self, base: Duration, cap: Duration) -> Self {
        self.0.policy.config.backoff_base = base;
        self.0.policy.config.backoff_cap = cap;
        self
    }

    /// How a sleep is drawn. The default is [`Jitter::Full`].
    pub fn jitter(mut self, jitter: Jitter) -> Self {
        self.0.policy.config.jitter = jitter;
        self
    }

    /// Allows `ratio` retries for each call, and `floor` on top. The default is 0.2, and 10 in
    /// 10 s.
    ///
    /// What the last 1,000 calls earned can be saved up. First attempts need no budget, and a call
    /// that finds it spent ends with its own result.
    pub fn budget(mut self, ratio: f64, floor: Rate) -> Self {
        let config = &mut self.0.policy.config;
        (config.budget, config.budget_ratio, config.budget_floor) = (true, ratio, floor);
        self
    }

    /// Lets every call use all its attempts, which multiplies the load on a failing backend.
    pub fn no_budget(mut self) -> Self {
        self.0.policy.config.budget = false;
        self
    }

    /// Limits each call, with all its attempts and sleeps, to this long.
    ///
    /// A retry that could not start in time is not made, and the caller gets the last result at
    /// once. An attempt that is still under way is dropped, and the caller gets a [`Rejection`](crate::Rejection)
    /// for [`Reason::DeadlineExceeded`](crate::Reason::DeadlineExceeded).
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.0.policy.config.deadline = Some(deadline);
        self
    }

    /// Makes a call wait rather than fail, until it is this old: for its turn in a limiter beneath,
    /// for a stated wait or reset, and for an open circuit.
    ///
    /// Until then its retries need no budget. Unless you set [`attempts`](Self::attempts), those
    /// after throttling, overload or a failure to connect are not counted. Unlike a
    /// [`deadline`](Self::deadline), it never cuts off an attempt. What is not safe to repeat still
    /// is not.
    pub fn wait_up_to(mut self, longest: Duration) -> Self {
        self.0.policy.extra = Some(longest);
        self
    }

    /// Makes the sleeps repeatable, for tests. Processes that share a seed retry in step.
    pub fn seed(mut self, seed: u64) -> Self {
        self.0.policy.config.seed = Some(seed);
        self
    }

    shared_settings!(RetryBuilder<M, P>, RetryConfig);

    /// Makes the layer, and the state that all its services share.
    ///
    /// # Errors
    ///
    /// If a setting cannot work, such as zero attempts or a base above the cap.
    pub fn build(self) -> Result<JitterRetryLayer<M, P, R>, ConfigError>
    where
        M: Mode,
    {
        let parts = self.0.build(|Settings { config, reporter, key, extra }, mode| {
            // A file may set every field, and those that are for `outbound` have no effect elsewhere.
            let in_config = config.key.as_ref().filter(|_| M::ROLE == Role::Outbound);
            let key = M::resolve_key(key.as_ref(), in_config)?;
            mode.configure(ModeSettings { key: key.as_ref(), ..ModeSettings::default() })?;
            Retry::new(config, extra, reporter).map(Arc::new)
        });
        Ok(JitterRetryLayer(Arc::new(parts?)))
    }
}
