//! Retries with jittered backoff and a budget, as a tower layer.
//!
//! ```
//! use std::sync::atomic::{AtomicU32, Ordering};
//! use std::time::Duration;
//!
//! use tower::{Layer, ServiceExt, service_fn};
//! use tower_weir_jitter_retry::JitterRetryLayer;
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let calls = AtomicU32::new(0);
//! let flaky = service_fn(async |name: &str| match calls.fetch_add(1, Ordering::Relaxed) {
//!     0 | 1 => Err("not yet"),
//!     _ => Ok(format!("hello, {name}")),
//! });
//!
//! let retry = JitterRetryLayer::builder()
//!     .attempts(4)
//!     .backoff(Duration::from_millis(100), Duration::from_secs(5))
//!     .build()?;
//! assert_eq!(retry.layer(flaky).oneshot("world").await?, "hello, world");
//! # Ok(())
//! # }
//! ```
//!
//! With the `http` feature, `JitterRetryLayer::outbound` repeats only what is safe to repeat,
//! obeys the server's stated waits and keeps a budget per host. The features `hyper`, `h2`,
//! `reqwest` and `tonic` teach it those libraries' errors; without them it takes each such error
//! for one that the server may have acted on.

#![cfg_attr(docsrs, feature(doc_cfg))]

mod backoff;
mod budget;
mod builder;
mod config;
mod future;
mod handle;
mod layer;
#[cfg(feature = "http")]
mod outbound;
mod protocol;
mod retry;
mod run;
mod series;
mod service;

pub use builder::RetryBuilder;
pub use config::{Jitter, Repeat, RetryConfig};
pub use future::RetryFuture;
pub use handle::{BudgetSnapshot, RetryHandle, RetrySnapshot};
pub use layer::JitterRetryLayer;
#[cfg(feature = "http")]
pub use outbound::{AttemptCount, Replay, RetryAttemptIf, RetryOverride};
pub use protocol::{DefaultRetry, RetryIf};
pub use service::JitterRetry;
pub use tower_weir_core::{
    BoxError, ConfigError, Custom, DefaultReject, Error, Event, EventKind, GiveUp, KeyConfig,
    LayerKind, Listener, OnReject, Plain, Rate, Reason, Rejection, RetryCause, RunError,
};
#[cfg(feature = "http")]
pub use tower_weir_http::{Attempt, Key, Outbound, ReplayBody, RequestHead, ResponseHead};

/// The parts that tower-weir's own crates are built from. Any release may change them.
#[doc(hidden)]
pub mod internal {
    #[cfg(feature = "http")]
    pub use crate::outbound::{refresh_grpc_timeout, replaying};
    pub use crate::run::Attempts;
}
