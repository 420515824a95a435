//! The pacer's rules, one at a time. The simulations in the workspace's `tests/pacing` show that
//! they work together, but their bounds are too wide to notice one rule going wrong.

mod advertised;
mod climb;
mod episode;
mod host;

use tower_weir_core::Rate;
use tower_weir_core::internal::{Nanos, SECOND, TICK as MS};

use super::Bounds;
use super::episode::Refusal;
use super::gap::{Gap, Mark};

/// A call each millisecond.
pub(super) const BOUNDS: Bounds =
    Bounds { ceiling: Rate::per_second(1_000), burst: 1, max_pause: 60 * SECOND };

pub(super) fn mark(millis: u64, sent: u64) -> Mark {
    Mark { at: millis * MS, sent }
}

/// The gap of one unit in so many milliseconds.
pub(super) fn gap(millis: u64) -> Gap {
    Gap::new(millis * MS, 1)
}

/// The bare refusal of a call that cost one.
pub(super) fn refusal(millis: u64, sent: u64) -> Refusal {
    let left = mark(millis, sent);
    Refusal { left, cost: 1, served: false, wait: 0, certain_wait: 0, promised: None }
}

#[test]
fn a_gap_converts_between_time_units_and_shares() {
    let times: [Nanos; 2] = [gap(4).times(3), gap(4).slower(250).times(1)];
    assert_eq!((times, gap(5).faster(250)), ([12 * MS, 5 * MS], gap(4)));
    assert_eq!((gap(4).units_in(SECOND), gap(4).per_second()), (250, 250.0));
    let shares = [gap(4), Gap::new(MS, 2)].map(|gap| gap.share_of(BOUNDS.ceiling));
    assert_eq!(shares, [250, 1_000]);
}
