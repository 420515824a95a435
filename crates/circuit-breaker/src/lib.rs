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
//! By default a circuit opens only when nearly everything fails: after at least ten failures in a
//! row, and more than chance explains. After `open_for` it admits `probes` calls, and it closes
//! unless they all fail. So a backend that is partly broken or overloaded keeps its traffic.
//!
//! `failure_ratio` and `consecutive_failures` give the classic rule instead, under which one failed
//! probe reopens the circuit.
//!
//! # What counts
//!
//! | The call | Verdict |
//! |---|---|
//! | returns an error | failure |
//! | returns HTTP 5xx, on `inbound` and `outbound`; the caller still gets the response | failure |
//! | ends in gRPC UNKNOWN, DEADLINE_EXCEEDED, UNAVAILABLE or DATA_LOSS, likewise | failure |
//! | ends in gRPC INTERNAL | failure, but none on `inbound`, where any client can provoke it |
//! | has a gRPC or reqwest response whose body breaks off | failure |
//! | is dropped after the backend had it for `hung_after`, except on `inbound` | failure |
//! | is dropped sooner or with its answer waiting, or panics | none |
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
mod hangs;
mod hold;
#[cfg(feature = "http")]
mod http;
mod layer;
mod machine;
mod parameters;
mod permit;
mod service;
mod streak;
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
    pub use crate::handle::{run_attempt, set_attempt_timeout};
}
