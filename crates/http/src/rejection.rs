//! The responses with which `inbound` layers reject requests.

use std::fmt::Write;
use std::time::Duration;

use http::header::{CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use tower_weir_core::internal::grpc_kind;
use tower_weir_core::{Reason, Rejection};

use crate::{connect, grpc, number};

/// Room for a rejection's own fields and the quota headers, so that the map never grows.
const FIELDS: usize = 6;

/// Rejects with the status's name as plain text, such as "Too Many Requests".
#[derive(Clone, Copy, Debug, Default)]
pub struct TextBody;

/// Rejects with an RFC 9457 `application/problem+json` document.
///
/// A spent quota has the type `quota-exceeded`, and `violated-policies` names the limit: one added
/// with `and` by its own name, and otherwise by its rule's or its layer's.
#[derive(Clone, Copy, Debug, Default)]
pub struct ProblemJson;

/// The standard answer to a rejected request, for an `on_reject` hook to start from.
///
/// It has an empty body, `Retry-After`, and the status 429 for a limit, 503 for an open circuit or
/// an unavailable store, or 500 if the server gave no peer address. A gRPC request gets the
/// matching gRPC status instead, and that answer must keep its empty body. The [`Rejection`] is in
/// the extensions, which tells other layers that the backend did not fail.
///
/// ```
/// use tower_weir_core::{LayerKind, Reason, Rejection};
///
/// let rejection = Rejection::new(LayerKind::RateLimit, Reason::OverLimit, None);
/// let mut response = tower_weir_http::refusal_response::<String>(rejection);
/// response.body_mut().push_str("Slow down");
/// assert_eq!(response.status(), 429);
/// ```
#[inline]
pub fn response<B: Default>(rejection: Rejection) -> Response<B> {
    let mut response = Response::new(B::default());
    *response.headers_mut() = HeaderMap::with_capacity(FIELDS);
    let (status, code, message) = status_of(rejection.reason());
    if let Some(kind) = grpc_kind(&rejection).filter(|_| rejection.is_grpc()) {
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static(grpc::content_type(kind)));
        headers.insert(grpc::STATUS, number::value(code.into()));
        headers.insert(grpc::MESSAGE, HeaderValue::from_static(message));
    } else {
        *response.status_mut() = status;
    }
    if let Some((name, wait)) = retry_after(&rejection) {
        response.headers_mut().insert(name, wait);
    }
    response.extensions_mut().insert(rejection);
    response
}

/// Says when to come back, unless `headers` say so already.
pub(crate) fn add_retry_after(headers: &mut HeaderMap, rejection: &Rejection) {
    if let Some((name, wait)) = retry_after(rejection) {
        headers.entry(name).or_insert(wait);
    }
}

/// When to come back: `Retry-After`, or for a gRPC request `grpc-retry-pushback-ms`.
#[inline(always)]
fn retry_after(rejection: &Rejection) -> Option<(HeaderName, HeaderValue)> {
    let unsatisfiable = matches!(rejection.reason(), Reason::CostTooHigh | Reason::NoPeerAddress);
    match (rejection.is_grpc(), unsatisfiable) {
        (true, true) => Some((grpc::PUSHBACK, HeaderValue::from_static("-1"))),
        (true, false) => {
            Some((grpc::PUSHBACK, number::value(number::millis(rejection.retry_after()?).max(1))))
        }
        (false, true) => None,
        (false, false) => {
            // A 429 without a wait invites an immediate retry, so an unknown wait is the shortest.
            let is_limit = status_of(rejection.reason()).0 == StatusCode::TOO_MANY_REQUESTS;
            let wait = rejection.retry_after().or(is_limit.then_some(Duration::ZERO))?;
            Some((RETRY_AFTER, number::value(number::seconds(wait).max(1))))
        }
    }
}

/// The HTTP status, the gRPC status, and the words for either.
#[inline]
fn status_of(reason: Reason) -> (StatusCode, u8, &'static str) {
    match reason {
        Reason::CircuitOpen | Reason::Overloaded | Reason::StoreUnavailable => {
            (StatusCode::SERVICE_UNAVAILABLE, grpc::UNAVAILABLE, "Service Unavailable")
        }
        Reason::NoPeerAddress => {
            (StatusCode::INTERNAL_SERVER_ERROR, grpc::INTERNAL, "Internal Server Error")
        }
        Reason::DeadlineExceeded => {
            (StatusCode::GATEWAY_TIMEOUT, grpc::DEADLINE_EXCEEDED, "Gateway Timeout")
        }
        _ => (StatusCode::TOO_MANY_REQUESTS, grpc::RESOURCE_EXHAUSTED, "Too Many Requests"),
    }
}

/// [`response`], with the body that a Connect client needs if the body's type is a known one.
#[inline]
pub(crate) fn by_default<B: Default + 'static>(rejection: Rejection) -> Response<B> {
    in_own_protocol(rejection, connect::known_body)
}

#[inline]
fn in_own_protocol<B: Default>(rejection: Rejection, body: fn(String) -> Option<B>) -> Response<B> {
    let Some(kind) = grpc_kind(&rejection).filter(|_| !rejection.is_grpc()) else {
        return response(rejection);
    };
    let (_, code, message) = status_of(rejection.reason());
    let mut response = response(rejection);
    connect::rewrite(&mut response, kind, (code, message), body);
    response
}

fn with_body<B: Default + From<String>>(
    rejection: Rejection,
    content_type: &'static str,
    body: fn(&Rejection) -> String,
) -> Response<B> {
    if grpc_kind(&rejection).is_some() {
        return in_own_protocol(rejection, |text| Some(text.into()));
    }
    let body = body(&rejection);
    let mut response = response(rejection).map(|()| body.into());
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(content_type));
    response
}

pub(crate) fn text<B: Default + From<String>>(rejection: Rejection) -> Response<B> {
    with_body(rejection, "text/plain; charset=utf-8", |it| status_of(it.reason()).2.to_owned())
}

pub(crate) fn problem_json<B: Default + From<String>>(rejection: Rejection) -> Response<B> {
    with_body(rejection, "application/problem+json", problem)
}

fn problem(rejection: &Rejection) -> String {
    let (status, _, title) = status_of(rejection.reason());
    let detail = rejection.reason();
    let mut json = String::with_capacity(256);
    json.extend([r#"{"title":""#, title, r#"","status":"#, status.as_str(), r#","detail":""#]);
    _ = write!(json, "{detail}\"");
    if detail == Reason::OverLimit {
        json.push_str(
            r#","type":"https://iana.org/assignments/http-problem-types#quota-exceeded""#,
        );
        json.push_str(r#","violated-policies":[""#);
        for c in rejection.limit().or(rejection.rule()).unwrap_or(rejection.name()).chars() {
            match c {
                '"' | '\\' | '\0'..' ' => json.push_str(&format!("\\u{:04x}", u32::from(c))),
                _ => json.push(c),
            }
        }
        json.push_str(r#""]"#);
    }
    json + "}"
}
