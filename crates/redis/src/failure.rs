//! Why the store could not decide.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// It ends up in logs, so it holds no password and no client's key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Failure {
    /// What the client library said.
    Redis(Arc<str>),
    Deadline(Duration),
    CircuitOpen,
    QueueFull(usize),
    Unreadable,
    BadReply,
    NoRuntime,
}

impl From<redis::RedisError> for Failure {
    fn from(error: redis::RedisError) -> Self {
        // A server that does not know AUTH or HELLO goes on to quote the password.
        let message = error.to_string();
        Self::Redis(message.split(", with args beginning").next().unwrap_or_default().into())
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Redis(message) => write!(f, "Redis failed: {message}"),
            Self::Deadline(deadline) => write!(f, "Redis did not answer within {deadline:?}"),
            Self::CircuitOpen => {
                f.write_str("Redis has failed several times, and is left to recover")
            }
            Self::QueueFull(most) => {
                write!(f, "{most} calls, `max_pending`, are waiting for Redis")
            }
            Self::Unreadable => f.write_str(
                "one key's entry in Redis is not in version 1 of the stored form: a newer release \
                 or another program wrote it; other keys are not affected",
            ),
            Self::BadReply => f.write_str("the reply from Redis does not fit the request"),
            Self::NoRuntime => f.write_str("no tokio runtime is running to talk to Redis"),
        }
    }
}

impl std::error::Error for Failure {}
