use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tower_weir_burst_bucket::BurstBucketLayer;
use tower_weir_circuit_breaker::{BreakerBuilder, CircuitBreakerLayer};
use tower_weir_core::{ConfigError, Event, Listener, Standard};
use tower_weir_http::{Key, Outbound};
use tower_weir_jitter_retry::{JitterRetryLayer, Replay, RetryBuilder};
use tower_weir_limiter::{LimiterBuilder, UnitCost};
use tower_weir_rate_limit::RateLimitLayer;

use super::attempt::LiveTimeout;
use super::handle::within;
use crate::{OutboundConfig, OutboundLayer};

/// Sets up an [`OutboundLayer`]. Each part is set up by its own `outbound` builder.
#[derive(Clone, Debug)]
#[must_use = "call `build` to get the layer"]
pub struct OutboundBuilder<P = Standard, C = UnitCost, R = Standard> {
    retry: RetryBuilder<Outbound, P, R>,
    limit: Option<LimiterBuilder<(), Outbound, C>>,
    rest: Rest,
}

/// The settings that have no type parameter.
#[derive(Clone)]
struct Rest {
    breaker: BreakerBuilder<Outbound>,
    attempt_timeout: Option<Duration>,
    key: Option<Key>,
    name: Option<Arc<str>>,
    listeners: Vec<Arc<dyn Listener>>,
}

impl OutboundBuilder {
    pub(super) fn new() -> Self {
        let rest = Rest {
            breaker: CircuitBreakerLayer::outbound(),
            attempt_timeout: None,
            key: None,
            name: None,
            listeners: Vec::new(),
        };
        Self { retry: JitterRetryLayer::outbound(), limit: None, rest }
    }
}

impl<C, R> OutboundBuilder<Standard, C, R> {
    /// Takes requests whose body is a stream, and keeps up to `cap` bytes of it to send again.
    ///
    /// The reqwest and tonic adapters do this anyway, with a cap of 1 MiB unless it is set here.
    pub fn replay(self, cap: usize) -> OutboundBuilder<Replay, C, R> {
        OutboundBuilder { retry: self.retry.replay(cap), limit: self.limit, rest: self.rest }
    }

    /// Replaces the default retry. Its `on_reject` answers for all the parts.
    pub fn retry<P, A>(self, retry: RetryBuilder<Outbound, P, A>) -> OutboundBuilder<P, C, A> {
        OutboundBuilder { retry, limit: self.limit, rest: self.rest }
    }
}

impl<P, R> OutboundBuilder<P, UnitCost, R> {
    /// Replaces every plain setting, and keeps the parts' hooks.
    ///
    /// If there is no limiter yet, a limit with a `burst` makes a [`BurstBucketLayer`] and one
    /// without makes a [`RateLimitLayer`].
    pub fn config(mut self, config: OutboundConfig) -> Self {
        self.retry = self.retry.config(config.retry);
        self.rest.breaker = self.rest.breaker.config(config.breaker);
        self.rest.attempt_timeout = config.attempt_timeout;
        if let Some(limit) = config.limit {
            self.limit = Some(match (self.limit, limit.burst) {
                (Some(builder), _) => builder.config(limit),
                (None, Some(_)) => BurstBucketLayer::outbound_from(limit).of_either_kind(),
                (None, None) => RateLimitLayer::outbound_from(limit).of_either_kind(),
            });
        }
        self
    }
}

impl<P, C, R> OutboundBuilder<P, C, R> {
    /// Paces attempts with [`RateLimitLayer::outbound`] or [`BurstBucketLayer::outbound`].
    pub fn limit<L, K>(self, limit: LimiterBuilder<L, Outbound, K>) -> OutboundBuilder<P, K, R> {
        OutboundBuilder { retry: self.retry, limit: Some(limit.of_either_kind()), rest: self.rest }
    }

    /// Replaces the default breaker.
    pub fn breaker(mut self, breaker: BreakerBuilder<Outbound>) -> Self {
        self.rest.breaker = breaker;
        self
    }

    /// How long one attempt may take, from leaving the limiter to the head of its response.
    ///
    /// It ends in tower's `Elapsed` error, which counts as possibly processed. There is none by
    /// default, as no one figure suits both a look-up and an upload.
    pub fn attempt_timeout(mut self, timeout: Duration) -> Self {
        self.rest.attempt_timeout = Some(timeout);
        self
    }

    /// Makes every part keep its state for each `key` instead of each host.
    pub fn key(mut self, key: impl Into<Key>) -> Self {
        self.rest.key = Some(key.into());
        self
    }

    /// Names every part in events, rejections, logs and metrics.
    pub fn name(mut self, name: impl Into<Arc<str>>) -> Self {
        self.rest.name = Some(name.into());
        self
    }

    /// Calls `listener` for the events of every part.
    pub fn on_event(self, listener: impl Fn(&Event<'_>) + Send + Sync + 'static) -> Self {
        self.listener(listener)
    }

    /// [`on_event`](Self::on_event) for a type that implements [`Listener`].
    pub fn listener(mut self, listener: impl Listener) -> Self {
        self.rest.listeners.push(Arc::new(listener));
        self
    }

    /// Makes the layer, and the state that all its services share.
    ///
    /// # Errors
    ///
    /// If a setting of any part cannot work.
    pub fn build(self) -> Result<OutboundLayer<P, C, R>, ConfigError> {
        let Self { mut retry, mut limit, rest } = self;
        let mut breaker = rest.breaker;
        // The three builders spell these methods alike, but share no trait.
        macro_rules! on_each {
            ($method:ident($argument:expr)) => {{
                retry = retry.$method($argument.clone());
                breaker = breaker.$method($argument.clone());
                limit = limit.map(|limit| limit.$method($argument));
            }};
        }
        if let Some(key) = rest.key {
            on_each!(key(key));
        }
        if let Some(name) = rest.name {
            on_each!(name(name));
        }
        for listener in rest.listeners {
            let forward = move |event: &Event<'_>| listener.on_event(event);
            on_each!(listener(forward));
        }

        let timeout = LiveTimeout::new(rest.attempt_timeout)?;
        Ok(OutboundLayer {
            retry: retry.build().map_err(within("retry"))?,
            breaker: breaker.build().map_err(within("breaker"))?,
            limit: limit.map(LimiterBuilder::build_bare).transpose().map_err(within("limit"))?,
            timeout,
        })
    }
}

impl fmt::Debug for Rest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Rest")
            .field("breaker", &self.breaker)
            .field("attempt_timeout", &self.attempt_timeout)
            .finish_non_exhaustive()
    }
}
