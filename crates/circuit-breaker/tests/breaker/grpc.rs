use std::convert::Infallible;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Request, Response};
use http_body::{Body, Frame};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, Full, StreamBody};
use tokio::time::{advance, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir_circuit_breaker::CircuitState::{Closed, HalfOpen, Open};
use tower_weir_circuit_breaker::*;

use crate::support::{counts, ms, secs};

type Frames = UnsyncBoxBody<Bytes, BoxError>;
type Item = Result<Frame<Bytes>, BoxError>;

fn message() -> Item {
    Ok(Frame::data("message".into()))
}

fn status(code: u8) -> HeaderMap {
    HeaderMap::from_iter([("grpc-status".parse().unwrap(), u16::from(code).into())])
}

fn frames(items: impl IntoIterator<Item = Item>) -> Frames {
    StreamBody::new(stream::iter(Vec::from_iter(items))).boxed_unsync()
}

fn grpc<B>(body: B) -> Response<B> {
    Response::builder().header("content-type", "application/grpc").body(body).unwrap()
}

fn early(code: u8) -> Response<Frames> {
    let mut response = grpc(frames([]));
    response.headers_mut().extend(status(code));
    response
}

fn late(code: u8) -> Response<Frames> {
    grpc(frames([message(), Ok(Frame::trailers(status(code)))]))
}

async fn echo<B>(request: Request<Response<B>>) -> Result<Response<B>, Infallible> {
    Ok(request.into_body())
}

type Watching = CircuitBreakerLayer<Trailers<Outbound>>;

fn watching(builder: BreakerBuilder<Outbound>) -> Watching {
    builder.grpc_trailers().build().unwrap()
}

async fn through<B>(layer: &Watching, response: Response<B>) -> WatchedBody<B> {
    layer.layer(service_fn(echo)).oneshot(Request::new(response)).await.unwrap().into_body()
}

#[tokio::test(start_paused = true)]
async fn server_faults_count_in_headers_and_in_trailers() {
    for response in [early, late] {
        for code in 0..=16 {
            let layer = watching(CircuitBreakerLayer::outbound());
            through(&layer, response(code)).await.collect().await.unwrap();
            let expected = match code {
                1 => (0, 0),
                2 | 4 | 13 | 14 | 15 => (1, 1),
                _ => (1, 0),
            };
            assert_eq!(counts(&layer.handle()), expected, "code {code}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_classifier_serves_headers_and_trailers() {
    let judge = |code| if code == 8 { Verdict::Failure } else { Verdict::Ignore };
    let layer = watching(CircuitBreakerLayer::outbound().classify_grpc(judge));
    for response in [early(8), late(8), early(14), late(14)] {
        through(&layer, response).await.collect().await.unwrap();
    }
    assert_eq!(counts(&layer.handle()), (2, 2));
}

#[tokio::test(start_paused = true)]
async fn a_probe_holds_its_slot_until_its_trailers_decide() {
    let layer = watching(CircuitBreakerLayer::outbound().consecutive_failures(1).probes(1));
    through(&layer, early(14)).await;
    for (code, state) in [(14, Open), (0, Closed)] {
        advance(secs(5)).await;
        let body = through(&layer, late(code)).await;
        assert!(layer.layer(service_fn(echo)).oneshot(Request::new(late(0))).await.is_err());
        let whole = body.collect().await.unwrap();
        assert_eq!(whole.trailers(), Some(&status(code)));
        assert_eq!((whole.to_bytes(), layer.handle().state()), ("message".into(), state));
    }
}

#[tokio::test(start_paused = true)]
async fn an_endless_stream_passes_as_a_probe_once_it_has_flowed_for_a_second() {
    let layer = watching(CircuitBreakerLayer::outbound().consecutive_failures(1).probes(1));
    through(&layer, early(14)).await;
    advance(secs(5)).await;
    let ticks = stream::repeat(()).then(|()| sleep(ms(500))).map(|()| message());
    let mut body = through(&layer, grpc(StreamBody::new(ticks).boxed_unsync())).await;
    for state in [HalfOpen, Closed] {
        body.frame().await;
        assert_eq!(layer.handle().state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_that_breaks_fails_and_one_that_is_dropped_does_not() {
    let layer = watching(CircuitBreakerLayer::outbound());
    let unread = through(&layer, late(14)).await;
    advance(secs(2)).await;
    drop(unread);
    assert_eq!(counts(&layer.handle()), (0, 0));
    through(&layer, late(14)).await.frame().await;
    assert_eq!(counts(&layer.handle()), (1, 0));
    through(&layer, grpc(frames([message(), Err("reset".into())])))
        .await
        .collect()
        .await
        .unwrap_err();
    assert_eq!(counts(&layer.handle()), (2, 1));
}

#[tokio::test(start_paused = true)]
async fn a_long_stream_is_not_a_slow_call() {
    let layer = watching(CircuitBreakerLayer::outbound().slow_after(secs(1)).min_calls(1));
    let body = through(&layer, late(0)).await;
    advance(secs(5)).await;
    body.collect().await.unwrap();
    assert_eq!((layer.handle().state(), counts(&layer.handle())), (Closed, (1, 0)));
}

#[tokio::test(start_paused = true)]
async fn other_responses_count_at_their_head_and_keep_their_size() {
    let layer = watching(CircuitBreakerLayer::outbound());
    let mut body = through(&layer, Response::new(Full::new(Bytes::from("four")))).await;
    assert_eq!(counts(&layer.handle()), (1, 0));
    assert_eq!((body.size_hint().exact(), body.is_end_stream()), (Some(4), false));
    body.frame().await;
    assert!(body.is_end_stream());

    let web = Response::builder().header("content-type", "application/grpc-web+proto");
    let _unread = through(&layer, web.body(()).unwrap()).await;
    assert_eq!(counts(&layer.handle()), (2, 0));
}

#[tokio::test(start_paused = true)]
async fn a_body_that_cannot_be_watched_is_judged_by_the_headers() {
    let layer = CircuitBreakerLayer::outbound().build().unwrap();
    for response in [early(14), late(14)] {
        layer.layer(service_fn(echo)).oneshot(Request::new(response)).await.unwrap();
    }
    assert_eq!(counts(&layer.handle()), (2, 1));
}

#[cfg(feature = "tonic")]
#[tokio::test(start_paused = true)]
async fn tonics_trailers_count_by_default_and_its_body_keeps_its_type() {
    let layer = CircuitBreakerLayer::outbound().build().unwrap();
    let request = Request::new(late(14).map(tonic::body::Body::new));
    let response: Response<tonic::body::Body> =
        layer.layer(service_fn(echo)).oneshot(request).await.unwrap();
    assert_eq!(response.collect().await.unwrap().trailers(), Some(&status(14)));
    assert_eq!(counts(&layer.handle()), (1, 1));
}

#[cfg(feature = "axum")]
#[tokio::test(start_paused = true)]
async fn an_axum_router_counts_trailers_across_routes_and_then_answers_unavailable() {
    let handler = axum::routing::post(async || late(15).map(axum::body::Body::new));
    let layer =
        CircuitBreakerLayer::inbound().key(Key::global()).consecutive_failures(2).build().unwrap();
    let app = axum::Router::new().route("/a", handler.clone()).route("/b", handler).layer(layer);
    let call = async |path| {
        let request = Request::post(path).header("content-type", "application/grpc");
        app.clone().oneshot(request.body(axum::body::Body::empty()).unwrap()).await.unwrap()
    };
    for path in ["/a", "/b"] {
        assert_eq!(call(path).await.collect().await.unwrap().trailers(), Some(&status(15)));
    }
    let refusal = call("/a").await;
    assert_eq!(refusal.status(), 200);
    assert_eq!(refusal.headers()["grpc-status"], "14");
    assert_eq!(refusal.headers()["grpc-retry-pushback-ms"], "5000");
}
