//! When calls leave.

use tokio::time::{advance, sleep};
use tower::ServiceExt;
use tower_weir_limiter::Rate;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_burst_leaves_at_once_and_the_rest_at_the_rate_in_order() {
    let layer = BurstBucketLayer::builder(Rate::per_second(3), 5).build().unwrap();
    let (service, backend) = over_backend(&layer);
    run(&service, 0..20).await;

    let expected = (0..20u64).map(|n| (n.saturating_sub(4) * 1_000).div_ceil(3));
    assert_eq!(backend.times(), Vec::from_iter(expected));
    assert_eq!(backend.times()[19], 5_000);
    assert_eq!(backend.order(), Vec::from_iter(0..20));
}

/// Each of `workers` sends `each` calls, one after another.
fn work(service: &impl Limited, workers: u32, each: u32) -> Vec<Call> {
    let worker = |n| {
        let service = service.clone();
        tokio::spawn(async move {
            for _ in 0..each {
                service.clone().oneshot(n).await?;
            }
            Ok(n)
        })
    };
    (0..workers).map(worker).collect()
}

fn gaps(times: &[u64]) -> Vec<u64> {
    times.windows(2).map(|pair| pair[1] - pair[0]).collect()
}

#[tokio::test(start_paused = true)]
async fn a_metronome_keeps_its_gap_after_an_idle_hour_and_after_a_stall() {
    for workers in [10, 100] {
        let layer = RateLimitLayer::builder(Rate::per_second(5)).build().unwrap();
        let (service, backend) = over_backend(&layer);
        finish(work(&service, workers, 200 / workers)).await;
        sleep(secs(3_600)).await;

        let calls = work(&service, workers, 200 / workers);
        sleep(ms(1_100)).await;
        advance(secs(10)).await;
        finish(calls).await;

        let mut expected = vec![200; 399];
        expected[199] = 3_600_000;
        expected[205] = 10_100;
        assert_eq!(gaps(&backend.times()), expected, "{workers} workers");
    }
}

#[tokio::test(start_paused = true)]
async fn a_fast_metronome_carries_nothing_over_a_stall() {
    let layer = RateLimitLayer::builder(Rate::per_second(50)).build().unwrap();
    let (service, backend) = over_backend(&layer);
    let calls = offer(&service, 0..5).await;
    advance(secs(1)).await;
    finish(calls).await;
    assert_eq!(backend.times(), [0, 1_000, 1_020, 1_040, 1_060]);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_bucket_lets_no_more_than_its_burst_go_at_once() {
    let layer = BurstBucketLayer::builder(Rate::per_second(10), 3).build().unwrap();
    let (service, backend) = over_backend(&layer);
    let calls = offer(&service, 0..8).await;
    advance(secs(60)).await;
    finish(calls).await;
    assert_eq!(backend.times(), [0, 0, 0, 60_000, 60_000, 60_000, 60_100, 60_200]);
}

#[tokio::test(start_paused = true)]
async fn an_idle_hour_earns_one_burst_and_no_more() {
    let layer = BurstBucketLayer::builder(Rate::per_second(5), 5).max_wait(ms(0)).build().unwrap();
    let (service, backend) = over_backend(&layer);
    run(&service, 0..5).await;
    sleep(secs(3_600)).await;
    run(&service, 0..100).await;
    assert_eq!(backend.times().len(), 10);
}

#[tokio::test(start_paused = true)]
async fn clones_in_separate_tasks_are_all_woken() {
    let layer = RateLimitLayer::builder(Rate::per_second(1)).build().unwrap();
    let (service, backend) = over_backend(&layer);
    run(&service, 0..6).await;
    assert_eq!(backend.times(), [0, 1_000, 2_000, 3_000, 4_000, 5_000]);
}

#[tokio::test(start_paused = true)]
async fn waiters_each_take_a_permit() {
    let layer = BurstBucketLayer::builder(Rate::per_second(10), 1).build().unwrap();
    let (service, backend) = over_backend(&layer);
    run(&service, 0..100).await;
    assert_eq!(backend.times(), Vec::from_iter((0..100).map(|n| n * 100)));
}

#[tokio::test(start_paused = true)]
async fn the_rate_is_a_count_per_period_once_the_burst_is_gone() {
    let handle = BurstBucketLayer::builder(Rate::per_second(20), 500).build().unwrap().handle();
    handle.try_acquire(500).unwrap();
    let mut passed = 0;
    for _ in 0..1_000 {
        advance(ms(10)).await;
        passed += u32::from(handle.try_acquire(1).is_ok());
    }
    assert_eq!(passed, 200);
}

#[tokio::test(start_paused = true)]
async fn a_gap_finer_than_the_timer_costs_no_throughput_and_keeps_the_ceiling() {
    for (rate, workers) in [(10_000, 50), (10_000, 1), (700, 10), (700, 1), (30, 3)] {
        let layer = RateLimitLayer::builder(Rate::per_second(rate)).build().unwrap();
        let (service, backend) = over_backend(&layer);
        finish(work(&service, workers, 5 * rate / workers)).await;

        let times = backend.times();
        let in_time = times.iter().filter(|at| **at < 5_000).count() as u32;
        assert!(in_time * 100 >= 5 * rate * 99, "{in_time} at {rate}/s with {workers} workers");
        let closest = times.windows(rate as usize + 1).map(|run| run[rate as usize] - run[0]).min();
        assert!(closest >= Some(1_000), "{rate}/s: one too many within {closest:?} ms");
    }
}

#[tokio::test(start_paused = true)]
async fn even_costs_use_the_whole_rate_and_uneven_ones_keep_the_ceiling() {
    let builder = RateLimitLayer::builder(Rate::per_second(10)).cost(|cost: &u32| *cost);
    let (service, backend) = over_backend(&builder.clone().build().unwrap());
    run(&service, [5; 5]).await;
    assert_eq!(backend.times(), [0, 500, 1_000, 1_500, 2_000]);

    let (service, backend) = over_backend(&builder.build().unwrap());
    run(&service, [1, 1, 10, 1]).await;
    assert_eq!(backend.times(), [0, 100, 1_100, 2_100]);
}

#[tokio::test(start_paused = true)]
async fn each_key_has_its_own_quota_and_its_own_line() {
    let builder = RateLimitLayer::builder(Rate::per_second(1)).key(|n: &u32| n / 10);
    let (service, backend) = over_backend(&builder.build().unwrap());
    run(&service, [10, 11, 12, 20, 21]).await;
    let mut calls = backend.calls();
    calls.sort();
    assert_eq!(calls, [(10, 0), (11, 1_000), (12, 2_000), (20, 0), (21, 1_000)]);
}
