use tokio::time::{Instant, advance, sleep_until};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir_circuit_breaker::CircuitState::{Closed, HalfOpen, Open};
use tower_weir_circuit_breaker::*;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn decides_every_recorded_call_as_gobreaker_did() {
    let rows: Vec<Vec<u64>> = include_str!("../data/gobreaker.csv")
        .lines()
        .skip(1)
        .map(|line| line.split(',').map(|field| field.parse().unwrap()).collect())
        .collect();
    assert_eq!(rows.len(), 1920);
    for case in rows.chunk_by(|a, b| a[0] == b[0]) {
        let (rig, start) =
            (Rig::new(CircuitBreakerLayer::builder().failure_ratio(0.4)), Instant::now());
        for row in case {
            sleep_until(start + ms(row[1])).await;
            let admitted = rig.admits(if row[2] == 1 { fail() } else { ok() }).await;
            assert_eq!(admitted, row[3] == 1, "{row:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn trips_at_min_calls_and_forgets_old_failures() {
    let half_of_four = || CircuitBreakerLayer::builder().failure_ratio(0.5).min_calls(4);
    let rig = Rig::new(half_of_four());
    rig.repeat(3, fail).await;
    assert_eq!(rig.state(), Closed);
    rig.repeat(1, fail).await;
    assert_eq!(rig.state(), Open);

    let rig = Rig::new(half_of_four());
    for _ in 0..50 {
        rig.repeat(1, fail).await;
        advance(secs(3600)).await;
    }
    assert_eq!(rig.changes(), []);
}

#[tokio::test(start_paused = true)]
async fn a_call_is_remembered_for_at_most_the_window_and_at_least_fifteen_sixteenths() {
    let rig = Rig::new(CircuitBreakerLayer::builder().window(secs(16)));
    rig.repeat(1, ok).await;
    advance(ms(999)).await;
    rig.repeat(2, ok).await;
    advance(ms(1)).await;
    rig.repeat(4, ok).await;
    advance(ms(14_999)).await;
    assert_eq!(rig.counts(), (7, 0));
    advance(ms(1)).await;
    assert_eq!(rig.counts(), (4, 0));
    advance(secs(1)).await;
    assert_eq!(rig.counts(), (0, 0));
}

#[tokio::test(start_paused = true)]
async fn only_a_failure_trips_it() {
    let rig = Rig::new(CircuitBreakerLayer::builder().failure_ratio(0.4));
    rig.repeat(9, fail).await;
    rig.repeat(2, ok).await;
    assert_eq!(rig.state(), Closed);
    rig.repeat(1, fail).await;
    assert_eq!(rig.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn a_ratio_that_is_met_exactly_trips_it_despite_floating_point() {
    for (failures, calls) in [(3, 30), (29, 100), (2, 3), (1, 3), (7, 100), (1, 1)] {
        let ratio = failures as f64 / calls as f64;
        let rig = Rig::new(CircuitBreakerLayer::builder().failure_ratio(ratio).min_calls(1));
        rig.repeat(calls - failures, ok).await;
        rig.repeat(failures, fail).await;
        assert_eq!(rig.state(), Open, "{failures} of {calls}");
    }
}

#[tokio::test(start_paused = true)]
async fn consecutive_failures_replace_the_ratio_unless_both_are_set() {
    let rig = Rig::new(CircuitBreakerLayer::builder().consecutive_failures(20));
    rig.repeat(19, fail).await;
    rig.repeat(1, ok).await;
    rig.repeat(19, fail).await;
    assert_eq!(rig.state(), Closed);
    rig.repeat(1, fail).await;
    assert_eq!(rig.state(), Open);

    let rig = Rig::new(CircuitBreakerLayer::builder().consecutive_failures(20).failure_ratio(0.5));
    rig.repeat(10, fail).await;
    assert_eq!(rig.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn a_slow_success_is_a_success_unless_slow_calls_are_tracked() {
    let slow = || after(secs(1), ok());
    let rig = Rig::new(touchy());
    rig.repeat(20, || after(secs(60), ok())).await;
    assert_eq!(rig.changes(), []);

    let builder = CircuitBreakerLayer::builder().window(secs(60)).min_calls(4).probes(1);
    let rig = Rig::new(builder.slow_after(secs(1)).slow_ratio(0.6));
    rig.repeat(2, || after(ms(999), ok())).await;
    rig.repeat(2, slow).await;
    assert_eq!((rig.state(), rig.handle.snapshot().circuits[0].slow_calls), (Closed, 2));
    rig.repeat(1, slow).await;
    advance(secs(5)).await;
    rig.repeat(1, slow).await;
    assert_eq!(rig.changes(), [Open, HalfOpen, Open]);
}

#[tokio::test(start_paused = true)]
async fn a_classifier_decides_what_counts() {
    let layer = CircuitBreakerLayer::builder()
        .classify(|result| match result {
            Ok(0) => Verdict::Failure,
            Err("not found") => Verdict::Success,
            _ => Verdict::Ignore,
        })
        .build()
        .unwrap();
    let echo = layer.layer(service_fn(async |result: Result<u8, &'static str>| result));
    for (result, expected) in [(Ok(0), (1, 1)), (Err("not found"), (2, 1)), (Err("?"), (2, 1))] {
        assert_eq!(echo.clone().oneshot(result).await.is_ok(), result.is_ok());
        assert_eq!(counts(&layer.handle()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn every_service_of_one_layer_shares_its_circuit() {
    let rig = Rig::new(touchy().name("orders"));
    let other = rig.layer.clone().layer(Backend::default());
    rig.repeat(1, fail).await;
    advance(secs(2)).await;
    let error = other.oneshot(ok()).await.unwrap_err();
    let rejection = error.rejection().unwrap();
    assert_eq!((rejection.layer(), rejection.name()), (LayerKind::CircuitBreaker, "orders"));
    assert_eq!((rejection.reason(), rejection.retry_after()), (Reason::CircuitOpen, Some(secs(3))));
}

#[tokio::test(start_paused = true)]
async fn on_reject_keeps_the_callers_error_type() {
    #[derive(Debug, PartialEq)]
    enum Fault {
        Down,
        Shed(Reason),
    }
    let layer = touchy().on_reject(|rejection| Err(Fault::Shed(rejection.reason()))).build();
    let service = layer.unwrap().layer(service_fn(async |()| Err::<(), _>(Fault::Down)));
    assert_eq!(service.clone().oneshot(()).await, Err(Fault::Down));
    assert_eq!(service.oneshot(()).await, Err(Fault::Shed(Reason::CircuitOpen)));
}

#[test]
fn counts_every_success_of_many_threads() {
    use futures_util::FutureExt;

    let rig = Rig::new(CircuitBreakerLayer::builder().window(secs(86_400)));
    std::thread::scope(|scope| {
        for _ in 0..20 {
            scope.spawn(|| {
                for n in 1..=1000 {
                    let job = if n % 100 == 0 { fail() } else { ok() };
                    assert!(rig.admits(job).now_or_never().unwrap());
                }
            });
        }
    });
    assert_eq!(rig.counts(), (20_000, 200));
}

#[test]
fn counts_more_than_a_million_successes_in_one_bucket() {
    use futures_util::FutureExt;
    use tower::Service;

    let layer = CircuitBreakerLayer::builder().window(secs(86_400)).build().unwrap();
    let mut service = layer.layer(service_fn(|()| std::future::ready(Ok::<_, BoxError>(()))));
    for _ in 0..1_100_000 {
        service.call(()).now_or_never().unwrap().unwrap();
    }
    assert_eq!(counts(&layer.handle()), (1_100_000, 0));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_spends_its_time_inside_one_poll_is_slow() {
    let rig = Rig::new(CircuitBreakerLayer::builder().slow_after(secs(1)).min_calls(1));
    // `advance` moves the clock in its first poll.
    let blocking = async { Ok(_ = futures_util::FutureExt::now_or_never(advance(secs(1)))) };
    rig.run(Box::pin(blocking)).await.unwrap();
    assert_eq!(rig.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn by_default_it_takes_a_streak_that_lasts_and_is_longer_than_usual() {
    let rig = Rig::new(CircuitBreakerLayer::builder());
    for _ in 0..20 {
        rig.repeat(3, fail).await;
        rig.repeat(1, ok).await;
    }
    rig.repeat(40, fail).await;
    advance(secs(2)).await;
    rig.repeat(1, fail).await;
    assert_eq!(rig.state(), Closed, "one in four succeeds, so 41 in a row may be chance");
    rig.repeat(200, ok).await;
    rig.repeat(500, fail).await;
    assert_eq!(rig.state(), Closed, "a burst of failures may be overload");
    advance(ms(1_250)).await;
    rig.repeat(1, fail).await;
    assert_eq!(rig.state(), Open);
}

#[tokio::test(start_paused = true)]
async fn by_default_any_success_closes_it_even_a_late_one() {
    let rig = Rig::new(CircuitBreakerLayer::builder());
    let slow = rig.launch(after(secs(1), ok()));
    rig.repeat(10, fail).await;
    assert_eq!(rig.state(), Open);
    slow.await.unwrap();
    assert_eq!(rig.state(), Closed);

    let rig = Rig::new(CircuitBreakerLayer::builder());
    rig.repeat(10, fail).await;
    advance(secs(5)).await;
    rig.repeat(4, fail).await;
    rig.repeat(1, ok).await;
    assert_eq!(rig.changes(), [Open, HalfOpen, Closed]);
}
