//! The breaker on HTTP and gRPC.

mod body;
mod builder;
mod mode;

pub use self::body::WatchedBody;
pub use self::mode::Trailers;
