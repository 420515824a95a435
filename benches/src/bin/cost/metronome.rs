//! How much of its rate a metronome delivers on the real timer, whose ticks are 1 ms.

use std::time::{Duration, Instant};

use tower_weir::{Rate, RateLimitLayer};

const RUN: Duration = Duration::from_secs(2);
const WORKERS: usize = 100;

pub fn print() {
    println!("| Rate | Delivered | Most in any second |\n|---|---|---|");
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    for per_second in [50, 700, 10_000] {
        let departures = runtime.block_on(departures(Rate::per_second(per_second)));
        let span = departures[departures.len() - 1] - departures[0];
        let share = (departures.len() - 1) as f64 / span.as_secs_f64() / f64::from(per_second);
        let in_a_second = |(first, &start): (usize, &Instant)| {
            departures.partition_point(|&left| left < start + Duration::from_secs(1)) - first
        };
        let most = departures.iter().enumerate().map(in_a_second).max().unwrap();
        println!("| {per_second}/s | {:.1}% | {most} |", 100.0 * share);
    }
}

async fn departures(rate: Rate) -> Vec<Instant> {
    let (handle, end) =
        (RateLimitLayer::builder(rate).build().unwrap().handle(), Instant::now() + RUN);
    let work = |handle: tower_weir::LimiterHandle| async move {
        let mut departures = Vec::new();
        while tokio::time::timeout_at(end.into(), handle.acquire(1)).await == Ok(Ok(())) {
            departures.push(Instant::now());
        }
        departures
    };
    let workers = tokio::task::JoinSet::from_iter((0..WORKERS).map(|_| work(handle.clone())));
    let mut departures = workers.join_all().await.concat();
    departures.sort();
    departures
}
