//! The outcome of an HTTP or gRPC attempt.

use std::sync::Arc;

use tower_weir_core::Outcome;
use tower_weir_core::internal::opaque_debug;

use crate::classify::Fate;
use crate::hints::Hints;
use crate::{ResponseHead, grpc};

/// By the response's head. A gRPC response that has no status yet is a success so far.
#[inline]
pub(crate) fn of_response(head: &ResponseHead<'_>, rule: &GrpcRule) -> Outcome {
    match (head.status.as_u16(), grpc::status(head.headers)) {
        (..400, None) => Outcome::SUCCESS,
        (status, code) => of_status(head, status, code, rule),
    }
}

fn of_status(head: &ResponseHead<'_>, status: u16, code: Option<u8>, rule: &GrpcRule) -> Outcome {
    let hints = Hints::read(head);
    let mut outcome = match (code, status) {
        (Some(code), ..400) if rule.classify.is_some() => rule.outcome(code),
        // A quota that no retry will get past, such as an unpaid bill, is not about the rate.
        _ if hints.throttled && hints.retry != Some(false) => Outcome::THROTTLED,
        // tonic says that its own timeout has cancelled the call.
        (Some(grpc::CANCELLED), _) if !rule.is_inbound && grpc::is_timeout(head.headers) => {
            rule.outcome(grpc::DEADLINE_EXCEEDED)
        }
        (Some(code), ..500) | (Some(code @ grpc::UNAVAILABLE), _) => rule.outcome(code),
        (_, 503 | 529) => Outcome::OVERLOADED,
        // 520 to 524 are an edge's failures to reach its origin.
        (_, 500 | 502 | 504 | 520..=524) => Outcome::TRANSIENT,
        (_, 500..) => Outcome::PERMANENT,
        (_, status) => {
            // The backend is well, and invites the same request again.
            let mut outcome = Outcome::CALLER_ERROR;
            outcome.retry = matches!(status, 408 | 425 | 429).then_some(true);
            outcome
        }
    };
    (outcome.wait, outcome.retry) = (hints.wait, hints.retry.or(outcome.retry));
    outcome
}

/// How gRPC status codes are read, in headers and trailers alike.
#[derive(Clone, Default)]
pub struct GrpcRule {
    /// Replaces the usual reading.
    pub classify: Option<Arc<dyn Fn(u8) -> Outcome + Send + Sync>>,
    pub(crate) is_inbound: bool,
}

opaque_debug!(GrpcRule);

impl GrpcRule {
    /// The outcome of a call that ended with `code`.
    pub fn outcome(&self, code: u8) -> Outcome {
        use grpc::{CANCELLED, DATA_LOSS, DEADLINE_EXCEEDED, INTERNAL, OK, UNAVAILABLE, UNKNOWN};

        match (&self.classify, code) {
            (Some(classify), _) => classify(code),
            (_, OK) => Outcome::SUCCESS,
            // It is also the answer to a malformed message, which any client can send.
            (_, INTERNAL) if self.is_inbound => Outcome::INCONCLUSIVE,
            (_, CANCELLED) => Outcome::INCONCLUSIVE,
            (_, UNAVAILABLE) => Outcome::OVERLOADED,
            (_, UNKNOWN | DEADLINE_EXCEEDED | INTERNAL | DATA_LOSS) => Outcome::TRANSIENT,
            _ => Outcome::CALLER_ERROR,
        }
    }
}

/// By a client's error. One of an unknown type may have come after the server acted.
pub fn of_error(error: Option<&(dyn std::error::Error + Send + Sync + 'static)>) -> Outcome {
    match error.map(|error| Fate::of(error)) {
        Some(Fate::NeverSent) => Outcome::TRANSIENT.unsent(),
        Some(Fate::Permanent) => Outcome::PERMANENT,
        Some(Fate::PossiblyProcessed) | None => Outcome::TRANSIENT,
    }
}
