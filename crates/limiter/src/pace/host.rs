//! One host: when its next call may leave, and what its answers teach.

use tower_weir_core::internal::{Nanos, SECOND, TICK};

use super::advertised::{Advertised, Credence};
use super::episode::Refusal;
use super::gap::{Gap, Mark};
use super::search::Search;
use super::{Bounds, Departure, Feedback, Lesson};

/// How long a pace is kept that neither refusals nor waiting calls put to use.
const MEMORY: Nanos = 600 * SECOND;

/// What is known of one host's limit. The default knows nothing and delays nothing.
#[derive(Debug, Default)]
pub(super) struct Pace {
    sent: u64,
    /// The first departure, and two about a second apart, for a first refusal to measure from.
    first: Mark,
    recent: [Mark; 2],
    /// When the latest call counts as having left, and its cost. The next follows by its gap.
    slot: Nanos,
    slot_cost: u64,
    paused_until: Nanos,
    advertised: Advertised,
    /// Boxed, because most hosts never object.
    search: Option<Box<Search>>,
    forget_at: Nanos,
}

impl Pace {
    /// How long a call must wait when `ahead` units of cost stand before it in line.
    #[inline]
    pub(super) fn wait(&self, bounds: &Bounds, now: Nanos, ahead: u64) -> Nanos {
        let line = self.search(now).map_or(0, |search| search.gap(bounds).times(ahead));
        let turn = self.next(bounds, now).max(now.saturating_sub(self.credit(bounds, now)));
        turn.saturating_add(line).saturating_sub(now)
    }

    /// Records that a call leaves. If it `waited` in line, its timer may have been late.
    #[inline]
    pub(super) fn depart(
        &mut self,
        bounds: &Bounds,
        now: Nanos,
        cost: u32,
        waited: bool,
    ) -> Departure {
        // A free call still reaches the server.
        let cost = cost.max(1);
        let here = Mark { at: now, sent: self.sent };
        let since_recent = now.saturating_sub(self.recent[1].at);
        if self.sent == 0 {
            (self.first, self.recent) = (here, [here; 2]);
        } else if since_recent >= SECOND {
            self.recent = [if since_recent < 2 * SECOND { self.recent[1] } else { here }, here];
        }

        let timed = self.search(now).filter(|_| waited);
        let late = timed.map_or(0, |search| lateness(search.gap(bounds).times(cost.into())));
        let credit = self.credit(bounds, now).max(late);
        self.slot = self.next(bounds, now).max(now.saturating_sub(credit)).min(now);
        self.slot_cost = cost.into();
        self.sent += u64::from(cost);

        // From here on the quota is paced, as stopping for every answer in flight wastes it.
        let exhausts = self.advertised.opens_at(self.sent) > now;
        if exhausts || (waited && self.search(now).is_some()) {
            self.engage(bounds, now).climb.pressed = true;
        }
        Departure { at: now, sent: here.sent as u32, cost }
    }

    /// Learns from a response.
    #[inline]
    pub(super) fn learn(
        &mut self,
        bounds: &Bounds,
        now: Nanos,
        departure: Departure,
        feedback: &Feedback,
    ) -> Lesson {
        if feedback.is_ordinary() && self.search.is_none() {
            return Lesson::default();
        }
        let (pace, next, paused_until) =
            (self.per_second(bounds, now), self.next(bounds, now), self.paused_until);
        self.take_in(bounds, now, departure, feedback);

        let ceiling = || Gap::of(bounds.ceiling).per_second();
        let change = Some(self.per_second(bounds, now)).filter(|new| *new != pace);
        let change = change.map(|new| (pace.unwrap_or_else(ceiling), new.unwrap_or_else(ceiling)));
        Lesson {
            paused: (self.paused_until > paused_until).then(|| self.paused_until - now),
            lowered: change.and_then(|(old, new)| (new < old).then_some(new)),
            raised: change.and_then(|(old, new)| (new > old).then_some(new)),
            sooner: self.next(bounds, now).max(now) < next,
        }
    }

    fn take_in(&mut self, bounds: &Bounds, now: Nanos, departure: Departure, feedback: &Feedback) {
        let cost = u64::from(departure.cost.max(1));
        let behind = (self.sent as u32).wrapping_sub(departure.sent);
        // A call that outlived this host's state stands for the latest one.
        self.sent = self.sent.max(cost);
        let sent = self.sent.checked_sub(behind.into()).unwrap_or(self.sent).min(self.sent - cost);
        let left = Mark { at: departure.at, sent };

        let gap = self.search(now).map_or_else(|| Gap::of(bounds.ceiling), |it| it.gap(bounds));
        let promised = self.advertised.promised(feedback, cost);
        let credence = self.advertised.credence(feedback, gap, promised);
        let report = self.advertised.report(feedback).filter(|&(_, reset)| match credence {
            _ if feedback.refused => true,
            // A sliding window that is used to the full says "nothing left" after every call.
            _ if promised.is_some_and(|it| gap >= it) => certain(reset) >= gap.times(cost),
            credence => credence == Credence::Believed,
        });
        if let Some(report) = report {
            let enforce = self.search(now).is_none().then(|| now.saturating_add(bounds.max_pause));
            self.advertised.note(left, cost, report, enforce);
        }
        let spent_for = report.and_then(|(remaining, reset)| (remaining == 0).then_some(reset));
        let renews_at = spent_for.map(|_| self.advertised.renews_at());
        let until = feedback.wait.map(|wait| now.saturating_add(wait)).or(renews_at).unwrap_or(0);
        self.pause_until(bounds, now, until);

        // Running out early is as telling as a refusal, and cheaper.
        let ran_out = renews_at.is_some_and(|at| at.saturating_sub(left.at) > gap.times(2 * cost));
        if feedback.refused || ran_out {
            let stated = feedback.wait.or(spent_for).unwrap_or(0).min(bounds.max_pause);
            let refusal = Refusal {
                left,
                cost,
                served: !feedback.refused,
                wait: until.saturating_sub(now).min(bounds.max_pause),
                certain_wait: certain(stated),
                promised,
            };
            self.engage(bounds, now).refused(bounds, now, refusal);
            self.slot = self.slot.max(left.at);
        } else if let Some(search) = &mut self.search {
            if credence == Credence::Disproved && search.climb.hold > 0 {
                search.climb.at_once(true);
            }
            search.accepted(bounds, now, left);
            if search.is_over() || now >= self.forget_at {
                (self.search, self.first) = (None, self.recent[0]);
            }
        }
    }

    /// Holds every call until `until`, or for the longest pause allowed. They then leave evenly.
    pub(super) fn pause_until(&mut self, bounds: &Bounds, now: Nanos, until: Nanos) {
        let until = until.min(now.saturating_add(bounds.max_pause));
        if until > now {
            self.paused_until = self.paused_until.max(until);
            self.engage(bounds, now);
        }
    }

    /// The current pace, or `None` while only the ceiling applies.
    pub(super) fn per_second(&self, bounds: &Bounds, now: Nanos) -> Option<f64> {
        let gap = self.search(now)?.gap(bounds);
        (gap > Gap::of(bounds.ceiling)).then(|| gap.per_second())
    }

    /// How much would be lost by forgetting this host: nothing at zero.
    pub(super) fn weight(&self, now: Nanos) -> u64 {
        self.search(now).map_or(0, |_| self.forget_at - now)
    }

    #[inline]
    fn search(&self, now: Nanos) -> Option<&Search> {
        self.search.as_deref().filter(|_| now < self.forget_at)
    }

    /// Starts a search, or keeps the present one from being forgotten.
    fn engage(&mut self, bounds: &Bounds, now: Nanos) -> &mut Search {
        if now >= self.forget_at && self.search.take().is_some() {
            self.first = self.recent[0];
        }
        let start = || Box::new(Search::new(bounds, now, self.first, self.recent[0]));
        let search = self.search.get_or_insert_with(start);
        let memory = MEMORY.max(search.gap(bounds).times(4 * self.slot_cost));
        self.forget_at = now.max(self.paused_until).saturating_add(memory);
        search
    }

    /// When the head of the line may leave.
    #[inline]
    fn next(&self, bounds: &Bounds, now: Nanos) -> Nanos {
        let spaced = self.search(now).map_or(0, |search| {
            self.slot.saturating_add(search.spacing(bounds).times(self.slot_cost))
        });
        spaced.max(self.paused_until).max(self.advertised.opens_at(self.sent))
    }

    /// How much idle time may be saved up for a burst.
    #[inline]
    fn credit(&self, bounds: &Bounds, now: Nanos) -> Nanos {
        let search = self.search(now).filter(|search| search.allows_bursts());
        search.map_or(0, |it| it.gap(bounds).times(bounds.burst.saturating_sub(1).into()))
    }
}

/// The lateness of a timer that is made up for, so that rounding costs no throughput. Making up
/// for it shortens the next gap, which a strict server minds, so long gaps go without.
fn lateness(gap: Nanos) -> Nanos {
    match gap / TICK {
        ..10 => 2 * TICK,
        10..100 => 3 * TICK / 2,
        100.. => 0,
    }
}

/// The part of a stated time that cannot be put down to rounding up to seconds.
fn certain(span: Nanos) -> Nanos {
    if span.is_multiple_of(SECOND) { span.saturating_sub(SECOND) } else { span }
}
