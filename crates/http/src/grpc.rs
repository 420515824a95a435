//! The parts of gRPC that show in HTTP header fields.

use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName};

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
/// The call lost a conflict with another.
pub const ABORTED: u8 = 10;
/// The server has no such method.
pub const UNIMPLEMENTED: u8 = 12;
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

/// Whether the content type is gRPC's or gRPC-Web's. Both read an early status from the headers.
#[inline]
pub fn is_grpc(headers: &HeaderMap) -> bool {
    after_grpc(headers).is_some_and(|rest| ends_subtype(rest) || names_web(rest))
}

/// Whether the content type is gRPC-Web's, which puts a late status in the body, not in trailers.
pub fn is_web(headers: &HeaderMap) -> bool {
    after_grpc(headers).is_some_and(names_web)
}

/// The status code in a response's headers or trailers. One that cannot be read is [`UNKNOWN`].
#[inline]
pub fn status(headers: &HeaderMap) -> Option<u8> {
    let code = headers.get(STATUS)?.to_str().ok().and_then(|text| text.parse().ok());
    Some(code.unwrap_or(UNKNOWN))
}

#[inline]
fn after_grpc(headers: &HeaderMap) -> Option<&[u8]> {
    after(headers.get(CONTENT_TYPE)?.as_bytes(), b"application/grpc")
}

fn names_web(rest: &[u8]) -> bool {
    after(rest, b"-web").is_some_and(|rest| ends_subtype(after(rest, b"-text").unwrap_or(rest)))
}

fn ends_subtype(rest: &[u8]) -> bool {
    matches!(rest.first(), None | Some(b'+' | b';' | b' '))
}

#[inline]
fn after<'a>(text: &'a [u8], prefix: &[u8]) -> Option<&'a [u8]> {
    let (start, rest) = text.split_at_checked(prefix.len())?;
    start.eq_ignore_ascii_case(prefix).then_some(rest)
}
