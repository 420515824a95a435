//! How the parts of `OutboundLayer` work together.

use std::sync::{Arc, Mutex};

use futures_util::future::join_all;
use http::Request;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;
use tower::timeout::error::Elapsed;
use tower_weir::*;

use crate::mock::{get, ms, no_backoff, secs, server, status};

fn one_a_second() -> OutboundBuilder {
    let limit = RateLimitLayer::outbound(Rate::per_second(1));
    OutboundLayer::builder().retry(no_backoff()).limit(limit)
}

fn reason<T: std::fmt::Debug>(result: Result<T, Error>) -> Reason {
    result.unwrap_err().rejection().unwrap().reason()
}

#[tokio::test(start_paused = true)]
async fn retries_go_through_the_limiter() {
    let (server, arrivals) = server(ms(0), |_| status(503));
    let response = one_a_second().build().unwrap().layer(server).oneshot(get("a")).await.unwrap();
    assert_eq!(response.extensions().get(), Some(&AttemptCount(3)));
    assert_eq!(arrivals.at("a"), [0, 1_000, 2_000]);
}

#[tokio::test(start_paused = true)]
async fn one_stated_wait_holds_every_request_to_that_host_and_no_other() {
    let answer = |now| if now == 0 { status(429).header("retry-after", 5) } else { status(200) };
    let (server, arrivals) = server(ms(0), answer);
    let limit = BurstBucketLayer::outbound(Rate::per_second(10), 10);
    let client = OutboundLayer::builder().limit(limit).build().unwrap().layer(server);
    let first = tokio::spawn(client.clone().oneshot(get("a")));
    sleep(ms(100)).await;
    let others = join_all(["a", "b", "a", "b"].map(|host| client.clone().oneshot(get(host)))).await;

    assert_eq!(first.await.unwrap().unwrap().status(), 200);
    assert!(others.into_iter().all(|response| response.unwrap().status() == 200));
    assert_eq!(arrivals.at("b"), [100, 100]);
    let held = &arrivals.at("a")[1..];
    assert!(held.len() == 3 && held.iter().all(|at| (5_000..7_000).contains(at)), "{held:?}");
}

#[tokio::test(start_paused = true)]
async fn a_breaker_that_opens_for_long_empties_the_queue_and_then_refuses_without_queueing() {
    let (server, arrivals) = server(ms(10), |_| status(500));
    let breaker = CircuitBreakerLayer::outbound().consecutive_failures(2).open_for(secs(600));
    let layer = one_a_second().retry(no_backoff().attempts(1)).breaker(breaker).build().unwrap();
    let client = layer.layer(server);
    let calls = (0..10).map(|_| tokio::spawn(client.clone().oneshot(get("a"))));
    for result in join_all(calls).await.into_iter().skip(2) {
        assert_eq!(reason(result.unwrap()), Reason::CircuitOpen);
    }
    assert_eq!(arrivals.at("a"), [0, 1_000]);

    let start = Instant::now();
    assert_eq!(reason(client.clone().oneshot(get("a")).await), Reason::CircuitOpen);
    assert_eq!(start.elapsed(), ms(0));
    assert_eq!(client.oneshot(get("b")).await.unwrap().status(), 500);
}

#[tokio::test(start_paused = true)]
async fn retrying_stops_when_the_breaker_opens_and_the_caller_learns_the_last_status() {
    let (server, arrivals) = server(ms(0), |_| status(502));
    let layer = OutboundLayer::builder()
        .retry(no_backoff().attempts(5))
        .breaker(CircuitBreakerLayer::outbound().consecutive_failures(2));
    let error = layer.build().unwrap().layer(server).oneshot(get("a")).await.unwrap_err();
    let rejection = error.rejection().unwrap();
    assert_eq!((rejection.reason(), rejection.last_status()), (Reason::CircuitOpen, Some(502)));
    assert_eq!(arrivals.at("a").len(), 2);
}

#[tokio::test(start_paused = true)]
async fn time_in_line_counts_against_the_deadline_but_not_against_the_backend() {
    let (server, arrivals) = server(ms(50), |_| status(200));
    let breaker =
        CircuitBreakerLayer::outbound().consecutive_failures(1).slow_after(ms(100)).min_calls(1);
    let builder = one_a_second().retry(no_backoff().deadline(ms(3_500))).breaker(breaker);
    let layer = builder.attempt_timeout(ms(100)).build().unwrap();
    let (client, start) = (layer.layer(server), Instant::now());
    let mut results = join_all((0..6).map(|_| client.clone().oneshot(get("a")))).await;

    // The two that could not leave in time were rejected at once.
    assert_eq!(start.elapsed(), ms(3_050));
    assert!(results.split_off(4).into_iter().all(|late| reason(late) == Reason::DeadlineExceeded));
    assert!(results.iter().all(Result::is_ok));
    assert_eq!(arrivals.at("a"), [0, 1_000, 2_000, 3_000]);
    let circuit = &layer.handle().snapshot().breaker.circuits[0];
    assert_eq!((circuit.calls, circuit.failures, circuit.slow_calls), (4, 0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_limiters_refusal_is_neither_retried_nor_a_failure() {
    let limit = RateLimitLayer::outbound(Rate::per_second(1)).max_wait(ms(0));
    let breaker = CircuitBreakerLayer::outbound().consecutive_failures(1);
    let layer = OutboundLayer::builder().limit(limit).breaker(breaker).build().unwrap();
    let client = layer.layer(server(ms(0), |_| status(200)).0);
    client.clone().oneshot(get("a")).await.unwrap();
    assert_eq!(reason(client.oneshot(get("a")).await), Reason::OverLimit);
    let snapshot = layer.handle().snapshot();
    assert_eq!((snapshot.retry.retries, snapshot.breaker.state), (0, CircuitState::Closed));
}

#[tokio::test(start_paused = true)]
async fn an_attempt_timeout_counts_as_possibly_processed_and_as_a_failure() {
    let (server, arrivals) = server(secs(60), |_| status(200));
    let layer = OutboundLayer::builder().retry(no_backoff()).attempt_timeout(secs(3));
    let layer = layer.build().unwrap();
    let post = Request::post("http://a/").body(()).unwrap();
    for request in [post, get("a")] {
        let error = layer.layer(server.clone()).oneshot(request).await.unwrap_err();
        assert!(error.downcast_ref::<Elapsed>().is_some());
    }
    assert_eq!(arrivals.at("a"), [0, 3_000, 6_000, 9_000]);
    assert!(layer.handle().snapshot().breaker.circuits[0].failures >= 3);
}

#[tokio::test(start_paused = true)]
async fn a_grpc_timeout_is_as_of_leaving_the_line() {
    let (server, arrivals) = server(ms(0), |_| status(200));
    let client = one_a_second().build().unwrap().layer(server);
    let call = Request::post("/").header("content-type", "application/grpc");
    let call = call.header("grpc-timeout", "5S").body(()).unwrap();
    join_all((0..2).map(|_| client.clone().oneshot(call.clone()))).await;
    let timeouts =
        arrivals.all().into_iter().map(|(_, sent)| sent.headers()["grpc-timeout"].clone());
    assert_eq!(Vec::from_iter(timeouts), ["5000000u", "4000000u"]);
}

#[tokio::test(start_paused = true)]
async fn a_key_a_name_and_a_listener_reach_every_part() {
    let heard = Arc::new(Mutex::new(Vec::new()));
    let log = heard.clone();
    let layer = one_a_second()
        .key(Key::global())
        .name("partner")
        .on_event(move |event| log.lock().unwrap().push((event.layer, event.name.to_owned())))
        .breaker(CircuitBreakerLayer::outbound().consecutive_failures(4))
        .build()
        .unwrap();
    let (server, arrivals) = server(ms(0), |_| status(503));
    layer.layer(server.clone()).oneshot(get("a")).await.unwrap();
    assert_eq!(reason(layer.layer(server).oneshot(get("b")).await), Reason::CircuitOpen);

    assert_eq!(arrivals.at("b"), [3_000]);
    assert_eq!(layer.handle().snapshot().retry.budgets.len(), 1);
    for part in [LayerKind::JitterRetry, LayerKind::CircuitBreaker, LayerKind::RateLimit] {
        assert!(heard.lock().unwrap().contains(&(part, "partner".into())), "{part:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn retrys_on_reject_answers_for_every_part() {
    let fallback = no_backoff().on_reject(|_| Ok(status(299).body(()).unwrap()));
    let layer = OutboundLayer::builder().retry(fallback).build().unwrap();
    layer.handle().breaker().force_open();
    let client = layer.layer(server(ms(0), |_| status(200)).0);
    assert_eq!(client.oneshot(get("a")).await.unwrap().status(), 299);
}

#[tokio::test(start_paused = true)]
async fn short_attempt_timeouts_open_the_breaker_although_the_calls_stood_in_line() {
    let (server, arrivals) = server(secs(3_600), |_| status(200));
    let limit = RateLimitLayer::outbound(Rate::per_second(10));
    let builder = OutboundLayer::builder().retry(no_backoff().attempts(1)).limit(limit);
    let layer = builder.attempt_timeout(ms(250)).build().unwrap();
    let client = layer.layer(server);
    join_all((0..30).map(|_| client.clone().oneshot(get("a")))).await;
    // The tenth timeout came at 1,150 ms.
    assert_eq!(arrivals.at("a").iter().filter(|&&at| at < 6_000).count(), 12);
    assert_eq!(layer.handle().breaker().state(), CircuitState::Open);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_that_a_second_line_used_up_is_not_held_against_the_backend() {
    let breaker = CircuitBreakerLayer::outbound().consecutive_failures(1).build().unwrap();
    let limit = |gap| RateLimitLayer::outbound(Rate::new(1, ms(gap))).build().unwrap();
    let (server, arrivals) = server(ms(100), |_| status(200));
    let stack = tower::ServiceBuilder::new().layer(&breaker).layer(limit(100));
    let client = stack.timeout(ms(250)).layer(limit(300)).service(server);
    let results = join_all((0..2).map(|_| client.clone().oneshot(get("a")))).await;
    assert_eq!(arrivals.at("a"), [0, 300]);
    assert!(results[1].as_ref().unwrap_err().downcast_ref::<Elapsed>().is_some());
    assert_eq!(breaker.handle().state(), CircuitState::Closed);
}
