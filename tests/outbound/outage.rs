//! A backend that is down for 60 s, under 250 calls a second and default settings.

use std::ops::Range;

use http::{Request, Response};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until};
use tower::{Layer, Service, ServiceExt};
use tower_weir::{Error, JitterRetryLayer, OutboundLayer};

use crate::mock::{Server, get, ms, server, status};

const OUTAGE: Range<u64> = 10_000..70_000;
const GAP: u64 = 4;
const CALLS_IN_OUTAGE: f64 = 15_000.0;

/// The backend's load in the outage as a share of the calls, and how many milliseconds after its
/// end the last call began that failed.
async fn ride_out<S>(wrap: impl FnOnce(Server) -> S) -> (f64, u64)
where
    S: Service<Request<()>, Response = Response<()>, Error = Error, Future: Send>,
    S: Clone + Send + 'static,
{
    let (backend, arrivals) =
        server(ms(20), |now| status(if OUTAGE.contains(&now) { 503 } else { 200 }));
    let (client, start, mut calls) = (wrap(backend), Instant::now(), JoinSet::new());
    for at in (0..OUTAGE.end + 10_000).step_by(GAP as usize) {
        sleep_until(start + ms(at)).await;
        let call = client.clone().oneshot(get("a"));
        calls.spawn(
            async move { if call.await.is_ok_and(|it| it.status() == 200) { 0 } else { at } },
        );
    }
    let last_failure = calls.join_all().await.into_iter().max().unwrap();
    let load = arrivals.at("a").into_iter().filter(|at| OUTAGE.contains(at)).count();
    let figures = (load as f64 / CALLS_IN_OUTAGE, last_failure.saturating_sub(OUTAGE.end));
    println!("load {:.1}%, whole again after {} ms", figures.0 * 100.0, figures.1);
    figures
}

#[tokio::test(start_paused = true)]
async fn retry_alone_adds_at_most_a_quarter_to_the_load() {
    let retry = JitterRetryLayer::outbound().seed(1).build().unwrap();
    let (load, _) = ride_out(|backend| retry.layer(backend)).await;
    assert!((1.15..=1.25).contains(&load));
}

#[tokio::test(start_paused = true)]
async fn the_breaker_keeps_nine_tenths_away_and_traffic_is_whole_within_six_seconds() {
    let layer =
        OutboundLayer::builder().retry(JitterRetryLayer::outbound().seed(1)).build().unwrap();
    let (load, recovery) = ride_out(|backend| layer.layer(backend)).await;
    assert!(load <= 0.10 && recovery <= 6_000);
}
