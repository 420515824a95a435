//! A scripted HTTP server that needs no socket.

use std::future::ready;

use http::{Request, Response};
use tokio::time::Instant;
use tower::util::BoxCloneService;
use tower_weir_jitter_retry::{BoxError, Jitter, JitterRetryLayer, Outbound, RetryBuilder};

use crate::support::Log;

pub(crate) type Upstream = BoxCloneService<Request<()>, Response<usize>, BoxError>;
pub(crate) type Reply = Result<Response<()>, BoxError>;

/// Sleeps 100 ms, 200 ms, 400 ms and so on.
pub(crate) fn outbound() -> RetryBuilder<Outbound> {
    JitterRetryLayer::outbound().jitter(Jitter::None)
}

/// A server whose nth response (from 1) has n as its body, and the requests that it got with the
/// milliseconds at which it got them.
pub(crate) fn upstream(
    answer: impl Fn(usize) -> Reply + Clone + Send + 'static,
) -> (Upstream, Log<(u128, Request<()>)>) {
    let (start, seen) = (Instant::now(), Log::new());
    let log = seen.clone();
    let service = tower::service_fn(move |request| {
        let nth = log.push((start.elapsed().as_millis(), request));
        ready(answer(nth).map(|response| response.map(|()| nth)))
    });
    (BoxCloneService::new(service), seen)
}

pub(crate) fn reply(status: u16, headers: &[(&str, &str)]) -> Reply {
    let start = Response::builder().status(status);
    Ok(headers
        .iter()
        .fold(start, |response, &(name, value)| response.header(name, value))
        .body(())?)
}

pub(crate) fn request(method: &str) -> http::request::Builder {
    Request::builder().method(method).uri("http://a.test/")
}

pub(crate) fn get() -> Request<()> {
    request("GET").body(()).unwrap()
}

pub(crate) fn times(seen: &Log<(u128, Request<()>)>) -> Vec<u128> {
    seen.take().into_iter().map(|(at, _)| at).collect()
}
