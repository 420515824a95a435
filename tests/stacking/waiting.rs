//! Whole stacks whose calls wait, called as people call them.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures_util::{StreamExt, stream};
use http::{Request, Response};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_weir::*;

use crate::stack::{ms, secs};

fn get() -> Request<()> {
    Request::get("http://api.test/").body(()).unwrap()
}

/// Answers after the milliseconds in the request's extensions, or else 200.
async fn server(request: Request<()>) -> Result<Response<()>, Infallible> {
    sleep(ms(request.extensions().get().copied().unwrap_or(200u64))).await;
    Ok(Response::new(()))
}

#[tokio::test(start_paused = true)]
async fn a_buffered_loop_whose_body_makes_another_call_finishes_at_the_rate() {
    let limit = BurstBucketLayer::outbound(Rate::per_second(3), 5);
    let layer = OutboundLayer::builder().limit(limit).attempt_timeout(secs(3)).build().unwrap();
    let client = layer.layer(service_fn(server));
    let mut pages = stream::iter(0..20).map(|_| client.clone().oneshot(get())).buffered(4);
    let read_all = async {
        while let Some(page) = pages.next().await {
            page.unwrap();
            client.clone().oneshot(get()).await.unwrap();
        }
    };
    // Forty calls, of which five are the burst.
    timeout(secs(14), read_all).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn under_a_deadline_nine_tenths_of_the_limit_succeed_and_the_rest_hear_early() {
    for (per_second, is_erratic) in
        [(55, false), (100, false), (500, false), (55, true), (500, true)]
    {
        let retry = JitterRetryLayer::outbound().deadline(secs(5));
        let limit = RateLimitLayer::outbound(Rate::per_second(50));
        let layer = OutboundLayer::builder().retry(retry).limit(limit).build().unwrap();
        let (client, mut rng) =
            (layer.layer(service_fn(server)), Xoshiro256PlusPlus::seed_from_u64(per_second));
        let (start, mut calls) = (Instant::now(), JoinSet::new());
        for n in 0..90 * per_second {
            let began = start + ms(n * 1_000 / per_second);
            sleep_until(began).await;
            let (mut request, exponential) = (get(), -200.0 * rng.random::<f64>().ln());
            request.extensions_mut().insert(if is_erratic { exponential as u64 } else { 200 });
            let call = client.clone().oneshot(request);
            calls.spawn(async move { (call.await, began.elapsed(), start.elapsed().as_secs()) });
        }
        let mut calls = calls.join_all().await;
        calls.retain(|(.., ended)| (60..90).contains(ended));
        let (served, rejected): (Vec<_>, Vec<_>) =
            calls.into_iter().partition(|call| call.0.is_ok());
        let at_once = rejected.iter().filter(|(_, took, _)| took.is_zero()).count();
        println!(
            "{per_second}/s: {} of 1500 served; {at_once} of {} rejected at once",
            served.len(),
            rejected.len()
        );
        assert!(served.len() >= 1_350);
        assert!(is_erratic || at_once * 10 >= rejected.len() * 9);
        for (result, ..) in rejected {
            assert_eq!(result.unwrap_err().rejection().unwrap().reason(), Reason::DeadlineExceeded);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_waits_for_a_limiter_of_its_own_finishes_although_the_circuit_opens() {
    for way in ["permit", "function", "service", "stack"] {
        let limit = RateLimitLayer::builder(Rate::per_second(1)).build().unwrap();
        limit.handle().try_acquire(1).unwrap();
        let finished = Arc::new(AtomicBool::new(false));
        let handler = service_fn(async |()| {
            let (echo, other) =
                (service_fn(async |()| Ok::<_, Infallible>(())), CircuitBreakerLayer::builder());
            match way {
                "permit" => limit.handle().acquire(1).await.unwrap(),
                "function" => limit.run(async || Ok::<_, Infallible>(())).await.unwrap(),
                "service" => limit.layer(echo).oneshot(()).await.unwrap(),
                _ => other.build().unwrap().layer(limit.layer(echo)).oneshot(()).await.unwrap(),
            }
            finished.store(true, SeqCst);
            Ok::<_, Infallible>(())
        });
        let breaker = CircuitBreakerLayer::builder().build().unwrap();
        let open_soon = async { (sleep(ms(500)).await, breaker.handle().force_open()) };
        let (result, _) = tokio::join!(breaker.layer(handler).oneshot(()), open_soon);
        assert!(result.is_ok() && finished.load(SeqCst), "{way}");
    }
}

#[tokio::test(start_paused = true)]
async fn time_in_a_queue_behind_a_buffer_is_not_held_against_the_backend() {
    let breaker = CircuitBreakerLayer::builder().slow_after(ms(300)).min_calls(1).build().unwrap();
    let limit = RateLimitLayer::builder(Rate::per_second(1)).build().unwrap();
    let stack = ServiceBuilder::new().layer(&breaker).buffer(9).layer(limit).service_fn(server);
    for call in Vec::from_iter((0..5).map(|_| tokio::spawn(stack.clone().oneshot(get())))) {
        call.await.unwrap().unwrap();
    }
    assert_eq!(breaker.handle().snapshot().circuits[0].slow_calls, 0);
}
