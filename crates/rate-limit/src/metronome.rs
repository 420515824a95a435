//! Evenly spaced calls under a hard ceiling.
//!
//! Spacing alone keeps the ceiling while all calls have one cost that divides the count. Any other
//! mix can break it (nine cheap calls, then an expensive one), so it must also pass a [`Window`].
//!
//! Timers fire late: tokio's by a millisecond or so, Windows' by up to 16. If every late call moved
//! the schedule, throughput would fall to one call for each wake-up. So a call may be late by the
//! schedule's *slack*, and the calls after it catch up. To keep the ceiling, gaps are stretched so
//! that a period lasts longer by the slack. The slack doubles while wake-ups exceed it and shrinks
//! when they are punctual, so a coarse timer earns it and a single stall does not.
//!
//! Time is scaled by the rate's count, so one unit's gap is exactly `period` and never rounded.

use tower_weir_core::internal::{Nanos, TICK};
use tower_weir_core::{ConfigError, Quota, Rate};
use tower_weir_limiter::algorithm::{Algorithm, Shape, Stamp, div_ceil, rescale};

use crate::window::{Log, Window};

/// Covers a 15.6 ms timer, and tokio's rounding on top of it.
const MAX_SLACK: Nanos = 17 * TICK;

/// A call later than this was held up by a stalled runtime, and nothing is caught up.
const STALL: Nanos = 20 * TICK;

/// From this gap on, calls always keep their full distance. A tick costs them at most 1%.
const LONG_GAP: Nanos = 100 * TICK;

/// With fewer calls in a period, the stretch would cost more than catching up gains.
const MIN_CALLS: u64 = 4;

/// The slack is kept in whole microseconds, as stores keep it.
const MICRO: Nanos = 1_000;

/// The arithmetic of `RateLimitLayer::builder` and `outbound`, for stores to test against.
#[derive(Clone, Copy, Debug)]
pub struct Metronome {
    window: Window,
}

/// One key's schedule.
#[derive(Clone, Debug, Default)]
pub struct Schedule {
    /// When the next call is due, in scaled time.
    due: u128,
    /// Zero, or from [`TICK`] to [`MAX_SLACK`]. It shrinks only by as much as the schedule slips,
    /// since the slip then stands in for the stretch that earlier late calls are owed.
    slack: u32,
    last_cost: u32,
    /// Until then the window holds calls of different costs, or from under another rate.
    uneven_until: Nanos,
    log: Log,
}

impl Schedule {
    /// The schedule that a store kept as these fields.
    pub fn new(due: u128, slack: Nanos, last_cost: u32, uneven_until: Nanos, log: Log) -> Self {
        Self { due, slack: slack.min(MAX_SLACK) as u32, last_cost, uneven_until, log }
    }
}

impl Metronome {
    #[inline]
    fn scaled(&self, time: Nanos) -> u128 {
        u128::from(time) * u128::from(self.window.count)
    }

    #[inline]
    fn gap(&self, units: u64) -> u128 {
        u128::from(units) * u128::from(self.window.period)
    }

    /// How long until spacing alone keeps the ceiling for calls of this cost, if it ever does.
    #[inline]
    fn until_even(&self, schedule: &Schedule, now: Nanos, cost: u32) -> Nanos {
        let even =
            cost == schedule.last_cost && (cost == 1 || self.window.count.is_multiple_of(cost));
        if even { schedule.uneven_until.saturating_sub(now) } else { Nanos::MAX }
    }

    /// Updates the slack for a call that leaves `now`, and returns how far the schedule slips.
    #[inline]
    fn slip(&self, schedule: &mut Schedule, now: Nanos, cost: u32, queued: bool) -> u128 {
        let late = self.scaled(now).saturating_sub(schedule.due);
        let slack = Nanos::from(schedule.slack);
        if late == 0 || (slack == 0 && !queued) {
            return late;
        }
        let micros = late.min(self.scaled(STALL)) as u64 / self.scaled(MICRO) as u64;
        let lateness = micros * MICRO;
        let catching_up =
            slack > 0 && schedule.log.latest().is_some_and(|at| schedule.due <= self.scaled(at));
        // A call that neither waited nor follows a late one is late because its caller was idle.
        let woken = queued && !catching_up;
        let has_spare_slack = slack > TICK && lateness < TICK;
        let catches_up = (catching_up || (woken && !has_spare_slack))
            && lateness < STALL
            && self.gap(cost.into()) < self.scaled(LONG_GAP)
            && u64::from(cost) * MIN_CALLS <= self.window.count.into();
        if !catches_up {
            schedule.slack = if lateness < slack { (slack - lateness).max(TICK) as u32 } else { 0 };
            return late;
        }
        // Even a timer of 1 ms can be two ticks late: tokio rounds, and then the system does.
        // Time spent waiting for the window says nothing about the timer.
        let grows = woken
            && slack > 0
            && lateness > 2 * TICK
            && self.wait(schedule, now - lateness, 0, cost) == 0;
        let slack = if grows { lateness.clamp(slack, 2 * slack) } else { slack };
        schedule.slack = slack.clamp(TICK, MAX_SLACK) as u32;
        late.saturating_sub(self.scaled(schedule.slack.into()))
    }
}

impl Algorithm for Metronome {
    const SHAPE: Shape = Shape::Metronome;

    type State = Schedule;

    fn new(rate: Rate, capacity: u32) -> Result<Self, ConfigError> {
        // The window only guards mixed costs here, so it keeps the shortest log that it can.
        let mut window = Window::new(rate, capacity)?;
        window.merge_up_to = u64::MAX;
        Ok(Self { window })
    }

    #[inline]
    fn wait(&self, schedule: &Schedule, now: Nanos, ahead: u64, cost: u32) -> Nanos {
        let spacing =
            match schedule.due.saturating_sub(self.scaled(now)).saturating_add(self.gap(ahead)) {
                0 => 0,
                early => div_ceil(early, self.window.count.into()),
            };
        match self.until_even(schedule, now, cost) {
            0 => spacing,
            until_even => {
                spacing.max(self.window.wait(&schedule.log, now, ahead, cost).min(until_even))
            }
        }
    }

    /// The stamp is the time of the call.
    #[inline]
    fn charge(&self, schedule: &mut Schedule, now: Nanos, cost: u32, queued: bool) -> Stamp {
        if cost == 0 {
            return now;
        }
        let slip = self.slip(schedule, now, cost, queued);
        let stretch = u128::from(cost) * u128::from(schedule.slack);
        schedule.due = schedule.due.saturating_add(slip + self.gap(cost.into()) + stretch);

        if cost != schedule.last_cost {
            let latest = schedule.log.latest();
            schedule.uneven_until = latest.map_or(0, |at| at.saturating_add(self.window.period));
            schedule.last_cost = cost;
        }
        self.window.charge(&mut schedule.log, now, cost, queued)
    }

    fn refund(&self, schedule: &mut Schedule, now: Nanos, cost: u32, stamp: Stamp) {
        // Only the latest call's gap can be closed; an earlier one has been waited out.
        if schedule.log.latest() == Some(stamp) {
            schedule.due = schedule.due.saturating_sub(self.gap(cost.into()));
            if cost != schedule.last_cost {
                schedule.uneven_until = stamp.saturating_add(self.window.period);
            }
        }
        self.window.refund(&mut schedule.log, now, cost, stamp);
    }

    fn quota(&self, schedule: &Schedule, now: Nanos) -> Quota {
        self.window.quota(&schedule.log, now)
    }

    fn weight(&self, schedule: &Schedule, now: Nanos) -> u64 {
        self.window.weight(&schedule.log, now).max((schedule.due > self.scaled(now)).into())
    }

    fn adopt(&self, previous: &Self, schedule: &mut Schedule, now: Nanos) {
        let owed = schedule.due.saturating_sub(previous.scaled(now));
        let owed = rescale(owed, previous.window.period, self.window.period);
        schedule.due = self.scaled(now).saturating_add(owed);
        schedule.uneven_until = now.saturating_add(self.window.period);
        self.window.adopt(&previous.window, &mut schedule.log, now);
    }
}
