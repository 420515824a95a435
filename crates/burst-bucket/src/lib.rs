//! A token bucket as a tower layer.
//!
//! ```
//! use tower::{Layer, ServiceExt, service_fn};
//! use tower_weir_burst_bucket::{BoxError, BurstBucketLayer, Rate};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! let limit = BurstBucketLayer::builder(Rate::per_second(2), 3).build()?;
//! let service = limit.layer(service_fn(async |n: u32| Ok::<_, BoxError>(n * 2)));
//!
//! let start = tokio::time::Instant::now();
//! for n in 0..5 {
//!     service.clone().oneshot(n).await?;
//! }
//! // Three left at once, and two more half a second apart.
//! assert_eq!(start.elapsed().as_millis(), 1_000);
//! # Ok(())
//! # }
//! ```
//!
//! Features: `http` adds `inbound` and `outbound`; `axum` and `tonic` let `per_ip` find the peer on
//! those servers; `calendar`, `serde`, `tracing` and `metrics` add what they name.

#![cfg_attr(docsrs, feature(doc_cfg))]

mod bucket;
mod layer;

pub use bucket::Bucket;
pub use layer::BurstBucketLayer;
pub use tower_weir_limiter::*;
