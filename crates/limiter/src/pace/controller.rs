//! Finds the rate that a server accepts, from its throttles alone.
//!
//! Between two throttles a server's allowance goes from empty to empty, so what it accepted in that
//! time is at most its limit. The pace falls to that rate and holds there, long enough to pay for
//! the next probe. Then it climbs along a curve like CUBIC's: quickly towards where the limit may
//! be, slowly near it, and ever faster beyond. The rougher the measurement, the shorter the hold
//! and the higher that plateau. While every call is throttled, the gap between them doubles.
//!
//! Rates are in units of cost a second, and times that are not `Nanos` are in seconds.

use tower_weir_core::internal::Nanos;

use super::departure::{Departure, Mark, certain, seconds};

/// The least that a throttle takes off the pace.
const CUT: f64 = 0.025;
/// A sure pace is held for this many calls.
const HOLD_CALLS: f64 = 250.0;
/// A hold lasts this many times the pause that a probe costs, and at most this many times the calls
/// that the pace was measured over.
const HOLD_RATIO: f64 = 5.0;
/// A climb is measured in rounds of a second and this many calls, as limits may count by either.
const ROUND_CALLS: f64 = 32.0;
/// The share by which the pace rises in a round, at least and at most.
const LEAST_STEP: f64 = 0.007;
const GREATEST_STEP: f64 = 0.25;
/// A rate is measured over at least this many calls, or round trips.
const SAMPLE: f64 = 4.0;
/// A server that accepts nothing for this long, beyond a sample's gaps, is taken to be down.
const OUTAGE: f64 = 3.0;
/// The longest gap between calls, so that a server which has recovered is found.
pub(super) const LONGEST_GAP: f64 = 60.0;
/// The longest that overload backs calls off. An outage is for the breaker, which needs to see it.
const OVERLOAD_GAP: f64 = 0.125;

#[derive(Debug)]
pub(super) struct Controller {
    /// Infinite while only the ceiling applies.
    pub(super) pace: f64,
    /// Where the limit may be, and the climb is slowest.
    plateau: f64,
    /// How long calls must still be accepted at this pace. Below zero, it is climbing.
    hold: f64,
    /// The calls since the last episode, and since each of the last two seconds began.
    cycle: Tally,
    recent: [Tally; 2],
    /// The latest episode, and how many there have been.
    episode: Option<Episode>,
    pub(super) episodes: u32,
    /// The server has not been seen to accept a burst, so it throttles a climb without delay.
    pub(super) is_strict: bool,
}

/// One throttled call.
#[derive(Clone, Copy)]
pub(super) struct Throttle {
    pub(super) call: Departure,
    /// The pause that it brought, or zero.
    pub(super) wait: Nanos,
    pub(super) is_overload: bool,
}

/// The calls from a mark on. One with no answer yet counts as accepted.
#[derive(Clone, Copy, Debug, Default)]
struct Tally {
    from: Mark,
    throttled: u64,
}

/// Throttles that count as one. It lasts until a call succeeds that left after it was heard of.
#[derive(Clone, Copy, Debug, Default)]
struct Episode {
    heard_at: Nanos,
    is_over: bool,
    /// From the first throttled call, to just after the last.
    tally: Tally,
    end: Mark,
    /// The pace that was throttled, whether it was climbing, and the doubt that remained about it.
    pace: f64,
    climbed: bool,
    doubt: f64,
    /// No other episode came shortly before it.
    is_first: bool,
    is_outage: bool,
    follows_outage: bool,
    /// A slower pace, kept until a call gets through.
    backoff: Option<f64>,
    /// How long a throttle takes to come back, and when the first call after the last one left.
    round_trip: Nanos,
    probed_at: Option<Nanos>,
}

impl Tally {
    fn new(from: Mark) -> Self {
        Self { from, throttled: 0 }
    }

    fn accepted(&self, to: Mark) -> f64 {
        to.units.saturating_sub(self.from.units + self.throttled) as f64
    }

    fn age(&self, to: Mark) -> f64 {
        seconds(to.at.saturating_sub(self.from.at))
    }
}

impl Default for Controller {
    fn default() -> Self {
        let (pace, (cycle, recent, episode, is_strict)) = (f64::INFINITY, Default::default());
        Self { pace, plateau: 0.0, hold: 0.0, cycle, recent, episode, episodes: 0, is_strict }
    }
}

impl Controller {
    /// Measures from `mark` on, as the calls before it say nothing about the limit.
    pub(super) fn restart(&mut self, mark: Mark) {
        (self.cycle, self.recent) = (Tally::new(mark), [Tally::new(mark); 2]);
        self.episode.take_if(|episode| !episode.is_over);
    }

    /// The rate that the next call must keep to.
    #[inline]
    pub(super) fn rate(&self) -> f64 {
        self.episode.as_ref().and_then(|it| it.backoff).map_or(self.pace, |it| it.min(self.pace))
    }

    /// For how long calls have been throttled without a success, if that makes an outage.
    pub(super) fn outage(&self) -> Option<f64> {
        let episode = self.episode.as_ref().filter(|it| it.is_outage && !it.is_over)?;
        Some(episode.tally.age(episode.end))
    }

    /// Keeps to `pace` for half a round, whatever was measured, and then climbs briskly.
    pub(super) fn pin(&mut self, pace: f64, cost: u32) {
        let hold = 1.0 + ROUND_CALLS / 2.0 * f64::from(cost) / pace;
        (self.pace, self.plateau, self.hold) = (pace, pace * (1.0 - GREATEST_STEP), hold);
        self.episode.iter_mut().for_each(|episode| episode.backoff = None);
    }

    /// Takes back the slowing, as far as `pace`.
    pub(super) fn undo(&mut self, pace: f64) {
        (self.plateau, self.pace, self.hold, self.episode) = (self.pace, pace, 0.0, None);
    }

    /// Records a call that left `idle` after the one before.
    #[inline]
    pub(super) fn depart(&mut self, call: Departure, idle: Nanos) {
        let sample = SAMPLE * f64::from(call.cost);
        if let Some(episode) = self.episode.as_mut().filter(|episode| !episode.is_over) {
            // A success may take minutes, so a call that has had ample time to be throttled will do.
            let probed_at = *episode.probed_at.get_or_insert(call.mark.at);
            let silence = seconds(call.mark.at - probed_at);
            episode.backoff.take_if(|_| silence > SAMPLE * seconds(episode.round_trip));
            if episode.backoff.is_some_and(|backoff| backoff < self.pace) {
                return;
            }
        } else if call.mark.calls == 0 || (!call.waited && seconds(idle) > 1.0 + sample / self.pace)
        {
            self.restart(call.mark);
        }
        if self.recent[1].age(call.mark) >= 1.0 && self.recent[1].accepted(call.mark) >= sample {
            self.recent = [self.recent[1], Tally::new(call.mark)];
        }
    }

    pub(super) fn accepted(&mut self, call: Departure, ceiling: f64) {
        if let Some(episode) = self.episode.as_mut().filter(|episode| !episode.is_over) {
            let is_latest = call.mark.calls >= episode.end.calls;
            episode.is_over = call.mark.at > episode.heard_at;
            episode.backoff.take_if(|_| is_latest || episode.is_over);
            if !episode.is_over {
                return;
            }
            self.cycle = Tally::new(if is_latest { call.mark } else { episode.end });
        }
        if !call.waited || call.mark.calls < self.cycle.from.calls || self.pace.is_infinite() {
            return;
        }
        let gap = f64::from(call.cost) / self.pace;
        self.hold -= gap;
        if self.hold < 0.0 {
            let beyond = (self.pace / self.plateau).ln();
            let step = (LEAST_STEP + 2.0 * beyond).clamp(LEAST_STEP, GREATEST_STEP);
            let catch_up = beyond.min(0.0).powi(2) / (SAMPLE * (1.0 + gap));
            self.pace *= 1.0 + gap * (step / (1.0 + ROUND_CALLS * gap) + catch_up);
        }
        if self.pace >= ceiling {
            (self.pace, self.plateau) = (f64::INFINITY, 0.0);
        }
    }

    /// Each throttle of an episode measures afresh, so that their cuts do not compound.
    pub(super) fn throttled(&mut self, now: Nanos, throttle: Throttle, ceiling: f64) {
        let Throttle { call, wait, is_overload } = throttle;
        for tally in self.recent.iter_mut().chain([&mut self.cycle]) {
            if call.mark.calls >= tally.from.calls {
                tally.throttled += u64::from(call.cost);
            }
        }
        if call.mark.calls < self.cycle.from.calls {
            return;
        }
        let mut episode = self.join(now, call, ceiling);
        let (cost, end, closed) = (f64::from(call.cost), episode.end, seconds(certain(wait)));

        // The next call waits for as long as the server has gone without accepting one.
        let silence = episode.tally.age(end) * cost / (episode.tally.accepted(end) + cost);
        let backoff = silence.min(if is_overload { OVERLOAD_GAP } else { LONGEST_GAP });
        episode.backoff = Some(cost / backoff.max(closed.min(1.0)));
        let tail = backoff.max(closed).max(cost / episode.pace);
        let never_served = is_overload && episode.is_first && self.cycle.accepted(end) == 0.0;
        episode.is_outage = never_served || silence + tail > OUTAGE + SAMPLE * cost / episode.pace;
        self.episode = Some(episode);

        // A burst is no rate. It is spread over a little more than the pause, or a few round trips.
        let least = match episode.is_first {
            true => seconds(wait).max(SAMPLE * seconds(episode.round_trip)),
            false => seconds(wait) * 4.0 / 3.0,
        };
        let rate = |from: Tally| from.accepted(end).max(cost) / (from.age(end) + tail).max(least);
        let mut limit = rate(self.cycle);
        // Some of the allowance may have gone unused, and then the last second tells more.
        if self.recent[0].from.calls < episode.tally.from.calls {
            limit = limit.max(rate(self.recent[0]) * (1.0 - CUT));
        }
        let mut calls = 1.0 + self.cycle.accepted(end) / cost;
        let mut doubt = (least / (self.cycle.age(end) + tail)).max(1.0).sqrt();

        // A stray throttle says little about the limit, and so does an outage unless it recurs.
        let throttles = episode.tally.throttled as f64 / cost;
        let is_stray = episode.is_first && throttles < 2.0;
        if is_stray || (episode.is_outage && (is_overload || !episode.follows_outage)) {
            (limit, calls, doubt) = (episode.pace, HOLD_CALLS, 1.0);
        } else if episode.climbed && throttles < 2.0 {
            // The limit lies between the two rates, and near the higher if the server is strict.
            limit *= (episode.pace / limit).powf(if self.is_strict { 0.75 } else { 0.125 });
        }
        self.pace = limit.min(episode.pace * (1.0 - CUT)).max(cost / LONGEST_GAP);

        // A deep cut may have gone too far. So may one that rests on few calls, which also cannot
        // settle the doubt about the cut before it.
        doubt *= if episode.pace.is_finite() { episode.pace / self.pace } else { SAMPLE };
        doubt *= (1.0 + 2.0 / calls) * if calls < 2.0 * SAMPLE { episode.doubt } else { 1.0 };
        self.plateau = self.pace * doubt.sqrt();
        let (gap, pause) = (cost / self.pace, seconds(wait).min(1.0));
        let hold = 1.0 + HOLD_CALLS * gap + HOLD_RATIO * pause;
        self.hold = (hold / doubt).min(HOLD_RATIO * calls * gap);
    }

    /// The open episode with `call` added, or a new one.
    fn join(&mut self, now: Nanos, call: Departure, ceiling: f64) -> Episode {
        let last = self.episode;
        let mut episode = last.filter(|episode| !episode.is_over).unwrap_or_else(|| {
            if self.episodes == 0 {
                self.is_strict = self.cycle.accepted(call.end()) <= 2.0 * f64::from(call.cost);
            }
            self.episodes = self.episodes.saturating_add(1);
            let is_old = |it: Episode| call.mark.calls as f64 > it.end.calls as f64 + HOLD_CALLS;
            Episode {
                heard_at: now,
                tally: Tally::new(call.mark),
                pace: self.pace.min(ceiling),
                climbed: self.hold < 0.0,
                doubt: (self.plateau / self.pace).max(1.0).powf(1.5),
                is_first: self.pace.is_infinite() && last.is_none_or(is_old),
                follows_outage: last.is_some_and(|last| last.is_outage),
                ..Episode::default()
            }
        });
        if call.mark.calls < episode.tally.from.calls {
            episode.tally.from = call.mark;
        } else if call.mark.calls >= episode.end.calls {
            episode.end = call.end();
        }
        episode.tally.throttled += u64::from(call.cost);
        (episode.round_trip, episode.probed_at) = (now.saturating_sub(call.mark.at), None);
        episode
    }
}
