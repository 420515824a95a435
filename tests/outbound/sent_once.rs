//! A request that is not safe to repeat is sent again only on proof that it was never sent.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::Empty;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::sleep;
use tower::ServiceExt;
use tower_weir::{BoxError, OutboundLayer};

use crate::mock::ms;
use crate::sockets::{closed_port, layer, listen, retries};

const HEADERS: u8 = 1;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;

async fn write_frame(socket: &mut TcpStream, kind: u8, flags: u8, stream: u8, payload: &[u8]) {
    let head = [0, 0, payload.len() as u8, kind, flags, 0, 0, 0, stream];
    socket.write_all(&[&head, payload].concat()).await.unwrap();
}

/// Reads up to the next request, and gives its stream and whether its method is POST.
async fn next_request(socket: &mut TcpStream) -> io::Result<(u8, bool)> {
    loop {
        let mut head = [0; 9];
        socket.read_exact(&mut head).await?;
        let mut payload = vec![0; u16::from_be_bytes([head[1], head[2]]).into()];
        socket.read_exact(&mut payload).await?;
        if head[3] == HEADERS {
            // `:method: POST` is entry 3 of HPACK's static table.
            return Ok((head[8], payload[0] == 0x83));
        }
    }
}

#[tokio::test]
async fn a_post_that_waited_for_a_stream_during_a_graceful_shutdown_is_sent_once() {
    let (posts, get_arrived) = (Arc::new(AtomicUsize::new(0)), Arc::new(Notify::new()));
    let shared = (posts.clone(), get_arrived.clone());
    let address = listen(move |mut socket| {
        let (posts, get_arrived) = shared.clone();
        async move {
            socket.read_exact(&mut [0; 24]).await.unwrap();
            let one_stream_at_a_time = [0, 3, 0, 0, 0, 1];
            write_frame(&mut socket, SETTINGS, 0, 0, &one_stream_at_a_time).await;
            while let Ok((stream, is_post)) = next_request(&mut socket).await {
                posts.fetch_add(is_post.into(), SeqCst);
                if !is_post {
                    sleep(ms(50)).await;
                    get_arrived.notify_one();
                    sleep(ms(100)).await;
                    write_frame(&mut socket, GOAWAY, 0, 0, &[127, 255, 255, 255, 0, 0, 0, 0]).await;
                }
                // `:status: 200`, which ends the headers and the stream.
                write_frame(&mut socket, HEADERS, 5, stream, &[0x88]).await;
            }
        }
    })
    .await;

    let hyper = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
    let client = OutboundLayer::builder().build().unwrap().layer(hyper);
    let request = |method| {
        let head = Request::builder().method(method).uri(format!("http://{address}/"));
        head.body(Empty::<Bytes>::new()).unwrap()
    };
    let get = tokio::spawn(client.clone().oneshot(request("GET")));
    get_arrived.notified().await;
    let _either_way = client.oneshot(request("POST")).await;
    get.await.unwrap().unwrap();
    sleep(ms(100)).await;
    assert_eq!(posts.load(SeqCst), 1);
}

/// A service may fail to connect somewhere after it has done the work, and wrap that error.
#[tokio::test]
async fn a_failure_to_connect_proves_nothing_inside_an_unknown_error() {
    #[derive(Debug)]
    struct AuditFailed(BoxError);

    impl std::fmt::Display for AuditFailed {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("the order was placed, but not recorded")
        }
    }
    impl std::error::Error for AuditFailed {
        fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
            Some(&*self.0)
        }
    }

    let (_socket, closed) = closed_port();
    for (method, by_hyper, expected) in [("POST", false, 0), ("POST", true, 0), ("GET", true, 2)] {
        let service = tower::service_fn(async |_: Request<()>| {
            let cause = if by_hyper {
                let client = Client::builder(TokioExecutor::new()).build_http::<String>();
                client.get(format!("http://{closed}/").parse().unwrap()).await.unwrap_err().into()
            } else {
                TcpStream::connect(closed).await.unwrap_err().into()
            };
            Err::<Response<()>, _>(AuditFailed(cause))
        });
        let (layer, request) = (layer(), Request::builder().method(method).body(()).unwrap());
        layer.layer(service).oneshot(request).await.unwrap_err();
        assert_eq!(retries(&layer), expected, "{method}");
    }
}

#[cfg(feature = "reqwest")]
mod through_reqwest {
    use futures_util::future::BoxFuture;
    use http::Extensions;
    use reqwest_middleware::Next;
    use tower_weir::AttemptCount;

    use super::*;
    use crate::http2::resets;
    use crate::reqwest_client::{defaults, send};
    use crate::sockets::{http1, redirects_to, upload};

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn a_post_that_was_redirected_to_a_dead_host_is_sent_once() {
        let (_socket, closed) = closed_port();
        for as_middleware in [false, true] {
            for status in [301, 302, 303, 307, 308] {
                let bodies = [None, Some("order".into()), Some(reqwest::Body::wrap(upload(1)))];
                for body in bodies {
                    let (url, inbox) = redirects_to(status, format!("http://{closed}/")).await;
                    let post = defaults().build().unwrap().post(url);
                    let post = body.into_iter().fold(post, reqwest::RequestBuilder::body);
                    let layer = OutboundLayer::builder().build().unwrap();
                    let result = send(&layer, as_middleware, post).await;
                    assert_eq!(inbox.all().len(), 1, "{status}: {result:?}");
                }
            }
        }
    }

    #[tokio::test]
    async fn a_post_that_was_redirected_to_a_refused_stream_is_sent_once() {
        for as_middleware in [false, true] {
            let (refuses, _) = resets(h2::Reason::REFUSED_STREAM, usize::MAX).await;
            let posts = Arc::new(AtomicUsize::new(0));
            let shared = (posts.clone(), refuses);
            let redirects = listen(move |socket| {
                let (posts, location) = shared.clone();
                async move {
                    let mut connection = h2::server::handshake(socket).await.unwrap();
                    while let Some(Ok((_, mut respond))) = connection.accept().await {
                        posts.fetch_add(1, SeqCst);
                        let head = Response::builder().status(303).header("location", &location);
                        respond.send_response(head.body(()).unwrap(), true).unwrap();
                    }
                }
            })
            .await;
            let client = defaults().http2_prior_knowledge().build().unwrap();
            let post = client.post(format!("http://{redirects}/"));
            send(&layer(), as_middleware, post).await.unwrap_err();
            assert_eq!(posts.load(SeqCst), 1);
        }
    }

    #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
    async fn a_post_that_reached_no_server_is_still_retried() {
        let (_socket, closed) = closed_port();
        let client = defaults().build().unwrap();
        for as_middleware in [false, true] {
            for host in ["127.0.0.1", "localhost"].repeat(10) {
                let post = client.post(format!("http://{host}:{}/", closed.port())).body("order");
                let layer = layer();
                let error = send(&layer, as_middleware, post).await.unwrap_err();
                assert_eq!(retries(&layer), 2, "{error:?}");
            }
        }
    }

    #[tokio::test]
    async fn a_get_that_was_redirected_to_a_dead_host_is_retried() {
        let (_socket, closed) = closed_port();
        let (url, inbox) = redirects_to(303, format!("http://{closed}/")).await;
        send(&layer(), false, defaults().build().unwrap().get(url)).await.unwrap_err();
        assert_eq!(inbox.all().len(), 3);
    }

    #[tokio::test]
    async fn without_the_adapter_reqwest_s_failure_to_connect_proves_nothing() {
        let (_socket, closed) = closed_port();
        let (url, inbox) = redirects_to(303, format!("http://{closed}/")).await;
        let client = defaults().build().unwrap();
        let service = tower::service_fn(async |request: Request<String>| {
            client.execute(request.try_into()?).await.map(Response::from)
        });
        let post = Request::post(url).body(String::new()).unwrap();
        layer().layer(service).oneshot(post).await.unwrap_err();
        assert_eq!(inbox.all().len(), 1);
    }

    #[tokio::test]
    async fn a_later_middleware_s_own_failed_call_does_not_repeat_the_post() {
        fn audit<'a>(
            request: reqwest::Request,
            extensions: &'a mut Extensions,
            next: Next<'a>,
        ) -> BoxFuture<'a, reqwest_middleware::Result<reqwest::Response>> {
            Box::pin(async {
                let response = next.run(request, extensions).await?;
                let log = extensions.get::<String>().unwrap();
                defaults().build()?.post(log).send().await?;
                Ok(response)
            })
        }
        let ((url, inbox), (_socket, closed)) = (http1(|_| Some(200)).await, closed_port());
        let client = reqwest_middleware::ClientBuilder::new(defaults().build().unwrap());
        let client = client.with(layer().reqwest_middleware()).with(audit).build();
        client.post(url).with_extension(format!("http://{closed}/")).send().await.unwrap_err();
        assert_eq!(inbox.all().len(), 1);
    }

    #[tokio::test]
    async fn reqwest_s_own_retries_count_as_attempts() {
        for as_middleware in [false, true] {
            let client = defaults().http2_prior_knowledge().build().unwrap();
            let (url, streams) = resets(h2::Reason::REFUSED_STREAM, usize::MAX).await;
            let layer = OutboundLayer::builder().build().unwrap();
            send(&layer, as_middleware, client.post(url).body("order")).await.unwrap_err();
            assert_eq!(streams.load(SeqCst), 3);

            // With attempts to spare, the layer goes on where reqwest gave up.
            let (url, _) = resets(h2::Reason::REFUSED_STREAM, 3).await;
            let retry = crate::mock::no_backoff().attempts(4);
            let layer = OutboundLayer::builder().retry(retry).build().unwrap();
            let response = send(&layer, as_middleware, client.post(url)).await.unwrap();
            assert!(response.extensions().get::<AttemptCount>().is_some());
        }
    }
}
