//! More calls than the limit admits, from callers who do not wait for ever.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir_limiter::Rate;

use crate::support::*;

/// Offers `per_second` calls for a minute to a limit of 50 a second over a 200 ms server. The `n`th
/// caller waits for `patience(n)`. Gives when each call began and, if it succeeded, ended.
async fn offer_for_a_minute(
    per_second: u64,
    patience: fn(u64) -> Duration,
) -> Vec<(u64, Option<u64>)> {
    let server = service_fn(|()| sleep(ms(200)).map(Ok::<_, Infallible>));
    let service = RateLimitLayer::builder(Rate::per_second(50)).build().unwrap().layer(server);
    let (start, mut calls) = (Instant::now(), JoinSet::new());
    for n in 0..60 * per_second {
        let began = n * 1_000 / per_second;
        sleep_until(start + ms(began)).await;
        let call = timeout(patience(n), service.clone().oneshot(()));
        calls.spawn(async move {
            let succeeded = call.await.is_ok_and(|result| result.is_ok());
            (began, succeeded.then(|| start.elapsed().as_millis() as u64))
        });
    }
    let mut calls = calls.join_all().await;
    calls.sort_unstable();
    calls
}

#[tokio::test(start_paused = true)]
async fn nine_tenths_of_the_limit_succeed_under_the_callers_own_timeouts() {
    let patiences: [fn(u64) -> Duration; 4] = [
        |_| secs(5),
        |_| ms(300),
        |n| ms(500 + n * 7_919 % 4_500),
        |n| secs(if n % 2 == 0 { 1 } else { 5 }),
    ];
    for (kind, patience) in patiences.into_iter().enumerate() {
        for per_second in [55, 100, 500] {
            let calls = offer_for_a_minute(per_second, patience).await;
            let in_last_half =
                calls.iter().filter(|call| call.1.is_some_and(|at| (30_000..60_000).contains(&at)));
            let succeeded = in_last_half.count();
            println!("timeouts {kind}, {per_second}/s offered: {succeeded} of 1500");
            assert!(succeeded >= 1_350, "{succeeded} at {per_second}/s with timeouts {kind}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn while_nobody_gives_up_the_first_to_come_is_served_first() {
    let calls = offer_for_a_minute(100, |_| secs(3_600)).await;
    assert!(calls.iter().map(|(_, ended)| ended.unwrap()).is_sorted());
}

#[tokio::test(start_paused = true)]
async fn patient_callers_are_served_among_impatient_ones() {
    let calls = offer_for_a_minute(200, |n| if n % 20 == 0 { secs(3_600) } else { secs(2) }).await;
    for (began, ended) in calls.into_iter().step_by(20) {
        assert!(ended.unwrap() - began <= 3_000, "from {began} to {ended:?}");
    }
}
