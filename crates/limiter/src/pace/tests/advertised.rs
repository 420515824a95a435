use super::*;
use crate::pace::Feedback;
use crate::pace::advertised::{Advertised, Credence};

/// After reports of (millisecond, units sent before, remaining, seconds to the reset).
fn after(reports: &[(u64, u64, u64, u64)]) -> Advertised {
    let mut quota = Advertised::default();
    for &(millis, sent, remaining, reset) in reports {
        let reset = reset * SECOND;
        quota.promised(&Feedback { reset: Some(reset), ..Feedback::default() }, 2);
        quota.note(mark(millis, sent), 2, (remaining, reset), Some(Nanos::MAX));
    }
    quota
}

#[test]
fn calls_in_flight_use_up_what_is_left_each_at_its_cost() {
    let quota = after(&[(0, 10, 3, 5)]);
    assert_eq!([17, 18].map(|sent| quota.opens_at(sent)), [0, 5 * SECOND]);
}

#[test]
fn a_count_that_has_not_fallen_holds_nothing_back() {
    for (remaining, opens_at) in [(2, 5 * SECOND), (3, 0), (4, 0)] {
        assert_eq!(after(&[(0, 10, 3, 5), (0, 12, remaining, 5)]).opens_at(99), opens_at);
    }
}

#[test]
fn a_report_that_a_later_call_has_overtaken_is_ignored() {
    assert_eq!(after(&[(0, 10, 3, 5), (0, 11, 9, 9)]).renews_at(), 5 * SECOND);
}

#[test]
fn the_earliest_reset_stands_while_later_ones_differ_from_it_only_by_rounding() {
    for (second_report, renews_at) in [
        ((400, 2, 2, 5), 5_000),
        ((400, 2, 3, 5), 5_000),
        ((400, 2, 4, 5), 5_400),
        ((400, 2, 2, 6), 6_400),
        ((400, 2, 2, 4), 4_400),
    ] {
        assert_eq!(after(&[(0, 0, 3, 5), second_report]).renews_at(), renews_at * MS);
    }
}

#[test]
fn a_count_without_a_reset_lasts_a_second_from_each_report_unless_it_is_stuck_at_zero() {
    let mut quota = Advertised::default();
    let lasts = [(0, 0), (100, 2), (200, 1), (300, 0), (400, 0)].map(|(millis, remaining)| {
        let report =
            quota.report(&Feedback { remaining: Some(remaining), ..Feedback::default() })?;
        quota.note(mark(millis, millis), 1, report, None);
        Some(quota.renews_at() / MS)
    });
    assert_eq!(lasts, [None, Some(1_100), Some(1_200), Some(1_300), None]);
}

#[test]
fn a_limit_promises_a_pace_over_its_window_or_else_the_longest_reset_so_far() {
    let mut quota = Advertised::default();
    let mut promised = |limit, window: Option<u64>, reset: Option<u64>| {
        let [window, reset] = [window, reset].map(|span| span.map(|seconds| seconds * SECOND));
        quota.promised(&Feedback { limit: Some(limit), window, reset, ..Feedback::default() }, 2)
    };
    assert_eq!(promised(10, None, None), None);
    assert_eq!(promised(0, None, Some(8)), None);
    assert_eq!(promised(10, None, Some(3)), Some(gap(400)));
    assert_eq!(promised(10, Some(60), Some(3)), Some(gap(3_000)));
}

#[test]
fn the_first_report_counts_even_if_its_call_left_as_the_clock_started() {
    assert_eq!(after(&[(0, 0, 0, 1)]).renews_at(), SECOND);
}

#[test]
fn a_reset_of_one_second_is_believed_only_near_the_promised_pace_and_until_the_quota_stays_whole() {
    use Credence::{Believed, Disproved, Doubted};

    for (reset, gap_millis, remaining, expected) in [
        (2, 1, [4, 4], [Believed, Believed]),
        (1, 159, [4, 4], [Doubted, Doubted]),
        (1, 160, [4, 3], [Believed, Believed]),
        (1, 160, [4, 4], [Believed, Disproved]),
    ] {
        let mut quota = Advertised::default();
        let credences = remaining.map(|left| {
            let (limit, remaining, reset) = (Some(5), Some(left), Some(reset * SECOND));
            let answer = Feedback { limit, remaining, reset, ..Feedback::default() };
            let promised = quota.promised(&answer, 1);
            quota.credence(&answer, gap(gap_millis), promised)
        });
        assert!(credences == expected, "{reset} s, every {gap_millis} ms, {remaining:?} left");
    }
}
