//! Each call here costs two units, and paces are given as the microseconds between calls.

use tower_weir_core::internal::{SECOND, TICK as MS};

use super::Cause::{First, Other, Retreat};
use super::*;
use crate::pace::tests::{BOUNDS, mark, refusal};

const CLIMB: Cause = Cause::Climb;

fn pace(micros: u64) -> Gap {
    Gap::new(micros * 1_000, 2)
}

fn micros(gap: Gap) -> u64 {
    gap.times(2) / 1_000
}

/// The departure that follows so much time and so many calls of the present cycle.
fn after(millis: u64, calls: u64) -> Mark {
    mark(10_000 + millis, 1_000 + 2 * calls)
}

fn refused(millis: u64, calls: u64) -> Refusal {
    Refusal { left: after(millis, calls), cost: 2, ..refusal(0, 0) }
}

fn served(refusal: Refusal) -> Refusal {
    Refusal { served: true, ..refusal }
}

fn waiting(millis: u64, certain: u64, refusal: Refusal) -> Refusal {
    Refusal { wait: millis * MS, certain_wait: certain * MS, ..refusal }
}

/// At a call each 10 ms.
fn cruising(cause: Cause) -> Search {
    let (gap, start) = (pace(10_000), after(0, 0));
    Search { gap, base: gap, proven: gap, cause, ..Search::new(&BOUNDS, start.at, start, start) }
}

/// The last `streak` refusals asked for more than was believed, and calls have waited since.
fn doubting(cause: Cause, streak: u32) -> Search {
    let mut search = Search { doubted: true, streak, ..cruising(cause) };
    search.climb.pressed = true;
    search
}

impl Search {
    /// Hears of each refusal 5 ms after its call left.
    fn hearing(mut self, refusals: &[Refusal]) -> Self {
        refusals.iter().for_each(|it| self.refused(&BOUNDS, it.left.at + 5 * MS, *it));
        self
    }

    fn falls_to(self, refusal: Refusal) -> u64 {
        micros(self.hearing(&[refusal]).gap)
    }
}

#[test]
fn an_objection_costs_some_pace_even_if_the_server_had_accepted_more() {
    let fast = refused(990, 200);
    let falls = |refusal| [First, CLIMB, Retreat, Other].map(|it| cruising(it).falls_to(refusal));
    assert_eq!(falls(fast), [10_500, 10_160, 10_250, 10_500]);
    assert_eq!(falls(waiting(1, 1, fast)), [10_500, 10_160, 11_000, 11_000]);
    assert_eq!(falls(waiting(1, 1, served(fast))), [10_500, 10_160, 10_250, 10_500]);
}

#[test]
fn a_second_surprise_before_a_long_calm_makes_room_for_other_clients() {
    let surprised = || Search { surprises: 1, ..cruising(Other) };
    assert_eq!(surprised().falls_to(refused(990, PRICE)), 11_600);
    assert_eq!(surprised().falls_to(refused(990, PRICE + 1)), 10_500);
}

#[test]
fn the_pace_falls_to_what_was_accepted_only_if_the_server_means_it() {
    let slow = refused(1_990, 100);
    for (search, refusal, expected) in [
        (cruising(First), slow, (10_500, true)),
        (cruising(First), served(refused(1_990, 99)), (20_240, false)),
        (cruising(CLIMB), slow, (20_240, false)),
        (doubting(First, 0), waiting(1, 1, slow), (10_500, true)),
        (doubting(First, 1), waiting(1, 1, slow), (20_240, false)),
        (doubting(First, 1), slow, (11_250, true)),
        (doubting(First, 2), slow, (13_120, true)),
    ] {
        let search = search.hearing(&[refusal]);
        assert_eq!((micros(search.gap), search.doubted), expected);
    }
}

#[test]
fn a_run_of_clean_calls_ends_a_streak_unless_a_deeper_cut_is_still_in_doubt() {
    let third = || Search { streak: 2, ..cruising(First) };
    assert_eq!(third().falls_to(refused(990, CLEAN_CALLS)), 13_120);
    assert_eq!(third().falls_to(refused(990, CLEAN_CALLS + 1)), 10_500);
    assert_eq!(Search { doubted: true, ..third() }.falls_to(refused(990, 50)), 10_500);
}

#[test]
fn a_long_silence_is_taken_for_an_outage_until_it_comes_twice() {
    let silent = |millis, calls| waiting(millis, millis, refused(10, calls));
    assert_eq!(cruising(CLIMB).falls_to(silent(250, 1)), 263_120);
    assert_eq!(cruising(CLIMB).falls_to(silent(251, 1)), 250_000);
    assert_eq!(cruising(CLIMB).falls_to(silent(16_000, 1)), 500_000);
    assert_eq!(cruising(CLIMB).falls_to(silent(16_000, 0)), 25_000);
    assert_eq!(doubting(CLIMB, 0).falls_to(silent(16_000, 1)), 16_202_120);
    assert_eq!(doubting(CLIMB, 0).falls_to(silent(99_000, 1)), 60_000_000);
    let spell = [refused(10, 1), waiting(8_000, 8_000, refused(8_010, 2))];
    assert_eq!(micros(cruising(CLIMB).hearing(&spell).gap), 500_000);
}

#[test]
fn as_much_of_a_stated_wait_counts_as_the_server_can_be_shown_to_need() {
    let told = |certain, calls| waiting(3_000, certain, refused(1_000, calls));
    assert_eq!(doubting(Other, 1).falls_to(told(0, 100)), 30_360);
    assert_eq!(doubting(Other, 1).falls_to(told(2_500, 100)), 35_420);
    assert_eq!(doubting(Other, 1).falls_to(served(told(0, 99))), 40_480);
    assert_eq!(doubting(Retreat, 1).falls_to(told(1_000, 100)), 20_240);
}

#[test]
fn the_pace_stays_near_a_promised_one_unless_that_has_just_been_refused() {
    let promised = |micros| Refusal { promised: Some(pace(micros)), ..refused(1_990, 100) };
    assert_eq!(cruising(CLIMB).falls_to(promised(15_000)), 15_360);
    assert_eq!(cruising(CLIMB).falls_to(promised(9_800)), 20_240);
}

#[test]
fn the_last_rounds_count_if_they_beat_the_whole_cycle_by_more_than_a_saved_burst_would() {
    let falls = |banks, (millis, calls), refusal| {
        let climb = Climb::new(0, after(millis, calls));
        Search { banks, climb, ..cruising(CLIMB) }.falls_to(refusal)
    };
    assert_eq!(falls(false, (1_000, 30), refused(1_990, 80)), 20_240);
    assert_eq!(falls(true, (1_000, 30), refused(1_990, 80)), 20_240);
    assert_eq!(falls(false, (1_000, 35), refused(1_990, 85)), 20_240);
    assert_eq!(falls(true, (1_000, 35), refused(1_990, 85)), 23_811);
    assert_eq!(falls(false, (1_995, 81), refused(1_990, 80)), 25_300, "begun after the refusal");
}

#[test]
fn one_step_too_many_is_taken_back_and_no_more() {
    let stepped = |banks| Search { proven: pace(10_500), banks, ..cruising(CLIMB) };
    assert_eq!(stepped(false).falls_to(refused(1_090, 100)), 10_500);
    assert_eq!(stepped(true).falls_to(refused(1_090, 100)), 11_132);
    assert_eq!(stepped(false).falls_to(refused(1_190, 100)), 12_144);
    let twice = stepped(false).hearing(&[refused(1_089, 100), refused(1_090, 101)]);
    assert_eq!(micros(twice.gap), 11_132);
}

#[test]
fn a_server_whose_retreat_was_too_short_is_known_to_save_up_from_then_on() {
    let banks = |search: Search| search.hearing(&[refused(990, 100)]).banks;
    assert_eq!([CLIMB, Retreat].map(|cause| banks(cruising(cause))), [false, true]);
    assert!(banks(Search { banks: true, ..cruising(CLIMB) }));
}

fn backoff(search: &Search) -> Option<u64> {
    search.objection.as_ref().map(|objection| micros(objection.backoff))
}

#[test]
fn while_every_call_is_refused_the_gap_doubles_and_later_grows_by_a_quarter() {
    let gaps = [(100, 1), (400, 1), (2_000, 1), (2_000, 5)].map(|(millis, calls)| {
        let search = Search { streak: 20, ..cruising(First) };
        backoff(&search.hearing(&[refused(0, 0), refused(millis, calls)])).unwrap()
    });
    assert_eq!(gaps, [100_000, 125_000, 500_000, 100_000]);
}

#[test]
fn an_episode_ends_when_a_call_is_accepted_that_left_after_it_was_heard_of() {
    for (cause, next_cause) in [(CLIMB, Retreat), (Retreat, Other), (First, Other)] {
        let mut search = cruising(cause).hearing(&[refused(0, 0), refused(4, 2)]);
        let backoffs = [after(2, 1), after(5, 3), after(6, 4)].map(|left| {
            search.accepted(&BOUNDS, left.at + 5 * MS, left);
            backoff(&search)
        });
        assert_eq!((backoffs, search.cause), ([Some(2_000), Some(0), None], next_cause));
        assert_eq!(backoff(&search.hearing(&[refused(4, 3)])), None, "a straggler");
    }
}

#[test]
fn a_refused_climb_is_paid_for_by_the_pace_the_cycle_the_refusals_and_the_pause() {
    let hold = |refusals: &[Refusal]| cruising(CLIMB).hearing(refusals).climb.hold;
    assert_eq!(hold(&[refused(490, 100)]), 137);
    assert_eq!(hold(&[refused(990, 200)]), 200);
    assert_eq!(hold(&[refused(990, 400)]), PRICE);
    assert_eq!(hold(&[200, 201, 202, 203].map(|calls| refused(990, calls))), 400);
    assert_eq!(hold(&[waiting(2_000, 0, refused(990, 200))]), 196 * PAUSE_PRICE);
    let slow = Search { gap: pace(90_000), base: pace(90_000), ..cruising(CLIMB) };
    assert_eq!(slow.hearing(&[refused(90, 2)]).climb.hold, 8);
}

#[test]
fn a_pace_that_fell_far_climbs_again_at_once_unless_it_is_the_promised_one() {
    let hold = |cause, refusal| cruising(cause).hearing(&[refusal]).climb.hold;
    let slow = refused(1_990, 100);
    assert_eq!([refused(1_690, 100), slow].map(|it| hold(CLIMB, it)), [100, 0]);
    assert_eq!(hold(CLIMB, Refusal { promised: Some(pace(20_000)), ..slow }), 120);
    assert_eq!([1_990, 2_990].map(|millis| hold(Other, served(refused(millis, 99)))), [120, 0]);
}

#[test]
fn it_climbs_steeply_only_from_a_pace_that_rests_on_a_rounded_wait() {
    let greatest_step = |search: Search, refusal| {
        let mut climb = search.hearing(&[refusal]).climb;
        let steps = (100..120).filter_map(|second| {
            climb.pressed = true;
            climb.count(mark(second * 1_000, 0));
            climb.step(second * SECOND, mark(second * 1_000, 0))
        });
        steps.max().unwrap()
    };
    let slow = refused(2_990, 100);
    assert_eq!(greatest_step(doubting(Other, 20), waiting(1_000, 0, slow)), 500);
    assert_eq!(greatest_step(doubting(Other, 20), waiting(1_500, 1_500, slow)), 200);
    assert_eq!(greatest_step(doubting(Other, 20), waiting(1_000, 0, served(slow))), 200);
    assert_eq!(greatest_step(doubting(Other, 20), slow), 200);
    assert_eq!(greatest_step(doubting(CLIMB, 20), waiting(1_000, 0, slow)), 200);
}

#[test]
fn a_climb_remembers_where_it_began_and_ends_at_the_ceiling() {
    let mut search = Search { base: pace(2_000), ..cruising(Other) };
    search.climb.at_once(false);
    let mut accept = |nth: u64| {
        search.climb.pressed = true;
        search.accepted(&BOUNDS, after(nth * 1_000, nth).at, after(nth * 1_000, nth));
        ([search.base, search.proven, search.gap].map(micros), search.is_over())
    };
    assert_eq!((1..=4).map(&mut accept).last(), Some(([10_000, 9_416, 8_377], false)));
    assert_eq!(
        (5..=24).map(&mut accept).last().map(|(paces, over)| (paces[2], over)),
        Some((0, false))
    );
    assert!((25..=25 + PRICE).any(|nth| accept(nth).1));
}

#[test]
fn bursts_are_allowed_after_one_refusal_but_not_after_two() {
    let refusals = [refused(990, 100), refused(991, 101)];
    let allowed = [1, 2].map(|count| cruising(First).hearing(&refusals[..count]).allows_bursts());
    assert_eq!(allowed, [true, false]);
}
