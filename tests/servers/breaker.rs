//! The breaker in front of real servers, and behind a real client.

use std::time::Duration;

use axum::Router;
use axum::routing::get;
use http::{Request, Response, StatusCode};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tower::{Layer, ServiceExt};
use tower_weir::{BreakerConfig, CircuitBreakerLayer, Error, Key};

use crate::support::{request, routes, send, serve};

/// Five failures open it for longer than a test runs.
fn config() -> BreakerConfig {
    let open_for = Duration::from_secs(3600);
    BreakerConfig { consecutive_failures: Some(5), open_for, ..BreakerConfig::default() }
}

fn failing() -> Router {
    let broken = get(async || StatusCode::INTERNAL_SERVER_ERROR);
    Router::new().route("/", broken.clone()).route("/other", broken)
}

#[tokio::test]
async fn a_global_circuit_spans_the_routes_and_connections_of_an_axum_server() {
    let breaker = CircuitBreakerLayer::inbound()
        .config(config())
        .key(Key::global())
        .plain_text()
        .build()
        .unwrap();
    let server = serve(failing().layer(breaker)).await;
    for (n, path) in ["/", "/other"].into_iter().cycle().take(20).enumerate() {
        let response = send(server, request(path, &[])).await;
        let expected = if n < 5 { (500, "") } else { (503, "Service Unavailable") };
        assert_eq!((response.status().as_u16(), response.body().as_str()), expected);
    }
}

#[tokio::test]
async fn one_client_shuts_out_a_failing_port_and_keeps_using_a_healthy_one() {
    let (bad, good) = (serve(failing()).await, serve(routes()).await);
    let breaker = CircuitBreakerLayer::outbound().config(config()).build().unwrap();
    let client = breaker.layer(Client::builder(TokioExecutor::new()).build_http());
    let status = async |server| {
        let request = Request::get(format!("http://{server}/")).body(String::new()).unwrap();
        let result: Result<Response<Incoming>, Error> = client.clone().oneshot(request).await;
        result.map(|response| response.status().as_u16()).map_err(|it| it.rejection().is_some())
    };
    for _ in 0..5 {
        assert_eq!(status(bad).await, Ok(500));
    }
    for _ in 0..5 {
        assert_eq!((status(good).await, status(bad).await), (Ok(200), Err(true)));
    }
}

#[tokio::test]
async fn a_broken_route_closes_no_other() {
    let breaker = CircuitBreakerLayer::inbound().build().unwrap();
    let server = serve(failing().route("/health", get("ok")).layer(breaker)).await;
    let status = async |path| send(server, request(path, &[])).await.status().as_u16();
    for n in 0..15 {
        assert_eq!(status("/").await, if n < 10 { 500 } else { 503 });
    }
    assert_eq!((status("/health").await, status("/other").await), (200, 500));
}

#[tokio::test(start_paused = true)]
async fn shedding_beneath_the_breaker_costs_no_goodput() {
    let work = get(async || tokio::time::sleep(Duration::from_millis(100)).await);
    let shed = tower::ServiceBuilder::new()
        .layer(axum::error_handling::HandleErrorLayer::new(async |_| {
            StatusCode::SERVICE_UNAVAILABLE
        }))
        .load_shed()
        .layer(tower::limit::GlobalConcurrencyLimitLayer::new(5));
    let breaker = CircuitBreakerLayer::inbound().build().unwrap();
    let app = Router::new().route("/", work).layer(shed).layer(breaker);
    let mut calls = tokio::task::JoinSet::new();
    for _ in 0..6_000 {
        calls.spawn(app.clone().oneshot(Request::new(String::new())));
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
    let served = calls.join_all().await.into_iter().flatten().filter(|it| it.status() == 200);
    assert!(served.count() >= 30 * 50 * 9 / 10);
}
