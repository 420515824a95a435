//! hyper-util's client over HTTP/1.1.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use axum::Router;
use bytes::Bytes;
use http::{Request, StatusCode};
use http_body_util::{BodyExt, Full};
use hyper::body::Body;
use hyper::client::conn::http1 as http1_client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::{self, Client};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::{Notify, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceBuilder, ServiceExt};
use tower_weir::*;

use crate::mock::{ms, no_backoff, secs};
use crate::sockets::{assert_uploaded, closed_port, http1, layer, listen, retries, upload};

fn hyper<B: Body<Data: Send> + Send>() -> Client<HttpConnector, B> {
    Client::builder(TokioExecutor::new()).build_http()
}

fn request(method: &str, uri: &str) -> Request<Full<Bytes>> {
    let body = Full::from(if method == "GET" { "" } else { "order" });
    Request::builder().method(method).uri(uri).body(body).unwrap()
}

#[tokio::test]
async fn an_early_close_is_retried_on_get_and_on_a_post_only_with_a_key() {
    let first_is_dropped = |nth| (nth > 1).then_some(200);
    let client = layer().layer(hyper());

    let (url, _) = http1(first_is_dropped).await;
    let response = client.clone().oneshot(request("GET", &url)).await.unwrap();
    assert_eq!(response.extensions().get(), Some(&AttemptCount(2)));

    let (url, inbox) = http1(first_is_dropped).await;
    let error = client.clone().oneshot(request("POST", &url)).await.unwrap_err();
    assert!(error.downcast_ref::<legacy::Error>().is_some());
    assert_eq!(inbox.all().len(), 1);

    let (url, inbox) = http1(first_is_dropped).await;
    let mut keyed = request("POST", &url);
    keyed.headers_mut().insert("idempotency-key", "\"k\"".parse().unwrap());
    assert_eq!(client.oneshot(keyed).await.unwrap().status(), 200);
    let sent =
        inbox.all().into_iter().map(|it| (it.headers["idempotency-key"] == "\"k\"", it.body));
    assert_eq!(Vec::from_iter(sent), [(true, "order".into()), (true, "order".into())]);
}

#[tokio::test]
async fn a_post_that_found_no_listener_is_retried_also_under_on_reject() {
    let (layer, (_socket, address)) = (layer(), closed_port());
    let post = || request("POST", &format!("http://{address}/"));
    layer.layer(hyper()).oneshot(post()).await.unwrap_err();
    assert_eq!(retries(&layer), 2);

    let retry = no_backoff().on_reject(|why| panic!("{why}")).build().unwrap();
    let error: legacy::Error = retry.layer(hyper()).oneshot(post()).await.unwrap_err();
    assert!(error.is_connect());
    assert_eq!(retry.handle().snapshot().retries, 2);
}

#[tokio::test]
async fn errors_that_cannot_pass_are_tried_once() {
    let not_http = listen(async |mut socket| {
        let _request = socket.read(&mut [0; 1_024]).await;
        socket.write_all(b"220 mail ready\r\n\r\n").await.unwrap();
        socket.read(&mut [0; 1]).await
    })
    .await;
    let layer = layer();
    for scheme in ["ftp", "https", "http"] {
        let uri = format!("{scheme}://{not_http}/");
        layer.layer(hyper()).oneshot(request("GET", &uri)).await.unwrap_err();
    }
    layer.layer(hyper()).oneshot(request("GET", "/relative")).await.unwrap_err();
    assert_eq!((retries(&layer), layer.handle().snapshot().retry.gave_up), (0, 0));
}

#[tokio::test]
async fn a_get_whose_connection_task_is_dropped_is_retried() {
    let send = tower::service_fn(async |request: Request<Full<Bytes>>| {
        let (near, mut far) = tokio::io::duplex(1_024);
        let (mut sender, connection) = http1_client::handshake(TokioIo::new(near)).await?;
        let (task, response) = (tokio::spawn(connection), sender.send_request(request));
        far.read_u8().await.unwrap();
        task.abort();
        response.await
    });
    let layer = layer();
    let error = layer.layer(send).oneshot(request("GET", "http://a/")).await.unwrap_err();
    assert!(error.downcast_ref::<hyper::Error>().unwrap().is_user());
    assert_eq!(retries(&layer), 2);
}

#[tokio::test]
async fn a_failing_port_opens_its_own_breaker_and_a_healthy_one_keeps_working() {
    let ((failing, inbox), (healthy, _)) = (http1(|_| Some(503)).await, http1(|_| Some(200)).await);
    let breaker =
        CircuitBreakerLayer::outbound().min_calls(5).window(secs(600)).open_for(secs(600));
    let client = breaker.build().unwrap().layer(hyper());
    for nth in 0..10 {
        let result = client.clone().oneshot(request("GET", &failing)).await;
        assert_eq!(result.is_err_and(|error| error.rejection().is_some()), nth >= 5);
        assert_eq!(client.clone().oneshot(request("GET", &healthy)).await.unwrap().status(), 200);
    }
    assert_eq!(inbox.all().len(), 5);
}

#[tokio::test]
async fn the_caller_can_read_the_last_failed_response() {
    let (url, _) = http1(|_| Some(503)).await;
    let response = layer().layer(hyper()).oneshot(request("GET", &url)).await.unwrap();
    assert_eq!(response.status(), 503);
    assert_eq!(response.collect().await.unwrap().to_bytes(), "3");
}

#[tokio::test]
async fn a_slow_body_stays_readable_after_the_attempt_timeout_and_the_deadline() {
    let go_on = Arc::new(Notify::new());
    let waiting = go_on.clone();
    let address = listen(move |mut socket| {
        let go_on = waiting.clone();
        async move {
            let _request = socket.read(&mut [0; 1_024]).await;
            socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 4\r\n\r\nsl").await.unwrap();
            go_on.notified().await;
            socket.write_all(b"ow").await.unwrap();
        }
    })
    .await;
    let layer = OutboundLayer::builder().retry(no_backoff().deadline(secs(60)));
    let client = layer.attempt_timeout(secs(30)).build().unwrap().layer(hyper());
    let response = client.oneshot(request("GET", &format!("http://{address}/"))).await.unwrap();
    tokio::time::pause();
    sleep(secs(120)).await;
    tokio::time::resume();
    go_on.notify_one();
    assert_eq!(response.collect().await.unwrap().to_bytes(), "slow");
}

#[tokio::test]
async fn a_discarded_response_gives_up_its_connection() {
    let (one_at_a_time, mut nth) = (Arc::new(Semaphore::new(1)), 0);
    let address = listen(move |mut socket| {
        nth += 1;
        let turn = one_at_a_time.clone().acquire_owned();
        async move {
            let _turn = turn.await;
            let _request = socket.read(&mut [0; 1_024]).await;
            let answer: &[u8] = match nth {
                1 => b"HTTP/1.1 503 No\r\ntransfer-encoding: chunked\r\n\r\n2\r\non\r\n",
                _ => b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\n\r\n",
            };
            socket.write_all(answer).await.unwrap();
            let _until_closed = socket.read(&mut [0; 1]).await;
        }
    })
    .await;
    let call = layer().layer(hyper()).oneshot(request("GET", &format!("http://{address}/")));
    assert_eq!(timeout(secs(60), call).await.unwrap().unwrap().status(), 200);
}

#[tokio::test]
async fn a_stream_and_its_trailers_are_replayed_up_to_the_cap_and_sent_once_beyond_it() {
    let layer = OutboundLayer::builder().retry(no_backoff()).replay(6).build().unwrap();
    for (chunks, attempts, status) in [(1, 2, 200), (3, 2, 200), (4, 1, 503)] {
        let (url, inbox) = http1(|nth| Some(if nth == 1 { 503 } else { 200 })).await;
        let put = Request::put(url).header("trailer", "etag").body(upload(chunks)).unwrap();
        assert_eq!(layer.layer(hyper()).oneshot(put).await.unwrap().status(), status);
        assert_uploaded(&inbox, attempts, chunks);
    }
}

/// The server fails until the breaker is half-open, hangs on the first probe, and then recovers.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_stack_in_many_tasks_rides_through_failures_a_hang_and_recovery() {
    use CircuitState::{Closed, HalfOpen, Open};

    #[derive(Default)]
    struct Story {
        states: Mutex<Vec<CircuitState>>,
        has_hung: AtomicBool,
        requests: AtomicUsize,
    }
    let story = Arc::new(Story::default());
    let (on_server, on_breaker) = (story.clone(), story.clone());
    let app = Router::new().fallback(async move || {
        on_server.requests.fetch_add(1, SeqCst);
        if !on_server.states.lock().unwrap().contains(&HalfOpen) {
            return StatusCode::SERVICE_UNAVAILABLE;
        }
        if !on_server.has_hung.swap(true, SeqCst) {
            std::future::pending::<()>().await;
        }
        StatusCode::OK
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, app).into_future());

    let breaker = CircuitBreakerLayer::outbound().failure_ratio(0.4).open_for(ms(200)).on_event(
        move |event| {
            if let EventKind::StateChanged { to, .. } = event.kind {
                on_breaker.states.lock().unwrap().push(to);
            }
        },
    );
    let start = Instant::now();
    let client = ServiceBuilder::new()
        .layer(JitterRetryLayer::outbound().attempts(4).backoff(ms(10), ms(50)).build().unwrap())
        .layer(breaker.build().unwrap())
        .layer(BurstBucketLayer::outbound(Rate::per_second(100), 5).build().unwrap())
        .timeout(secs(3))
        .service(hyper());

    let tasks = (0..8).map(|_| {
        let (client, url) = (client.clone(), url.clone());
        async move {
            let mut successes = 0;
            while successes < 5 {
                match client.clone().oneshot(request("GET", &url)).await {
                    Ok(response) if response.status() == 200 => successes += 1,
                    _ => sleep(ms(20)).await,
                }
            }
        }
    });
    timeout(secs(60), JoinSet::from_iter(tasks).join_all()).await.unwrap();

    assert_eq!(*story.states.lock().unwrap(), [Open, HalfOpen, Open, HalfOpen, Closed]);
    assert!(start.elapsed() >= secs(3));
    // 40 successes, a window of failures, the hang, and what was in flight as the breaker opened.
    assert!((40 + 10 + 1..=40 + 10 + 1 + 8 * 2).contains(&story.requests.load(SeqCst)));
}
