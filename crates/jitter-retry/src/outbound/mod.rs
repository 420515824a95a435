//! Retry for HTTP and gRPC clients.

mod attempt;
mod builder;
mod extensions;
mod grpc_headers;
mod mode;
mod replay;

pub use self::attempt::RetryAttemptIf;
pub use self::extensions::{AttemptCount, RetryOverride};
pub use self::grpc_headers::refresh_grpc_timeout;
pub use self::replay::{Replay, replaying};
