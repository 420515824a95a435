//! The search for a server's limit: fall to what it accepted, hold, then climb until it objects.
//!
//! Shares of the pace are in thousandths.

mod fall;
#[cfg(test)]
mod tests;

use tower_weir_core::internal::Nanos;

use super::Bounds;
use super::climb::{Climb, PRICE};
use super::episode::{Episode, Refusal};
use super::gap::{Gap, Mark};

/// Paces this close are the same, give or take the noise of measuring.
const NEAR: u64 = 100;
/// A pace that falls by more than this is a poor guess, and climbs again at once.
const FAR: u64 = 1_500;
/// So many clean calls make the refusals before them old news.
const CLEAN_CALLS: u64 = 16;
/// The accepted calls that pay for each call that a pause kept from leaving.
const PAUSE_PRICE: u64 = 16;
/// A client with less than this share of its ceiling may be the loser among several.
const FAIR_SHARE: u64 = 270;

/// Why the server objected, as far as can be told.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Cause {
    /// It had not objected before.
    #[default]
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

#[derive(Debug, Default)]
pub(super) struct Search {
    /// Zero at the ceiling, so that it follows a change of ceiling.
    gap: Gap,
    /// The pace that the latest climb began at, and the one before its latest step.
    base: Gap,
    proven: Gap,
    pub(super) climb: Climb,
    objection: Option<Objection>,
    /// What an objection would now be put down to.
    cause: Cause,
    /// Where the last episode ended.
    cycle: Mark,
    refusals: u64,
    /// Refusals since the pace last proved itself. The more there are, the deeper one may cut.
    streak: u32,
    /// Objections of cause `Other` since the last long calm. More than one suggests other clients.
    surprises: u64,
    /// The last measurement called for a deeper cut than was believed.
    doubted: bool,
    /// The server saves up unused quota, so a climb passes its limit before it objects.
    banks: bool,
}

impl Search {
    /// Starts at the ceiling. `first` and `recent` are earlier departures to measure from.
    pub(super) fn new(bounds: &Bounds, now: Nanos, first: Mark, recent: Mark) -> Self {
        let (base, climb) = (Gap::of(bounds.ceiling), Climb::new(now, recent));
        Self { base, climb, cycle: first, ..Self::default() }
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
        self.gap == Gap::default() && self.climb.has_paid()
    }

    pub(super) fn accepted(&mut self, bounds: &Bounds, now: Nanos, left: Mark) {
        if let Some(Objection { episode, backoff, .. }) = &mut self.objection {
            if left.sent < episode.last.left.sent {
                return;
            }
            *backoff = Gap::default();
            // A call of the same instant may have left before the refusal was heard.
            if left.at <= episode.heard_at {
                return;
            }
            self.cause = if self.cause == Cause::Climb { Cause::Retreat } else { Cause::Other };
            (self.objection, self.cycle) = (None, left);
            self.climb.restart(left);
        }
        self.climb.count(left);
        if self.gap != Gap::default()
            && let Some(step) = self.climb.step(now, left)
        {
            if self.cause != Cause::Climb {
                (self.cause, self.base) = (Cause::Climb, self.gap);
            }
            self.proven = self.gap;
            let gap = self.gap.faster(step);
            self.gap = if gap > Gap::of(bounds.ceiling) { gap } else { Gap::default() };
        }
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
        let clean_calls = (refusal.left.sent - self.cycle.sent) / refusal.cost;
        if clean_calls > CLEAN_CALLS && !(self.doubted && self.climb.pressed) {
            self.streak = 0;
        }
        if clean_calls > PRICE {
            self.surprises = 0;
        }
        self.surprises += u64::from(self.cause == Cause::Other);
        self.banks |= self.cause == Cause::Retreat;
        Objection {
            episode: Episode::new(now, refusal),
            gap: self.gap(bounds),
            hold: self.climb.hold,
            doubted: self.doubted,
            backoff: Gap::default(),
        }
    }

    /// Decides when the next climb starts.
    fn plan(&mut self, bounds: &Bounds, objection: &Objection) {
        let episode = &objection.episode;
        let Refusal { cost, served, wait, certain_wait, promised, .. } = episode.last;
        let paused = (self.gap.units_in(wait) / cost).saturating_mul(PAUSE_PRICE);
        let as_promised = promised.is_some_and(|it| (it..=it.slower(NEAR)).contains(&self.gap));
        let climbed = self.cause == Cause::Climb;

        if climbed && self.gap <= self.base.slower(FAR / 2) {
            // A slow client tries again much sooner than a fast one, which evens out a shared
            // quota. If it is alone, each longer cycle makes it more patient.
            let eager = PRICE * self.gap.share_of(bounds.ceiling).pow(3) / FAIR_SHARE.pow(3);
            let lasted = episode.clean_since(self.cycle).unwrap_or(0) / cost;
            let price = eager.max(lasted).clamp(CLEAN_CALLS / 2, PRICE);
            self.climb.after((price * price).saturating_mul(episode.calls).isqrt().max(paused));
        } else if as_promised || (!climbed && self.gap <= self.base.slower(FAR)) {
            self.climb.after(objection.hold.max(paused));
        } else {
            // A wait that may be all rounding leaves the limit anywhere above the new pace.
            self.climb.at_once(!climbed && !served && wait > 0 && certain_wait == 0);
        }
    }
}
