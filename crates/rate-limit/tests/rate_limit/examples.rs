//! Cases whose exact figures the models leave open.

use std::time::Duration;

use tower_weir_core::internal::{Nanos, SECOND, TICK as MS, nanos};
use tower_weir_limiter::algorithm::Algorithm;
use tower_weir_rate_limit::{Metronome, Rate, Window};

type Log = <Window as Algorithm>::State;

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

/// A window of sixteen slices of a second, after calls of (millisecond, cost).
fn sliced(calls: impl IntoIterator<Item = (u64, u32)>) -> (Window, Log) {
    let (window, mut log) = fresh::<Window>(Rate::new(1_000, Duration::from_secs(16)));
    for (at, cost) in calls {
        window.charge(&mut log, at * MS, cost, false);
    }
    (window, log)
}

/// The units that still count one period after the millisecond `at`.
fn outlasting((window, log): &(Window, Log), at: u64) -> u64 {
    window.weight(log, 16 * SECOND + at * MS)
}

#[test]
fn seventeen_moments_are_exact_and_one_more_in_the_latest_slice_takes_the_last_along() {
    let seventeen = || (0..17).map(|at| (at, 1));
    for (more, expected) in [(vec![], [16, 0]), (vec![(17, 0)], [16, 0]), (vec![(17, 1)], [17, 2])]
    {
        let window = sliced(seventeen().chain(more));
        assert_eq!([0, 16].map(|at| outlasting(&window, at)), expected);
    }
}

#[test]
fn one_more_in_a_new_slice_merges_the_oldest_two_that_share_one() {
    let rest = (2_000..2_014).chain([3_000]).map(|at| (at, 1));
    let window = sliced([(999, 1), (1_000, 2), (1_001, 3)].into_iter().chain(rest));
    assert_eq!([998, 999, 1_000, 1_001].map(|at| outlasting(&window, at)), [21, 20, 20, 15]);
}

#[test]
fn a_refunded_call_is_no_longer_one_of_the_seventeen() {
    let (window, mut log) = sliced((9_000..9_017).map(|at| (at, 1)));
    window.refund(&mut log, 9_016 * MS, 1, 9_005 * MS);
    window.charge(&mut log, 9_017 * MS, 1, false);
    assert_eq!(outlasting(&(window, log), 9_016), 1);
}

#[test]
fn a_stored_log_is_refused_unless_a_window_could_have_written_it() {
    let is_read = |moments: &[Nanos]| Log::from_calls(moments.iter().map(|&at| (at, 1))).is_some();
    let moments = Vec::from_iter(0..128);
    assert_eq!(
        [&moments[1..], &moments, &[1, 1], &[2, 1]].map(is_read),
        [true, false, false, false]
    );
}

#[test]
fn a_steady_client_just_under_its_limit_is_never_rejected() {
    for (rate, permille) in [
        (Rate::per_minute(100), 1_000),
        (Rate::per_minute(100), 980),
        (Rate::per_minute(101), 990),
        (Rate::per_hour(5_000), 990),
        (Rate::per_day(20_000), 990),
    ] {
        let (window, mut log) = fresh::<Window>(rate);
        let gap = (nanos(rate.period()) * 1_000).div_ceil(u64::from(rate.count()) * permille);
        for now in (0..3 * rate.count()).map(|nth| u64::from(nth) * gap) {
            assert_eq!(window.wait(&log, now, 0, 1), 0, "{rate} at {now}");
            window.charge(&mut log, now, 1, false);
        }
    }
}

/// The wait that follows a call which left `late` after it was due.
fn wait_after_late_call(rate: Rate, late: Nanos, queued: bool) -> Nanos {
    let (metronome, mut schedule) = fresh::<Metronome>(rate);
    metronome.charge(&mut schedule, SECOND, 1, false);
    let now = SECOND + metronome.wait(&schedule, SECOND, 0, 1) + late;
    metronome.charge(&mut schedule, now, 1, queued);
    metronome.wait(&schedule, now, 0, 1)
}

#[test]
fn only_a_timers_lateness_carries_and_only_where_it_matters() {
    let (fine, half) = (Rate::per_second(100), MS / 2);
    let stretched = 10 * MS + MS / 100;
    assert_eq!(wait_after_late_call(fine, 0, true), 10 * MS);
    assert_eq!(wait_after_late_call(fine, half, true), stretched - half);
    assert_eq!(wait_after_late_call(fine, 3 * MS, true), stretched - MS);
    assert_eq!(wait_after_late_call(fine, 20 * MS, true), 10 * MS, "a stall");
    assert_eq!(wait_after_late_call(fine, half, false), 10 * MS, "an idle caller");
    assert_eq!(wait_after_late_call(Rate::per_second(10), half, true), 100 * MS, "a coarse gap");
    let [few, enough] = [3, 4].map(|count| Rate::new(count, Duration::from_millis(10) * count));
    assert_eq!(wait_after_late_call(enough, half, true), 10 * MS + MS / 4 - half);
    assert_eq!(wait_after_late_call(few, half, true), 10 * MS, "too few calls in a period");
}

#[test]
fn a_refund_closes_the_latest_calls_gap_and_no_other() {
    let (metronome, mut schedule) = fresh::<Metronome>(Rate::per_second(10));
    let first = metronome.charge(&mut schedule, 0, 2, false);
    let second = metronome.charge(&mut schedule, 200 * MS, 2, false);
    metronome.refund(&mut schedule, 200 * MS, 2, first);
    assert_eq!(metronome.wait(&schedule, 200 * MS, 0, 2), 200 * MS);
    metronome.refund(&mut schedule, 200 * MS, 1, second);
    assert_eq!(metronome.wait(&schedule, 200 * MS, 0, 2), 100 * MS);
    assert_eq!(metronome.wait(&schedule, 200 * MS, 4, 2), 500 * MS);
}

#[test]
fn the_gaps_stay_stretched_until_the_schedule_has_slipped_by_a_tick() {
    let stretched = 10 * MS + MS / 100;
    for (idle, expected) in [(MS - 1, stretched), (MS, 10 * MS)] {
        let (metronome, mut schedule) = fresh::<Metronome>(Rate::per_second(100));
        let mut now = SECOND;
        for (late, queued) in [(0, false), (MS / 2, true), (idle, false)] {
            now += metronome.wait(&schedule, now, 0, 1) + late;
            metronome.charge(&mut schedule, now, 1, queued);
        }
        assert_eq!(metronome.wait(&schedule, now, 0, 1), expected);
    }
}

#[test]
fn calls_of_one_cost_are_not_held_to_the_windows_rounding_even_after_a_refund() {
    for cost in [1, 2] {
        let (metronome, mut schedule) = fresh::<Metronome>(Rate::per_second(100));
        for now in (0..300).map(|nth| nth * 10 * MS * u64::from(cost)) {
            assert_eq!(metronome.wait(&schedule, now, 0, cost), 0, "at {now}");
            let stamp = metronome.charge(&mut schedule, now, cost, false);
            metronome.refund(&mut schedule, now, cost, stamp);
            metronome.charge(&mut schedule, now, cost, false);
        }
    }
}

#[test]
fn an_overdrawn_metronome_weighs_until_its_next_call_is_due() {
    let (metronome, mut schedule) = fresh::<Metronome>(Rate::per_second(1));
    metronome.charge(&mut schedule, 0, 3, false);
    assert_eq!(
        [0, 1, 2, 3].map(|second| metronome.weight(&schedule, second * SECOND)),
        [3, 1, 1, 0]
    );
}

#[test]
fn a_new_rate_keeps_the_share_of_the_gap_that_is_left() {
    let (slow, mut schedule) = fresh::<Metronome>(Rate::per_second(10));
    slow.charge(&mut schedule, SECOND, 1, false);
    let (fast, _) = fresh::<Metronome>(Rate::per_minute(1_200));
    fast.adopt(&slow, &mut schedule, SECOND + 40 * MS);
    assert_eq!(fast.wait(&schedule, SECOND + 40 * MS, 0, 1), 30 * MS);
}
