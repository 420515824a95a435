//! A circuit breaker as a tower layer: it stops calling a backend that is failing, and finds out
//! when it is back.
//!
//! ```
//! use std::io;
//! use tower::{Layer, ServiceExt, service_fn};
//! use tower_weir_circuit_breaker::{CircuitBreakerLayer, CircuitState};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let breaker = CircuitBreakerLayer::builder().consecutive_failures(3).build()?;
//! let backend = breaker.layer(service_fn(|()| async { Err::<(), _>(io::Error::other("down")) }));
//!
//! for _ in 0..3 {
//!     let error = backend.clone().oneshot(()).await.unwrap_err();
//!     assert!(error.downcast_ref::<io::Error>().is_some());
//! }
//! assert_eq!(breaker.handle().state(), CircuitState::Open);
//! assert!(backend.oneshot(()).await.unwrap_err().rejection().is_some());
//! # Ok(())
//! # }
//! ```
//!
//! A closed circuit trips when a call fails and its rolling window holds at least `min_calls`
//! calls, of which at least `failure_ratio` failed. After `open_for` it admits `probes` calls. All
//! of them succeeding closes it with an empty window, and one failure reopens it.
//!
//! # What counts
//!
//! | The call | Verdict |
//! |---|---|
//! | returns an error | failure |
//! | returns HTTP 5xx, on `inbound` and `outbound`; the caller still gets the response | failure |
//! | ends in gRPC UNKNOWN, DEADLINE_EXCEEDED, UNAVAILABLE or DATA_LOSS, likewise | failure |
//! | ends in gRPC INTERNAL | failure, but none on `inbound`, where any client can provoke it |
//! | is dropped after the backend had it for `hung_after`, except on `inbound` | failure |
//! | is dropped sooner, or panics | none |
//! | is rejected by a tower-weir layer beneath, or times out in a limiter's queue | none |
//! | was admitted before the last change of state | none |
//! | ends in any other way, however slowly | success |

#![cfg_attr(docsrs, feature(doc_cfg))]

mod alarm;
mod blocked;
mod breaker;
mod builder;
mod circuit;
mod classify;
mod common;
mod config;
mod fast_path;
mod future;
mod handle;
#[cfg(feature = "http")]
mod http;
mod layer;
mod machine;
mod parameters;
mod permit;
mod service;
mod window;

pub use builder::BreakerBuilder;
pub use classify::{Classify, EveryError, OnError, Verdict};
pub use config::BreakerConfig;
pub use future::BreakerFuture;
pub use handle::{BreakerHandle, BreakerSnapshot, CircuitSnapshot};
pub use layer::CircuitBreakerLayer;
pub use permit::BreakerPermit;
pub use service::CircuitBreaker;
pub use tower_weir_core::{
    Backpressure, BoxError, CircuitState, ConfigError, Custom, DefaultReject, Error, Event,
    EventKind, KeyConfig, LayerKind, Listener, OnReject, Outcome, OutcomeKind, Plain, Reason,
    Rejection, RunError,
};
#[cfg(feature = "http")]
pub use {
    crate::http::{Trailers, WatchedBody},
    tower_weir_http::{
        ClientIp, ExtractKey, Inbound, Key, Outbound, ProblemJson, RequestHead, ResponseHead,
        TextBody, refusal_response,
    },
};

/// The parts that tower-weir's own crates are built from. Any release may change them.
#[doc(hidden)]
pub mod internal {
    pub use crate::handle::run_attempt;
}
