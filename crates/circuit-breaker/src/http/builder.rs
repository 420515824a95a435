use std::sync::Arc;

use tower_weir_http::{Inbound, Key, Outbound, ProblemJson, ResponseHead, TextBody};

use super::mode::{Http, Trailers};
use crate::{BreakerBuilder, CircuitBreakerLayer, Verdict};

impl CircuitBreakerLayer {
    /// A breaker for an HTTP or gRPC server, with a circuit for each axum route. Requests whose
    /// route is not known share one, as all do after `.key(Key::global())`.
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
        BreakerBuilder::new(Default::default())
    }

    /// A breaker for an HTTP or gRPC client, with a circuit per host.
    ///
    /// Errors, 5xx and gRPC's server faults are failures, and the caller still gets the response.
    ///
    /// `poll_ready` cannot know a request's host. So while there is one circuit, an open breaker
    /// is ready without asking the inner service; once there are several, it always asks. The
    /// first call to a second host is rejected only if the first host's circuit is open and the
    /// inner service is not ready either.
    pub fn outbound() -> BreakerBuilder<Outbound> {
        BreakerBuilder::new(Default::default())
    }
}

impl<M: Http, C, R> BreakerBuilder<M, C, R> {
    /// Which requests share a circuit.
    pub fn key(mut self, key: impl Into<Key>) -> Self {
        self.0.policy.key = Some(Arc::new(key.into()));
        self
    }

    /// The most circuits to keep, at about 1.5 KB each. When there are more keys, the healthiest
    /// are forgotten first. Default: 10,000.
    pub fn max_keys(mut self, max_keys: usize) -> Self {
        self.0.policy.config.max_keys = max_keys;
        self
    }

    /// Decides which responses are failures, in place of "5xx". A gRPC response that it calls a
    /// success is then judged by its gRPC status.
    pub fn classify(
        mut self,
        classify: impl Fn(&ResponseHead<'_>) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        self.0.mode.hooks_mut().classify = Some(Arc::new(move |head| classify(head).into()));
        self
    }

    /// Decides which gRPC status codes are failures, in headers and trailers alike.
    ///
    /// By default UNKNOWN, DEADLINE_EXCEEDED, INTERNAL, UNAVAILABLE and DATA_LOSS are, and
    /// CANCELLED is ignored. On `inbound` so is INTERNAL, which tonic also answers to a malformed
    /// message: count it only if you trust every client.
    pub fn classify_grpc(
        mut self,
        classify: impl Fn(u8) -> Verdict + Send + Sync + 'static,
    ) -> Self {
        self.0.mode.hooks_mut().grpc.classify = Some(Arc::new(move |code| classify(code).into()));
        self
    }

    /// Reads the gRPC status from the trailers of any body, by wrapping it in a
    /// [`WatchedBody`](crate::WatchedBody).
    ///
    /// tonic's and axum's bodies do not need this: with the feature of that name, their trailers
    /// count and their type stays as it is. With any other body and without this, a gRPC response
    /// whose headers hold no status is a success.
    pub fn grpc_trailers(self) -> BreakerBuilder<Trailers<M>, C, R> {
        BreakerBuilder(self.0.map_mode(Trailers))
    }
}

impl<M: Http<Base = Inbound>, C, R> BreakerBuilder<M, C, R> {
    /// Rejects with the body "Service Unavailable".
    pub fn plain_text(self) -> BreakerBuilder<M, C, TextBody> {
        BreakerBuilder(self.0.with_on_reject(TextBody))
    }

    /// Rejects with an RFC 9457 `application/problem+json` body.
    pub fn problem_json(self) -> BreakerBuilder<M, C, ProblemJson> {
        BreakerBuilder(self.0.with_on_reject(ProblemJson))
    }
}
