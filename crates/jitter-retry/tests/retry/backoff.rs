use std::time::Duration;

use futures_util::future::join_all;
use tower::{Layer, ServiceExt};
use tower_weir_jitter_retry::{Jitter, JitterRetryLayer, RetryBuilder};

use crate::support::{Log, failing, ms, secs, steady};

/// The sleeps of `clients` calls that always fail, by retry and then by client.
async fn sleeps(builder: RetryBuilder, clients: usize, retries: usize) -> Vec<Vec<Duration>> {
    let heard = Log::new();
    let layer =
        builder.attempts(retries as u32 + 1).no_budget().listener(heard.clone()).build().unwrap();
    let mut by_retry = vec![Vec::new(); retries];
    for _ in 0..clients {
        layer.clone().layer(failing().0).oneshot(()).await.unwrap_err();
        by_retry.iter_mut().zip(heard.take_delays()).for_each(|(all, sleep)| all.push(sleep));
    }
    by_retry
}

/// Fails unless `sleeps` stay within the range and come close to both of its ends.
#[track_caller]
fn assert_fill(sleeps: &[Duration], low: Duration, high: Duration) {
    let (least, most) = (*sleeps.iter().min().unwrap(), *sleeps.iter().max().unwrap());
    let margin = (high - low) / 20;
    assert!((low..=low + margin).contains(&least), "{least:?} against {low:?}");
    assert!((high - margin..=high).contains(&most), "{most:?} against {high:?}");
}

#[tokio::test(start_paused = true)]
async fn sleeps_double_up_to_the_cap_and_none_follows_the_last_attempt() {
    let (service, calls) = failing();
    let start = tokio::time::Instant::now();
    let layer = steady().attempts(6).backoff(ms(100), ms(500)).build().unwrap();
    let error = layer.layer(service).oneshot(()).await.unwrap_err();
    assert_eq!(error.to_string(), "failure 6");
    assert_eq!(calls.take(), [0, 100, 300, 700, 1_200, 1_700]);
    assert_eq!(start.elapsed(), ms(1_700));
}

#[tokio::test(start_paused = true)]
async fn a_thousand_attempts_do_not_overflow_the_backoff() {
    let sleeps = sleeps(steady().backoff(secs(2), secs(300)), 1, 1_000).await.concat();
    assert_eq!(sleeps[7], secs(256));
    assert_eq!(sleeps[8..], [secs(300); 992]);
}

#[tokio::test(start_paused = true)]
async fn each_jitter_fills_its_own_range() {
    let with =
        |jitter| JitterRetryLayer::builder().backoff(secs(1), secs(5)).jitter(jitter).seed(1);
    let ceilings = [1, 2, 4, 5].map(secs);
    for (all, ceiling) in sleeps(with(Jitter::Full), 300, 4).await.iter().zip(ceilings) {
        assert_fill(all, Duration::ZERO, ceiling);
    }
    for (all, ceiling) in sleeps(with(Jitter::Equal), 300, 4).await.iter().zip(ceilings) {
        assert_fill(all, ceiling / 2, ceiling);
    }
    let decorrelated = sleeps(with(Jitter::Decorrelated), 300, 2).await;
    assert_fill(&decorrelated[0], secs(1), secs(3));
    assert_fill(&decorrelated[1], secs(1), secs(5));
    assert!(decorrelated[0].iter().zip(&decorrelated[1]).all(|(first, next)| *next <= *first * 3));
}

#[tokio::test(start_paused = true)]
async fn a_zero_base_retries_at_once_under_every_jitter() {
    for jitter in [Jitter::Full, Jitter::Equal, Jitter::Decorrelated, Jitter::None] {
        let builder = JitterRetryLayer::builder().backoff(ms(0), secs(1)).jitter(jitter);
        assert_eq!(sleeps(builder, 1, 70).await.concat(), [Duration::ZERO; 70]);
    }
}

#[tokio::test(start_paused = true)]
async fn clones_that_fail_together_come_back_apart() {
    let builder = JitterRetryLayer::builder().attempts(2).backoff(secs(10), secs(10));
    let (service, calls) = failing();
    let service = builder.no_budget().seed(7).build().unwrap().layer(service);
    join_all((0..1_000).map(|_| service.clone().oneshot(()))).await;
    let mut slices = [0; 10];
    calls.take()[1_000..].iter().for_each(|&at| slices[(at as usize / 1_000).min(9)] += 1);
    assert!(slices.iter().all(|count| (50..=150).contains(count)), "{slices:?}");
}

#[tokio::test(start_paused = true)]
async fn only_a_seed_makes_two_runs_alike() {
    let seeded = |seed| sleeps(JitterRetryLayer::builder().seed(seed), 3, 4);
    assert_eq!(seeded(1).await, seeded(1).await);
    assert_ne!(seeded(1).await, seeded(2).await);
    let builder = JitterRetryLayer::builder();
    assert_ne!(sleeps(builder.clone(), 3, 4).await, sleeps(builder, 3, 4).await);
}
