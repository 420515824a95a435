//! Whether the outcome of an HTTP or gRPC attempt is worth repeating, and on what terms.

use std::error::Error as StdError;

use tower_weir_http::classify::{Fate, Unsent};
use tower_weir_http::hints::Hints;
use tower_weir_http::{Paced, RequestHead, ResponseHead, grpc};

use super::RetryOverride;
use crate::policy::SeenError;
use crate::series::Failure;

/// An attempt that has ended, as an `outbound` layer's `retry_if` sees it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Attempt<'a> {
    /// Which attempt it was, counted from 1.
    pub number: u32,
    /// The request.
    pub request: RequestHead<'a>,
    /// The response, or the error. An error is `None` only if `on_reject` has kept it in a type
    /// that the layer does not know.
    pub result: Result<ResponseHead<'a>, Option<&'a (dyn StdError + Send + Sync + 'static)>>,
    /// Whether the layer itself finds it worth repeating.
    pub transient: bool,
}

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

pub(super) fn judge(
    request: RequestHead<'_>,
    result: Result<ResponseHead<'_>, SeenError<'_>>,
    number: u32,
    retry_if: Option<&dyn RetryAttemptIf>,
) -> Option<Failure> {
    let own = request.extensions.get::<RetryOverride>().copied().unwrap_or_default();
    let keyed = request.headers.get("idempotency-key").is_some_and(|key| !key.is_empty());
    let mut failure = Failure {
        may_duplicate: !(own.idempotent || keyed || request.method.is_idempotent()),
        attempts: own.attempts,
        ..Failure::default()
    };
    let transient = match result {
        Ok(response) => {
            failure.status = Some(response.status.as_u16());
            failure.grpc_status = grpc::status(response.headers);
            // Headers without a status commit a gRPC call: messages may follow them (gRFC A6).
            let begun = response.status.is_success() && failure.grpc_status.is_none();
            if begun && grpc::is_grpc(request.headers) {
                return None;
            }
            let hints = Hints::read(&response);
            failure.wait = hints.wait;
            failure.over_quota = hints.refused;
            failure.forbidden = hints.retry == Some(false);
            failure.paced = response.extensions.get::<Paced>().is_some();
            let passing = match (failure.grpc_status, response.status.as_u16()) {
                (Some(code), _) => code == grpc::UNAVAILABLE,
                // An earlier attempt under the same key is still running.
                (None, 409) => keyed && number > 1,
                (None, status) => matches!(status, 408 | 425 | 500 | 502..=504),
            };
            passing || hints.refused || hints.retry == Some(true)
        }
        Err(error) => {
            let fate = error.map_or(Fate::PossiblyProcessed, |error| Fate::of(error));
            failure.inner_retries = error.map_or(0, |error| Unsent::attempts_in(error) - 1);
            failure.may_duplicate &= fate != Fate::NeverSent;
            fate != Fate::Permanent
        }
    };
    let attempt = Attempt { number, request, result, transient };
    retry_if.map_or(transient, |predicate| predicate.retry_if(&attempt)).then_some(failure)
}
