//! Rate limit, token bucket, concurrency limit, circuit breaker and retry layers for tower, axum,
//! hyper and tonic.
//!
//! ```
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_weir::{BoxError, BurstBucketLayer, CircuitBreakerLayer, JitterRetryLayer, Rate};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), BoxError> {
//! let service = ServiceBuilder::new()
//!     .layer(JitterRetryLayer::builder().attempts(4).build()?)
//!     .layer(CircuitBreakerLayer::builder().build()?)
//!     .layer(BurstBucketLayer::builder(Rate::per_second(3), 5).build()?)
//!     .service_fn(async |name: &str| Ok::<_, BoxError>(format!("Hello, {name}")));
//!
//! assert_eq!(service.oneshot("world").await?, "Hello, world");
//! # Ok(())
//! # }
//! ```
//!
//! | Layer | Promise |
//! |---|---|
//! | [`RateLimitLayer`] | No period ever holds more than N calls. |
//! | [`BurstBucketLayer`] | A burst at once, and then a steady rate. |
//! | [`ConcurrencyLimitLayer`] | At most N calls in flight, or as many as a server can serve. |
//! | [`CircuitBreakerLayer`] | A failing backend is left alone until probes find it healthy. |
//! | [`JitterRetryLayer`] | Failed calls are repeated after random sleeps, within a budget. |
//!
//! # Three ways in
//!
//! | Entry | For | Over the limit | Error type |
//! |---|---|---|---|
//! | `builder` | any service | waits its turn | [`Error`] |
//! | `inbound` | HTTP and gRPC servers | answers 429, 503 or a gRPC status | the inner service's |
//! | `outbound` | HTTP and gRPC clients | waits; state is per host | [`Error`] |
//!
//! The options are on [`LimiterBuilder`], [`ConcurrencyBuilder`], [`BreakerBuilder`] and
//! [`RetryBuilder`]. `build()` checks them and creates the state, which every clone and every service
//! of that layer shares. A layer's `handle()` shows that state and changes the settings while it
//! runs, and `on_event` hears each [`Event`]. Time is tokio's, so tests on a paused clock need no
//! set-up.
//!
//! # A server
//!
//! ```
//! # #[cfg(feature = "axum")] {
//! use std::net::SocketAddr;
//!
//! use axum::{Router, routing::get};
//! use tower_weir::{BurstBucketLayer, Rate};
//!
//! let limit = BurstBucketLayer::inbound(Rate::per_second(10), 20).per_ip().build()?;
//! let app = Router::new().route("/", get("Hello")).layer(limit);
//! // Serve this, or the limiter has no address to count by.
//! let app = app.into_make_service_with_connect_info::<SocketAddr>();
//! # }
//! # Ok::<(), tower_weir::ConfigError>(())
//! ```
//!
//! A router takes only `inbound` layers, because the others fail with an [`Error`].
//!
//! # A client
//!
//! `OutboundLayer` is retry, a breaker, a limiter and an attempt timeout, in the right order.
//!
//! ```
//! # #[cfg(feature = "http")] {
//! use std::time::Duration;
//!
//! use tower_weir::{BurstBucketLayer, OutboundLayer, Rate};
//!
//! # let hyper_client = ();
//! let client = OutboundLayer::builder()
//!     .limit(BurstBucketLayer::outbound(Rate::per_second(3), 5))
//!     .attempt_timeout(Duration::from_secs(3))
//!     .build()?
//!     .layer(hyper_client);
//! # }
//! # Ok::<(), tower_weir::ConfigError>(())
//! ```
//!
//! Retry needs a request that is `Clone`. For a streaming body, add `.replay(cap)`.
//!
//! # Without tower
//!
//! Each layer from `builder` also has `run`, for a database query or an SDK call. [`Policies`] has
//! retry, a breaker, a limiter and a timeout together.
//!
//! # Names
//!
//! The modules group the other names by topic. All of them are also at the root, so
//! `use tower_weir::*` brings in everything.
//!
//! # Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `http` | yes | `inbound`, `outbound` and `OutboundLayer` |
//! | `axum` | yes | The peer's address from `ConnectInfo`, and `Key::route` |
//! | `hyper`, `h2` | yes | Retry's knowledge of those libraries' errors |
//! | `tracing` | yes | Throttled log lines, under the target `tower_weir` |
//! | `metrics` | | Counters, gauges and histograms named `weir_*` |
//! | `calendar` | | Quotas for each calendar day or month |
//! | `serde` | | Settings from files and the environment, and snapshots that serialize |
//! | `rules` | | `RulesLayer`: limits by method, path, host or header, from a file that reloads |
//! | `reqwest`, `reqwest-middleware` | | Adapters for those clients |
//! | `tonic` | | The peer's address on tonic servers, and an adapter for channels |
//! | `redis`, `redis-tls` | | `RedisStore`: one quota across a fleet |

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(any(feature = "reqwest", feature = "tonic"))]
mod adapters;
#[cfg(feature = "http")]
mod outbound;
mod policies;

#[cfg(feature = "http")]
pub use outbound::OutboundLayer;
pub use policies::Policies;
pub use tower_weir_burst_bucket::BurstBucketLayer;
pub use tower_weir_circuit_breaker::CircuitBreakerLayer;
pub use tower_weir_concurrency_limit::ConcurrencyLimitLayer;
pub use tower_weir_core::Rate;
pub use tower_weir_jitter_retry::JitterRetryLayer;
pub use tower_weir_limiter::store;
pub use tower_weir_rate_limit::RateLimitLayer;
#[cfg(feature = "redis")]
pub use tower_weir_redis::redis;
#[cfg(feature = "rules")]
pub use tower_weir_rules::RulesLayer;

#[cfg(feature = "redis")]
#[doc(no_inline)]
pub use self::fleets::*;
#[cfg(feature = "rules")]
#[doc(no_inline)]
pub use self::rules::*;
#[doc(no_inline)]
pub use self::{
    breaking::*, composing::*, concurrency::*, limiting::*, modes::*, observing::*, requests::*,
    results::*, retrying::*,
};

/// Both limiters: their builder, settings, handle and services.
pub mod limiting {
    pub use tower_weir_core::{
        KeyId, KeyName, KeyOf, Priority, PriorityOf, Quota, QuotaHeaders, Settlement,
    };
    #[cfg(feature = "http")]
    pub use tower_weir_limiter::Used;
    pub use tower_weir_limiter::{
        Acquire, BackpressureFuture, BackpressureService, BanConfig, BanSnapshot, Calendar, Cost,
        HostSnapshot, KeyCount, KeyError, KeyHandle, Limit, LimitConfig, LimitSnapshot,
        LimiterBuilder, LimiterConfig, LimiterFuture, LimiterHandle, LimiterService,
        LimiterSnapshot, TierConfig, UnitCost,
    };
}

/// The concurrency limit: its builder, settings, handle, service and slots.
pub mod concurrency {
    #[cfg(feature = "http")]
    pub use tower_weir_concurrency_limit::SlotBody;
    pub use tower_weir_concurrency_limit::{
        ConcurrencyBuilder, ConcurrencyConfig, ConcurrencyFuture, ConcurrencyHandle,
        ConcurrencyKeyHandle, ConcurrencyLimit, ConcurrencySnapshot, Slot,
    };
}

/// The circuit breaker: its builder, settings, handle and service.
pub mod breaking {
    pub use tower_weir_circuit_breaker::{
        BreakerBuilder, BreakerConfig, BreakerFuture, BreakerHandle, BreakerPermit,
        BreakerSnapshot, CircuitBreaker, CircuitSnapshot, CircuitState, Classify, EveryError,
        OnError, Verdict,
    };
    #[cfg(feature = "http")]
    pub use tower_weir_circuit_breaker::{Trailers, WatchedBody};
}

/// Retry: its builder, settings, handle and service.
pub mod retrying {
    #[cfg(feature = "http")]
    pub use tower_weir_jitter_retry::{
        Attempt, AttemptCount, Replay, ReplayBody, RetryAttemptIf, RetryOverride,
    };
    pub use tower_weir_jitter_retry::{
        BudgetSnapshot, DefaultRetry, Jitter, JitterRetry, Repeat, RetryBuilder, RetryConfig,
        RetryFuture, RetryHandle, RetryIf, RetrySnapshot,
    };
}

/// The policies together, around an HTTP client or a plain function.
pub mod composing {
    #[cfg(feature = "reqwest")]
    pub use crate::adapters::reqwest::ReqwestClient;
    #[cfg(feature = "reqwest-middleware")]
    pub use crate::adapters::reqwest_middleware::ReqwestMiddleware;
    #[cfg(feature = "tonic")]
    pub use crate::adapters::tonic::TonicChannel;
    #[cfg(feature = "http")]
    pub use crate::outbound::{
        Bounded, Buffered, BufferedBody, OutboundBuilder, OutboundConfig, OutboundHandle,
        OutboundService, OutboundSnapshot, Streamed, Unbounded,
    };
    pub use crate::policies::PoliciesBuilder;
}

/// Reading HTTP messages: whose request it is, and what hooks get to see.
pub mod requests {
    pub use tower_weir_core::{ClientIpConfig, KeyConfig};
    #[cfg(feature = "http")]
    pub use tower_weir_http::{AllowList, ClientIp, ExtractKey, Key, RequestHead, ResponseHead};
}

/// How a layer reads its calls. These are type parameters, which a builder's entry chooses.
pub mod modes {
    pub use tower_weir_core::{Backpressure, Keyed, Plain};
    #[cfg(feature = "http")]
    pub use tower_weir_http::{Inbound, Outbound};
}

/// How calls end: errors, outcomes, rejections, and the answers that rejections become.
pub mod results {
    pub use tower_weir_core::{
        BoxError, ConfigError, Custom, DefaultReject, Error, OnReject, Outcome, OutcomeKind,
        Reason, Rejection, RunError,
    };
    #[cfg(feature = "http")]
    pub use tower_weir_http::{ProblemJson, TextBody, refusal_response};
}

/// Events, and those who listen to them.
pub mod observing {
    pub use tower_weir_core::{Event, EventKind, GiveUp, LayerKind, Listener, RetryCause};
}

/// Limits chosen by ordered rules: their settings, builder, handle and service.
#[cfg(feature = "rules")]
pub mod rules {
    pub use tower_weir_rules::{
        RuleConfig, RuleLimit, RuleLimiterBuilder, RuleSnapshot, RulesBuilder, RulesConfig,
        RulesFuture, RulesHandle, RulesService,
    };
}

/// One quota across replicas, on Redis or Valkey.
#[cfg(feature = "redis")]
pub mod fleets {
    pub use tower_weir_redis::{RedisBuilder, RedisConfig, RedisStore, WhenDown};
}
