//! Rate limit, token bucket, circuit breaker and retry layers for tower, axum, hyper and tonic.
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
//! The options are on [`LimiterBuilder`], [`BreakerBuilder`] and [`RetryBuilder`]. `build()` checks
//! them and creates the state, which every clone and every service of that layer shares. A layer's
//! `handle()` shows that state and changes the settings while it runs, and `on_event` hears each
//! [`Event`]. Time is tokio's, so tests on a paused clock need no set-up.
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
//! # Features
//!
//! | Feature | Default | Adds |
//! |---|---|---|
//! | `http` | yes | `inbound`, `outbound` and `OutboundLayer` |
//! | `axum` | yes | The peer's address from `ConnectInfo`, and `Key::route` |
//! | `hyper`, `h2` | yes | Retry's knowledge of those libraries' errors |
//! | `tracing` | yes | Throttled log lines, under the target `tower_weir` |
//! | `metrics` | | Counters, gauges and histograms named `weir_*` |
//! | `serde` | | Settings from files and the environment, and snapshots that serialize |
//! | `reqwest`, `reqwest-middleware` | | Adapters for those clients |
//! | `tonic` | | The peer's address on tonic servers, and an adapter for channels |
//! | `redis`, `redis-tls` | | `RedisStore`: one quota across a fleet |

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(any(feature = "reqwest", feature = "tonic"))]
mod adapters;
#[cfg(feature = "http")]
mod outbound;

#[cfg(feature = "reqwest")]
pub use adapters::reqwest::ReqwestClient;
#[cfg(feature = "reqwest-middleware")]
pub use adapters::reqwest_middleware::ReqwestMiddleware;
#[cfg(feature = "tonic")]
pub use adapters::tonic::TonicChannel;
#[cfg(feature = "http")]
pub use outbound::{
    OutboundBuilder, OutboundConfig, OutboundHandle, OutboundLayer, OutboundService,
    OutboundSnapshot,
};
pub use tower_weir_burst_bucket::BurstBucketLayer;
pub use tower_weir_circuit_breaker::{
    BreakerBuilder, BreakerConfig, BreakerFuture, BreakerHandle, BreakerSnapshot, CircuitBreaker,
    CircuitBreakerLayer, CircuitSnapshot, Classify, EveryError, Verdict,
};
#[cfg(feature = "http")]
pub use tower_weir_circuit_breaker::{OnError, Trailers, WatchedBody};
pub use tower_weir_core::{
    Backpressure, BoxError, CircuitState, ConfigError, Custom, Error, Event, EventKind, GiveUp,
    KeyId, LayerKind, Listener, OnReject, Plain, Quota, Rate, Reason, Rejection, RetryCause,
    Standard,
};
#[cfg(feature = "http")]
pub use tower_weir_http::{
    AllowList, ClientIp, ClientIpConfig, ExtractKey, Inbound, Key, KeyConfig, Outbound,
    ProblemJson, QuotaHeaders, RequestHead, ResponseHead, TextBody, refusal_response,
};
#[cfg(feature = "http")]
pub use tower_weir_jitter_retry::{
    Attempt, AttemptCount, Replay, ReplayBody, RetryAttemptIf, RetryOverride,
};
pub use tower_weir_jitter_retry::{
    BudgetSnapshot, Jitter, JitterRetry, JitterRetryLayer, Repeat, RetryBuilder, RetryConfig,
    RetryFuture, RetryHandle, RetryIf, RetrySnapshot,
};
#[cfg(feature = "http")]
pub use tower_weir_limiter::Used;
pub use tower_weir_limiter::{
    Acquire, BackpressureFuture, BackpressureService, Cost, HostSnapshot, KeyHandle, KeyName,
    KeyOf, Keyed, Limit, LimitConfig, LimitSnapshot, LimiterBuilder, LimiterConfig, LimiterFuture,
    LimiterHandle, LimiterService, LimiterSnapshot, TierConfig, UnitCost, store,
};
pub use tower_weir_rate_limit::RateLimitLayer;
#[cfg(feature = "redis")]
pub use tower_weir_redis::{RedisBuilder, RedisConfig, RedisStore, WhenDown, redis};
