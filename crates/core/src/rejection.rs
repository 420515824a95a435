//! Why a layer did not let a call through.

use std::fmt;
use std::time::Duration;

use crate::name::SharedNames;

/// A kind of layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum LayerKind {
    /// `RateLimitLayer`
    RateLimit,
    /// `BurstBucketLayer`
    BurstBucket,
    /// `CircuitBreakerLayer`
    CircuitBreaker,
    /// `JitterRetryLayer`
    JitterRetry,
    /// `ConcurrencyLimitLayer`
    ConcurrencyLimit,
}

impl LayerKind {
    /// The spelling in logs and metric labels.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::RateLimit => "rate_limit",
            Self::BurstBucket => "burst_bucket",
            Self::CircuitBreaker => "circuit_breaker",
            Self::JitterRetry => "jitter_retry",
            Self::ConcurrencyLimit => "concurrency_limit",
        }
    }
}

/// Why a layer rejected a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reason {
    /// The quota is spent, for longer than the call may wait.
    OverLimit,
    /// The queue is at `max_waiters`.
    LineFull,
    /// The call costs more than the limit could ever admit.
    CostTooHigh,
    /// The key table is at `max_keys`, and is set to reject new keys.
    TooManyKeys,
    /// The limit is per client address, and the server did not supply the peer's.
    NoPeerAddress,
    /// The shared store could not decide, and the policy is to reject.
    StoreUnavailable,
    /// The circuit is open, or half-open with every probe taken.
    CircuitOpen,
    /// The key has `max_in_flight` calls in flight, for longer than the call may wait.
    TooManyInFlight,
    /// The server has more calls than it can serve.
    Overloaded,
    /// The key is banned.
    Banned,
    /// The call's deadline has passed, or would pass before the call could be answered.
    DeadlineExceeded, // Keep this last, for `REASONS`.
}

#[cfg(any(feature = "metrics", feature = "tracing"))]
pub(crate) const REASONS: usize = Reason::DeadlineExceeded as usize + 1;

impl Reason {
    /// The spelling in logs and metric labels.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::OverLimit => "over_limit",
            Self::LineFull => "line_full",
            Self::CostTooHigh => "cost_too_high",
            Self::TooManyKeys => "too_many_keys",
            Self::NoPeerAddress => "no_peer_address",
            Self::StoreUnavailable => "store_unavailable",
            Self::CircuitOpen => "circuit_open",
            Self::TooManyInFlight => "too_many_in_flight",
            Self::Overloaded => "overloaded",
            Self::Banned => "banned",
            Self::DeadlineExceeded => "deadline_exceeded",
        }
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::OverLimit => "the quota is spent",
            Self::LineFull => "the queue is full",
            Self::CostTooHigh => "it costs more than the limit can ever admit",
            Self::TooManyKeys => "the key table is full",
            Self::NoPeerAddress => "the server did not supply the peer's address",
            Self::StoreUnavailable => "the shared store could not be asked",
            Self::CircuitOpen => "the circuit is open",
            Self::TooManyInFlight => "too many calls are in flight",
            Self::Overloaded => "the server is overloaded",
            Self::Banned => "the key is banned",
            Self::DeadlineExceeded => "the deadline cannot be met",
        })
    }
}

/// The kinds of gRPC, and of Connect, which shares its codes. A client accepts an answer only in its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GrpcKind {
    /// `application/grpc`
    Native,
    /// `application/grpc-web`
    Web,
    /// `application/grpc-web-text`
    WebText,
    /// `application/grpc+json`
    NativeJson,
    /// `application/grpc-web+json`
    WebJson,
    /// `application/grpc-web-text+json`
    WebTextJson,
    /// A unary call in the Connect protocol.
    Connect,
    /// `application/connect+proto`
    ConnectStream,
    /// `application/connect+json`
    ConnectStreamJson,
}

/// A call that a layer rejected: which layer, why, and when to come back.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rejection {
    layer: LayerKind,
    reason: Reason,
    names: Option<SharedNames>,
    retry_after: Option<Duration>,
    last_status: Option<u16>,
    grpc: Option<GrpcKind>,
}

impl Rejection {
    /// A rejection by `layer`. Layers make these; tests of an `on_reject` hook may too.
    #[inline]
    pub fn new(layer: LayerKind, reason: Reason, retry_after: Option<Duration>) -> Self {
        Self { layer, reason, names: None, retry_after, last_status: None, grpc: None }
    }

    /// The same, with this [`last_status`](Self::last_status).
    #[must_use]
    pub fn with_last_status(self, last_status: Option<u16>) -> Self {
        Self { last_status, ..self }
    }

    #[inline]
    pub(crate) fn with_names(self, names: Option<SharedNames>) -> Self {
        Self { names, ..self }
    }

    /// The layer that rejected the call.
    pub fn layer(&self) -> LayerKind {
        self.layer
    }

    /// The name that its builder was given, or else [`LayerKind::as_str`].
    pub fn name(&self) -> &str {
        self.names.as_ref().and_then(|it| it.0.layer.as_deref()).unwrap_or(self.layer.as_str())
    }

    /// The limit that rejected the call, if it is one added with `and` and not the layer's own.
    pub fn limit(&self) -> Option<&str> {
        self.names.as_ref()?.0.limit.as_deref()
    }

    /// The call's tier, unless that is the default one.
    pub fn tier(&self) -> Option<&str> {
        self.names.as_ref()?.0.tier.as_deref()
    }

    /// The rule that the request matched, if the layer is built from rules.
    pub fn rule(&self) -> Option<&str> {
        self.names.as_ref()?.0.rule.as_deref()
    }

    /// Why it rejected the call.
    pub fn reason(&self) -> Reason {
        self.reason
    }

    /// How long until the same call could pass, if waiting helps and the wait is known.
    pub fn retry_after(&self) -> Option<Duration> {
        self.retry_after
    }

    /// The HTTP status of the last response that retry had discarded before this rejection.
    pub fn last_status(&self) -> Option<u16> {
        self.last_status
    }

    /// Whether an `inbound` layer rejected a gRPC request, which needs a gRPC answer.
    pub fn is_grpc(&self) -> bool {
        use GrpcKind::{Connect, ConnectStream, ConnectStreamJson};

        !matches!(self.grpc, None | Some(Connect | ConnectStream | ConnectStreamJson))
    }
}

/// The kind of gRPC that the answer to `rejection` must be in.
#[inline]
pub fn grpc_kind(rejection: &Rejection) -> Option<GrpcKind> {
    rejection.grpc
}

/// `rejection`, for a request in this kind of gRPC.
#[inline]
pub fn with_grpc_kind(rejection: Rejection, grpc: Option<GrpcKind>) -> Rejection {
    Rejection { grpc, ..rejection }
}

/// Whether retry's deadline cut off an attempt, which the backend may have been working on.
pub fn is_retry_timeout(rejection: &Rejection) -> bool {
    (rejection.layer, rejection.reason) == (LayerKind::JitterRetry, Reason::DeadlineExceeded)
}

impl fmt::Display for Rejection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} refused the call: {}", self.name().escape_debug(), self.reason)?;
        if let Some(limit) = self.limit() {
            write!(f, " (limit {limit:?})")?;
        }
        if let Some(status) = self.last_status {
            write!(f, "; the last response had status {status}")?;
        }
        if let Some(wait) = self.retry_after() {
            write!(f, "; retry after {wait:.1?}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Rejection {}
