//! Retry, breaker, limiter and attempt timeout, in the order that makes them work together.

mod attempt;
mod builder;
mod handle;
mod layer;

pub use self::builder::OutboundBuilder;
pub use self::handle::{OutboundConfig, OutboundHandle, OutboundSnapshot};
pub use self::layer::{OutboundLayer, OutboundService};
