//! What clients are told.

use std::time::Duration;

use axum::routing::get;
use axum::{Extension, Router};
use http::header::RETRY_AFTER;
use http::{HeaderValue, Method, Response};
use tokio::time::advance;
use tower_http::cors::CorsLayer;
use tower_weir::{BurstBucketLayer, Quota, QuotaHeaders, Rate, RateLimitLayer, refusal_response};

use crate::support::{bucket, call, number, request, routes, send, serve};

async fn ask(app: &Router) -> Response<String> {
    call(app, "192.0.2.1", request("/", &[])).await
}

/// The status, then the limit, what remains and the reset.
fn standing(response: &Response<String>) -> (u16, [u64; 3]) {
    let fields = ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"];
    (response.status().as_u16(), fields.map(|name| number(response, name)))
}

#[tokio::test(start_paused = true)]
async fn a_client_that_waits_as_long_as_it_is_told_is_admitted() {
    for (millis, retry_after) in [(200, 1), (1_200, 2)] {
        let period = Duration::from_millis(millis);
        let bucket = BurstBucketLayer::inbound(Rate::new(1, period), 10).build().unwrap();
        let window = RateLimitLayer::inbound(Rate::new(10, period)).build().unwrap();
        for app in [routes().layer(bucket), routes().layer(window)] {
            for _ in 0..10 {
                assert_eq!(ask(&app).await.status(), 200);
            }
            assert_eq!(number(&ask(&app).await, "retry-after"), retry_after);
            advance(Duration::from_secs(retry_after)).await;
            assert_eq!(ask(&app).await.status(), 200);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn quota_headers_count_down_and_reset_in_seconds_from_now() {
    let app = routes().layer(BurstBucketLayer::inbound(Rate::per_minute(6), 3).build().unwrap());
    for remaining in [2, 1, 0] {
        assert_eq!(standing(&ask(&app).await), (200, [3, remaining, 10]));
    }
    advance(Duration::from_millis(3_500)).await;
    let refused = ask(&app).await;
    assert_eq!((standing(&refused), number(&refused, "retry-after")), ((429, [3, 0, 7]), 7));
}

#[tokio::test(start_paused = true)]
async fn the_ietf_fields_carry_the_layer_s_name() {
    let limit = BurstBucketLayer::inbound(Rate::per_minute(6), 3).name("api");
    let app = routes().layer(limit.headers(QuotaHeaders::Ietf).build().unwrap());
    for remaining in [2, 1, 0, 0] {
        let response = ask(&app).await;
        assert_eq!(response.headers()["ratelimit"], format!(r#""api";r={remaining};t=10"#));
        assert_eq!(response.headers()["ratelimit-policy"], r#""api";q=3;w=30"#);
        assert!(!response.headers().contains_key("x-ratelimit-limit"));
    }
    assert_eq!(number(&ask(&app).await, "retry-after"), 10);
}

#[tokio::test(start_paused = true)]
async fn stacked_limiters_tell_one_story_in_either_order() {
    let brief = || BurstBucketLayer::inbound(Rate::per_second(1), 1).build().unwrap();
    let hourly = || bucket(2).build().unwrap();
    for app in [routes().layer(brief()).layer(hourly()), routes().layer(hourly()).layer(brief())] {
        assert_eq!(standing(&ask(&app).await), (200, [1, 0, 1]));
        let refused = ask(&app).await;
        assert_eq!((standing(&refused), number(&refused, "retry-after")), ((429, [1, 0, 1]), 1));

        advance(Duration::from_secs(1)).await;
        assert_eq!(standing(&ask(&app).await), (200, [2, 0, 3_599]));
        advance(Duration::from_secs(1)).await;
        let refused = ask(&app).await;
        assert_eq!(standing(&refused), (429, [2, 0, 3_598]));
        assert_eq!(number(&refused, "retry-after"), 3_598);
    }
}

#[tokio::test]
async fn preflights_are_free_and_a_page_can_read_the_refusal() {
    let cors = CorsLayer::new()
        .allow_origin(HeaderValue::from_static("https://app.example"))
        .expose_headers([RETRY_AFTER]);
    let limit = bucket(1).per_ip().build().unwrap();
    let server = serve(routes().layer(limit).layer(cors)).await;

    let from_page = || request("/", &["origin: https://app.example"]);
    for _ in 0..10 {
        let mut preflight = from_page();
        *preflight.method_mut() = Method::OPTIONS;
        preflight.headers_mut().insert("access-control-request-method", "GET".parse().unwrap());
        assert_eq!(send(server, preflight).await.status(), 200);
    }
    assert_eq!(send(server, from_page()).await.status(), 200);
    let refused = send(server, from_page()).await;
    assert_eq!(refused.status(), 429);
    assert_eq!(refused.headers()["access-control-allow-origin"], "https://app.example");
    assert_eq!(refused.headers()["access-control-expose-headers"], "retry-after");
    assert!(number(&refused, "retry-after") > 0);
}

#[tokio::test]
async fn preflights_that_reach_the_limiter_can_be_exempted() {
    let limit = bucket(1).exempt(|request| request.method == Method::OPTIONS).build().unwrap();
    let server = serve(Router::new().route("/", get("ok").options("")).layer(limit)).await;
    for status in [200, 429] {
        for _ in 0..10 {
            let mut preflight = request("/", &[]);
            *preflight.method_mut() = Method::OPTIONS;
            assert_eq!(send(server, preflight).await.status(), 200);
        }
        assert_eq!(send(server, request("/", &[])).await.status(), status);
    }
}

#[tokio::test]
async fn each_choice_of_body_arrives_with_the_wait_and_the_quota() {
    let own =
        bucket(1).on_reject(|rejection| Ok(refusal_response(rejection).map(|()| "Later".into())));
    for (app, start) in [
        (routes().layer(bucket(1).build().unwrap()), ""),
        (routes().layer(bucket(1).plain_text().build().unwrap()), "Too Many Requests"),
        (
            routes().layer(bucket(1).problem_json().build().unwrap()),
            r#"{"title":"Too Many Requests""#,
        ),
        (routes().layer(own.build().unwrap()), "Later"),
    ] {
        let server = serve(app).await;
        assert_eq!(send(server, request("/", &[])).await.body(), "ok");
        let refused = send(server, request("/", &[])).await;
        assert_eq!(refused.body().split(',').next(), Some(start));
        assert_eq!(standing(&refused), (429, [1, 0, number(&refused, "retry-after")]));
    }
}

#[tokio::test]
async fn a_handler_can_read_what_is_left() {
    let left = async |Extension(quota): Extension<Quota>| quota.remaining.to_string();
    let app = Router::new().route("/", get(left)).layer(bucket(3).expose_quota().build().unwrap());
    assert_eq!(ask(&app).await.body(), "2");
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_in_the_kind_of_grpc_that_the_request_was() {
    let limit = RateLimitLayer::inbound(Rate::per_hour(1)).build().unwrap();
    limit.handle().try_acquire(1).unwrap();
    let breaker = tower_weir::CircuitBreakerLayer::inbound().build().unwrap();
    breaker.handle().force_open();
    for (app, code) in [(routes().layer(limit), 8), (routes().layer(breaker), 14)] {
        for kind in ["application/grpc", "application/grpc-web", "application/grpc-web-text"] {
            let rpc = request("/", &[&format!("content-type: {kind}+proto")]);
            let response = call(&app, "192.0.2.1", rpc).await;
            assert_eq!(response.headers()["content-type"], kind);
            assert_eq!(number(&response, "grpc-status"), code);
        }
    }
}

#[tokio::test]
async fn grpc_in_json_and_connect_are_each_rejected_in_their_own_form() {
    const ERROR: &str = r#"{"code":"resource_exhausted","message":"Too Many Requests"}"#;
    let plain = routes().layer(bucket(1).build().unwrap());
    let with_body = routes().layer(bucket(1).problem_json().build().unwrap());
    for app in [plain, with_body] {
        let server = serve(app).await;
        send(server, request("/", &[])).await;
        let typed = async |content_type: &str| {
            let line = format!("content-type: {content_type}");
            let response =
                send(server, request("/", &[&line, "connect-protocol-version: 1"])).await;
            assert_eq!(response.headers()["content-type"], content_type);
            response
        };
        for kind in ["grpc", "grpc-web", "grpc-web-text"] {
            let response = typed(&format!("application/{kind}+json")).await;
            assert_eq!((number(&response, "grpc-status"), response.body().as_str()), (8, ""));
        }
        for codec in ["proto", "json"] {
            let response = typed(&format!("application/connect+{codec}")).await;
            let (envelope, json) = response.body().split_at(5);
            assert_eq!(envelope.as_bytes(), [2, 0, 0, 0, json.len() as u8]);
            assert_eq!(
                (response.status().as_u16(), json),
                (200, &*format!(r#"{{"error":{ERROR}}}"#))
            );
        }
        let by_get = send(server, request("/?encoding=json&connect=v1", &[])).await;
        for unary in [typed("application/json").await, by_get] {
            assert_eq!((unary.status().as_u16(), unary.body().as_str()), (429, ERROR));
            assert!(number(&unary, "retry-after") > 3_000);
        }
    }
}
