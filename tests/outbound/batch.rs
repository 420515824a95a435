//! A batch against a limit that the client was not told, and a server that gives no hints.

use futures_util::stream::{self, StreamExt};
use http::Response;
use tokio::time::Instant;
use tower::ServiceExt;
use tower_weir::{
    AttemptCount, Error, JitterRetryLayer, OutboundLayer, Rate, RateLimitLayer, Reason,
};

use crate::mock::{get, ms, secs, server, status};

fn defaults_under_a_high_ceiling() -> OutboundLayer {
    let limit = RateLimitLayer::outbound(Rate::per_second(1_000));
    let retry = JitterRetryLayer::outbound().seed(1);
    OutboundLayer::builder().retry(retry).limit(limit).build().unwrap()
}

/// Admits a request if the last one that it admitted is `gap` ms ago, as nginx does.
fn spaced(gap: u64) -> Box<dyn FnMut(u64) -> bool + Send> {
    let mut next = 0;
    Box::new(move |now| (now >= next).then(|| next = now + gap).is_some())
}

/// Admits `count` requests in each `window` ms.
fn windowed(count: u64, window: u64) -> Box<dyn FnMut(u64) -> bool + Send> {
    let (mut current, mut used) = (0, 0);
    Box::new(move |now| {
        (current, used) = (now / window, if now / window == current { used + 1 } else { 1 });
        used <= count
    })
}

#[tokio::test(start_paused = true)]
async fn a_thousand_calls_all_succeed() {
    for workers in [1, 100, 1_000] {
        let servers = [spaced(20), spaced(2_000), windowed(50, 1_000), windowed(100, 60_000)];
        for (kind, mut admits) in servers.into_iter().enumerate() {
            let (server, arrivals) =
                server(ms(30), move |now| status(if admits(now) { 200 } else { 429 }));
            let (client, start) = (defaults_under_a_high_ceiling().layer(server), Instant::now());
            let calls = stream::iter(0..1_000).map(|_| client.clone().oneshot(get("a")));
            let responses: Vec<_> =
                calls.buffer_unordered(workers).map(Result::unwrap).collect().await;

            let attempts = responses.iter().filter_map(|it| it.extensions().get::<AttemptCount>());
            println!(
                "server {kind}, {workers} workers: {} requests in {:?}, at most {:?} for a call",
                arrivals.at("a").len(),
                start.elapsed(),
                attempts.map(|count| count.0).max(),
            );
            assert!(responses.iter().all(|response| response.status() == 200));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_server_that_refuses_for_ever_gets_a_bounded_number_of_requests() {
    let (server, arrivals) = server(ms(30), |_| status(429));
    let (client, start) = (defaults_under_a_high_ceiling().layer(server), Instant::now());
    // After some minutes of it, the limiter rejects the calls that would have to wait.
    let failed = |result: Result<Response<_>, Error>| match result {
        Ok(response) => response.status() == 429,
        Err(error) => error.rejection().is_some_and(|it| it.reason() == Reason::OverLimit),
    };
    assert!(failed(client.clone().oneshot(get("a")).await));
    let (alone, took) = (arrivals.at("a").len(), start.elapsed());
    assert!(alone <= 19 && took <= secs(600), "{alone} requests in {took:?}");

    let calls = stream::iter(0..200).map(|_| client.clone().oneshot(get("a")));
    assert!(calls.buffer_unordered(20).all(async |result| failed(result)).await);
    let batch = arrivals.at("a").len() - alone;
    println!("one call: {alone} requests in {took:?}; 200 more: {batch} by {:?}", start.elapsed());
    assert!(batch <= 200 * 3);
}
