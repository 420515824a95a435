//! What `RateLimitLayer` and `BurstBucketLayer` share: the builder, admission, the waiting line,
//! the handle and the [`store`] interface.
//!
//! Applications depend on `tower-weir`, or on one of the two layer crates, which re-export the
//! items at this root.
//!
//! ```
//! use tower_weir_core::Rate;
//! use tower_weir_limiter::LimiterConfig;
//!
//! let mut config = LimiterConfig::new(Rate::per_second(10), Some(20));
//! config.observe_only = true;
//! assert_eq!(config.max_keys, 1_000_000);
//! ```

#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod algorithm;
pub mod store;

mod backpressure;
mod builder;
mod claim;
mod config;
mod future;
mod handle;
#[cfg(feature = "http")]
mod http;
mod layer;
mod limit;
mod limiter;
mod line;
mod meter;
mod mode;
#[cfg(feature = "http")]
mod pace;
mod remote;
mod reservation;
mod service;
mod tally;
mod waiter;

pub use self::prelude::*;

/// What a layer crate is built from.
#[doc(hidden)]
pub mod family {
    pub use tower_layer::Layer;

    pub use crate::layer::{Family, LimiterLayer};
    pub use crate::meter::Recipe;
}

/// Everything that a user of a limiter layer needs, for the layer crates to re-export.
#[doc(hidden)]
pub mod prelude {
    pub use tower_weir_core::{
        Backpressure, BoxError, ConfigError, Custom, Error, Event, EventKind, KeyId, LayerKind,
        Listener, OnReject, Plain, Quota, Rate, Reason, Rejection, Standard,
    };
    #[cfg(feature = "http")]
    pub use tower_weir_http::{
        AllowList, ClientIp, ClientIpConfig, ExtractKey, Inbound, Key, KeyConfig, Outbound,
        ProblemJson, QuotaHeaders, RequestHead, ResponseHead, TextBody, refusal_response,
    };

    pub use crate::backpressure::{BackpressureFuture, BackpressureService};
    pub use crate::builder::LimiterBuilder;
    pub use crate::config::{LimitConfig, LimiterConfig, TierConfig};
    pub use crate::future::LimiterFuture;
    pub use crate::handle::{
        Acquire, HostSnapshot, KeyHandle, KeyName, LimitSnapshot, LimiterHandle, LimiterSnapshot,
    };
    #[cfg(feature = "http")]
    pub use crate::http::Used;
    pub use crate::limit::Limit;
    pub use crate::mode::{Cost, KeyOf, Keyed, UnitCost};
    pub use crate::service::LimiterService;
}
