//! Retry, breaker, limiter and attempt timeout, in the order that makes them work together.

mod attempt;
pub(crate) mod body;
mod builder;
mod handle;
mod layer;
mod slots;

pub use self::body::{Buffered, BufferedBody, Streamed};
pub use self::builder::OutboundBuilder;
pub use self::handle::{OutboundConfig, OutboundHandle, OutboundSnapshot};
pub use self::layer::{OutboundLayer, OutboundService};
pub use self::slots::{Bounded, Unbounded};
