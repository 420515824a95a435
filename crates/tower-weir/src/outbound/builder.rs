use std::sync::Arc;
use std::time::Duration;

use tower_weir_burst_bucket::BurstBucketLayer;
use tower_weir_circuit_breaker::{BreakerBuilder, CircuitBreakerLayer};
use tower_weir_core::internal::{opaque_debug, within};
use tower_weir_core::{ConfigError, DefaultReject, Event, Listener};
use tower_weir_http::{Key, Outbound};
use tower_weir_jitter_retry::{DefaultRetry, JitterRetryLayer, Replay, RetryBuilder};
use tower_weir_limiter::internal::erase;
use tower_weir_limiter::{LimiterBuilder, UnitCost};
use tower_weir_rate_limit::RateLimitLayer;

use super::attempt::LiveTimeout;
use crate::{OutboundConfig, OutboundLayer};

/// Sets up an [`OutboundLayer`]. Each part is set up by its own `outbound` builder.
#[derive(Clone, Debug)]
#[must_use = "call `build` to get the layer"]
pub struct OutboundBuilder<P = DefaultRetry, C = UnitCost, R = DefaultReject> {
    retry: RetryBuilder<Outbound, P, R>,
    limit: Option<LimiterBuilder<(), Outbound, C>>,
    settings: Settings,
}

/// The settings that have no type parameter.
#[derive(Clone)]
struct Settings {
    breaker: BreakerBuilder<Outbound>,
    attempt_timeout: Option<Duration>,
    key: Option<Key>,
    name: Option<Arc<str>>,
    listeners: Vec<Arc<dyn Listener>>,
}

impl OutboundLayer {
    /// Retry and the breaker with their defaults, no limiter and no attempt timeout.
    pub fn builder() -> OutboundBuilder {
        let settings = Settings {
            breaker: CircuitBreakerLayer::outbound(),
            attempt_timeout: None,
            key: None,
            name: None,
            listeners: Vec::new(),
        };
        OutboundBuilder { retry: JitterRetryLayer::outbound(), limit: None, settings }
    }
}

impl<C, R> OutboundBuilder<DefaultRetry, C, R> {
    /// Takes requests whose body is a stream, and keeps up to `cap` bytes of it to send again.
    ///
    /// The reqwest and tonic adapters do this anyway, with a cap of 1 MiB unless it is set here.
    pub fn replay(self, cap: usize) -> OutboundBuilder<Replay, C, R> {
        OutboundBuilder {
            retry: self.retry.replay(cap),
            limit: self.limit,
            settings: self.settings,
        }
    }

    /// Replaces the default retry. Its `on_reject` answers for all the parts.
    pub fn retry<P, A>(self, retry: RetryBuilder<Outbound, P, A>) -> OutboundBuilder<P, C, A> {
        OutboundBuilder { retry, limit: self.limit, settings: self.settings }
    }
}

impl<P, R> OutboundBuilder<P, UnitCost, R> {
    /// Replaces every setting that a file can hold, and keeps the parts' hooks.
    ///
    /// If there is no limiter yet, a limit with a `burst` makes a [`BurstBucketLayer`] and one
    /// without makes a [`RateLimitLayer`].
    pub fn config(mut self, config: OutboundConfig) -> Self {
        self.retry = self.retry.config(config.retry);
        self.settings.breaker = self.settings.breaker.config(config.breaker);
        self.settings.attempt_timeout = config.attempt_timeout;
        if let Some(limit) = config.limit {
            self.limit = Some(match (self.limit, limit.burst) {
                (Some(builder), _) => builder.config(limit),
                (None, Some(_)) => erase(BurstBucketLayer::outbound_from(limit)),
                (None, None) => erase(RateLimitLayer::outbound_from(limit)),
            });
        }
        self
    }
}

impl<P, C, R> OutboundBuilder<P, C, R> {
    /// Paces attempts with [`RateLimitLayer::outbound`] or [`BurstBucketLayer::outbound`].
    pub fn limit<L, K>(self, limit: LimiterBuilder<L, Outbound, K>) -> OutboundBuilder<P, K, R> {
        OutboundBuilder { retry: self.retry, limit: Some(erase(limit)), settings: self.settings }
    }

    /// Replaces the default breaker.
    pub fn breaker(mut self, breaker: BreakerBuilder<Outbound>) -> Self {
        self.settings.breaker = breaker;
        self
    }

    /// How long one attempt may take, from leaving the limiter to the head of its response.
    ///
    /// It ends in tower's `Elapsed` error, which counts as possibly processed. There is none by
    /// default, as no one figure suits both a look-up and an upload.
    pub fn attempt_timeout(mut self, timeout: Duration) -> Self {
        self.settings.attempt_timeout = Some(timeout);
        self
    }

    /// Makes every part keep its state for each `key` instead of each host.
    pub fn key(mut self, key: impl Into<Key>) -> Self {
        self.settings.key = Some(key.into());
        self
    }

    /// Names every part in events, rejections, logs and metrics.
    pub fn name(mut self, name: impl Into<Arc<str>>) -> Self {
        self.settings.name = Some(name.into());
        self
    }

    /// Calls `listener` for the events of every part.
    pub fn on_event(self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.listener(listener)
    }

    /// [`on_event`](Self::on_event) for a type that implements [`Listener`].
    pub fn listener(mut self, listener: impl Listener) -> Self {
        self.settings.listeners.push(Arc::new(listener));
        self
    }

    /// Makes the layer, and the state that all its services share.
    ///
    /// # Errors
    ///
    /// If a setting of any part cannot work.
    pub fn build(self) -> Result<OutboundLayer<P, C, R>, ConfigError> {
        let Self { mut retry, mut limit, settings } = self;
        let mut breaker = settings.breaker;
        // The three builders spell these methods alike, but share no trait.
        macro_rules! on_each {
            ($method:ident($argument:expr)) => {{
                retry = retry.$method($argument.clone());
                breaker = breaker.$method($argument.clone());
                limit = limit.map(|limit| limit.$method($argument));
            }};
        }
        if let Some(key) = settings.key {
            on_each!(key(key));
        }
        if let Some(name) = settings.name {
            on_each!(name(name));
        }
        for listener in settings.listeners {
            let forward = move |event: &Event<'_>| listener.on_event(event);
            on_each!(listener(forward));
        }

        let timeout = LiveTimeout::new(settings.attempt_timeout)?;
        Ok(OutboundLayer {
            retry: retry.build().map_err(within("retry"))?,
            breaker: breaker.build().map_err(within("breaker"))?,
            limit: limit.map(LimiterBuilder::build).transpose().map_err(within("limit"))?,
            timeout,
        })
    }
}

opaque_debug!(Settings);
