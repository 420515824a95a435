//! The adaptive concurrency limit at its defaults, before simulated pools of workers. The benchmark
//! `overload` runs more and longer scenarios, on several seeds.

mod simulation;

use tower_weir::Priority;

use crate::simulation::{Fate, Scenario, Stream, Times, Work};

const SEED: u64 = 77;

/// Half a minute at 8 workers that take 50 ms.
fn usual(load: f64) -> Scenario {
    Scenario { seconds: 30, ..Scenario::new(8, 50.0, load) }
}

fn with(streams: &[Stream]) -> Scenario {
    Scenario { streams: streams.into(), ..usual(1.0) }
}

#[track_caller]
fn assert_goodput(scenario: Scenario, from: u64, at_least: f64) {
    let goodput = scenario.adaptive(SEED).goodput(from..scenario.seconds);
    assert!(goodput >= at_least, "{goodput:.1}% in {scenario:?}");
}

#[test]
fn without_the_layer_overload_serves_nobody() {
    assert!(usual(1.5).run(SEED, |pool| pool).goodput(10..30) < 1.0);
}

#[test]
fn goodput_holds_at_any_load() {
    assert_goodput(usual(1.5), 5, 90.0);
    assert_goodput(Scenario { seconds: 15, ..usual(10.0) }, 5, 90.0);
}

#[test]
fn goodput_holds_for_any_pool() {
    assert_goodput(Scenario::new(2, 50.0, 2.0), 10, 90.0);
    assert_goodput(Scenario::new(200, 1_000.0, 2.0), 30, 90.0);
    assert_goodput(Scenario { times: Times::Constant, ..usual(2.0) }, 5, 90.0);
    assert_goodput(Scenario { times: Times::Mixed, ..Scenario::new(12, 54.5, 1.5) }, 10, 90.0);
}

#[test]
fn successes_stay_quick() {
    let report = Scenario { seconds: 20, ..Scenario::new(20, 50.0, 2.0) }.adaptive(SEED);
    let settled = report.filter(|call| call.second >= 5);
    assert!(settled.p99_ratio() <= 1.25, "{}", settled.p99_ratio());
    let slow = settled.filter(|call| call.fate != Fate::Served && !call.took.is_zero());
    assert!(slow.calls.len() * 100 < settled.calls.len(), "the excess is answered at once");
}

#[test]
fn the_limit_follows_the_capacity() {
    let dip = usual(1.5).then(5, |pool| pool.workers = 2).then(35, |pool| pool.workers = 8);
    let report = Scenario { seconds: 55, ..dip }.adaptive(SEED);
    let goodputs = [report.goodput(10..35), report.goodput(45..55)];
    assert!(goodputs.iter().all(|&it| it >= 90.0), "{goodputs:?}");
    assert_goodput(usual(1.5).then(5, |pool| pool.mean_ms *= 3.0), 10, 90.0);
}

#[test]
fn a_backend_that_keeps_up_loses_nothing() {
    let cold = Scenario { seconds: 10, ..Scenario::new(150, 200.0, 0.9) };
    let slowed = usual(0.3).then(10, |pool| pool.mean_ms *= 3.0);
    let relieved = usual(2.0).then(10, |pool| pool.load = 0.9);
    let checks = Stream { work: Work::Waiting(1), ..Stream::new(0.2) };
    let failing = Stream { work: Work::Failing, ..Stream::new(0.45) };
    let mixed = with(&[Stream::new(0.45), failing, checks]);
    for (scenario, from) in [(usual(0.9), 0), (cold, 0), (slowed, 0), (relieved, 15), (mixed, 0)] {
        let rejected =
            scenario.adaptive(SEED).filter(|call| call.second >= from).percent(Fate::Rejected);
        assert!(rejected <= 0.5, "{rejected:.2}% in {scenario:?}");
    }
}

#[test]
fn light_tenants_and_important_calls_are_served() {
    let light = Stream { keys: 5, ..Stream::new(0.5) };
    let urgent = Stream { priority: Priority::High, ..Stream::new(0.5) };
    let background = Stream { priority: Priority::Low, ..Stream::new(3.0) };
    for streams in
        [[Stream::new(5.0), light], [Stream::new(4.5), urgent], [background, Stream::new(0.5)]]
    {
        let report = Scenario { seconds: 15, ..with(&streams) }.adaptive(SEED);
        let served =
            report.filter(|call| call.stream == 1 && call.second >= 3).percent(Fate::Served);
        assert!(served >= 99.0, "{served:.1}% in {streams:?}");
    }
}

#[test]
fn tenants_that_both_ask_for_too_much_get_about_half() {
    let report =
        Scenario { seconds: 20, ..with(&[Stream::new(3.0), Stream::new(1.0)]) }.adaptive(SEED);
    let share = report.filter(|call| call.stream == 1).goodput(5..20);
    assert!((40.0..55.0).contains(&share), "{share:.1}%");
}

#[test]
fn replicas_share_a_backend() {
    assert_goodput(
        Scenario { replicas: 4, seconds: 120, ..Scenario::new(20, 200.0, 2.0) },
        20,
        80.0,
    );
}

#[test]
fn long_polls_do_not_spoil_the_estimate() {
    let polls = Stream { work: Work::Waiting(10_000), ..Stream::new(0.03) };
    assert_goodput(with(&[Stream::new(2.0), polls]), 5, 90.0);
}
