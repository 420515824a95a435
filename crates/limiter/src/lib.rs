//! What `RateLimitLayer` and `BurstBucketLayer` share: the builder, the policy, the handle and the
//! [`store`] interface.
//!
//! Applications depend on `tower-weir`, or on one of the two layer crates, which re-export the
//! items at this root.
//!
//! ```
//! use tower_weir_limiter::{LimiterConfig, Rate};
//!
//! let mut config = LimiterConfig::new(Rate::per_second(10), Some(20));
//! config.observe_only = true;
//! assert_eq!(config.max_keys, 1_000_000);
//! ```

#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod algorithm;
pub mod store;

mod backpressure;
mod bans;
mod build;
mod builder;
#[cfg(feature = "calendar")]
mod calendar;
mod callers;
mod config;
mod future;
mod handle;
mod holds;
#[cfg(feature = "http")]
mod http;
mod layer;
mod layout;
mod limit;
mod limiter;
mod limits;
mod meter;
mod pace;
mod permit;
mod plan;
mod query;
mod reconfigure;
mod remote;
mod service;
mod top_keys;
mod unsettled;
mod validate;
mod waiter;

pub use tower_weir_core::{
    Backpressure, BoxError, ClientIpConfig, ConfigError, Custom, DefaultReject, Error, Event,
    EventKind, KeyConfig, KeyId, KeyName, KeyOf, Keyed, LayerKind, Listener, OnReject, Plain,
    Priority, PriorityOf, Quota, QuotaHeaders, Rate, Reason, Rejection, RunError, Settlement,
};
#[cfg(feature = "http")]
pub use tower_weir_http::{
    AllowList, ClientIp, ExtractKey, Inbound, Key, Outbound, ProblemJson, RequestHead,
    ResponseHead, TextBody, refusal_response,
};

pub use self::backpressure::{BackpressureFuture, BackpressureService};
pub use self::builder::LimiterBuilder;
pub use self::config::{BanConfig, Calendar, LimitConfig, LimiterConfig, TierConfig};
pub use self::future::LimiterFuture;
pub use self::handle::{
    Acquire, BanSnapshot, HostSnapshot, KeyCount, KeyError, KeyHandle, LimitSnapshot,
    LimiterHandle, LimiterSnapshot,
};
#[cfg(feature = "http")]
pub use self::http::Used;
pub use self::limit::Limit;
pub use self::service::{Cost, LimiterService, UnitCost};

/// The parts that tower-weir's own crates are built from. Any release may change them.
#[doc(hidden)]
pub mod internal {
    pub use tower_layer::Layer;

    pub use crate::builder::{builder, erase, for_rule};
    pub use crate::handle::{run, run_attempt};
    pub use crate::layer::{Family, LimiterLayer, service_for_call};
    pub use crate::limit::limit;
    pub use crate::limiter_layer;
    pub use crate::meter::Factory;
}
