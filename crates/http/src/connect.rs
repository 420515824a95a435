//! Errors in the Connect protocol. Its clients read the code from the body, and take a bare 429 for
//! `unavailable`.

use std::any::Any;

use http::header::CONTENT_TYPE;
use http::{HeaderValue, Response, StatusCode};
use tower_weir_core::internal::GrpcKind;

use crate::grpc;

/// Marks the last message of a stream.
const END_OF_STREAM: char = '\x02';

/// Turns a plain rejection into a Connect error, if `body` can make its body.
pub(crate) fn rewrite<B>(
    response: &mut Response<B>,
    kind: GrpcKind,
    (code, message): (u8, &str),
    body: impl FnOnce(String) -> Option<B>,
) {
    let code = match code {
        grpc::RESOURCE_EXHAUSTED => "resource_exhausted",
        grpc::UNAVAILABLE => "unavailable",
        grpc::DEADLINE_EXCEEDED => "deadline_exceeded",
        _ => "internal",
    };
    let mut text = format!(r#"{{"code":"{code}","message":"{message}"}}"#);
    let is_stream = kind != GrpcKind::Connect;
    if is_stream {
        // The length is under 128, so its four bytes are valid text.
        let json = format!(r#"{{"error":{text}}}"#);
        text = format!("{END_OF_STREAM}\0\0\0{}{json}", char::from(json.len() as u8));
    }
    let Some(body) = body(text) else { return };
    *response.body_mut() = body;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(grpc::content_type(kind)));
    if is_stream {
        *response.status_mut() = StatusCode::OK;
    }
}

/// A body with `text`, if `B` is a type that this crate knows. The default rejection asks only that
/// a body be `Default`.
pub(crate) fn known_body<B: 'static>(text: String) -> Option<B> {
    let mut body = None::<B>;
    let slot: &mut dyn Any = &mut body;
    #[cfg(feature = "axum")]
    if let Some(slot) = slot.downcast_mut() {
        *slot = Some(axum::body::Body::from(text));
        return body;
    }
    #[cfg(feature = "tonic")]
    if let Some(slot) = slot.downcast_mut() {
        *slot = Some(tonic::body::Body::new(text));
        return body;
    }
    *slot.downcast_mut()? = Some(text);
    body
}
