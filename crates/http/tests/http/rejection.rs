use std::convert::Infallible;
use std::time::Duration;

use http::Response;
use tower_weir_core::internal::{GrpcKind, ReadResponse, Reject, Reporter, with_grpc_kind};
use tower_weir_core::{DefaultReject, LayerKind, Reason, Rejection};
use tower_weir_http::internal::grpc;
use tower_weir_http::{Inbound, ProblemJson, TextBody};

use crate::support::{headers, ms, secs};

fn rejection(reason: Reason, wait: impl Into<Option<Duration>>) -> Rejection {
    Rejection::new(LayerKind::BurstBucket, reason, wait.into())
}

fn answer<A>(style: A, rejection: Rejection) -> Response<String>
where
    A: Reject<Inbound, Response<String>, Infallible, Error = Infallible>,
{
    let Ok(response) = style.reject(rejection);
    response
}

#[test]
fn each_reason_has_its_status_and_says_whether_waiting_helps() {
    for (reason, status, retry_after, code, pushback) in [
        (Reason::OverLimit, 429, Some("1"), 8, None),
        (Reason::LineFull, 429, Some("1"), 8, None),
        (Reason::TooManyKeys, 429, Some("1"), 8, None),
        (Reason::CostTooHigh, 429, None, 8, Some("-1")),
        (Reason::CircuitOpen, 503, None, 14, None),
        (Reason::StoreUnavailable, 503, None, 14, None),
        (Reason::NoPeerAddress, 500, None, 13, Some("-1")),
        (Reason::DeadlineExceeded, 504, None, 4, None),
    ] {
        let field = |response: &Response<String>, name| {
            response.headers().get(name).map(|value| value.to_str().unwrap().to_owned())
        };
        let http = answer(DefaultReject, rejection(reason, None));
        assert_eq!((http.status().as_u16(), http.body().as_str()), (status, ""));
        assert_eq!(field(&http, "retry-after").as_deref(), retry_after, "{reason}");
        assert_eq!(Inbound::rejection(&http), Some(&rejection(reason, None)));

        let rpc =
            answer(DefaultReject, with_grpc_kind(rejection(reason, None), Some(GrpcKind::Native)));
        assert_eq!((rpc.status().as_u16(), grpc::status(rpc.headers())), (200, Some(code)));
        assert_eq!(field(&rpc, "grpc-retry-pushback-ms").as_deref(), pushback, "{reason}");
    }
    assert_eq!(Inbound::rejection(&Response::new(())), None);
}

#[test]
fn waits_are_rounded_up_and_never_zero() {
    for (wait, seconds, millis) in [
        (Duration::ZERO, "1", "1"),
        (ms(200), "1", "200"),
        (secs(1), "1", "1000"),
        (Duration::new(1, 1), "2", "1001"),
        (ms(1_200), "2", "1200"),
        (secs(86_400), "86400", "86400000"),
        (Duration::MAX, "18446744073709551615", "2147483647"),
    ] {
        let rejection = rejection(Reason::CircuitOpen, wait);
        assert_eq!(answer(DefaultReject, rejection.clone()).headers()["retry-after"], seconds);
        assert_eq!(
            answer(DefaultReject, with_grpc_kind(rejection, Some(GrpcKind::Native))).headers()
                [grpc::PUSHBACK],
            millis
        );
    }
}

#[test]
fn a_wait_that_a_hook_chose_is_kept() {
    let chosen = headers(&["retry-after: 9", "grpc-retry-pushback-ms: 9"]);
    let mut response = Response::builder().status(429).body(()).unwrap();
    *response.headers_mut() = chosen.clone();
    for grpc in [None, Some(GrpcKind::Native)] {
        Inbound::state_wait(
            &mut response,
            &with_grpc_kind(rejection(Reason::OverLimit, secs(1)), grpc),
        );
    }
    assert_eq!(response.headers(), &chosen);
}

#[test]
fn a_grpc_refusal_is_trailers_only_whatever_body_was_chosen() {
    let rejection =
        || with_grpc_kind(rejection(Reason::OverLimit, ms(250)), Some(GrpcKind::Native));
    let expected = headers(&[
        "content-type: application/grpc",
        "grpc-status: 8",
        "grpc-message: Too Many Requests",
        "grpc-retry-pushback-ms: 250",
    ]);
    for response in [answer(TextBody, rejection()), answer(ProblemJson, rejection())] {
        assert_eq!((response.headers(), response.body().as_str()), (&expected, ""));
    }
}

#[test]
fn the_text_body_names_the_status() {
    let response = answer(TextBody, rejection(Reason::OverLimit, secs(2)));
    assert_eq!((response.status().as_u16(), response.body().as_str()), (429, "Too Many Requests"));
    let expected = headers(&["content-type: text/plain; charset=utf-8", "retry-after: 2"]);
    assert_eq!(response.headers(), &expected);
    assert!(Inbound::rejection(&response).is_some());
}

#[test]
fn the_problem_document_is_json_whatever_the_layer_is_named() {
    let name = "a\"b\\c\n\0\u{1f} é";
    let mut reporter = Reporter::new(LayerKind::RateLimit);
    reporter.set_name(name);
    let document = |reason| {
        let response = answer(ProblemJson, reporter.rejection(reason, None));
        assert_eq!(response.headers()["content-type"], "application/problem+json");
        serde_json::from_str::<serde_json::Value>(response.body()).unwrap()
    };
    let spent = serde_json::json!({
        "type": "https://iana.org/assignments/http-problem-types#quota-exceeded",
        "title": "Too Many Requests",
        "status": 429,
        "detail": "the quota is spent",
        "violated-policies": [name],
    });
    assert_eq!(document(Reason::OverLimit), spent);
    let open = serde_json::json!({
        "title": "Service Unavailable", "status": 503, "detail": "the circuit is open",
    });
    assert_eq!(document(Reason::CircuitOpen), open);
}

#[test]
fn grpc_is_told_by_its_content_type() {
    for (content_type, is_grpc, is_web) in [
        ("application/grpc", true, false),
        ("application/grpc+proto", true, false),
        ("Application/GRPC; charset=utf-8", true, false),
        ("application/grpc-web", true, true),
        ("application/grpc-web-text+proto", true, true),
        ("application/grpc-website", false, false),
        ("application/grpcx", false, false),
        ("application/json", false, false),
        ("text/html", false, false),
    ] {
        let headers = headers(&[&format!("content-type: {content_type}")]);
        assert_eq!((grpc::is_grpc(&headers), grpc::is_web(&headers)), (is_grpc, is_web));
    }
    assert!(!grpc::is_grpc(&headers(&[])));
}

#[test]
fn an_unreadable_grpc_status_is_unknown() {
    assert_eq!(grpc::status(&headers(&[])), None);
    assert_eq!(grpc::status(&headers(&["grpc-status: 0"])), Some(grpc::OK));
    assert_eq!(grpc::status(&headers(&["grpc-status: 256"])), Some(grpc::UNKNOWN));
}
