//! An `OutboundLayer` against a server behind an `inbound` limiter, both on default settings.

use std::convert::Infallible;

use futures_util::{StreamExt, stream};
use http::{Request, Response};
use tokio::time::{Instant, sleep};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_weir::*;

use crate::mock::{get, ms};

const CALLS: u32 = 1_000;

/// Every call must succeed, with few refusals. Returns the share of `rate` that was used.
async fn run_batch<S>(server: S, rate: Rate) -> f64
where
    S: Service<Request<()>, Response = Response<()>, Error = Infallible> + Clone,
{
    let wire = service_fn(|request| {
        let server = server.clone();
        async move {
            sleep(ms(10)).await;
            let mut response = server.oneshot(request).await?;
            response.extensions_mut().clear();
            sleep(ms(10)).await;
            Ok::<_, Infallible>(response)
        }
    });
    let limit = BurstBucketLayer::outbound(Rate::per_second(200), 20);
    let layer = OutboundLayer::builder().limit(limit).build().unwrap();
    let (client, start) = (layer.layer(wire), Instant::now());
    let calls = stream::iter(0..CALLS).map(|_| client.clone().oneshot(get("a")));
    let check = async |result: Result<Response<()>, Error>| {
        assert_eq!(result.unwrap().status(), 200, "{rate}");
    };
    calls.buffer_unordered(50).for_each(check).await;

    let refused = layer.handle().snapshot().retry.retries;
    let used = (rate.period() * CALLS / rate.count()).div_duration_f64(start.elapsed());
    assert!(refused <= 50, "{rate}: {refused} refused");
    used
}

async fn handler(_: Request<()>) -> Result<Response<()>, Infallible> {
    Ok(Response::new(()))
}

#[tokio::test(start_paused = true)]
async fn a_batch_finds_the_rate_of_a_bucket() {
    // A bucket that refills within a second says to wait longer than it takes, which costs more.
    for (per_second, burst, least) in [(1, 5, 0.95), (10, 20, 0.95), (50, 50, 0.95), (50, 10, 0.7)]
    {
        let rate = Rate::per_second(per_second);
        let limit = BurstBucketLayer::inbound(rate, burst).build().unwrap();
        let used = run_batch(limit.layer(service_fn(handler)), rate).await;
        assert!(used >= least, "{rate}, burst {burst}: {used:.2}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_finds_the_rate_of_a_window() {
    for rate in [Rate::per_second(10), Rate::per_minute(100), Rate::per_minute(5)] {
        let limit = RateLimitLayer::inbound(rate).build().unwrap();
        let used = run_batch(limit.layer(service_fn(handler)), rate).await;
        assert!(used >= 0.9, "{rate}: {used:.2}");
    }
}
