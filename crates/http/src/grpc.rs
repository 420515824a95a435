//! The parts of gRPC that show in HTTP header fields.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tower_weir_core::internal::GrpcKind;

use crate::{RequestHead, ResponseHead};

/// The call succeeded.
pub const OK: u8 = 0;
/// The caller gave up.
pub const CANCELLED: u8 = 1;
/// The server failed, and did not say how.
pub const UNKNOWN: u8 = 2;
/// The deadline passed first.
pub const DEADLINE_EXCEEDED: u8 = 4;
/// A quota is spent.
pub const RESOURCE_EXHAUSTED: u8 = 8;
/// The server is broken.
pub const INTERNAL: u8 = 13;
/// The server cannot take calls for now.
pub const UNAVAILABLE: u8 = 14;
/// Data is lost or corrupt.
pub const DATA_LOSS: u8 = 15;

/// The field that holds the status code.
pub const STATUS: HeaderName = HeaderName::from_static("grpc-status");
/// The field that explains the status.
pub const MESSAGE: HeaderName = HeaderName::from_static("grpc-message");
/// The field that holds the milliseconds to wait. Anything else in it forbids a retry.
pub const PUSHBACK: HeaderName = HeaderName::from_static("grpc-retry-pushback-ms");

const CONNECT_VERSION: HeaderName = HeaderName::from_static("connect-protocol-version");

/// The kind of gRPC that the content type names, if it names one.
#[inline]
pub fn kind(headers: &HeaderMap) -> Option<GrpcKind> {
    let rest = after(headers.get(CONTENT_TYPE)?.as_bytes(), b"application/grpc")?;
    let subtype = rest.split(|byte| matches!(byte, b'+' | b';' | b' ')).next()?;
    let kinds = [("", GrpcKind::Native), ("-web", GrpcKind::Web), ("-web-text", GrpcKind::WebText)];
    kinds
        .into_iter()
        .find_map(|(name, kind)| subtype.eq_ignore_ascii_case(name.as_bytes()).then_some(kind))
}

/// Whether the content type is gRPC's or gRPC-Web's. Both read an early status from the headers.
#[inline]
pub fn is_grpc(headers: &HeaderMap) -> bool {
    kind(headers).is_some()
}

/// Whether the content type is gRPC-Web's, which puts a late status in the body, not in trailers.
pub fn is_web(headers: &HeaderMap) -> bool {
    kind(headers).is_some_and(|kind| kind != GrpcKind::Native)
}

/// How a rejection of this request must be written, if not as plain HTTP. Unlike [`kind`], it tells
/// JSON apart: Connect's clients take an answer in another codec for an internal error.
pub(crate) fn kind_of_answer(request: &RequestHead<'_>) -> Option<GrpcKind> {
    use GrpcKind::*;

    let full = request.headers.get(CONTENT_TYPE).map_or(&[][..], HeaderValue::as_bytes);
    let essence = full.split(|byte| *byte == b';').next().unwrap_or(full).trim_ascii();
    let is_unary_connect = || {
        let in_query = |query: &str| query.split('&').any(|pair| pair == "connect=v1");
        request.headers.contains_key(CONNECT_VERSION) || request.uri.query().is_some_and(in_query)
    };
    [NativeJson, WebJson, WebTextJson, ConnectStream, ConnectStreamJson]
        .into_iter()
        .find(|kind| essence.eq_ignore_ascii_case(content_type(*kind).as_bytes()))
        .or_else(|| kind(request.headers))
        .or_else(|| is_unary_connect().then_some(Connect))
}

pub(crate) fn content_type(kind: GrpcKind) -> &'static str {
    match kind {
        GrpcKind::Native => "application/grpc",
        GrpcKind::Web => "application/grpc-web",
        GrpcKind::WebText => "application/grpc-web-text",
        GrpcKind::NativeJson => "application/grpc+json",
        GrpcKind::WebJson => "application/grpc-web+json",
        GrpcKind::WebTextJson => "application/grpc-web-text+json",
        GrpcKind::Connect => "application/json",
        GrpcKind::ConnectStream => "application/connect+proto",
        GrpcKind::ConnectStreamJson => "application/connect+json",
    }
}

/// A response as users' hooks see it. gRPC fails under status 200, so a failure gets the status that
/// `google.rpc.Code` pairs with its code, and one hook serves both protocols.
#[inline]
pub fn for_hooks(mut head: ResponseHead<'_>) -> ResponseHead<'_> {
    const STATUSES: [u16; 17] =
        [200, 499, 500, 400, 504, 404, 409, 403, 429, 400, 409, 400, 501, 500, 503, 500, 401];

    if let Some(code) = status(head.headers).filter(|_| head.status == StatusCode::OK) {
        let paired = STATUSES.get(usize::from(code)).and_then(|it| StatusCode::from_u16(*it).ok());
        head.status = paired.unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
    }
    head
}

/// The status code in a response's headers or trailers. One that cannot be read is [`UNKNOWN`].
#[inline]
pub fn status(headers: &HeaderMap) -> Option<u8> {
    let code = headers.get(STATUS)?.to_str().ok().and_then(|text| text.parse().ok());
    Some(code.unwrap_or(UNKNOWN))
}

#[inline]
fn after<'a>(text: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}

/// Whether the message is the one that tonic gives a call which its timeout has cancelled.
pub(crate) fn is_timeout(headers: &HeaderMap) -> bool {
    headers
        .get("grpc-message")
        .is_some_and(|it| it == "Timeout%20expired" || it == "Timeout expired")
}
