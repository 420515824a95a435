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
/// Overload above this share is put to the trial at once.
const HEAVY_SHARE: f64 = 0.25;
/// Evidence comes no faster than calls leave. So overload takes the pace no lower than this many
/// calls a second until its share is measured. Its trial runs at this share of the accepted rate.
const MEASURING_PACE: f64 = 40.0;
const DEPTH: f64 = 0.8;
/// The share that is excused without a trial, of overload or where no ceiling was asked for.
const USUAL_SHARE: f64 = 0.04;
/// How far chance may exceed a share: steadily, in standard deviations, and at once, in throttles.
const MARGIN: f64 = 0.25;
const CREDIT: f64 = 30.0;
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
    /// The throttles that were excused beyond the share, as of so many calls.
    debt: f64,
    calls: u64,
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
    /// The most that the sample may grow to, given what the trial found.
    greatest: f64,
    until: Nanos,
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
    /// Returns whether slowing may cure it, so that a retry is likely to pass.
    pub(super) fn throttled(
        &mut self,
        controller: &mut Controller,
        throttle: Throttle,
        next: Mark,
        ceiling: f64,
    ) -> bool {
        let (call, before, episodes) = (throttle.call, controller.pace, controller.episodes);
        let excused =
            self.excuses(call, before.is_finite(), throttle.is_overload || ceiling.is_infinite());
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
        let is_steered = throttle.is_overload && !baseline.is_extreme();
        let is_unproven = is_steered && !self.has_helped;
        let is_heavy = is_steered && baseline.share() > HEAVY_SHARE;
        let trial_pace = baseline.accepted_rate() / if self.has_helped { 2.0 } else { 1.0 };
        if baseline.is_enough() {
            // Heavy overload would take the pace there anyway, and waiting would starve the trial.
            if controller.pace < trial_pace || is_heavy {
                self.trial.get_or_insert(here);
            }
        } else if is_unproven && baseline.seconds() < LEAST {
            let floor = before.min(MEASURING_PACE * f64::from(call.cost));
            if controller.rate() < floor {
                controller.pin(floor, call.cost);
            }
        }
        let Some(trial) = self.trial else {
            // Beyond the first burst, free retries would only swell the share being measured.
            return !(excused || (is_unproven && !call.waited && baseline.seconds() > 0.1));
        };
        // A quota's spent window throttles many calls at any pace, but in few episodes.
        let is_window = !throttle.is_overload && controller.episodes == episodes;
        let is_steady = throttle.is_overload || f64::from(here.episodes - trial.episodes) > ALIKE;
        self.judge(controller, baseline, trial, is_steady);
        if is_heavy && self.trial.is_some() {
            controller.pin(trial_pace * DEPTH, call.cost);
        }
        !excused && (is_window || call.mark.calls < trial.from.calls)
    }

    /// Ends the trial once it is clear whether slowing has helped.
    fn judge(
        &mut self,
        controller: &mut Controller,
        baseline: Sample,
        trial: Sample,
        steady: bool,
    ) {
        let excess = trial.throttled - trial.calls() * baseline.share() / ALIKE;
        let helped = excess <= -HELPFUL;
        // If the share has grown instead, the limit itself has fallen.
        let has_grown = trial.share() > baseline.share() * ALIKE || trial.is_extreme();
        let is_void = baseline.is_extreme() || (excess >= UNHELPFUL && has_grown);
        let persists = excess >= UNHELPFUL && trial.seconds() >= 1.0 && steady;
        if helped || is_void || persists {
            (self.baseline, self.trial) = (None, None);
            self.has_helped |= helped;
        }
        if persists && !is_void {
            let share = (baseline.throttled + trial.throttled) / (baseline.calls() + trial.calls());
            let mut sample = Sample { to: trial.to, ..baseline };
            sample.throttled = share * sample.calls();
            let until = trial.to.at.saturating_add(span(trial.seconds() * LIFETIME));
            let greatest = (trial.share() + MARGIN / 2.0).min(GREATEST_SHARE);
            (self.excuse, self.debt) = (Some(Excuse { sample, greatest, until }), 0.0);
            controller.undo(baseline.pace);
        }
    }

    /// Whether a throttle is within the share that comes at any rate.
    fn excuses(&mut self, call: Departure, is_slowed: bool, is_lenient: bool) -> bool {
        if self.excuse.take_if(|excuse| call.mark.at > excuse.until).is_some() {
            self.has_helped = false;
        }
        let (share, credit) = match &mut self.excuse {
            Some(excuse) => {
                // A trial is short, so the first throttles after it refine its figure.
                if excuse.sample.throttled < 2.0 * CREDIT {
                    excuse.sample.add(call);
                }
                (excuse.sample.share().min(excuse.greatest), CREDIT)
            }
            None if is_lenient && !is_slowed => (USUAL_SHARE, UNHELPFUL / 2.0),
            None => return false,
        };
        // With a margin, slowed clients of one server would teach each other ever greater shares.
        let margin = if is_slowed { 0.0 } else { MARGIN * (share * (1.0 - share)).sqrt() };
        let calls = call.mark.calls.saturating_sub(self.calls);
        self.calls += calls;
        self.debt = (self.debt - calls as f64 * (share + margin)).max(0.0);
        let excused = self.debt + 1.0 <= credit;
        self.debt += f64::from(excused);
        // If speeding up has made it worse, the trial was wrong.
        self.has_helped |= self.excuse.take_if(|_| !excused && !is_slowed).is_some();
        excused
    }
}
