//! A tower layer that never admits more than N calls in any period.
//!
//! ```
//! use tower::{Layer, ServiceExt, service_fn};
//! use tower_weir_rate_limit::{BoxError, Rate, RateLimitLayer};
//!
//! # #[tokio::main(flavor = "current_thread", start_paused = true)]
//! # async fn main() -> Result<(), BoxError> {
//! let limit = RateLimitLayer::builder(Rate::per_second(5)).build()?;
//! let service = limit.layer(service_fn(async |n: u32| Ok::<_, BoxError>(n * 2)));
//!
//! let start = tokio::time::Instant::now();
//! for n in 0..4 {
//!     service.clone().oneshot(n).await?;
//! }
//! // One left at once, and the others 200 ms apart.
//! assert_eq!(start.elapsed().as_millis(), 600);
//! # Ok(())
//! # }
//! ```
//!
//! Features: `http` adds `inbound` and `outbound`; `axum` and `tonic` let `per_ip` find the peer on
//! those servers; `calendar`, `serde`, `tracing` and `metrics` add what they name.

#![cfg_attr(docsrs, feature(doc_cfg))]

mod layer;
mod metronome;
mod window;

pub use layer::RateLimitLayer;
pub use tower_weir_limiter::*;
pub use {metronome::Metronome, window::Window};
