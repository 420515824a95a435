//! What a caller and the layer tell each other through a message's extensions.

use std::time::Duration;

/// A request extension that changes how this one request is retried.
///
/// ```
/// use std::time::Duration;
///
/// use tower_weir_jitter_retry::RetryOverride;
///
/// let search = http::Request::post("http://localhost/search")
///     .extension(RetryOverride::new().idempotent().deadline(Duration::from_secs(2)))
///     .body(())?;
/// # Ok::<(), http::Error>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[must_use = "put it into the request's extensions"]
pub struct RetryOverride {
    pub(super) attempts: Option<u32>,
    pub(super) deadline: Option<Duration>,
    pub(super) idempotent: bool,
}

impl RetryOverride {
    /// Changes nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sends the request once.
    pub fn no_retry() -> Self {
        Self::new().attempts(1)
    }

    /// Replaces the layer's number of attempts. The first is always made.
    pub fn attempts(self, attempts: u32) -> Self {
        Self { attempts: Some(attempts), ..self }
    }

    /// Replaces the layer's deadline.
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline: Some(deadline), ..self }
    }

    /// Declares that the request is harmless to repeat, whatever its method.
    pub fn idempotent(self) -> Self {
        Self { idempotent: true, ..self }
    }
}

/// A response extension: how many attempts the response took. It is absent after just one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AttemptCount(pub u32);
