//! Evenly spaced calls under a hard ceiling.
//!
//! Calls of one cost that divides the count cannot exceed the ceiling while they keep their gap.
//! Any other mix can (nine cheap calls, then a dear one), so it must also pass a [`Window`].
//!
//! Time is scaled by the rate's count, so one unit's gap is exactly `period` and never rounded.

use tower_weir_core::time::{Nanos, TICK};
use tower_weir_core::{ConfigError, Quota, Rate};
use tower_weir_limiter::algorithm::{Algorithm, Shape, Stamp, div_ceil, rescale};

use crate::window::{Log, Window};

/// The most lateness that carries forward, so that a timer coarser than the gap costs no calls.
const CARRY: Nanos = TICK;

/// A call later than this was not held up by the timer: the runtime stalled, and nothing carries.
const STALL: Nanos = 3 * TICK;

/// At this gap and above, a tick costs at most 1%, and calls keep their full distance instead.
const COARSE_GAP: Nanos = 100 * TICK;

/// With fewer calls in a period, paying for the carry would cost more than the timer does.
const FEWEST_CALLS: u64 = 4;

/// The arithmetic of `RateLimitLayer::builder` and `outbound`, for stores to test against.
#[derive(Clone, Copy, Debug)]
pub struct Metronome {
    window: Window,
}

/// One key's schedule.
#[derive(Clone, Debug, Default)]
pub struct Beat {
    /// When the next call is due, in scaled time.
    due: u128,
    /// A call left up to [`CARRY`] after its beat. Until the schedule has slipped by as much, gaps
    /// are stretched to make a period `CARRY` longer, which keeps that call's window within bounds.
    carrying: bool,
    last_cost: u32,
    /// Until then the window holds calls of different costs, or from under another rate.
    uneven_until: Nanos,
    log: Log,
}

impl Beat {
    /// The schedule that a store kept as these fields.
    pub fn new(due: u128, carrying: bool, last_cost: u32, uneven_until: Nanos, log: Log) -> Self {
        Self { due, carrying, last_cost, uneven_until, log }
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
    fn until_even(&self, beat: &Beat, now: Nanos, cost: u32) -> Nanos {
        let even = cost == beat.last_cost && (cost == 1 || self.window.count.is_multiple_of(cost));
        if even { beat.uneven_until.saturating_sub(now) } else { Nanos::MAX }
    }

    /// How much of a call's lateness is the timer's doing, and so carries forward.
    #[inline]
    fn carry(&self, beat: &Beat, late: u128, cost: u32, from_line: bool) -> u128 {
        // A caller who never waited was idle, unless the previous call had not caught up yet.
        let catching_up =
            || beat.carrying && beat.log.latest().is_some_and(|left| beat.due <= self.scaled(left));
        let carries = (from_line || catching_up())
            && late <= self.scaled(STALL)
            && self.gap(cost.into()) < self.scaled(COARSE_GAP)
            && u64::from(cost) * FEWEST_CALLS <= self.window.count.into();
        if carries { late.min(self.scaled(CARRY)) } else { 0 }
    }
}

impl Algorithm for Metronome {
    const SHAPE: Shape = Shape::Metronome;

    type State = Beat;

    fn new(rate: Rate, capacity: u32) -> Result<Self, ConfigError> {
        Ok(Self { window: Window::new(rate, capacity)? })
    }

    #[inline]
    fn wait(&self, beat: &Beat, now: Nanos, ahead: u64, cost: u32) -> Nanos {
        let spacing =
            match beat.due.saturating_sub(self.scaled(now)).saturating_add(self.gap(ahead)) {
                0 => 0,
                early => div_ceil(early, self.window.count.into()),
            };
        match self.until_even(beat, now, cost) {
            0 => spacing,
            until_even => {
                spacing.max(self.window.wait(&beat.log, now, ahead, cost).min(until_even))
            }
        }
    }

    /// The stamp is the time of the call.
    #[inline]
    fn charge(&self, beat: &mut Beat, now: Nanos, cost: u32, from_line: bool) -> Stamp {
        if cost == 0 {
            return now;
        }
        let late = self.scaled(now).saturating_sub(beat.due);
        let carry = self.carry(beat, late, cost, from_line);
        let slip = late - carry;
        beat.carrying = carry > 0 || (beat.carrying && slip < self.scaled(CARRY));
        let stretch = if beat.carrying { u128::from(cost) * u128::from(CARRY) } else { 0 };
        beat.due = beat.due.saturating_add(slip + self.gap(cost.into()) + stretch);

        if cost != beat.last_cost {
            let latest = beat.log.latest();
            beat.uneven_until = latest.map_or(0, |left| left.saturating_add(self.window.period));
            beat.last_cost = cost;
        }
        self.window.charge(&mut beat.log, now, cost, from_line)
    }

    fn refund(&self, beat: &mut Beat, now: Nanos, cost: u32, stamp: Stamp) {
        // Only the latest call's gap can be closed; an earlier one has been waited out.
        if beat.log.latest() == Some(stamp) {
            beat.due = beat.due.saturating_sub(self.gap(cost.into()));
            if cost != beat.last_cost {
                beat.uneven_until = stamp.saturating_add(self.window.period);
            }
        }
        self.window.refund(&mut beat.log, now, cost, stamp);
    }

    fn quota(&self, beat: &Beat, now: Nanos) -> Quota {
        self.window.quota(&beat.log, now)
    }

    fn weight(&self, beat: &Beat, now: Nanos) -> u64 {
        self.window.weight(&beat.log, now).max((beat.due > self.scaled(now)).into())
    }

    fn adopt(&self, previous: &Self, beat: &mut Beat, now: Nanos) {
        let owed = beat.due.saturating_sub(previous.scaled(now));
        let owed = rescale(owed, previous.window.period, self.window.period);
        beat.due = self.scaled(now).saturating_add(owed);
        beat.uneven_until = now.saturating_add(self.window.period);
        self.window.adopt(&previous.window, &mut beat.log, now);
    }
}
