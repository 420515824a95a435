//! A limit on the calls in flight, as a tower layer: a fixed number for each key, or one that a
//! server finds by itself and shares fairly.
//!
//! ```
//! use tower::{ServiceBuilder, ServiceExt};
//! use tower_weir_concurrency_limit::{BoxError, ConcurrencyLimitLayer};
//!
//! # #[tokio::main] async fn main() -> Result<(), BoxError> {
//! // At most 4 jobs of each tenant run at once. The others wait.
//! let jobs = ServiceBuilder::new()
//!     .layer(ConcurrencyLimitLayer::builder(4).key(|job: &(u64, u32)| job.0).build()?)
//!     .service_fn(async |(_tenant, rows): (u64, u32)| Ok::<_, BoxError>(rows));
//! assert_eq!(jobs.oneshot((7, 100)).await?, 100);
//! # Ok(()) }
//! ```

#![cfg_attr(docsrs, feature(doc_cfg))]

mod adaptive;
#[cfg(feature = "http")]
mod body;
mod builder;
mod config;
mod fixed;
mod future;
mod handle;
#[cfg(feature = "http")]
mod http;
mod layer;
mod limiter;
mod permit;
mod service;
mod slots;
mod waiter;

pub use tower_weir_core::{
    BoxError, ClientIpConfig, ConfigError, Custom, DefaultReject, Error, Event, EventKind,
    KeyConfig, KeyId, KeyName, KeyOf, Keyed, LayerKind, Listener, OnReject, Plain, Priority,
    PriorityOf, Reason, Rejection, RunError,
};
#[cfg(feature = "http")]
pub use tower_weir_http::{
    AllowList, ClientIp, ExtractKey, Inbound, Key, Outbound, ProblemJson, RequestHead, TextBody,
    refusal_response,
};

#[cfg(feature = "http")]
pub use self::body::SlotBody;
pub use self::builder::ConcurrencyBuilder;
pub use self::config::ConcurrencyConfig;
pub use self::future::ConcurrencyFuture;
pub use self::handle::{ConcurrencyHandle, ConcurrencyKeyHandle, ConcurrencySnapshot};
pub use self::layer::ConcurrencyLimitLayer;
pub use self::permit::Slot;
pub use self::service::ConcurrencyLimit;

/// The parts that tower-weir's own crates are built from. Any release may change them.
#[doc(hidden)]
pub mod internal {
    pub use crate::builder::for_rule;
    pub use crate::handle::run_attempt;
    pub use crate::layer::service_for_call;
    pub use crate::permit::{HoldSlot, Permit};
}
