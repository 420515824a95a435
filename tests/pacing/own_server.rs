//! An `outbound` limiter against an `inbound` one, whose resets are rounded up to seconds.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use http::{Request, Response};
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{BurstBucketLayer, Rate};

const RUN: Duration = Duration::from_secs(60);
const ONE_WAY: Duration = Duration::from_millis(5);
const WORKERS: u32 = 50;

/// The shares of `limit` that was used and of requests that were refused, by a client told `told`.
async fn shares(limit: Rate, burst: u32, told: Rate) -> (f64, f64) {
    let handler = service_fn(async |_: Request<()>| Ok::<_, Infallible>(Response::new(())));
    let server = BurstBucketLayer::inbound(limit, burst).build().unwrap().layer(handler);
    let counts = Arc::new([const { AtomicU32::new(0) }; 2]);
    let seen = counts.clone();
    let network = service_fn(move |request| {
        let (server, seen) = (server.clone(), seen.clone());
        async move {
            sleep(ONE_WAY).await;
            let mut response = server.oneshot(request).await?;
            response.extensions_mut().clear(); // They do not cross a network.
            seen[usize::from(response.status() == 429)].fetch_add(1, Relaxed);
            sleep(ONE_WAY).await;
            Ok::<_, Infallible>(response)
        }
    });
    let client = BurstBucketLayer::outbound(told, burst).build().unwrap().layer(network);
    let mut workers = tokio::task::JoinSet::new();
    for _ in 0..WORKERS {
        let client = client.clone();
        workers
            .spawn(async move { while client.clone().oneshot(Request::new(())).await.is_ok() {} });
    }
    sleep(RUN).await;
    let [served, refused] = counts.each_ref().map(|count| f64::from(count.load(Relaxed)));
    let quota = f64::from(limit.count()) * RUN.div_duration_f64(limit.period());
    (served / quota, refused / (served + refused))
}

/// Such a bucket says "nothing left for a second" when it will have room within milliseconds.
#[tokio::test(start_paused = true)]
async fn a_small_quick_bucket_is_not_taken_for_a_window_of_one_second() {
    for (per_second, burst) in [(20, 1), (20, 5), (100, 10)] {
        let limit = Rate::per_second(per_second);
        let (used, refused) = shares(limit, burst, limit).await;
        assert!(used > 0.99 && refused == 0.0, "told {limit}, {burst}: {used}, {refused}");
        let (used, refused) = shares(limit, burst, Rate::per_second(4 * per_second)).await;
        assert!(used > 0.65 && refused < 0.01, "not told {limit}, {burst}: {used}, {refused}");
    }
}
