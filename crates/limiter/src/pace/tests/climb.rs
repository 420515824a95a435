use super::*;
use crate::pace::climb::{Climb, PRICE};

/// The first steps, each with the accepted call that earned it, while calls always wait.
fn steps<const N: usize>(every_millis: u64, plan: impl Fn(&mut Climb)) -> [(u64, u64); N] {
    let mut climb = Climb::new(0, Mark::default());
    plan(&mut climb);
    let mut steps = (1..1_000).filter_map(|nth| {
        let left = mark(nth * every_millis, nth);
        climb.pressed = true;
        climb.count(left);
        Some((nth, climb.step(left.at, left)?))
    });
    [(); N].map(|()| steps.next().unwrap())
}

#[test]
fn the_longer_the_hold_the_smaller_the_first_step_and_the_longer_the_rounds() {
    assert_eq!(steps(1_000, |climb| climb.after(10)), [(10, 124), (12, 200), (14, 200)]);
    assert_eq!(steps(1_000, |climb| climb.after(100)), [(100, 40), (120, 80), (140, 160)]);
    assert_eq!(steps(1_000, |_| ()), [(120, 33), (144, 66)]);
    assert_eq!(steps(1_000, |climb| climb.after(360)), [(360, 16), (384, 32)]);
}

#[test]
fn a_round_takes_its_time_however_many_calls_it_holds() {
    assert_eq!(steps(100, |climb| climb.after(10)), [(10, 124), (20, 200)]);
    assert_eq!(steps(250, |climb| climb.at_once(false)), [(3, 62), (6, 124), (9, 200)]);
    assert_eq!(steps::<5>(250, |climb| climb.at_once(true))[3..], [(12, 496), (15, 500)]);
}

#[test]
fn a_round_counts_only_its_own_calls_and_earns_nothing_unless_one_had_to_wait() {
    let mut climb = Climb::new(0, mark(0, 0));
    climb.at_once(false);
    climb.restart(mark(5_000, 1));
    let mut answer = |left, pressed| {
        climb.pressed = pressed;
        climb.count(left);
        (climb.step(9 * SECOND, left), climb.recent().sent)
    };
    assert_eq!(answer(mark(4_999, 0), true), (None, 1));
    assert_eq!(answer(mark(5_000, 2), true), (None, 1));
    assert_eq!(answer(mark(5_000, 3), true), (Some(62), 1));

    climb.count(mark(9_000, 4));
    climb.count(mark(9_000, 5));
    assert_eq!((climb.step(99 * SECOND, mark(8_999, 4)), climb.recent().sent), (None, 1));
    assert_eq!((climb.step(99 * SECOND, mark(9_000, 5)), climb.recent().sent), (None, 3));
}

#[test]
fn a_round_pays_for_a_refused_climb_with_its_price_in_calls() {
    let mut climb = Climb::new(0, Mark::default());
    let paid = (1..=PRICE).find(|&nth| (climb.count(mark(nth, nth)), climb.has_paid()).1);
    assert_eq!(paid, Some(PRICE));
}
