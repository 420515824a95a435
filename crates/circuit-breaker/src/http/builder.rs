use std::sync::Arc;

use tower_weir_core::ConfigError;
use tower_weir_http::{Inbound, Key, Outbound, ProblemJson, ResponseHead, TextBody};

use super::{HttpMode, Trailers};
use crate::builder::Draft;
use crate::mode::Mode;
use crate::{BreakerBuilder, CircuitBreakerLayer, Classify, Verdict};

impl CircuitBreakerLayer {
    /// A breaker for an HTTP or gRPC server, with one circuit.
    ///
    /// While open it answers 503, or UNAVAILABLE to a gRPC request, and it keeps the inner error
    /// type. Errors, 5xx and gRPC's server faults are failures. A caller who leaves never counts.
    ///
    /// ```
    /// # use tower_weir_circuit_breaker::CircuitBreakerLayer;
    /// let breaker = CircuitBreakerLayer::inbound().problem_json().build()?;
    /// # Ok::<(), tower_weir_circuit_breaker::ConfigError>(())
    /// ```
    pub fn inbound() -> BreakerBuilder<Inbound> {
        BreakerBuilder::new()
    }

    /// A breaker for an HTTP or gRPC client, with a circuit per host.
    ///
    /// Errors, 5xx and gRPC's server faults are failures, and the caller still gets the response.
    ///
    /// `poll_ready` cannot know a request's host. So while there is one circuit, an open breaker
    /// is ready without asking the inner service; once there are several, it always asks. The
    /// first call to a second host is refused only if the first host's circuit is open and the
    /// inner service is not ready either.
    pub fn outbound() -> BreakerBuilder<Outbound> {
        BreakerBuilder::new()
    }
}

impl<M: HttpMode, C, R> BreakerBuilder<M, C, R> {
    /// Which requests share a circuit.
    pub fn key(mut self, key: impl Into<Key>) -> Self {
        self.draft.key = Some(key.into());
        self
    }

    /// The most circuits to keep, at about 1.5 KB each. When there are more keys, the healthiest
    /// are forgotten first. Default: 10,000.
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.draft.config.max_keys = max_keys;
        self
    }

    /// Decides which responses are failures, in place of "5xx". A gRPC response that it calls a
    /// success is then judged by its gRPC status.
    pub fn classify(
        mut self,
        judge: impl Fn(&ResponseHead<'_>) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        self.draft.judges.response = Some(Arc::new(judge));
        self
    }

    /// Decides which gRPC status codes are failures, in headers and trailers alike.
    ///
    /// By default UNKNOWN, DEADLINE_EXCEEDED, INTERNAL, UNAVAILABLE and DATA_LOSS are, and
    /// CANCELLED is ignored. On `inbound` so is INTERNAL, which tonic also answers to a malformed
    /// message: count it only if you trust every client.
    pub fn classify_grpc(mut self, judge: impl Fn(u8) -> Verdict + Send + Sync + 'static) -> Self {
        self.draft.judges.grpc = Some(Arc::new(judge));
        self
    }

    /// Decides which errors are failures, in place of "all".
    pub fn classify_error<F: Fn(&E) -> Verdict, E>(
        self,
        judge: F,
    ) -> BreakerBuilder<M, OnError<F>, R> {
        self.draft.with(OnError(judge), self.answer)
    }

    /// Reads the gRPC status from the trailers of any body, by wrapping it in a
    /// [`WatchedBody`](crate::WatchedBody).
    ///
    /// tonic's and axum's bodies do not need this: with the feature of that name, their trailers
    /// count and their type stays as it is. With any other body and without this, a gRPC response
    /// whose headers hold no status is a success.
    pub fn grpc_trailers(self) -> BreakerBuilder<Trailers<M>, C, R> {
        self.draft.with(self.classifier, self.answer)
    }
}

impl<M: HttpMode<Manner = Inbound>, C, R> BreakerBuilder<M, C, R> {
    /// Refuses with the body "Service Unavailable".
    pub fn plain_text(self) -> BreakerBuilder<M, C, TextBody> {
        self.draft.with(self.classifier, TextBody)
    }

    /// Refuses with an RFC 9457 `application/problem+json` body.
    pub fn problem_json(self) -> BreakerBuilder<M, C, ProblemJson> {
        self.draft.with(self.classifier, ProblemJson)
    }
}

/// The classifier that [`classify_error`](BreakerBuilder::classify_error) makes.
#[derive(Clone, Copy, Debug)]
pub struct OnError<F>(F);

impl<F: Fn(&E) -> Verdict, Res, E> Classify<Res, E> for OnError<F> {
    fn classify(&self, result: &Result<Res, E>) -> Verdict {
        result.as_ref().err().map_or(Verdict::Success, &self.0)
    }
}

impl Draft {
    pub(crate) fn key<M: Mode>(&self) -> Result<Key, ConfigError> {
        if let Some(config) = self.config.key.as_ref().filter(|_| !M::INBOUND && !M::OUTBOUND) {
            return Err(ConfigError::new(
                "key",
                config,
                "left out, except on `inbound` or `outbound`",
            ));
        }
        let usual = if M::OUTBOUND { Key::host } else { Key::global };
        Ok(Key::chosen(self.key.as_ref(), self.config.key.as_ref())?.unwrap_or_else(usual))
    }
}
