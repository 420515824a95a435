//! One verdict on each attempt, from its head, its body or a hook.

use std::io;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Body, Frame};
use tokio::time::{Instant, sleep, timeout};
use tower::util::BoxCloneService;
use tower::{ServiceExt, service_fn};
use tower_weir::*;

use crate::mock::{get, ms, no_backoff, secs, server, status};

type Frames = BoxStream<'static, io::Result<Frame<Bytes>>>;
type Streaming = BoxCloneService<Request<()>, Response<StreamBody<Frames>>, BoxError>;

fn text(chunks: &'static [&'static str]) -> Frames {
    stream::iter(chunks).map(|chunk| Ok(Frame::data(Bytes::from_static(chunk.as_bytes())))).boxed()
}

fn broken() -> Frames {
    // Of all causes, this one would say that the request was never sent.
    text(&["half"]).chain(stream::iter([Err(io::ErrorKind::ConnectionRefused.into())])).boxed()
}

/// `answer` gets the number of the request, from 0.
fn streaming(
    answer: impl Fn(u32) -> (http::response::Builder, Frames) + Send + Sync + 'static,
) -> (Streaming, Arc<AtomicU32>) {
    let (requests, answer) = (Arc::new(AtomicU32::new(0)), Arc::new(answer));
    let count = requests.clone();
    let service = service_fn(move |_| {
        let (head, frames) = answer(count.fetch_add(1, Relaxed));
        async move {
            sleep(ms(20)).await;
            Ok(head.body(StreamBody::new(frames))?)
        }
    });
    (BoxCloneService::new(service), requests)
}

async fn read(response: Response<impl Body<Error: std::fmt::Debug>>) -> Bytes {
    response.into_body().collect().await.unwrap().to_bytes()
}

fn post() -> Request<()> {
    Request::post("http://a/").body(()).unwrap()
}

#[tokio::test(start_paused = true)]
async fn throttling_that_only_the_body_tells_of_paces_and_loses_nothing() {
    for code in [200, 400, 403] {
        let next = Mutex::new(Instant::now());
        let (server, requests) = streaming(move |_| {
            let (mut next, now) = (next.lock().unwrap(), Instant::now());
            if *next > now + ms(200) {
                return (status(code), text(&["THROT", "TLED"]));
            }
            *next = now.max(*next) + ms(20);
            (status(200), text(&["do", "ne"]))
        });
        let layer = OutboundLayer::builder()
            .retry(JitterRetryLayer::outbound().seed(1))
            .classify_body(64, |_, body| {
                (body == b"THROTTLED").then_some(Outcome::THROTTLED.unsent())
            });
        let client = layer.build().unwrap().layer(server);
        let calls = stream::iter(0..3_000).map(|_| client.clone().oneshot(post()));
        assert!(calls.buffer_unordered(50).all(async |it| read(it.unwrap()).await == "done").await);
        assert!(requests.load(Relaxed) < 3_500, "{requests:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hooks_wait_is_obeyed_and_its_failures_open_the_circuit() {
    let (server, arrivals) = server(ms(0), |now| status(if now == 0 { 420 } else { 299 }));
    let layer =
        OutboundLayer::builder().retry(no_backoff()).classify(|head| match head.status.as_u16() {
            420 => Some(Outcome::THROTTLED.with_wait(secs(7))),
            _ => Some(Outcome::PERMANENT),
        });
    let layer =
        layer.breaker(CircuitBreakerLayer::outbound().consecutive_failures(1)).build().unwrap();
    assert_eq!(layer.layer(server).oneshot(get("a")).await.unwrap().status(), 299);
    assert!(matches!(arrivals.at("a")[..], [0, 7_000..8_000]), "{:?}", arrivals.at("a"));
    assert_eq!(layer.handle().breaker().state(), CircuitState::Open);
}

#[tokio::test(start_paused = true)]
async fn the_caller_gets_every_byte_and_trailer_whatever_the_cap() {
    for (cap, seen) in [(0, ""), (3, ""), (8, ""), (9, "abcdefghi"), (99, "abcdefghi")] {
        let trailers = HeaderMap::from_iter([(http::header::ETAG, 1.into())]);
        let sent = trailers.clone();
        let (server, _) = streaming(move |_| {
            let last = stream::iter([Ok(Frame::trailers(sent.clone()))]);
            (status(200), text(&["abc", "def", "ghi"]).chain(last).boxed())
        });
        let layer = OutboundLayer::builder().classify_body(cap, move |_, body| {
            assert_eq!(body, seen.as_bytes());
            None
        });
        let response = layer.build().unwrap().layer(server).oneshot(get("a")).await.unwrap();
        let body = response.into_body().collect().await.unwrap();
        assert_eq!(body.trailers(), Some(&trailers));
        assert_eq!(body.to_bytes(), "abcdefghi");
    }
}

#[tokio::test(start_paused = true)]
async fn a_buffered_body_that_breaks_is_counted_and_retried_but_a_post_is_not_sent_twice() {
    let layer = OutboundLayer::builder().buffer_response(1_024).build().unwrap();
    let (server, requests) =
        streaming(|n| (status(200), if n == 1 { text(&["whole"]) } else { broken() }));
    let client = layer.layer(server);
    assert_eq!(read(client.clone().oneshot(get("a")).await.unwrap()).await, "whole");
    let error = client.oneshot(post()).await.unwrap_err();
    assert_eq!((&*error.to_string(), requests.load(Relaxed)), ("the response's body broke off", 3));
    assert_eq!(layer.handle().snapshot().breaker.circuits[0].failures, 2);
}

#[tokio::test(start_paused = true)]
async fn timeouts_cover_a_buffered_body_but_a_stream_of_events_is_not_held() {
    let stalls = |kind: &'static str| {
        let stall = || text(&["half"]).chain(stream::pending()).boxed();
        streaming(move |_| (status(200).header("content-type", kind), stall())).0
    };
    let builder = || OutboundLayer::builder().buffer_response(1_024);
    let (layer, start) =
        (builder().retry(no_backoff().deadline(secs(1))).build().unwrap(), Instant::now());
    let error = layer.layer(stalls("text/plain")).oneshot(get("a")).await.unwrap_err();
    assert_eq!(
        (error.rejection().unwrap().reason(), start.elapsed()),
        (Reason::DeadlineExceeded, secs(1))
    );
    assert_eq!(layer.handle().snapshot().breaker.circuits[0].failures, 1);

    let layer = builder().attempt_timeout(secs(1)).build().unwrap();
    let error = layer.layer(stalls("text/plain")).oneshot(post()).await.unwrap_err();
    assert!(error.downcast_ref::<tower::timeout::error::Elapsed>().is_some());
    layer.layer(stalls("Text/Event-Stream; charset=utf-8")).oneshot(post()).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn answers_that_are_not_about_rate_get_one_attempt_and_slow_nobody() {
    const OVERSIZED: &str = "grpc: received message larger than max (5242880 vs. 4194304)";
    let answers: [(u16, &'static [(&str, &str)]); 3] = [
        (200, &[("grpc-status", "8"), ("grpc-message", OVERSIZED)]),
        (429, &[("x-should-retry", "false")]),
        (403, &[("retry-after", "0"), ("x-ratelimit-remaining", "4000")]),
    ];
    for (code, headers) in answers {
        let first =
            move || headers.iter().fold(status(code), |it, &(name, value)| it.header(name, value));
        let (server, arrivals) =
            server(ms(10), move |now| if now == 0 { first() } else { status(200) });
        let layer = OutboundLayer::builder().limit(RateLimitLayer::outbound(Rate::per_second(100)));
        let (client, start) = (layer.build().unwrap().layer(server), Instant::now());
        assert_eq!(client.clone().oneshot(get("a")).await.unwrap().status(), code);
        join_all((0..50).map(|_| client.clone().oneshot(get("a")))).await;
        assert_eq!((arrivals.at("a").len(), start.elapsed() < ms(600)), (51, true), "{code}");
    }
}

#[tokio::test(start_paused = true)]
async fn callers_who_leave_a_slow_backend_do_not_open_it_but_a_hang_does() {
    let layer = OutboundLayer::builder().attempt_timeout(secs(30)).build().unwrap();
    let state = || layer.handle().breaker().state();
    let slow = layer.layer(server(secs(2), |_| status(200)).0);
    for _ in 0..2 {
        for _ in 0..20 {
            timeout(secs(1), slow.clone().oneshot(get("a"))).await.unwrap_err();
        }
        assert_eq!(state(), CircuitState::Closed);
        slow.clone().oneshot(get("a")).await.unwrap();
    }
    let hangs = layer.layer(server(secs(9_999), |_| status(200)).0);
    for _ in 0..2 {
        join_all((0..10).map(|_| timeout(secs(5), hangs.clone().oneshot(get("a"))))).await;
    }
    assert_eq!(state(), CircuitState::Open);
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_dropped_unpolled_count_only_if_no_answer_was_waiting() {
    for (latency, state) in [(ms(20), CircuitState::Closed), (secs(9_999), CircuitState::Open)] {
        let layer = OutboundLayer::builder().build().unwrap();
        layer.layer(server(ms(20), |_| status(200)).0).oneshot(get("a")).await.unwrap();
        let client = layer.layer(server(latency, |_| status(200)).0);
        for _ in 0..4 {
            let mut calls = stream::repeat_with(|| client.clone().oneshot(get("a"))).buffered(16);
            _ = timeout(ms(1), calls.next()).await;
            sleep(secs(1)).await;
        }
        assert_eq!(layer.handle().breaker().state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_host_can_be_named_as_the_snapshot_spells_it() {
    for url in ["http://a/", "https://a/", "https://a:8443/"] {
        let layer = OutboundLayer::builder().build().unwrap();
        let (client, breaker) = (layer.layer(server(ms(1), |_| status(200)).0), layer.handle());
        let call = || client.clone().oneshot(Request::get(url).body(()).unwrap());
        call().await.unwrap();
        let circuits = || breaker.snapshot().breaker.circuits;
        breaker.breaker().key(circuits()[0].host.as_ref().unwrap()).force_open();
        assert_eq!(call().await.unwrap_err().rejection().unwrap().reason(), Reason::CircuitOpen);
        assert_eq!(circuits().len(), 1);
    }
}
