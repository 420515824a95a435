use futures_util::future::join_all;
use tower::ServiceExt;
use tower_weir::*;

use crate::mock::{get, ms, secs, server, status};

fn limited(burst: Option<u32>) -> OutboundConfig {
    let limit = Some(LimiterConfig::new(Rate::per_second(1), burst));
    OutboundConfig { limit, ..OutboundConfig::default() }
}

async fn departures(layer: &OutboundLayer) -> Vec<u64> {
    let (server, arrivals) = server(ms(0), |_| status(200));
    join_all((0..3).map(|_| layer.layer(server.clone()).oneshot(get("a")))).await;
    arrivals.at("a")
}

#[tokio::test(start_paused = true)]
async fn a_configuration_picks_the_limiter_and_never_removes_one() {
    let from_code =
        || OutboundLayer::builder().limit(RateLimitLayer::outbound(Rate::per_second(2)));
    let cases = [
        (OutboundLayer::builder().config(OutboundConfig::default()), [0, 0, 0]),
        (OutboundLayer::builder().config(limited(None)), [0, 1_000, 2_000]),
        (OutboundLayer::builder().config(limited(Some(2))), [0, 0, 1_000]),
        (from_code().config(OutboundConfig::default()), [0, 500, 1_000]),
        (from_code().config(limited(None)), [0, 1_000, 2_000]),
    ];
    for (builder, expected) in cases {
        assert_eq!(departures(&builder.build().unwrap()).await, expected);
    }
    let zero = OutboundLayer::builder().attempt_timeout(ms(0)).build();
    assert_eq!(zero.unwrap_err().setting(), "attempt_timeout");
}

#[tokio::test(start_paused = true)]
async fn a_change_reaches_every_part_or_none() {
    let layer = OutboundLayer::builder().config(limited(None)).build().unwrap();
    let (server, arrivals) = server(secs(60), |_| status(200));
    let (client, handle) = (layer.layer(server), layer.handle());
    let before = handle.config();
    let mut next = before.clone();
    next.retry.attempts = Some(2);
    next.breaker.consecutive_failures = Some(2);
    next.limit.as_mut().unwrap().rate = Rate::new(1, secs(7));
    next.attempt_timeout = Some(secs(1));

    let spoilers: [fn(&mut OutboundConfig); 4] = [
        |config| config.retry.seed = Some(1),
        |config| config.breaker.probes = 0,
        |config| config.limit.as_mut().unwrap().max_keys = 5,
        |config| config.attempt_timeout = Some(ms(0)),
    ];
    for spoil in spoilers {
        let mut bad = next.clone();
        spoil(&mut bad);
        handle.apply(&bad).unwrap_err();
        assert_eq!(handle.config(), before);
    }

    handle.apply(&next).unwrap();
    assert_eq!(handle.config(), next);
    assert!(client.oneshot(get("a")).await.unwrap_err().rejection().is_none());
    assert_eq!(arrivals.at("a"), [0, 7_000]);
    assert_eq!(handle.breaker().state(), CircuitState::Open);
}

#[test]
fn a_limiter_cannot_be_added_while_running() {
    let handle = OutboundLayer::builder().build().unwrap().handle();
    assert_eq!(handle.apply(&limited(None)).unwrap_err().setting(), "limit");
}

#[test]
fn the_handle_reaches_the_limiter_if_there_is_one() {
    let rate = |config| {
        let handle = OutboundLayer::builder().config(config).build().unwrap().handle();
        handle.limit().map(|limiter| limiter.config().rate)
    };
    assert_eq!(
        [limited(None), OutboundConfig::default()].map(rate),
        [Some(Rate::per_second(1)), None]
    );
}
