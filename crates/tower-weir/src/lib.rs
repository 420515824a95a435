//! Rate limit, token bucket, circuit breaker and retry layers for tower, axum, hyper and tonic.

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
