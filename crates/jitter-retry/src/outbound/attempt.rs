//! Whether the outcome of an HTTP or gRPC attempt is worth repeating, and on what terms.

use http::{Request, Response};
use tower_weir_core::OutcomeKind;
use tower_weir_core::internal::ReadResponse;
use tower_weir_http::internal::{
    HttpMode, Paced, attempt, classify::Unsent, grpc, outcome_of_error,
};
use tower_weir_http::{Attempt, Outbound};

use super::extensions::RetryOverride;
use crate::protocol::SeenError;
use crate::series::Failure;

/// Chooses the HTTP attempts that are worth repeating. Closures implement it; so may your structs.
pub trait RetryAttemptIf: Send + Sync + 'static {
    /// Whether to try again, provided that the request is safe to repeat.
    fn retry_if(&self, attempt: &Attempt<'_>) -> bool;
}

impl<F: Fn(&Attempt<'_>) -> bool + Send + Sync + 'static> RetryAttemptIf for F {
    fn retry_if(&self, attempt: &Attempt<'_>) -> bool {
        self(attempt)
    }
}

pub(super) fn failure<B, C>(
    mode: &Outbound,
    request: &Request<B>,
    result: Result<&Response<C>, SeenError<'_>>,
    number: u32,
) -> Option<Failure> {
    let own = request.extensions().get::<RetryOverride>().copied().unwrap_or_default();
    let has_key = request.headers().get("idempotency-key").is_some_and(|key| !key.is_empty());
    let outcome = result.map_or_else(outcome_of_error, |response| mode.outcome(response));
    let failure = Failure {
        outcome,
        status: result.ok().map(|response| response.status().as_u16()),
        grpc_status: result.ok().and_then(|response| grpc::status(response.headers())),
        idempotent: own.idempotent || has_key || request.method().is_idempotent(),
        paced: result.is_ok_and(|response| response.extensions().get::<Paced>().is_some()),
        inner_retries: result.err().flatten().map_or(0, |error| Unsent::attempts_in(error) - 1),
        attempts: own.attempts,
    };
    // Headers without a status commit a gRPC call: messages may follow them (gRFC A6).
    let has_begun = matches!((failure.status, failure.grpc_status), (Some(200..300), None));
    if has_begun && grpc::is_grpc(request.headers()) {
        return None;
    }
    // A gRPC server's own fault is repeated only on request (gRFC A6).
    let is_server_fault = failure.grpc_status.is_some() && outcome.kind == OutcomeKind::Transient;
    let transient = match outcome.kind {
        _ if is_server_fault => outcome.retry == Some(true),
        // If the server forbids the retry, that is the reason to give for giving up.
        OutcomeKind::Overloaded | OutcomeKind::Transient => true,
        _ => outcome.is_retryable(),
    }
        // An earlier attempt under the same key is still running.
        || (failure.status == Some(409) && has_key && number > 1);
    let head = result.map(|response| grpc::for_hooks(response.into()));
    let attempt = attempt(number, request.into(), head, transient);
    mode.hooks()
        .retry_if
        .as_ref()
        .map_or(transient, |retry_if| retry_if(&attempt))
        .then_some(failure)
}
