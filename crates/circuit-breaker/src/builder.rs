use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use tower_weir_core::report::Reporter;
use tower_weir_core::striped::Striped;
use tower_weir_core::{
    Backpressure, ConfigError, Custom, Event, LayerKind, Listener, Plain, Rejection, Standard,
};

use crate::breaker::Breaker;
use crate::mode::Mode;
use crate::{BreakerConfig, CircuitBreakerLayer, EveryError, Verdict};

/// The settings of a [`CircuitBreakerLayer`]. [`build`](Self::build) checks them.
#[derive(Clone)]
#[must_use = "a builder does nothing until `build` is called"]
pub struct BreakerBuilder<M = Plain, C = EveryError, R = Standard> {
    pub(crate) draft: Draft,
    pub(crate) classifier: C,
    pub(crate) answer: R,
    mode: PhantomData<fn() -> M>,
}

/// The settings that leave no mark on the layer's type.
#[derive(Clone, Debug)]
pub(crate) struct Draft {
    pub(crate) config: BreakerConfig,
    pub(crate) reporter: Reporter,
    /// A key given in code.
    #[cfg(feature = "http")]
    pub(crate) key: Option<tower_weir_http::Key>,
    #[cfg(feature = "http")]
    pub(crate) judges: crate::http::Judges,
}

impl Draft {
    pub(crate) fn with<M, C, R>(self, classifier: C, answer: R) -> BreakerBuilder<M, C, R> {
        BreakerBuilder { draft: self, classifier, answer, mode: PhantomData }
    }
}

impl<M> BreakerBuilder<M> {
    pub(crate) fn new() -> Self {
        let draft = Draft {
            config: BreakerConfig::default(),
            reporter: Reporter::new(LayerKind::CircuitBreaker),
            #[cfg(feature = "http")]
            key: None,
            #[cfg(feature = "http")]
            judges: crate::http::Judges::default(),
        };
        draft.with(EveryError, Standard)
    }
}

impl<M, C, R> BreakerBuilder<M, C, R> {
    /// Trips when a call fails and at least this share of the calls in the window have failed.
    /// Default: 0.4.
    pub fn failure_ratio(mut self, ratio: f64) -> Self {
        self.draft.config.failure_ratio = Some(ratio);
        self
    }

    /// How many calls the window must hold before a ratio can trip the breaker. Default: 10.
    pub fn min_calls(mut self, calls: u32) -> Self {
        self.draft.config.min_calls = calls;
        self
    }

    /// How long a call is remembered; it may be forgotten up to 1/16 sooner. Default: 10 s.
    pub fn window(mut self, window: Duration) -> Self {
        self.draft.config.window = window;
        self
    }

    /// Trips at this many failures in a row, whatever the window holds.
    ///
    /// It replaces the failure ratio, unless you set that too: then either trips the breaker.
    pub fn consecutive_failures(mut self, failures: u32) -> Self {
        self.draft.config.consecutive_failures = Some(failures);
        self
    }

    /// Also trips when [`slow_ratio`](Self::slow_ratio) of the calls in the window took at least
    /// this long, and fails a probe that does. By default a slow success is a success.
    pub fn slow_after(mut self, limit: Duration) -> Self {
        self.draft.config.slow_after = Some(limit);
        self
    }

    /// The share of slow calls that trips the breaker. Default: 0.5.
    pub fn slow_ratio(mut self, ratio: f64) -> Self {
        self.draft.config.slow_ratio = ratio;
        self
    }

    /// A call that is dropped after the backend has had it this long is a failure; one dropped
    /// sooner is not counted. That is how the breaker sees an outer timeout, so keep it below that.
    ///
    /// Default: [`slow_after`](Self::slow_after), or else 0.9 s. On `inbound`, where any client
    /// could otherwise trip the breaker, a dropped call counts only if you set this.
    pub fn hung_after(mut self, limit: Duration) -> Self {
        self.draft.config.hung_after = Some(limit);
        self
    }

    /// How long the breaker stays open before it admits probes. Default: 5 s.
    pub fn open_for(mut self, period: Duration) -> Self {
        self.draft.config.open_for = period;
        self
    }

    /// Doubles the open period each time that the probes fail, up to `cap`. Closing resets it.
    pub fn max_open_for(mut self, cap: Duration) -> Self {
        self.draft.config.max_open_for = Some(cap);
        self
    }

    /// Shortens each open period by a random share of up to `ratio`, so that replicas which
    /// tripped together do not probe together. Default: 0.
    pub fn open_jitter(mut self, ratio: f64) -> Self {
        self.draft.config.open_jitter = ratio;
        self
    }

    /// How many calls the breaker admits while half-open. Default: 5.
    pub fn probes(mut self, probes: u32) -> Self {
        self.draft.config.probes = probes;
        self
    }

    /// The share of the probes that must succeed. The breaker closes or reopens as soon as the
    /// rest could make no difference. Default: 1, so that one failure reopens it.
    pub fn probe_ratio(mut self, ratio: f64) -> Self {
        self.draft.config.probe_ratio = ratio;
        self
    }

    /// When every slot is taken and the newest probe is this old, the unanswered probes lose their
    /// slots to later calls. They are not cancelled, and their answers still count. Default: 10 s.
    pub fn probe_timeout(mut self, limit: Duration) -> Self {
        self.draft.config.probe_timeout = limit;
        self
    }

    /// Reports each call that it would refuse, and lets it pass uncounted.
    pub fn observe_only(mut self) -> Self {
        self.draft.config.observe_only = true;
        self
    }

    /// Replaces every plain setting.
    pub fn config(mut self, config: BreakerConfig) -> Self {
        self.draft.config = config;
        self
    }

    /// Names the layer in events, rejections, logs and metrics.
    pub fn name(mut self, name: impl Into<Arc<str>>) -> Self {
        self.draft.reporter.set_name(name);
        self
    }

    /// Calls `listener` at every refusal and change of state.
    ///
    /// It runs outside any lock and may call the handle. A circuit's changes arrive one at a time,
    /// each starting from the state that the last one ended in.
    pub fn on_event(self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.listener(listener)
    }

    /// [`on_event`](Self::on_event) for a type of your own.
    pub fn listener(mut self, listener: impl Listener) -> Self {
        self.draft.reporter.add_listener(listener);
        self
    }

    /// Turns a refusal into the inner service's own result. The layer then keeps its error type.
    pub fn on_reject<F, Res, E>(self, hook: F) -> BreakerBuilder<M, C, Custom<F>>
    where
        F: Fn(Rejection) -> Result<Res, E>,
    {
        self.on_reject_with(hook)
    }

    /// [`on_reject`](Self::on_reject) for an [`OnReject`](crate::OnReject) of your own.
    pub fn on_reject_with<H>(self, hook: H) -> BreakerBuilder<M, C, Custom<H>> {
        self.draft.with(self.classifier, Custom(hook))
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
                self.draft.with(classifier, self.answer)
            }
        }
    )*};
}

classifies_results!(Plain, Backpressure);

impl<C, R> BreakerBuilder<Plain, C, R> {
    /// Reports not-ready instead of refusing, so that `LoadShed` and `Balance` steer around it.
    ///
    /// Readiness then reserves a probe slot. A call is still refused if the circuit opens between
    /// `poll_ready` and `call`.
    pub fn backpressure(self) -> BreakerBuilder<Backpressure, C, R> {
        self.draft.with(self.classifier, self.answer)
    }
}

impl<M: Mode, C, R> BreakerBuilder<M, C, R> {
    /// Checks the settings and creates the breaker's state.
    pub fn build(self) -> Result<CircuitBreakerLayer<M, C, R>, ConfigError> {
        Ok(CircuitBreakerLayer {
            breaker: Striped::new(Breaker::new::<M>(self.draft)?),
            classifier: self.classifier,
            answer: self.answer,
            mode: PhantomData,
        })
    }
}

impl<M, C, R> fmt::Debug for BreakerBuilder<M, C, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BreakerBuilder").field("config", &self.draft.config).finish_non_exhaustive()
    }
}
