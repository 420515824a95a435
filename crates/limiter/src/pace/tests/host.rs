use std::time::Duration;

use super::*;
use crate::pace::host::Pace;
use crate::pace::{Feedback, Lesson};

fn one_in(millis: u64) -> Bounds {
    Bounds { ceiling: Rate::new(1, Duration::from_millis(millis)), ..BOUNDS }
}

/// A host that paused its callers for the first second, so they are now spaced at the ceiling.
fn resumed(bounds: &Bounds) -> Pace {
    let mut pace = Pace::default();
    pace.pause_until(bounds, 0, SECOND);
    pace
}

fn left(remaining: u64, reset_millis: u64) -> Feedback {
    Feedback { remaining: Some(remaining), reset: Some(reset_millis * MS), ..Feedback::default() }
}

/// Sends a call at the millisecond `at`, which is answered at once.
fn call(pace: &mut Pace, bounds: &Bounds, at: u64, cost: u32, answer: Feedback) -> Lesson {
    let departure = pace.depart(bounds, at * MS, cost, false);
    pace.learn(bounds, at * MS, departure, &answer)
}

#[test]
fn a_late_timer_is_made_up_for_the_less_the_longer_the_gap() {
    for (gap, waited, next_in_micros) in [
        (9, true, 7_000),
        (10, true, 8_500),
        (99, true, 97_500),
        (100, true, 100_000),
        (9, false, 9_000),
    ] {
        let (bounds, late) = (one_in(gap), SECOND + 5 * MS);
        let mut pace = resumed(&bounds);
        pace.depart(&bounds, late, 1, waited);
        assert_eq!(pace.wait(&bounds, late, 0), next_in_micros * 1_000, "a gap of {gap} ms");
    }
}

#[test]
fn idle_time_saves_up_a_burst_and_those_ahead_each_take_a_gap() {
    let bounds = Bounds { burst: 3, ..one_in(10) };
    let pace = resumed(&bounds);
    let waits = |now| [0, 2, 5].map(|ahead| pace.wait(&bounds, now, ahead) / MS);
    assert_eq!([waits(SECOND), waits(9 * SECOND)], [[0, 20, 50], [0, 0, 30]]);
}

#[test]
fn a_host_is_remembered_for_ten_minutes_past_its_pause_or_for_four_of_its_gaps() {
    let pace = resumed(&BOUNDS);
    assert_eq!([1, 600, 601].map(|second| pace.weight(second * SECOND) / SECOND), [600, 1, 0]);

    let (slow, mut pace) = (one_in(100_000), Pace::default());
    pace.depart(&slow, 0, 3, false);
    pace.pause_until(&slow, 0, SECOND);
    assert_eq!(pace.weight(SECOND), 1_200 * SECOND);
}

#[test]
fn a_pause_that_is_over_already_leaves_no_trace() {
    let mut pace = Pace::default();
    pace.pause_until(&BOUNDS, SECOND, SECOND);
    assert_eq!(pace.weight(SECOND), 0);
}

#[test]
fn a_spent_quota_lowers_the_pace_only_if_it_ran_out_more_than_two_calls_early() {
    let bounds = one_in(10);
    for (reset, lowers) in [(60, false), (61, true)] {
        let lesson = call(&mut Pace::default(), &bounds, 5_000, 3, left(0, reset));
        assert_eq!((lesson.paused, lesson.lowered.is_some()), (Some(reset * MS), lowers));
        assert_eq!((lesson.raised, lesson.sooner), (None, false));
    }
}

#[test]
fn a_client_in_step_with_a_full_window_waits_only_for_a_reset_beyond_its_next_call() {
    let bounds = one_in(100);
    for (limit, refused, reset, paused) in [
        (10, false, 99, None),
        (10, false, 100, Some(100)),
        (10, false, 1_000, None),
        (9, false, 99, Some(99)),
        (10, true, 99, Some(99)),
    ] {
        let answer =
            Feedback { limit: Some(limit), window: Some(SECOND), refused, ..left(0, reset) };
        let lesson = call(&mut Pace::default(), &bounds, 5_000, 1, answer);
        assert_eq!(lesson.paused, paused.map(|millis| millis * MS), "{answer:?}");
    }
}

#[test]
fn the_line_hears_when_a_refilled_quota_lets_it_leave_sooner() {
    let (bounds, mut pace) = (one_in(10), Pace::default());
    let [first, second] = [0, 10].map(|at| pace.depart(&bounds, at * MS, 1, false));
    assert!(!pace.learn(&bounds, 20 * MS, first, &left(1, 5_000)).sooner);
    assert_eq!(pace.wait(&bounds, 20 * MS, 0), 4_980 * MS);
    assert!(pace.learn(&bounds, 30 * MS, second, &left(9, 5_000)).sooner);
    assert_eq!(pace.wait(&bounds, 30 * MS, 0), 0);
}

#[test]
fn a_first_objection_is_measured_against_the_last_second_or_two_of_calls() {
    let learned = |busy_from: u64, busy_until: u64| {
        let mut pace = Pace::default();
        for at in [0].into_iter().chain((busy_from..busy_until).step_by(10)) {
            pace.depart(&BOUNDS, at * MS, 1, false);
        }
        let lesson = call(&mut pace, &BOUNDS, busy_until, 1, left(0, 200));
        lesson.lowered.unwrap().round()
    };
    // The server took 100 a second, and then nothing for 200 ms. The pace is 1.2% under that.
    assert_eq!(learned(60_000, 60_500), (51.0_f64 / 0.7 / 1.012).round());
    assert_eq!(learned(60_000, 62_500), (151.0_f64 / 1.7 / 1.012).round());
}

#[test]
fn two_idle_seconds_are_left_out_of_that_measurement() {
    let learned = [1_999, 2_000].map(|idle| {
        let mut pace = Pace::default();
        [0, 60 * SECOND].into_iter().for_each(|at| _ = pace.depart(&BOUNDS, at, 1, false));
        call(&mut pace, &BOUNDS, 60_000 + idle, 1, left(0, 200)).lowered.unwrap().round()
    });
    assert_eq!(learned, [1.0, 5.0]);
}

#[test]
fn a_lowered_pace_rises_again_only_while_calls_wait_for_it() {
    for waited in [false, true] {
        let (bounds, mut pace) = (one_in(10), Pace::default());
        call(&mut pace, &bounds, 0, 1, left(0, 200)).lowered.unwrap();
        let rose = (1..20).any(|second| {
            let departure = pace.depart(&bounds, second * SECOND, 1, waited);
            pace.learn(&bounds, second * SECOND, departure, &Feedback::default()).raised.is_some()
        });
        assert_eq!(rose, waited);
    }
}

#[test]
fn waiting_for_the_configured_limit_alone_leaves_nothing_to_remember() {
    let mut pace = Pace::default();
    pace.depart(&BOUNDS, SECOND, 1, true);
    assert_eq!(pace.weight(SECOND), 0);
}

#[test]
fn a_quota_that_stays_whole_ends_the_hold_after_a_refusal() {
    for (remaining, rises) in [(3, false), (4, true)] {
        let (bounds, mut pace) = (one_in(200), Pace::default());
        call(&mut pace, &bounds, 0, 1, Feedback { refused: true, ..Feedback::default() });
        let answer = Feedback { limit: Some(5), ..left(remaining, 1_000) };
        let rose = (1..20).any(|second| {
            let departure = pace.depart(&bounds, second * SECOND, 1, true);
            pace.learn(&bounds, second * SECOND, departure, &answer).raised.is_some()
        });
        assert_eq!(rose, rises);
    }
}
