//! Cases whose exact figures the models leave open.

use std::time::Duration;

use tower_weir_core::time::{Nanos, SECOND, TICK as MS};
use tower_weir_limiter::algorithm::Algorithm;
use tower_weir_rate_limit::{Metronome, Rate, Window};

fn fresh<A: Algorithm>(rate: Rate) -> (A, A::State) {
    (A::new(rate, rate.count()).unwrap(), A::State::default())
}

#[test]
fn a_window_counts_whole_periods_for_those_ahead() {
    let (window, mut log) = fresh::<Window>(Rate::per_second(3));
    window.charge(&mut log, 100 * MS, 1, false);
    window.charge(&mut log, 300 * MS, 1, false);
    let waits = (0..8).map(|ahead| window.wait(&log, 500 * MS, ahead, 1) / MS);
    assert_eq!(Vec::from_iter(waits), [0, 600, 800, 1_000, 1_600, 1_800, 2_000, 2_600]);
}

#[test]
fn an_overdrawn_window_resets_when_it_has_room_again() {
    let (window, mut log) = fresh::<Window>(Rate::per_second(3));
    assert_eq!(window.quota(&log, 0).reset, Duration::ZERO);
    for (at, cost) in [(0, 0), (100, 1), (200, 1), (300, 2)] {
        window.charge(&mut log, at * MS, cost, false);
    }
    assert_eq!(window.quota(&log, 500 * MS).reset, Duration::from_millis(700));
    assert_eq!(window.quota(&log, 1_250 * MS).reset, Duration::from_millis(50));
}

#[test]
fn a_refund_of_a_call_that_has_left_the_window_takes_nothing_from_its_neighbour() {
    let (window, mut log) = fresh::<Window>(Rate::per_second(3));
    let stamp = window.charge(&mut log, 0, 1, false);
    window.charge(&mut log, MS, 1, false);
    window.refund(&mut log, SECOND, 1, stamp);
    assert_eq!(window.quota(&log, SECOND).remaining, 2);
}

#[test]
fn a_longer_period_does_not_bring_back_calls_that_had_left() {
    let (short, mut log) = fresh::<Window>(Rate::per_second(3));
    short.charge(&mut log, 0, 1, false);
    short.charge(&mut log, 900 * MS, 1, false);
    let (long, _) = fresh::<Window>(Rate::per_minute(3));
    long.adopt(&short, &mut log, 1_500 * MS);
    assert_eq!(long.quota(&log, 30 * SECOND).remaining, 2);
}

/// The wait that follows a call which left `late` after its beat.
fn wait_after_late_call(rate: Rate, late: Nanos, from_line: bool) -> Nanos {
    let (metronome, mut beat) = fresh::<Metronome>(rate);
    metronome.charge(&mut beat, SECOND, 1, false);
    let now = SECOND + metronome.wait(&beat, SECOND, 0, 1) + late;
    metronome.charge(&mut beat, now, 1, from_line);
    metronome.wait(&beat, now, 0, 1)
}

#[test]
fn only_a_timers_lateness_carries_and_only_where_it_matters() {
    let (fine, half) = (Rate::per_second(100), MS / 2);
    let stretched = 10 * MS + MS / 100;
    assert_eq!(wait_after_late_call(fine, 0, true), 10 * MS);
    assert_eq!(wait_after_late_call(fine, half, true), stretched - half);
    assert_eq!(wait_after_late_call(fine, 3 * MS, true), stretched - MS);
    assert_eq!(wait_after_late_call(fine, 3 * MS + 1, true), 10 * MS, "a stall");
    assert_eq!(wait_after_late_call(fine, half, false), 10 * MS, "an idle caller");
    assert_eq!(wait_after_late_call(Rate::per_second(10), half, true), 100 * MS, "a coarse gap");
    let few = Rate::new(3, Duration::from_millis(30));
    assert_eq!(wait_after_late_call(few, half, true), 10 * MS, "too few calls in a period");
}

#[test]
fn a_refund_closes_the_latest_calls_gap_and_no_other() {
    let (metronome, mut beat) = fresh::<Metronome>(Rate::per_second(10));
    let first = metronome.charge(&mut beat, 0, 2, false);
    let second = metronome.charge(&mut beat, 200 * MS, 2, false);
    metronome.refund(&mut beat, 200 * MS, 2, first);
    assert_eq!(metronome.wait(&beat, 200 * MS, 0, 2), 200 * MS);
    metronome.refund(&mut beat, 200 * MS, 1, second);
    assert_eq!(metronome.wait(&beat, 200 * MS, 0, 2), 100 * MS);
    assert_eq!(metronome.wait(&beat, 200 * MS, 4, 2), 500 * MS);
}
