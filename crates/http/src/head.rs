//! Messages without their bodies, so that one hook serves every body type.

use std::error::Error as StdError;

use http::{Extensions, HeaderMap, Method, Request, Response, StatusCode, Uri};

/// Everything of a request but its body.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct RequestHead<'a> {
    /// The method.
    pub method: &'a Method,
    /// The target.
    pub uri: &'a Uri,
    /// The header fields.
    pub headers: &'a HeaderMap,
    /// What the server and earlier middleware attached.
    pub extensions: &'a Extensions,
}

impl<'a, B> From<&'a Request<B>> for RequestHead<'a> {
    #[inline]
    fn from(request: &'a Request<B>) -> Self {
        Self {
            method: request.method(),
            uri: request.uri(),
            headers: request.headers(),
            extensions: request.extensions(),
        }
    }
}

/// Everything of a response but its body.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct ResponseHead<'a> {
    /// The status.
    pub status: StatusCode,
    /// The header fields.
    pub headers: &'a HeaderMap,
    /// What the handler and inner middleware attached.
    pub extensions: &'a Extensions,
}

impl<'a, B> From<&'a Response<B>> for ResponseHead<'a> {
    #[inline]
    fn from(response: &'a Response<B>) -> Self {
        Self {
            status: response.status(),
            headers: response.headers(),
            extensions: response.extensions(),
        }
    }
}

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

/// An attempt, for retry to show to its hook.
pub fn attempt<'a>(
    number: u32,
    request: RequestHead<'a>,
    result: Result<ResponseHead<'a>, Option<&'a (dyn StdError + Send + Sync + 'static)>>,
    transient: bool,
) -> Attempt<'a> {
    Attempt { number, request, result, transient }
}
