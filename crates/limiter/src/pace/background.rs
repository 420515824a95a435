//! Tells throttles that slowing cures from those that come at any rate, as from one bad shard.
//!
//! A limit throttles only what exceeds it. So once the pace is beneath the rate that the server was
//! accepting, throttles should stop. If their share stays about the same, the slowing is undone,
//! and that share is excused for a while. Throttles beyond it still slow the pace.

use tower_weir_core::internal::Nanos;

use super::controller::{Controller, Throttle};
use super::departure::{Departure, Mark, seconds, span};

/// A share is measured over at least a second and this many accepted calls.
const LEAST: f64 = 3.0;
/// Two shares are alike if neither is more than this many times the other.
const ALIKE: f64 = 5.0;
/// The throttles by which a trial must exceed, or fall short of, the least share that is alike.
const UNHELPFUL: f64 = 8.0;
const HELPFUL: f64 = 1.0;
/// A server that throttles more than this share is spared, whatever the cause.
const GREATEST_SHARE: f64 = 0.85;
/// Overload takes the pace no lower than this many calls a second until its share is measured, and
/// then no lower than this share of the accepted rate until the trial is over.
const MEASURING_PACE: f64 = 40.0;
const DEPTH: f64 = 0.65;
/// How far chance may exceed the share, in standard deviations of one call: steadily, and at once.
const MARGIN: f64 = 0.25;
const CREDIT: f64 = 100.0;
/// The share is excused for this many times as long as its trial took, which bounds their cost.
const LIFETIME: f64 = 100.0;

#[derive(Debug, Default)]
pub(super) struct Background {
    /// The calls since throttling began, and then those that left beneath the rate accepted in it.
    baseline: Option<Sample>,
    trial: Option<Sample>,
    /// Slowing has helped before, so the next trial must go deeper.
    has_helped: bool,
    excuse: Option<Excuse>,
}

/// The calls from a mark up to the latest that was throttled.
#[derive(Clone, Copy, Debug)]
struct Sample {
    from: Mark,
    to: Mark,
    throttled: f64,
    /// The controller's pace and count of episodes as it began.
    pace: f64,
    episodes: u32,
}

#[derive(Debug)]
struct Excuse {
    sample: Sample,
    until: Nanos,
    /// The throttles that may still be excused, as of so many calls.
    credit: f64,
    calls: u64,
}

impl Sample {
    fn new(from: Mark, pace: f64, episodes: u32) -> Self {
        Self { from, to: from, throttled: 0.0, pace, episodes }
    }

    fn add(&mut self, call: Departure) {
        self.throttled += f64::from(call.mark.calls >= self.from.calls);
        if call.mark.calls >= self.to.calls {
            self.to = call.end();
        }
    }

    fn calls(&self) -> f64 {
        (self.to.calls - self.from.calls) as f64
    }

    fn share(&self) -> f64 {
        self.throttled / self.calls().max(1.0)
    }

    fn seconds(&self) -> f64 {
        seconds(self.to.at.saturating_sub(self.from.at))
    }

    fn accepted_rate(&self) -> f64 {
        (1.0 - self.share()) * (self.to.units - self.from.units) as f64 / self.seconds()
    }

    fn is_enough(&self) -> bool {
        self.calls() - self.throttled >= LEAST && self.seconds() >= 1.0
    }

    /// Whether so many were throttled that chance cannot have put the share above the greatest.
    fn is_extreme(&self) -> bool {
        self.throttled > LEAST + GREATEST_SHARE * self.calls()
    }
}

impl Background {
    /// Passes a throttle on to `controller`, unless it is excused. `next` is the next departure.
    /// Returns whether it was passed on.
    pub(super) fn throttled(
        &mut self,
        controller: &mut Controller,
        throttle: Throttle,
        next: Mark,
        ceiling: f64,
    ) -> bool {
        let (call, before) = (throttle.call, controller.pace);
        let excused = self.excuses(call, before.is_finite());
        if excused {
            controller.accepted(call, ceiling);
        } else {
            controller.throttled(next.at, throttle, ceiling);
        }
        let here = Sample::new(next, controller.pace, controller.episodes);
        match (&mut self.baseline, &mut self.trial) {
            (None, _) if excused => return false,
            (None, _) => self.baseline = Some(Sample::new(call.end(), before, 0)),
            (Some(baseline), None) => baseline.add(call),
            (_, Some(trial)) => trial.add(call),
        }
        let Some(baseline) = self.baseline else { return !excused };
        let trial_pace =
            baseline.accepted_rate() * if self.has_helped { DEPTH * DEPTH } else { 1.0 };
        if self.trial.is_none() && baseline.is_enough() && here.pace < trial_pace {
            self.trial = Some(here);
        }
        // Evidence comes no faster than calls leave, so overload must not stop them meanwhile.
        if throttle.is_overload && !baseline.is_extreme() {
            let is_early = !(baseline.is_enough() || self.has_helped) && baseline.seconds() < LEAST;
            let early = if is_early { MEASURING_PACE * f64::from(call.cost) } else { 0.0 };
            let floor = if self.trial.is_some() { trial_pace * DEPTH } else { early };
            controller.pace = controller.pace.max(floor.min(before));
        }
        if let Some(trial) = self.trial {
            self.judge(controller, baseline, trial, throttle.is_overload);
        }
        !excused
    }

    /// Ends the trial once it is clear whether slowing has helped.
    fn judge(
        &mut self,
        controller: &mut Controller,
        baseline: Sample,
        trial: Sample,
        is_overload: bool,
    ) {
        let excess = trial.throttled - trial.calls() * baseline.share() / ALIKE;
        let helped = excess <= -HELPFUL;
        // If the share has grown instead, the limit itself has fallen.
        let has_grown = trial.share() > baseline.share() * ALIKE || trial.is_extreme();
        let is_void = baseline.is_extreme() || (excess >= UNHELPFUL && has_grown);
        // A quota's spent window throttles many calls too, but in few episodes.
        let is_steady = is_overload || f64::from(controller.episodes - trial.episodes) > ALIKE;
        let persists = excess >= UNHELPFUL && trial.seconds() >= 1.0 && is_steady;
        if helped || is_void || persists {
            (self.baseline, self.trial) = (None, None);
            self.has_helped |= helped || baseline.is_extreme();
        }
        if persists && !is_void {
            let share = (baseline.throttled + trial.throttled) / (baseline.calls() + trial.calls());
            let mut sample = Sample { to: trial.to, ..baseline };
            sample.throttled = share * sample.calls();
            let until = trial.to.at.saturating_add(span(trial.seconds() * LIFETIME));
            self.excuse = Some(Excuse { sample, until, credit: CREDIT, calls: trial.to.calls });
            controller.undo(if self.has_helped { baseline.accepted_rate() } else { baseline.pace });
        }
    }

    /// Whether a throttle is within the share that comes at any rate.
    fn excuses(&mut self, call: Departure, is_slowed: bool) -> bool {
        if self.excuse.take_if(|excuse| call.mark.at > excuse.until).is_some() {
            self.has_helped = false;
        }
        let Some(excuse) = &mut self.excuse else { return false };
        // A trial is short, so the first throttles after it refine its figure.
        if excuse.sample.throttled < CREDIT && !self.has_helped {
            excuse.sample.add(call);
        }
        let share = excuse.sample.share().min(GREATEST_SHARE);
        let deviation = (share * (1.0 - share)).sqrt();
        // With a margin, slowed clients of one server would teach each other ever greater shares.
        let earned = share + if is_slowed { 0.0 } else { MARGIN * deviation };
        let calls = call.mark.calls.saturating_sub(excuse.calls);
        excuse.calls += calls;
        excuse.credit = (excuse.credit + calls as f64 * earned).min(CREDIT * deviation);
        let excused = excuse.credit >= 1.0;
        excuse.credit -= f64::from(excused);
        excused
    }
}
