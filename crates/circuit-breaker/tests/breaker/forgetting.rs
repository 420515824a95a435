//! Which circuit a full table forgets first.

use std::convert::Infallible;
use std::time::Duration;

use http::{Request, Response};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir_circuit_breaker::*;

use self::Past::*;
use crate::support::{ms, secs};

const OPEN_FOR: Duration = secs(60);

/// What has happened to a host.
#[derive(Clone, Copy, Debug)]
enum Past {
    Healthy,
    Slow,
    Failed,
    FailedSlowly,
    Opened,
    OpenedLongAgo,
    Forced,
}

async fn live_through(layer: &CircuitBreakerLayer<Outbound>, host: &str, past: Past) {
    let calls: &[(u16, u64)] = match past {
        Healthy => &[(200, 0), (200, 0), (200, 0)],
        Slow => &[(200, 1)],
        Failed => &[(503, 0)],
        FailedSlowly => &[(503, 1)],
        Opened | OpenedLongAgo => &[(503, 0), (503, 0)],
        Forced => return layer.handle().key(&format!("http://{host}")).force_closed(),
    };
    for &(status, millis) in calls {
        let backend = service_fn(async |_| {
            tokio::time::advance(ms(millis)).await;
            Ok::<_, Infallible>(Response::builder().status(status).body(()).unwrap())
        });
        let request = Request::get(format!("http://{host}")).body(()).unwrap();
        layer.layer(backend).oneshot(request).await.unwrap();
    }
    if let OpenedLongAgo = past {
        tokio::time::advance(OPEN_FOR).await;
    }
}

/// Whether a host with one past is still known after a crowd with another has overfilled the table.
async fn outlasts(past: Past, crowd: Past) -> bool {
    let builder = CircuitBreakerLayer::outbound().consecutive_failures(2).slow_after(ms(1));
    let layer = builder.window(secs(3600)).open_for(OPEN_FOR).max_keys(2).build().unwrap();
    live_through(&layer, "first.test", Forced).await;
    live_through(&layer, "second.test", Forced).await;
    live_through(&layer, "ours.test", past).await;
    for n in 0..20 {
        live_through(&layer, &format!("{n}.test"), crowd).await;
    }
    !layer.handle().key("http://ours.test").snapshot().circuits.is_empty()
}

#[tokio::test(start_paused = true)]
async fn the_more_a_circuit_matters_the_longer_it_is_kept() {
    for (lesser, greater) in [
        (Healthy, Slow),
        (Healthy, Failed),
        (Slow, FailedSlowly),
        (Failed, FailedSlowly),
        (FailedSlowly, Opened),
        (Opened, Forced),
    ] {
        assert!(outlasts(greater, lesser).await, "{greater:?} gave way to {lesser:?}");
        assert!(!outlasts(lesser, greater).await, "{lesser:?} outlasted {greater:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_circuit_whose_open_period_is_over_gives_way_to_healthy_ones() {
    assert!(!outlasts(OpenedLongAgo, Healthy).await);
}
