//! Where a layer's events go: its listeners, `tracing` and `metrics`.

#[cfg(feature = "metrics")]
mod batched;
#[cfg(feature = "tracing")]
mod log;
#[cfg(feature = "metrics")]
mod measure;
mod reporter;

pub use self::reporter::Reporter;
