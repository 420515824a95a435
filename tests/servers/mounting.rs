//! The layers go onto servers as they are, and their state is not multiplied there.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::routing::get;
use futures_util::future::join_all;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::time::Instant;
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_weir::{BurstBucketLayer, CircuitBreakerLayer, Rate, RateLimitLayer, Reason};

use crate::support::{bucket, call, listen, number, request, routes, send, serve};

async fn assert_5_of_20_pass(server: SocketAddr) {
    let paths = ["/", "/other"].repeat(10);
    let responses = join_all(paths.iter().map(|path| send(server, request(path, &[])))).await;
    let with =
        |status: u16| responses.iter().filter(|response| response.status() == status).count();
    assert_eq!((with(200), with(429)), (5, 15));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_quota_spans_the_routes_and_connections_of_an_axum_server() {
    assert_5_of_20_pass(serve(routes().layer(bucket(5).per_ip().build().unwrap())).await).await;
    let window = RateLimitLayer::inbound(Rate::per_hour(5)).per_ip().build().unwrap();
    assert_5_of_20_pass(serve(routes().layer(window)).await).await;
}

#[tokio::test]
async fn one_quota_survives_axum_layering_handlers_per_connection() {
    let (listener, server) = listen().await;
    tokio::spawn(axum::serve(listener, routes().layer(bucket(5).build().unwrap())).into_future());
    assert_5_of_20_pass(server).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn one_quota_spans_the_connections_of_a_plain_hyper_server() {
    let limit = bucket(5).per_ip().build().unwrap();
    let (listener, server) = listen().await;
    tokio::spawn(async move {
        while let Ok((stream, peer)) = listener.accept().await {
            let service = ServiceBuilder::new()
                .map_request(move |mut request: Request<Incoming>| {
                    request.extensions_mut().insert(peer);
                    request
                })
                .layer(&limit)
                .service_fn(|_| async { Ok::<_, Infallible>(Response::new("ok".to_owned())) });
            let service = TowerToHyperService::new(service);
            tokio::spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
        }
    });
    assert_5_of_20_pass(server).await;
}

#[tokio::test]
async fn one_breaker_spans_the_routes_and_connections_of_an_axum_server() {
    let hour = Duration::from_secs(3_600);
    let breaker = CircuitBreakerLayer::inbound()
        .key(tower_weir::Key::global())
        .min_calls(4)
        .window(hour)
        .open_for(hour);
    let failing = || get(async || StatusCode::INTERNAL_SERVER_ERROR);
    let app = Router::new().route("/", failing()).route("/other", failing());
    let server = serve(app.layer(breaker.build().unwrap())).await;
    for path in ["/", "/other"].repeat(2) {
        assert_eq!(send(server, request(path, &[])).await.status(), 500);
    }
    for path in ["/", "/other"] {
        let response = send(server, request(path, &[])).await;
        assert_eq!(response.status(), 503);
        assert!((3_000..=3_600).contains(&number(&response, "retry-after")));
    }
}

#[tokio::test(start_paused = true)]
async fn every_waiting_clone_of_a_route_is_woken_in_turn() {
    let limit = BurstBucketLayer::inbound(Rate::per_second(1), 1).max_wait(Duration::from_secs(9));
    let app = Router::new().route("/", get("ok").layer(limit.build().unwrap()));
    let start = Instant::now();
    let tasks = vec![app; 6].into_iter().map(|app| {
        tokio::spawn(async move {
            assert_eq!(call(&app, "192.0.2.1", request("/", &[])).await.status(), 200);
            start.elapsed().as_millis()
        })
    });
    let finished: Vec<_> = join_all(tasks).await.into_iter().map(Result::unwrap).collect();
    assert_eq!(finished, [0, 1_000, 2_000, 3_000, 4_000, 5_000]);
}

#[tokio::test]
async fn an_infallible_service_stays_infallible() {
    let inner = service_fn(|_| async { Ok::<_, Infallible>(Response::new(String::new())) });
    let service = bucket(1).build().unwrap().layer(inner);
    for status in [200, 429] {
        let result: Result<_, Infallible> = service.clone().oneshot(request("/", &[])).await;
        assert_eq!(result.unwrap().status(), status);
    }
}

#[tokio::test]
async fn on_reject_keeps_a_client_s_own_error_type() {
    #[derive(Debug, PartialEq)]
    enum ApiError {
        Offline,
        Throttled(Reason),
    }

    let limit = BurstBucketLayer::outbound(Rate::per_hour(1), 1)
        .max_wait(Duration::ZERO)
        .on_reject(|rejection| Err(ApiError::Throttled(rejection.reason())));
    let inner = service_fn(|_| async { Err::<Response<()>, _>(ApiError::Offline) });
    let client = limit.build().unwrap().layer(inner);
    for error in [ApiError::Offline, ApiError::Throttled(Reason::OverLimit)] {
        assert_eq!(client.clone().oneshot(request("/", &[])).await.unwrap_err(), error);
    }
}
