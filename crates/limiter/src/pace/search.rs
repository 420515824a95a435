//! The search for a server's limit: fall to what it accepted, hold, then climb until it objects.
//!
//! Shares of the pace are in thousandths.

use tower_weir_core::time::{Nanos, SECOND, nanos};

use super::Bounds;
use super::episode::{Episode, Refusal};
use super::gap::{Gap, Mark};

/// How far beneath a measured limit the pace is set.
const MARGIN: u64 = 16;
/// The least that a refusal takes off the pace, and all that a lone one takes off the ceiling.
const LEAST_CUT: u64 = 50;
/// The least cut when no climb of ours was the cause. It makes room for whoever else is climbing.
const YIELD: u64 = 110;
/// A pace that falls by more than this is a poor guess, and climbs again at once.
const FAR_FALL: u64 = 1_000;
/// So many clean calls make the refusals before them old news.
const CLEAN_CALLS: u64 = 16;
/// The slowest pace, so that a server which has recovered is found.
const LONGEST_GAP: Nanos = 60 * SECOND;

/// The accepted calls that pay for a refused climb.
const PRICE: u64 = 300;
/// The accepted calls that pay for each call that a pause kept from leaving.
const PAUSE_PRICE: u64 = 16;

/// The pace rises once a round. A round lasts this long at least, to outwait short windows.
const ROUND: Nanos = 3 * SECOND / 4;
const MOST_ROUND_CALLS: u64 = 24;
/// Each step of a climb is twice the last, between these bounds.
const LEAST_STEP: u64 = 16;
const GREATEST_STEP: u64 = 200;
/// The first step after a far fall.
const QUICK_STEP: u64 = 62;

/// Why the server objected, as far as can be told.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Cause {
    /// It had not objected before.
    First,
    /// The pace had just risen.
    Climb,
    /// The retreat from a climb was too short.
    Retreat,
    /// Its limit has fallen, or another client has taken more.
    Other,
}

/// The episode under way, and how things stood before it. Each refusal in it reckons the pace
/// afresh from there, so that they do not compound.
#[derive(Debug)]
struct Objection {
    episode: Episode,
    gap: Gap,
    hold: u64,
    doubted: bool,
    /// A longer gap, kept only while the latest call to be answered was refused.
    backoff: Gap,
}

#[derive(Debug)]
pub(super) struct Search {
    /// Zero at the ceiling, so that it follows a change of ceiling.
    gap: Gap,
    /// The pace that the latest climb began at.
    base: Gap,
    objection: Option<Objection>,
    /// What an objection would now be put down to.
    cause: Cause,
    /// Where the last episode ended.
    cycle: Mark,
    /// Where the last two rounds began.
    rounds: [Mark; 2],
    /// Refusals since the pace last proved itself. The more there are, the deeper one may cut.
    streak: u32,
    /// The last measurement called for a deeper cut than the streak allowed.
    doubted: bool,
    /// The server saves up unused quota, so a climb passes its limit before it objects.
    banks: bool,
    refusals: u64,
    /// Accepted calls still to come before the next climb.
    hold: u64,
    step: u64,
    round: Round,
    round_calls: u64,
}

#[derive(Debug, Default)]
struct Round {
    began: Nanos,
    calls: u64,
    /// A call had to wait. Otherwise the pace was not put to the test.
    pressed: bool,
}

impl Search {
    /// Starts at the ceiling. `first` and `recent` are earlier departures to measure from.
    pub(super) fn new(bounds: &Bounds, now: Nanos, first: Mark, recent: Mark) -> Self {
        Self {
            gap: Gap::default(),
            base: Gap::of(bounds.ceiling),
            objection: None,
            cause: Cause::First,
            cycle: first,
            rounds: [recent; 2],
            streak: 0,
            doubted: false,
            banks: false,
            refusals: 0,
            hold: PRICE / 2,
            step: LEAST_STEP,
            round: Round { began: now, ..Round::default() },
            round_calls: MOST_ROUND_CALLS,
        }
    }

    pub(super) fn gap(&self, bounds: &Bounds) -> Gap {
        self.gap.max(Gap::of(bounds.ceiling))
    }

    /// The gap that the next call must keep.
    pub(super) fn spacing(&self, bounds: &Bounds) -> Gap {
        self.gap(bounds).max(self.objection.as_ref().map(|it| it.backoff).unwrap_or_default())
    }

    /// One refusal may be a stray. After two, the server may be refusing bursts.
    pub(super) fn allows_bursts(&self) -> bool {
        self.refusals < 2
    }

    /// The ceiling has been accepted for so long that there is nothing to remember.
    pub(super) fn is_over(&self) -> bool {
        self.gap == Gap::default() && self.round.calls >= PRICE
    }

    pub(super) fn press(&mut self) {
        self.round.pressed = true;
    }

    pub(super) fn refused(&mut self, bounds: &Bounds, now: Nanos, refusal: Refusal) {
        if refusal.left.sent < self.cycle.sent {
            return;
        }
        let mut objection =
            self.objection.take().unwrap_or_else(|| self.open(bounds, now, refusal));
        objection.episode.add(refusal);
        self.streak = self.streak.saturating_add(1);
        self.refusals += 1;
        self.fall(bounds, &mut objection);
        self.plan(bounds, &objection);
        self.objection = Some(objection);
    }

    fn open(&mut self, bounds: &Bounds, now: Nanos, refusal: Refusal) -> Objection {
        let clean = refusal.left.sent - self.cycle.sent > CLEAN_CALLS * refusal.cost;
        if clean && !(self.doubted && self.round.pressed) {
            self.streak = 0;
        }
        self.banks |= self.cause == Cause::Retreat;
        let (episode, backoff) = (Episode::new(now, refusal), Gap::default());
        Objection {
            episode,
            gap: self.gap(bounds),
            hold: self.hold,
            doubted: self.doubted,
            backoff,
        }
    }

    /// Sets the pace to what the server has been accepting.
    fn fall(&mut self, bounds: &Bounds, objection: &mut Objection) {
        let Objection { episode, gap: refused, .. } = &*objection;
        let Refusal { cost, wait, certain_wait, promised, .. } = episode.last;
        let slowest = Gap::new(LONGEST_GAP, cost).max(Gap::of(bounds.ceiling).slower(FAR_FALL));
        let deepest = (1..self.streak.min(32)).fold(LEAST_CUT, |cut, _| cut * 5 / 2);
        let deepest = refused.slower(deepest).min(slowest);

        // While every call is refused the gap doubles at first, and later grows by a quarter.
        let span = episode.span();
        let silence = span.min((nanos(bounds.ceiling.period()) / 8).max(span / 4));
        let backoff = Gap::new(silence, episode.accepted() + cost).min(deepest);

        // Near the limit, a wait in whole seconds is mostly rounding.
        let near = matches!(self.cause, Cause::Climb | Cause::Retreat);
        let tail = backoff.max(*refused).times(cost).max(if near { certain_wait } else { wait });
        let mut gap = self.measure(episode, tail);

        // A lone refusal is weak evidence. A server that states a wait twice over means it.
        let believed = self.cause == Cause::Climb || (wait > 0 && self.streak > 1);
        let mut slowest_believed = if believed { slowest } else { deepest };
        // A long silence after few calls may be an outage, until it comes twice.
        if !objection.doubted {
            let silence = if episode.accepted_since(self.cycle) == 0 { 0 } else { span + tail };
            let outage = Gap::new((silence / 32).max(silence.min(SECOND / 4)), cost);
            let long = span + tail > SECOND / 4;
            slowest_believed = slowest_believed.min(if long {
                outage.max(refused.slower(FAR_FALL))
            } else {
                slowest
            });
        }
        self.doubted = gap > slowest_believed;
        gap = gap.min(slowest_believed);
        // A promise that has been broken is no guide.
        if let Some(promised) = promised.filter(|promised| promised.slower(10) > *refused) {
            gap = gap.min(promised.slower(2 * MARGIN));
        }
        let least = refused.slower(if self.cause == Cause::Other { YIELD } else { LEAST_CUT });
        self.gap = gap.max(least).min(slowest);
        objection.backoff = backoff;
    }

    /// Between two episodes the server's allowance goes from empty to empty, so what it accepted
    /// is its limit, unless some went unused. Then the last two rounds tell more.
    fn measure(&self, episode: &Episode, tail: Nanos) -> Gap {
        let cycle = episode.pace_since(self.cycle, tail);
        let recent = episode.pace_since(self.rounds[0], tail);
        let flattery = if self.cause == Cause::Climb && !self.banks { 0 } else { GREATEST_STEP };
        let usable = episode.clean_since(self.rounds[0]).is_some();
        if usable && recent.slower(flattery) < cycle { recent } else { cycle }.slower(MARGIN)
    }

    /// Decides when the next climb starts, and how steeply.
    fn plan(&mut self, bounds: &Bounds, objection: &Objection) {
        let episode = &objection.episode;
        let Refusal { cost, wait, promised, .. } = episode.last;
        let calls_in = |span| self.gap.units_in(span) / cost;
        let paused = calls_in(wait).saturating_mul(PAUSE_PRICE);
        let as_promised = promised.is_some_and(|it| (it..=it.slower(YIELD)).contains(&self.gap));

        self.hold = if self.cause == Cause::Climb && self.gap <= self.base.slower(FAR_FALL / 2) {
            // A slow client tries again much sooner than a fast one, which evens out a shared
            // quota. If it is alone, each longer cycle makes it more patient.
            let eager = calls_in(nanos(bounds.ceiling.period())).saturating_pow(3) / 8;
            let lasted = episode.clean_since(self.cycle).unwrap_or(0) / cost;
            let price = eager.max(lasted).clamp(CLEAN_CALLS / 2, PRICE);
            (price * price).saturating_mul(episode.calls).isqrt().max(paused)
        } else if as_promised
            || (self.cause != Cause::Climb && self.gap <= self.base.slower(FAR_FALL))
        {
            objection.hold.max(paused)
        } else {
            (self.step, self.round_calls, self.hold) = (QUICK_STEP, 2, 0);
            return;
        };
        // The longer the hold, the dearer a mistake, so the gentler the climb.
        self.step = (4_000 / self.hold.max(1)).clamp(LEAST_STEP, 2 * QUICK_STEP);
        self.round_calls = (self.hold / 8).clamp(2, MOST_ROUND_CALLS);
    }

    pub(super) fn accepted(&mut self, bounds: &Bounds, now: Nanos, left: Mark) {
        if let Some(Objection { episode, backoff, .. }) = &mut self.objection {
            if left.sent < episode.last.left.sent {
                return;
            }
            *backoff = Gap::default();
            if left.at < episode.heard_at {
                return;
            }
            self.cause = if self.cause == Cause::Climb { Cause::Retreat } else { Cause::Other };
            (self.objection, self.cycle, self.rounds) = (None, left, [left; 2]);
            self.round = Round { began: left.at, ..Round::default() };
        }
        self.hold = self.hold.saturating_sub(1);
        if left.at < self.round.began {
            return;
        }
        self.round.calls += 1;
        if self.gap == Gap::default() {
            return;
        }
        if self.round.calls >= self.round_calls && now.saturating_sub(self.round.began) >= ROUND {
            if self.round.pressed && self.hold == 0 {
                self.climb(bounds);
            }
            self.rounds = [self.rounds[1], left];
            self.round = Round { began: now, ..Round::default() };
        }
    }

    fn climb(&mut self, bounds: &Bounds) {
        if self.cause != Cause::Climb {
            (self.cause, self.base) = (Cause::Climb, self.gap);
        }
        let gap = self.gap.faster(self.step);
        self.gap = if gap > Gap::of(bounds.ceiling) { gap } else { Gap::default() };
        self.step = (2 * self.step).min(GREATEST_STEP);
    }
}
