//! Servers on free loopback ports, and clients for them.

use std::cell::RefCell;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};

use axum::Router;
use axum::body::Body;
use axum::extract::ConnectInfo;
use axum::routing::get;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpSocket};
use tower::ServiceExt;
use tower_weir::{BurstBucketLayer, Inbound, Key, LimiterBuilder, Rate};

/// A bucket that does not refill while a test runs.
pub(crate) fn bucket(burst: u32) -> LimiterBuilder<BurstBucketLayer, Inbound> {
    BurstBucketLayer::inbound(Rate::per_hour(1), burst)
}

pub(crate) fn routes() -> Router {
    Router::new().route("/", get("ok")).route("/other", get(async || "ok"))
}

pub(crate) fn limited(key: impl Into<Key>, burst: u32) -> Router {
    routes().layer(bucket(burst).key(key).build().unwrap())
}

pub(crate) async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// Serves `app` until the test's runtime ends.
pub(crate) async fn serve(app: Router) -> SocketAddr {
    let (listener, address) = listen().await;
    let app = app.into_make_service_with_connect_info::<SocketAddr>();
    tokio::spawn(axum::serve(listener, app).into_future());
    address
}

/// A GET, with header lines written as `name: value`.
pub(crate) fn request(path: &str, lines: &[&str]) -> Request<String> {
    let fields = lines.iter().map(|line| line.split_once(": ").unwrap());
    let start = Request::get(path).header("host", "localhost");
    fields
        .fold(start, |request, (name, value)| request.header(name, value))
        .body("".into())
        .unwrap()
}

/// Sends `request` on a connection of its own.
pub(crate) async fn send(server: SocketAddr, request: Request<String>) -> Response<String> {
    send_from(Ipv4Addr::LOCALHOST, server, request).await
}

pub(crate) async fn send_from(
    source: Ipv4Addr,
    server: SocketAddr,
    request: Request<String>,
) -> Response<String> {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind((source, 0).into()).unwrap();
    let stream = TokioIo::new(socket.connect(server).await.unwrap());
    let (mut sender, connection) = hyper::client::conn::http1::handshake(stream).await.unwrap();
    tokio::spawn(connection);
    read(sender.send_request(request).await.unwrap().map(Body::new)).await
}

pub(crate) async fn status(server: SocketAddr, lines: &[&str]) -> u16 {
    send(server, request("/", lines)).await.status().as_u16()
}

/// Calls `app` with no socket, so that the clock can be paused and the peer be any address.
pub(crate) async fn call(
    app: &Router,
    peer: &str,
    mut request: Request<String>,
) -> Response<String> {
    request.extensions_mut().insert(ConnectInfo(SocketAddr::new(peer.parse().unwrap(), 4711)));
    read(app.clone().oneshot(request).await.unwrap()).await
}

async fn read(response: Response<Body>) -> Response<String> {
    let (head, body) = response.into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    Response::from_parts(head, String::from_utf8(body.into()).unwrap())
}

#[track_caller]
pub(crate) fn number(response: &Response<String>, header: &str) -> u64 {
    response.headers()[header].to_str().unwrap().parse().unwrap()
}

thread_local!(static LOG: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) });

/// The log of this thread, on which a test's runtime runs its servers too.
pub(crate) struct Log;

impl Log {
    pub(crate) fn start() -> Self {
        // tracing caches which lines are wanted across threads, so the subscriber has to be global.
        static SUBSCRIBE: std::sync::Once = std::sync::Once::new();
        SUBSCRIBE.call_once(|| tracing_subscriber::fmt().with_writer(|| Log).init());
        LOG.take();
        Self
    }

    pub(crate) fn lines_with(&self, text: &str) -> Vec<String> {
        let log = LOG.with_borrow(|log| String::from_utf8_lossy(log).into_owned());
        log.lines().filter(|line| line.contains(text)).map(String::from).collect()
    }
}

impl io::Write for Log {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
