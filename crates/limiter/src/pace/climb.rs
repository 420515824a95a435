//! When the pace rises, and by how much. Steps are in thousandths of the pace.

use tower_weir_core::internal::{Nanos, SECOND};

use super::gap::Mark;

/// The accepted calls that pay for a refused climb.
pub(super) const PRICE: u64 = 360;

/// The pace rises once a round. A round lasts this long at least, to outwait short windows.
const ROUND: Nanos = SECOND;
const MOST_ROUND_CALLS: u64 = 24;

/// Each step is twice the last, between these bounds.
const LEAST_STEP: u64 = 16;
const GREATEST_STEP: u64 = 200;
/// The greatest when the limit may be far off.
const STEEP_STEP: u64 = 500;
/// The first step from a pace that is only a guess.
const QUICK_STEP: u64 = 62;

#[derive(Debug, Default)]
pub(super) struct Climb {
    /// Accepted calls still to come before the first step.
    pub(super) hold: u64,
    /// A call had to wait in this round. Otherwise the pace was not put to the test.
    pub(super) pressed: bool,
    next_step: u64,
    greatest_step: u64,
    /// What a round takes: so many accepted calls, and so much time.
    round: (u64, Nanos),
    /// The present round.
    calls: u64,
    began: Nanos,
    /// Where the last two rounds began.
    marks: [Mark; 2],
}

impl Climb {
    pub(super) fn new(now: Nanos, recent: Mark) -> Self {
        let mut climb = Self { began: now, marks: [recent; 2], ..Self::default() };
        climb.after(PRICE / 3);
        climb
    }

    /// The longer the hold, the dearer a mistake, so the gentler the climb.
    pub(super) fn after(&mut self, hold: u64) {
        (self.hold, self.greatest_step) = (hold, GREATEST_STEP);
        self.next_step = (4_000 / hold.max(1)).clamp(LEAST_STEP, 2 * QUICK_STEP);
        self.round = ((hold / 5).clamp(2, MOST_ROUND_CALLS), ROUND);
    }

    pub(super) fn at_once(&mut self, steep: bool) {
        self.greatest_step = if steep { STEEP_STEP } else { GREATEST_STEP };
        (self.hold, self.next_step, self.round) = (0, QUICK_STEP, (2, ROUND * 3 / 4));
    }

    /// Begins a round with the call that `left`, and forgets the earlier ones.
    pub(super) fn restart(&mut self, left: Mark) {
        (self.began, self.calls, self.pressed, self.marks) = (left.at, 0, false, [left; 2]);
    }

    /// Counts an accepted call.
    pub(super) fn count(&mut self, left: Mark) {
        self.hold = self.hold.saturating_sub(1);
        self.calls += u64::from(left.at >= self.began);
    }

    /// Ends the round if it is complete, and returns the step that it has earned.
    pub(super) fn step(&mut self, now: Nanos, left: Mark) -> Option<u64> {
        let (calls, span) = self.round;
        if left.at < self.began || self.calls < calls || now.saturating_sub(self.began) < span {
            return None;
        }
        let earned = self.pressed && self.hold == 0;
        (self.began, self.calls, self.pressed) = (now, 0, false);
        self.marks = [self.marks[1], left];
        let step = earned.then_some(self.next_step)?;
        self.next_step = (2 * step).min(self.greatest_step);
        Some(step)
    }

    /// Where the round before this one began.
    pub(super) fn recent(&self) -> Mark {
        self.marks[0]
    }

    pub(super) fn has_paid(&self) -> bool {
        self.calls >= PRICE
    }
}
