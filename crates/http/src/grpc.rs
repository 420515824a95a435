//! The parts of gRPC that show in HTTP header fields.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};
use tower_weir_core::internal::GrpcKind;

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

pub(crate) fn content_type(kind: GrpcKind) -> HeaderValue {
    HeaderValue::from_static(match kind {
        GrpcKind::Native => "application/grpc",
        GrpcKind::Web => "application/grpc-web",
        GrpcKind::WebText => "application/grpc-web-text",
    })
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
