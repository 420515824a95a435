//! Servers on loopback that misbehave to order.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::stream;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper_util::rt::TokioIo;
use tokio::net::{TcpListener, TcpSocket, TcpStream};
use tower_weir::{BoxError, OutboundLayer};

use crate::mock::no_backoff;

pub(crate) fn layer() -> OutboundLayer {
    OutboundLayer::builder().retry(no_backoff()).build().unwrap()
}

pub(crate) fn retries(layer: &OutboundLayer) -> u64 {
    layer.handle().snapshot().retry.retries
}

/// Runs `serve` on each connection, until the test ends.
pub(crate) async fn listen<F>(mut serve: impl FnMut(TcpStream) -> F + Send + 'static) -> SocketAddr
where
    F: Future<Output: Send> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        loop {
            tokio::spawn(serve(listener.accept().await.unwrap().0));
        }
    });
    address
}

/// A port that refuses connections, and that nothing else can take while the socket lives.
pub(crate) fn closed_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

/// A request that a server has read to its end.
#[derive(Clone, Debug)]
pub(crate) struct Received {
    pub(crate) headers: HeaderMap,
    pub(crate) body: Bytes,
    pub(crate) trailers: Option<HeaderMap>,
}

#[derive(Clone, Default)]
pub(crate) struct Inbox(Arc<Mutex<Vec<Received>>>);

impl Inbox {
    /// Reads `request`, and says how many there have been with it.
    pub(crate) async fn receive(&self, request: Request<Incoming>) -> Result<usize, BoxError> {
        let (head, body) = request.into_parts();
        let body = body.collect().await?;
        let trailers = body.trailers().cloned();
        let mut all = self.0.lock().unwrap();
        all.push(Received { headers: head.headers, body: body.to_bytes(), trailers });
        Ok(all.len())
    }

    pub(crate) fn all(&self) -> Vec<Received> {
        self.0.lock().unwrap().clone()
    }
}

/// An HTTP/1.1 server that reads its nth request (from 1) and then answers with the status that
/// `answer` gives and n as the body, or closes the connection if that is `None`. A redirect leads
/// to `/moved`.
pub(crate) async fn http1(answer: fn(usize) -> Option<u16>) -> (String, Inbox) {
    http1_with_location(answer, "/moved".into()).await
}

#[cfg(feature = "reqwest")]
pub(crate) async fn redirects_to(status: u16, location: String) -> (String, Inbox) {
    http1_with_location(move |_| Some(status), location).await
}

async fn http1_with_location(
    answer: impl Fn(usize) -> Option<u16> + Copy + Send + 'static,
    location: String,
) -> (String, Inbox) {
    let inbox = Inbox::default();
    let shared = inbox.clone();
    let service = hyper::service::service_fn(move |request| {
        let (inbox, location) = (shared.clone(), location.clone());
        async move {
            let nth = inbox.receive(request).await?;
            let head = Response::builder().status(answer(nth).ok_or("close")?);
            let body = Full::new(Bytes::from(nth.to_string()));
            Ok::<_, BoxError>(head.header("location", location).body(body)?)
        }
    });
    let serve = move |socket| {
        hyper::server::conn::http1::Builder::new()
            .serve_connection(TokioIo::new(socket), service.clone())
    };
    (format!("http://{}/", listen(serve).await), inbox)
}

pub(crate) type Upload =
    StreamBody<stream::Iter<std::vec::IntoIter<Result<Frame<Bytes>, BoxError>>>>;

/// A body of unknown length that cannot be cloned: `chunks` times "ab", and an `etag` trailer.
pub(crate) fn upload(chunks: usize) -> Upload {
    let trailers = HeaderMap::from_iter([(http::header::ETAG, "sum".parse().unwrap())]);
    let frames = (0..chunks).map(|_| Frame::data(Bytes::from("ab")));
    StreamBody::new(stream::iter(Vec::from_iter(frames.chain([Frame::trailers(trailers)]).map(Ok))))
}

#[track_caller]
pub(crate) fn assert_uploaded(inbox: &Inbox, times: usize, chunks: usize) {
    let all = inbox.all();
    assert_eq!(all.len(), times);
    for received in all {
        assert_eq!(received.body, "ab".repeat(chunks));
        assert_eq!(received.trailers.expect("trailers")["etag"], "sum");
    }
}
