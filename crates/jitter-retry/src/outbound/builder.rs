use std::sync::Arc;
use std::time::Duration;

use tower_weir_http::internal::HttpMode;
use tower_weir_http::{Attempt, Key, Outbound};

use super::attempt::RetryAttemptIf;
use super::replay::Replay;
use crate::{DefaultRetry, JitterRetryLayer, Repeat, RetryBuilder};

impl JitterRetryLayer<Outbound> {
    /// For HTTP and gRPC clients. It keeps a budget per host and obeys the server's stated waits.
    ///
    /// | The attempt ended in | It is repeated |
    /// |---|---|
    /// | a failure to connect, or a refused HTTP/2 stream | whatever the method |
    /// | a lost connection, a timeout or an unknown error | if idempotent |
    /// | status 408, 425, 429, 500, 502 to 504, 520 to 524 or 529, or a spent quota | if idempotent |
    /// | gRPC `UNAVAILABLE` or pushback, before any response headers | if idempotent |
    /// | anything else, such as a bad certificate or a 404 | never |
    ///
    /// [`Repeat`] says which requests are idempotent. A gRPC call is a POST, and so must opt in.
    pub fn outbound() -> RetryBuilder<Outbound> {
        RetryBuilder::new(Outbound::default())
    }
}

impl<P, R> RetryBuilder<Outbound, P, R> {
    /// The longest wait that a server may ask for. A response that asks for more goes to the caller
    /// at once. The default is 60 s, and the backoff's cap does not apply.
    pub fn max_retry_after(mut self, longest: Duration) -> Self {
        self.0.policy.config.max_retry_after = longest;
        self
    }

    /// Which requests may be repeated although the server may have acted on them.
    ///
    /// `.repeat(Repeat::AlsoRefused)` repeats a POST after a 429.
    pub fn repeat(mut self, repeat: Repeat) -> Self {
        self.0.policy.config.repeat = repeat;
        self
    }

    /// Keeps a budget for each `key` instead of each host.
    pub fn key(mut self, key: impl Into<Key>) -> Self {
        self.0.policy.key = Some(Arc::new(key.into()));
        self
    }

    /// The most budgets to keep. The default is 10,000, and those least used go first.
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.0.policy.config.max_keys = max_keys;
        self
    }

    /// Chooses the attempts that are worth repeating. What is not safe to repeat still is not.
    ///
    /// ```
    /// use tower_weir_jitter_retry::JitterRetryLayer;
    ///
    /// let retry = JitterRetryLayer::outbound()
    ///     .retry_if(|attempt| attempt.transient || attempt.result.is_ok_and(|r| r.status == 404))
    ///     .build()?;
    /// # Ok::<(), tower_weir_jitter_retry::ConfigError>(())
    /// ```
    pub fn retry_if(
        self,
        predicate: impl Fn(&Attempt<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.retry_if_with(predicate)
    }

    /// [`retry_if`](Self::retry_if) for a type that implements [`RetryAttemptIf`].
    pub fn retry_if_with(mut self, predicate: impl RetryAttemptIf) -> Self {
        self.0.mode.hooks_mut().retry_if =
            Some(Arc::new(move |attempt| predicate.retry_if(attempt)));
        self
    }
}

impl<R> RetryBuilder<Outbound, DefaultRetry, R> {
    /// Takes requests whose body is a stream, and keeps up to `cap` bytes of it to send again.
    ///
    /// A longer body is sent once, whole. The inner client sees a
    /// [`ReplayBody`](crate::ReplayBody) around the request's own.
    pub fn replay(mut self, cap: usize) -> RetryBuilder<Outbound, Replay, R> {
        self.0.mode.hooks_mut().replay_cap = Some(cap);
        RetryBuilder(self.0.with_hook(Replay { cap }))
    }
}
