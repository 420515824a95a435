use std::fmt;
use std::time::Duration;

use crate::{LayerKind, Rejection};

/// Something that a layer did. It never holds a client's key.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Event<'a> {
    /// The layer that did it.
    pub layer: LayerKind,
    /// The name that its builder was given, or else [`LayerKind::as_str`].
    pub name: &'a str,
    /// The limit that rejected the call, if it is one added with `and` and not the layer's own.
    pub limit: Option<&'a str>,
    /// The tier of the call that was rejected, unless that is the default one.
    pub tier: Option<&'a str>,
    /// The rule concerned, if the layer is built from rules.
    pub rule: Option<&'a str>,
    /// The upstream host concerned, where an `outbound` layer knows it.
    pub host: Option<&'a str>,
    /// What happened.
    pub kind: EventKind<'a>,
}

/// What happened. All layers share these kinds.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum EventKind<'a> {
    /// A call was rejected.
    Refused(&'a Rejection),
    /// A call would have been rejected, but the layer only observes.
    WouldRefuse(&'a Rejection),
    /// A key was rejected too often, and is locked out for this long.
    Banned(Duration),
    /// A call left a queue after this long.
    Waited(Duration),
    /// A server's answer slowed an `outbound` limiter.
    RateLowered {
        /// The new pace.
        per_second: f64,
    },
    /// An `outbound` limiter sped up again.
    RateRaised {
        /// The new pace.
        per_second: f64,
    },
    /// A server asked for a pause, and every call to it waits this long.
    Paused(Duration),
    /// A breaker changed state.
    StateChanged {
        /// The state that the previous change ended in.
        from: CircuitState,
        /// The new state.
        to: CircuitState,
    },
    /// An attempt failed, and another will follow.
    Retried {
        /// The attempt that failed, counted from 1.
        attempt: u32,
        /// How it failed.
        cause: RetryCause<'a>,
        /// The sleep before the next one.
        delay: Duration,
    },
    /// An attempt failed in a way that is worth repeating, and none will follow.
    GaveUp {
        /// How many attempts were made.
        attempts: u32,
        /// What stopped the next one.
        why: GiveUp,
    },
    /// The shared store stopped answering, with this error, and the outage policy applies.
    StoreLost(&'a (dyn std::error::Error + Send + Sync)),
    /// The shared store decides again.
    StoreBack,
}

/// The state of a circuit breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(rename_all = "snake_case"))]
pub enum CircuitState {
    /// Calls pass and are counted.
    Closed,
    /// Calls are rejected.
    Open,
    /// A few probes pass, to see whether the backend is back.
    HalfOpen,
}

impl CircuitState {
    /// The spelling in logs and metric labels.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Closed => "closed",
            Self::Open => "open",
            Self::HalfOpen => "half_open",
        }
    }
}

/// How an attempt failed.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum RetryCause<'a> {
    /// With this error.
    Error(&'a (dyn std::error::Error + Send + Sync)),
    /// With this HTTP status.
    Status(u16),
    /// With this gRPC status code.
    GrpcStatus(u8),
    /// With a result that your predicate chose to repeat.
    Predicate,
}

impl fmt::Display for RetryCause<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Error(error) => write!(f, "{error}"),
            Self::Status(status) => write!(f, "HTTP status {status}"),
            Self::GrpcStatus(code) => write!(f, "gRPC status {code}"),
            Self::Predicate => f.write_str("chosen by the predicate"),
        }
    }
}

/// Why retry stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum GiveUp {
    /// Every allowed attempt was made.
    Attempts,
    /// The retry budget is spent.
    Budget,
    /// The next attempt would start after the deadline.
    Deadline,
    /// The server asked for a wait above `max_retry_after`, or for no retry at all.
    ServerSaidSo,
    /// The request may have been processed, and is not known to be safe to repeat.
    NotIdempotent,
    /// The request's body cannot be sent again.
    BodyNotReplayable,
    /// A breaker or limiter beneath rejected the next attempt.
    Refused, // Keep this last, for `GIVE_UPS`.
}

#[cfg(any(feature = "metrics", feature = "tracing"))]
pub(crate) const GIVE_UPS: usize = GiveUp::Refused as usize + 1;

impl GiveUp {
    /// The spelling in logs and metric labels.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Attempts => "attempts",
            Self::Budget => "budget",
            Self::Deadline => "deadline",
            Self::ServerSaidSo => "server_said_so",
            Self::NotIdempotent => "not_idempotent",
            Self::BodyNotReplayable => "body_not_replayable",
            Self::Refused => "refused",
        }
    }
}

/// Hears a layer's events. Closures implement it; so may your structs.
///
/// Listeners run in the order that they were added, outside any lock, and may call the handle.
pub trait Listener: Send + Sync + 'static {
    /// Called on the task that caused the event, so keep it short.
    fn on_event(&self, event: &Event<'_>);
}

impl<F: Fn(&Event<'_>) + Send + Sync + 'static> Listener for F {
    fn on_event(&self, event: &Event<'_>) {
        self(event);
    }
}

/// A level that a layer keeps up to date in its metrics.
#[derive(Clone, Copy, Debug)]
pub enum Gauge {
    /// Calls in a queue.
    Waiters,
    /// Keys in a limiter's tables.
    Keys,
    /// Circuits of a breaker that are not closed.
    OpenCircuits,
    /// Calls that an adaptive limit lets be in flight.
    ConcurrencyLimit,
}
