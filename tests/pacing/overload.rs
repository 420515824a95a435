//! `OutboundLayer`'s defaults against a backend that fails some calls, from load or regardless.
//!
//! A plain run takes a sample. This takes them all, and prints the figures of `docs/pacing.md`:
//! `WHOLE_GRID=1 cargo test --release --test pacing overload -- --show-output`

use std::time::Duration;

use crate::backend::{Backend, Client, defaults, offer};
use crate::grid::{is_whole, seeds};
use crate::script::secs;

const CAPACITY: u32 = 100;

fn clients(backend: &Backend, count: u64, seed: u64) -> Vec<Client> {
    (0..count).map(|nth| backend.client(defaults(seed + nth))).collect()
}

/// The backend's successes and its load as shares of its capacity, and the longest call.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn overloaded(count: u64, times: f64, toll: f64, seed: u64) -> (f64, f64, Duration) {
    let (backend, span) = (Backend::limited(CAPACITY, toll, 503), secs(60));
    let per_second = times * f64::from(CAPACITY);
    let calls = offer(&clients(&backend, count, seed), per_second, span, seed).await;
    let share = |arrivals: Vec<_>| {
        let within = arrivals.into_iter().filter(|at| *at < span).count();
        within as f64 / f64::from(CAPACITY) / span.as_secs_f64()
    };
    let longest = calls.iter().map(|call| call.2).max().unwrap();
    (share(backend.arrivals(|code| code == 200)), share(backend.arrivals(|_| true)), longest)
}

/// The share of the calls that succeed, of those that can. A small `share` fails at random, as for
/// lock conflicts, and a large one belongs to a bad shard.
#[tokio::main(flavor = "current_thread", start_paused = true)]
async fn failing(count: u64, share: f64, code: u16, seed: u64) -> f64 {
    let is_shard = share > 0.1;
    let backend =
        if is_shard { Backend::failing(share, code) } else { Backend::flaky(share, code, seed) };
    let clients = clients(&backend, count, seed);
    let mut calls = offer(&clients, 200.0, secs(if count == 1 { 60 } else { 120 }), seed).await;
    calls.retain(|call| !is_shard || call.0 >= share);
    calls.iter().filter(|call| call.1).count() as f64 / calls.len() as f64
}

/// The mean and the least, in percent.
fn summary(shares: impl Iterator<Item = f64>) -> (f64, f64) {
    let all = Vec::from_iter(shares.map(|share| 100.0 * share));
    (all.iter().sum::<f64>() / all.len() as f64, all.iter().copied().fold(f64::MAX, f64::min))
}

fn check_overload(count: u64, least: f64, sample: &[(f64, f64)]) {
    let whole = [1.5, 2.0, 5.0, 10.0].map(|times| [(times, 0.0), (times, 0.2)]).concat();
    let held = Vec::from_iter(if is_whole() { &whole } else { sample }.iter().map(|&(times, toll)| {
        let runs = Vec::from_iter(seeds().map(|seed| overloaded(count, times, toll, seed)));
        let (served, load) = (summary(runs.iter().map(|it| it.0)), summary(runs.iter().map(|it| it.1)));
        let longest = runs.iter().map(|it| it.2).max().unwrap();
        println!("{count} clients, {times}×, toll {toll}: {served:.1?}% served, {:.0}% load, longest call {longest:?}", load.0);
        served.0 >= least && (count > 1 || load.0 <= 115.0) && longest < secs(30)
    }));
    assert!(!held.contains(&false), "{held:?}");
}

fn check_failing(count: u64, least: f64, sample: &[(f64, u16)]) {
    let whole = [(0.02, 503), (0.05, 429), (0.3, 503), (0.45, 503), (0.7, 503)];
    let held =
        Vec::from_iter(if is_whole() { &whole } else { sample }.iter().map(|&(share, code)| {
            let served = summary(seeds().map(|seed| failing(count, share, code, seed)));
            println!("{count} clients, {share} get {code}: {served:.1?}% of possible successes");
            // At 70% the target is missed, as the manual says, so this only catches a collapse.
            served.0 >= if share > 0.5 { 60.0 } else { least }
        }));
    assert!(!held.contains(&false), "{held:?}");
}

#[test]
fn an_overloaded_backend_serves_all_that_it_can() {
    check_overload(1, 95.0, &[(3.0, 0.2)]);
}

#[test]
fn an_overloaded_backend_serves_separate_clients() {
    check_overload(20, 90.0, &[(2.0, 0.2)]);
}

#[test]
fn slowing_that_does_not_help_is_undone() {
    check_failing(1, 95.0, &[(0.05, 429)]);
}

#[test]
fn separate_clients_each_find_that_slowing_does_not_help() {
    check_failing(20, 90.0, &[(0.45, 503)]);
}
