use std::sync::Arc;
use std::time::Duration;

use tower_weir_core::internal::{Mode, Parts, Settings, ShardedArc, shared_settings};
use tower_weir_core::{Backpressure, ConfigError, DefaultReject, LayerKind, Plain};

use crate::breaker::Breaker;
use crate::{BreakerConfig, CircuitBreakerLayer, EveryError, OnError, Verdict};

/// The settings of a [`CircuitBreakerLayer`]. [`build`](Self::build) checks them.
///
/// ```
/// # use std::time::Duration;
/// # use tower_weir_circuit_breaker::CircuitBreakerLayer;
/// let breaker = CircuitBreakerLayer::builder()
///     .consecutive_failures(5)
///     .open_for(Duration::from_secs(30))
///     .build()?;
/// # Ok::<(), tower_weir_circuit_breaker::ConfigError>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct BreakerBuilder<M = Plain, C = EveryError, R = DefaultReject>(
    pub(crate) Parts<Settings<BreakerConfig>, M, C, R>,
);

impl CircuitBreakerLayer {
    /// A breaker for any service or async function, with one circuit. Every error is a failure.
    pub fn builder() -> BreakerBuilder {
        BreakerBuilder::new(Plain)
    }
}

impl<M> BreakerBuilder<M> {
    pub(crate) fn new(mode: M) -> Self {
        let policy = Settings::new(LayerKind::CircuitBreaker, BreakerConfig::default(), ());
        Self(Parts { policy, mode, hook: EveryError, on_reject: DefaultReject })
    }
}

impl<M, C, R> BreakerBuilder<M, C, R> {
    /// Trips when a call fails and at least this share of the calls in the window have failed.
    ///
    /// Without this or [`consecutive_failures`](Self::consecutive_failures), the breaker trips only
    /// when nearly everything fails. A ratio also refuses the calls that would have succeeded.
    pub fn failure_ratio(mut self, ratio: f64) -> Self {
        self.0.policy.config.failure_ratio = Some(ratio);
        self
    }

    /// How many calls the window must hold before the breaker can trip on it. Default: 10.
    pub fn min_calls(mut self, calls: u32) -> Self {
        self.0.policy.config.min_calls = calls;
        self
    }

    /// How long a call is remembered; it may be forgotten up to 1/16 sooner. Default: 10 s.
    pub fn window(mut self, window: Duration) -> Self {
        self.0.policy.config.window = window;
        self
    }

    /// Trips at this many failures in a row, whatever the window holds.
    ///
    /// If you set a failure ratio too, either trips the breaker.
    pub fn consecutive_failures(mut self, failures: u32) -> Self {
        self.0.policy.config.consecutive_failures = Some(failures);
        self
    }

    /// Also trips when [`slow_ratio`](Self::slow_ratio) of the calls in the window took at least
    /// this long, and fails a probe that does. By default a slow success is a success.
    pub fn slow_after(mut self, limit: Duration) -> Self {
        self.0.policy.config.slow_after = Some(limit);
        self
    }

    /// The share of slow calls that trips the breaker. Default: 0.5.
    pub fn slow_ratio(mut self, ratio: f64) -> Self {
        self.0.policy.config.slow_ratio = ratio;
        self
    }

    /// A call that is dropped after the backend has had it this long is a failure; one dropped
    /// sooner is not counted. That is how the breaker sees an outer timeout, so keep it below that.
    ///
    /// Default: [`slow_after`](Self::slow_after), or else 0.9 s or twice the slowest recent success,
    /// whichever is longer. On `inbound`, where any client could otherwise trip the breaker, a
    /// dropped call counts only if you set this.
    pub fn hung_after(mut self, limit: Duration) -> Self {
        self.0.policy.config.hung_after = Some(limit);
        self
    }

    /// How long the breaker stays open before it admits probes. Default: 5 s.
    pub fn open_for(mut self, period: Duration) -> Self {
        self.0.policy.config.open_for = period;
        self
    }

    /// Doubles the open period each time that the probes fail, up to `cap`. Closing resets it.
    pub fn max_open_for(mut self, cap: Duration) -> Self {
        self.0.policy.config.max_open_for = Some(cap);
        self
    }

    /// Shortens each open period by a random share of up to `ratio`, so that replicas which
    /// tripped together do not probe together. Default: 0.
    pub fn open_jitter(mut self, ratio: f64) -> Self {
        self.0.policy.config.open_jitter = ratio;
        self
    }

    /// How many calls the breaker admits while half-open. Default: 5.
    pub fn probes(mut self, probes: u32) -> Self {
        self.0.policy.config.probes = probes;
        self
    }

    /// The share of the probes that must succeed. The breaker closes or reopens as soon as the
    /// rest could make no difference. Default: 1, so that one failure reopens it.
    ///
    /// While this is 1 and no trip rule is set, the breaker closes unless every probe fails.
    pub fn probe_ratio(mut self, ratio: f64) -> Self {
        self.0.policy.config.probe_ratio = ratio;
        self
    }

    /// When every slot is taken and the newest probe is this old, the unanswered probes lose their
    /// slots to later calls. They are not cancelled, and their answers still count. Default: 10 s.
    pub fn probe_timeout(mut self, limit: Duration) -> Self {
        self.0.policy.config.probe_timeout = limit;
        self
    }

    /// Reports each call that it would reject, and lets it pass uncounted.
    pub fn observe_only(mut self) -> Self {
        self.0.policy.config.observe_only = true;
        self
    }

    /// Decides which errors are failures, in place of "all", whatever the type of a success.
    pub fn classify_error<F: Fn(&E) -> Verdict, E>(
        self,
        classify: F,
    ) -> BreakerBuilder<M, OnError<F>, R> {
        BreakerBuilder(self.0.with_hook(OnError(classify)))
    }

    shared_settings!(BreakerBuilder<M, C>, BreakerConfig);

    /// Checks the settings and creates the breaker's state.
    pub fn build(self) -> Result<CircuitBreakerLayer<M, C, R>, ConfigError>
    where
        M: Mode,
    {
        Ok(CircuitBreakerLayer(ShardedArc::new(self.0.build(Breaker::new)?.map_policy(Arc::new))))
    }
}

// The HTTP modes have a `classify` of their own, so these cannot be generic over the mode.
macro_rules! classifies_results {
    ($($mode:ty),*) => {$(
        impl<C, R> BreakerBuilder<$mode, C, R> {
            /// Decides which results are failures, in place of "every error".
            pub fn classify<F, Res, E>(self, classifier: F) -> BreakerBuilder<$mode, F, R>
            where
                F: Fn(&Result<Res, E>) -> Verdict,
            {
                self.classify_with(classifier)
            }

            /// [`classify`](Self::classify) for a [`Classify`](crate::Classify) of your own.
            pub fn classify_with<H>(self, classifier: H) -> BreakerBuilder<$mode, H, R> {
                BreakerBuilder(self.0.with_hook(classifier))
            }
        }
    )*};
}

classifies_results!(Plain, Backpressure);

impl<C, R> BreakerBuilder<Plain, C, R> {
    /// Reports not-ready instead of rejecting, so that `LoadShed` and `Balance` steer around it.
    ///
    /// Readiness then reserves a probe slot. A call is still rejected if the circuit opens between
    /// `poll_ready` and `call`.
    pub fn backpressure(self) -> BreakerBuilder<Backpressure, C, R> {
        BreakerBuilder(self.0.map_mode(|_| Backpressure))
    }
}
