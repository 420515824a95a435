//! One tower-weir quota across a fleet, on Redis or Valkey.
//!
//! ```
//! use tower_weir_burst_bucket::{BurstBucketLayer, Rate};
//! use tower_weir_redis::RedisStore;
//!
//! let store = RedisStore::new("redis://127.0.0.1")?; // connects when it is first used
//! let limit = BurstBucketLayer::builder(Rate::per_second(10), 20).shared(store, "api").build()?;
//! # Ok::<(), tower_weir_redis::ConfigError>(())
//! ```
//!
//! Every process that gives the same name now draws on one bucket. Each decision is made
//! atomically on the server's clock, and concurrent decisions share one script call. No call waits
//! longer than a [deadline](RedisBuilder::deadline), and while Redis is away
//! [each process limits by itself](RedisBuilder::when_down).
//!
//! Features: `tls` allows `rediss://` URLs, with rustls; `serde` loads a [`RedisConfig`].

#![cfg_attr(docsrs, feature(doc_cfg))]

mod batch;
mod builder;
mod config;
mod failure;
mod guard;
mod job;
mod lane;
mod link;
mod names;
mod rejections;
mod script;
mod servers;
mod store;
#[cfg(test)]
mod tests;
mod usage;
mod wire;

pub use builder::RedisBuilder;
pub use config::RedisConfig;
/// The client library, at the version whose connections [`RedisStore::connection`] takes.
pub use redis;
pub use store::RedisStore;
pub use tower_weir_core::ConfigError;
pub use tower_weir_limiter::store::{StoreError, WhenDown};
