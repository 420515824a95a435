//! The inner services and the requests that rows send.

use std::convert::Infallible;
use std::future::{Ready, ready};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::task::{Context, Poll};

use axum::body::Body;
use axum::extract::ConnectInfo;
use http::{HeaderName, HeaderValue, Request, Response, Uri};
use tower::Service;

/// Answers any HTTP request with an empty 200.
#[derive(Clone, Copy)]
pub struct Handler;

impl<B> Service<Request<B>> for Handler {
    type Response = Response<Body>;
    type Error = Infallible;
    type Future = Ready<Result<Response<Body>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    #[inline(never)]
    fn call(&mut self, _: Request<B>) -> Self::Future {
        ready(Ok(Response::default()))
    }
}

/// Returns a number, and fails on [`FAIL`].
#[derive(Clone, Copy)]
pub struct Echo;

pub const FAIL: u64 = u64::MAX;

impl Service<u64> for Echo {
    type Response = u64;
    type Error = std::fmt::Error;
    type Future = Ready<Result<u64, std::fmt::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), std::fmt::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, n: u64) -> Self::Future {
        ready(if n == FAIL { Err(std::fmt::Error) } else { Ok(n) })
    }
}

pub fn status_is<B, E>(status: u16) -> impl Fn(&Result<Response<B>, E>) -> bool + Copy {
    move |result| result.as_ref().is_ok_and(|response| response.status() == status)
}

/// One of `keys` numbers. `keys` calls in a row give each once, in no order that a cache could use.
pub fn scatter(n: u64, keys: u64) -> u32 {
    ((n * 2_654_435_761 % keys) as u32).wrapping_mul(0x9e37_79b1)
}

pub fn ipv4(key: u32) -> IpAddr {
    Ipv4Addr::from(key).into()
}

/// Each key is another /56.
pub fn ipv6(key: u32) -> IpAddr {
    Ipv6Addr::from((0x2001 << 112) | (u128::from(key) << 72) | 1).into()
}

pub fn from_peer(ip: IpAddr) -> Request<()> {
    let mut request = Request::new(());
    request.extensions_mut().insert(ConnectInfo(SocketAddr::new(ip, 4711)));
    request
}

/// Requests from a proxy at 10.0.0.1, each with one of `keys` values of a header.
pub fn with_header(
    name: &'static str,
    keys: u64,
    value: impl Fn(u32) -> String,
) -> impl Fn(u64) -> Request<()> + Copy {
    // Static values, so that threads share no reference count.
    let value = |n| HeaderValue::from_static(value(scatter(n, keys)).leak());
    let values: &[HeaderValue] = Vec::from_iter((0..keys).map(value)).leak();
    let name: &HeaderName = Box::leak(Box::new(HeaderName::from_static(name)));
    move |n| {
        let mut request = from_peer([10, 0, 0, 1].into());
        request.headers_mut().insert(name, values[(n % keys) as usize].clone());
        request
    }
}

/// GET requests to one of `hosts` hosts.
pub fn to_host(hosts: u64) -> impl Fn(u64) -> Request<()> + Copy {
    let uri = |n| Uri::from_static(format!("https://api-{n}.example.com/v1/orders").leak());
    let uris: &[Uri] = Vec::from_iter((0..hosts).map(uri)).leak();
    move |n| {
        let mut request = Request::new(());
        *request.uri_mut() = uris[(n % hosts) as usize].clone();
        request
    }
}
