//! HTTP/2's own ways of failing, against hyper-util's client.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use h2::Reason;
use http::{Request, Response};
use http_body_util::Full;
use hyper::body::Body;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower::ServiceExt;
use tower_weir::{BoxError, OutboundLayer};

use crate::mock::no_backoff;
use crate::sockets::{Inbox, assert_uploaded, layer, listen, retries, upload};

fn hyper<B: Body<Data: Send> + Send>() -> Client<HttpConnector, B> {
    Client::builder(TokioExecutor::new()).http2_only(true).build_http()
}

pub(crate) async fn resets_once(reason: Reason) -> String {
    resets(reason, 1).await.0
}

/// A server that resets its first `count` streams with `reason`, and ends the others with gRPC's
/// NOT_FOUND under status 200. Gives its URL and its count of streams.
pub(crate) async fn resets(reason: Reason, count: usize) -> (String, Arc<AtomicUsize>) {
    let seen = Arc::new(AtomicUsize::new(0));
    let streams = seen.clone();
    let serve = move |socket| {
        let streams = streams.clone();
        async move {
            let mut connection = h2::server::handshake(socket).await.unwrap();
            let mut unread = Vec::new();
            while let Some(Ok((request, mut respond))) = connection.accept().await {
                unread.push(request);
                if streams.fetch_add(1, SeqCst) < count {
                    respond.send_reset(reason);
                } else {
                    let head = Response::builder().header("grpc-status", 5).body(()).unwrap();
                    respond.send_response(head, true).unwrap();
                }
            }
        }
    };
    (format!("http://{}/", listen(serve).await), seen)
}

fn post(url: &str) -> Request<Full<Bytes>> {
    Request::post(url).body(Full::from("order")).unwrap()
}

#[tokio::test]
async fn a_post_is_retried_after_a_refused_stream_but_after_no_other_reset() {
    let layer = layer();
    let url = resets_once(Reason::INTERNAL_ERROR).await;
    layer.layer(hyper()).oneshot(post(&url)).await.unwrap_err();
    assert_eq!(retries(&layer), 0);
    let url = resets_once(Reason::REFUSED_STREAM).await;
    assert_eq!(layer.layer(hyper()).oneshot(post(&url)).await.unwrap().status(), 200);
    assert_eq!(retries(&layer), 1);
}

#[tokio::test]
async fn a_get_is_retried_after_a_reset_unless_the_server_demands_another_protocol() {
    for (reason, expected) in [(Reason::INTERNAL_ERROR, 1), (Reason::HTTP_1_1_REQUIRED, 0)] {
        let (layer, url) = (layer(), resets_once(reason).await);
        let get = Request::get(url).body(Full::<Bytes>::default()).unwrap();
        assert_eq!(layer.layer(hyper()).oneshot(get).await.is_ok(), expected == 1);
        assert_eq!(retries(&layer), expected);
    }
}

#[tokio::test]
async fn after_a_goaway_a_post_is_retried_only_if_it_was_above_the_last_stream() {
    for (last_stream, expected) in [(0, 2), (1, 0)] {
        let address = listen(move |mut socket| async move {
            const SETTINGS: [u8; 9] = [0, 0, 0, 4, 0, 0, 0, 0, 0];
            let goaway = [0, 0, 8, 7, 0, 0, 0, 0, 0, 0, 0, 0, last_stream, 0, 0, 0, 0];
            socket.write_all(&SETTINGS).await.unwrap();
            let mut received = Vec::new();
            while !received.windows(5).any(|bytes| bytes == b"order") {
                assert_ne!(socket.read_buf(&mut received).await.unwrap(), 0);
            }
            socket.write_all(&goaway).await.unwrap();
            socket.shutdown().await.unwrap();
            socket.read_to_end(&mut received).await
        })
        .await;
        let layer = layer();
        layer.layer(hyper()).oneshot(post(&format!("http://{address}/"))).await.unwrap_err();
        assert_eq!(retries(&layer), expected);
    }
}

#[tokio::test]
async fn trailers_survive_a_replay() {
    let inbox = Inbox::default();
    let shared = inbox.clone();
    let service = hyper::service::service_fn(move |request| {
        let inbox = shared.clone();
        async move {
            let status = if inbox.receive(request).await? == 1 { 503 } else { 200 };
            Ok::<_, BoxError>(Response::builder().status(status).body(String::new())?)
        }
    });
    let server = hyper::server::conn::http2::Builder::new(TokioExecutor::new());
    let address =
        listen(move |io| server.serve_connection(TokioIo::new(io), service.clone())).await;

    let layer = OutboundLayer::builder().retry(no_backoff()).replay(64).build().unwrap();
    let put = Request::put(format!("http://{address}/")).body(upload(1)).unwrap();
    assert_eq!(layer.layer(hyper()).oneshot(put).await.unwrap().status(), 200);
    assert_uploaded(&inbox, 2, 1);
}
