use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use tower_weir_burst_bucket::BurstBucketLayer;
use tower_weir_circuit_breaker::internal::set_attempt_timeout;
use tower_weir_circuit_breaker::{BreakerBuilder, CircuitBreakerLayer};
use tower_weir_core::internal::{AtomicSpan, ShardedArc, nanos, opaque_debug, within};
use tower_weir_core::{ConfigError, DefaultReject, Event, Listener, Outcome, Rate};
use tower_weir_http::{Key, Outbound, ResponseHead};
use tower_weir_jitter_retry::{DefaultRetry, JitterRetryLayer, Replay, RetryBuilder};
use tower_weir_limiter::internal::erase;
use tower_weir_limiter::{LimiterBuilder, UnitCost};
use tower_weir_rate_limit::RateLimitLayer;

use super::attempt::{AttemptSettings, Classify, check_timeout};
use super::body::{Buffered, Streamed};
use super::slots::{Bounded, Unbounded};
use crate::{ConcurrencyLimitLayer, OutboundConfig, OutboundLayer};

/// Sets up an [`OutboundLayer`]. Each part is set up by its own `outbound` builder.
#[derive(Clone, Debug)]
#[must_use = "call `build` to get the layer"]
pub struct OutboundBuilder<
    P = DefaultRetry,
    C = UnitCost,
    R = DefaultReject,
    D = Streamed,
    F = Unbounded,
> {
    retry: RetryBuilder<Outbound, P, R>,
    limit: LimiterBuilder<(), Outbound, C>,
    settings: Settings,
    types: PhantomData<fn() -> (D, F)>,
}

/// The settings that have no type parameter.
#[derive(Clone)]
struct Settings {
    breaker: BreakerBuilder<Outbound>,
    attempt_timeout: Option<Duration>,
    has_limit: bool,
    max_in_flight: Option<u32>,
    wait_up_to: Option<Duration>,
    body_cap: usize,
    classify: Option<Classify>,
    key: Option<Key>,
    name: Option<Arc<str>>,
    listeners: Vec<Arc<dyn Listener>>,
}

impl OutboundLayer {
    /// Retry and the breaker with their defaults, pacing with no ceiling, and no attempt timeout.
    pub fn builder() -> OutboundBuilder {
        // The pacer types this rate as no ceiling.
        let limit = erase(BurstBucketLayer::outbound(Rate::per_second(u32::MAX), u32::MAX));
        let settings = Settings {
            breaker: CircuitBreakerLayer::outbound(),
            attempt_timeout: None,
            has_limit: false,
            max_in_flight: None,
            wait_up_to: None,
            body_cap: 0,
            classify: None,
            key: None,
            name: None,
            listeners: Vec::new(),
        };
        OutboundBuilder { retry: JitterRetryLayer::outbound(), limit, settings, types: PhantomData }
    }
}

impl<C, R, D, F> OutboundBuilder<DefaultRetry, C, R, D, F> {
    /// Takes requests whose body is a stream, and keeps up to `cap` bytes of it to send again.
    ///
    /// The reqwest and tonic adapters do this anyway, with a cap of 1 MiB unless it is set here.
    pub fn replay(self, cap: usize) -> OutboundBuilder<Replay, C, R, D, F> {
        OutboundBuilder {
            retry: self.retry.replay(cap),
            limit: self.limit,
            settings: self.settings,
            types: PhantomData,
        }
    }

    /// Replaces the default retry. Its `on_reject` answers for all the parts.
    pub fn retry<P, A>(
        self,
        retry: RetryBuilder<Outbound, P, A>,
    ) -> OutboundBuilder<P, C, A, D, F> {
        OutboundBuilder { retry, limit: self.limit, settings: self.settings, types: PhantomData }
    }
}

impl<P, R, D, F> OutboundBuilder<P, UnitCost, R, D, F> {
    /// Replaces every setting that a file can hold, and keeps the parts' hooks.
    ///
    /// If no limit is set yet, a limit with a `burst` makes a [`BurstBucketLayer`] and one
    /// without makes a [`RateLimitLayer`].
    pub fn config(mut self, config: OutboundConfig) -> Self {
        self.retry = self.retry.config(config.retry);
        self.settings.breaker = self.settings.breaker.config(config.breaker);
        self.settings.attempt_timeout = config.attempt_timeout;
        if let Some(limit) = config.limit {
            self.limit = match (self.settings.has_limit, limit.burst) {
                (true, _) => self.limit.config(limit),
                (false, Some(_)) => erase(BurstBucketLayer::outbound_from(limit)),
                (false, None) => erase(RateLimitLayer::outbound_from(limit)),
            };
            self.settings.has_limit = true;
        }
        self
    }
}

impl<P, C, R, D, F> OutboundBuilder<P, C, R, D, F> {
    /// Paces attempts with [`RateLimitLayer::outbound`] or [`BurstBucketLayer::outbound`].
    pub fn limit<L, K>(
        self,
        limit: LimiterBuilder<L, Outbound, K>,
    ) -> OutboundBuilder<P, K, R, D, F> {
        OutboundBuilder {
            retry: self.retry,
            limit: erase(limit),
            settings: Settings { has_limit: true, ..self.settings },
            types: PhantomData,
        }
    }

    /// Keeps at most this many calls to each host in flight. The others wait, and that time is no
    /// part of the attempt's timeout.
    ///
    /// A call is in flight until its response body ends or is dropped, so read or drop each body as
    /// it comes.
    pub fn max_in_flight(mut self, calls: u32) -> OutboundBuilder<P, C, R, D, Bounded> {
        self.settings.max_in_flight = Some(calls);
        let Self { retry, limit, settings, .. } = self;
        OutboundBuilder { retry, limit, settings, types: PhantomData }
    }

    /// Replaces the default breaker.
    pub fn breaker(mut self, breaker: BreakerBuilder<Outbound>) -> Self {
        self.settings.breaker = breaker;
        self
    }

    /// How long one attempt may take, from leaving the limiter to the head of its response, or to
    /// the end of what is [buffered](Self::buffer_response).
    ///
    /// It ends in tower's `Elapsed` error, which counts as possibly processed. There is none by
    /// default, as no one figure suits both a look-up and an upload.
    pub fn attempt_timeout(mut self, timeout: Duration) -> Self {
        self.settings.attempt_timeout = Some(timeout);
        self
    }

    /// Makes a call wait rather than fail, until it is this old: for its turn, for a reset or a ban
    /// to end, and for an open circuit to close. See [`RetryBuilder::wait_up_to`].
    pub fn wait_up_to(mut self, longest: Duration) -> Self {
        self.settings.wait_up_to = Some(longest);
        self
    }

    /// Gives the verdict on a response, which retry, the breaker and the limiter all act on. `None`
    /// leaves it to the status and headers.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tower_weir::{OutboundLayer, Outcome};
    /// let busy = Outcome::THROTTLED.with_wait(Duration::from_secs(5));
    /// let layer = OutboundLayer::builder().classify(move |head| (head.status == 420).then_some(busy));
    /// ```
    pub fn classify(
        mut self,
        classify: impl Fn(&ResponseHead<'_>) -> Option<Outcome> + Send + Sync + 'static,
    ) -> Self {
        self.settings.classify = Some(Arc::new(move |head, _| classify(head)));
        self
    }

    /// [`classify`](Self::classify), for a hook that reads the body too, after
    /// [`buffer_response(cap)`](Self::buffer_response). A body that was not read whole looks empty.
    ///
    /// ```
    /// # use tower_weir::{OutboundLayer, Outcome};
    /// let graphql = OutboundLayer::builder().classify_body(16 * 1024, |_, body| {
    ///     let is_throttled = str::from_utf8(body).is_ok_and(|text| text.contains("THROTTLED"));
    ///     // `unsent` says that the server did no work, so even a POST is repeated.
    ///     is_throttled.then_some(Outcome::THROTTLED.unsent())
    /// });
    /// ```
    pub fn classify_body(
        mut self,
        cap: usize,
        classify: impl Fn(&ResponseHead<'_>, &[u8]) -> Option<Outcome> + Send + Sync + 'static,
    ) -> OutboundBuilder<P, C, R, Buffered, F> {
        self.settings.classify = Some(Arc::new(classify));
        self.buffer_response(cap)
    }

    /// Reads up to `cap` bytes of each response's body as part of the attempt. A body that breaks
    /// off or stalls within them is then retried, counted and timed like any other failure.
    ///
    /// The caller gets the whole body, however long. gRPC, server-sent events and NDJSON are not read.
    pub fn buffer_response(mut self, cap: usize) -> OutboundBuilder<P, C, R, Buffered, F> {
        self.settings.body_cap = self.settings.body_cap.max(cap);
        let Self { retry, limit, settings, .. } = self;
        OutboundBuilder { retry, limit, settings, types: PhantomData }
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
    pub fn build(self) -> Result<OutboundLayer<P, C, R, D, F>, ConfigError> {
        let Self { mut retry, mut limit, settings, types } = self;
        let mut breaker = settings.breaker;
        let mut slots = settings.max_in_flight.map(ConcurrencyLimitLayer::outbound);
        // The builders spell these methods alike, but share no trait.
        macro_rules! on_each {
            ($method:ident($argument:expr)) => {{
                retry = retry.$method($argument.clone());
                breaker = breaker.$method($argument.clone());
                slots = slots.map(|slots| slots.$method($argument.clone()));
                limit = limit.$method($argument);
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

        if let Some(longest) = settings.wait_up_to {
            retry = retry.wait_up_to(longest);
        }

        let Settings { attempt_timeout, body_cap: cap, classify, .. } = settings;
        check_timeout(attempt_timeout)?;
        let timeout = AtomicSpan::new(attempt_timeout.map(nanos));
        let layer = OutboundLayer {
            retry: retry.build().map_err(within("retry"))?,
            breaker: breaker.build().map_err(within("breaker"))?,
            slots: slots.map(|slots| slots.build()).transpose()?,
            limit: limit.build().map_err(within("limit"))?,
            has_limit: settings.has_limit,
            attempt: ShardedArc::new(AttemptSettings { timeout, cap, classify }),
            types,
        };
        set_attempt_timeout(&layer.breaker.handle(), attempt_timeout);
        Ok(layer)
    }
}

opaque_debug!(Settings);
