//! Finds and holds a server's real limit beneath the configured ceiling.

mod gate;

pub(crate) use self::gate::Gate;
use tower_weir_core::Rate;
use tower_weir_core::time::{Nanos, SECOND, TICK, nanos};

/// What the user configured.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Bounds {
    /// The rate that the configured limiter enforces. It may change between calls.
    pub(crate) ceiling: Rate,
    /// What that limiter lets leave at once: 1 for a metronome.
    pub(crate) burst: u32,
    /// The longest that a server may pause its callers.
    pub(crate) max_pause: Nanos,
}

/// What a call remembers of its departure until its answer comes.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Departure {
    at: Nanos,
}

/// What a response says about the quota. The default is an ordinary answer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Feedback {
    /// The call was refused because the quota is spent.
    pub(crate) refused: bool,
    /// How long the server asks its callers to wait.
    pub(crate) wait: Option<Nanos>,
    /// What is left of the quota.
    pub(crate) remaining: Option<u64>,
    /// The time until the quota is renewed.
    pub(crate) reset: Option<Nanos>,
    /// The size of the quota.
    pub(crate) limit: Option<u64>,
    /// The period that `limit` covers.
    pub(crate) window: Option<Nanos>,
}

/// What a response changed, for events.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Lesson {
    /// The host is paused for this long.
    pub(crate) paused: Option<Nanos>,
    /// The pace fell to this many units a second.
    pub(crate) lowered: Option<f64>,
    /// The pace rose to this many units a second.
    pub(crate) raised: Option<f64>,
}

/// What is known of one host's limit. The default knows nothing and delays nothing.
#[derive(Debug, Default)]
pub(crate) struct Pace {
    gap: Nanos,
    next: Nanos,
    lowered_at: Nanos,
}

impl Pace {
    /// How long a call must wait when `ahead` units of cost stand before it in line.
    pub(crate) fn wait(&self, _: &Bounds, now: Nanos, ahead: u64, _cost: u32) -> Nanos {
        self.next.saturating_sub(now).saturating_add(ahead.saturating_mul(self.gap))
    }

    /// Records that a call leaves. If it `waited` in line, its timer may have been late.
    pub(crate) fn depart(&mut self, _: &Bounds, now: Nanos, cost: u32, waited: bool) -> Departure {
        if self.gap > 0 {
            let from = self.next.max(now.saturating_sub(if waited { TICK } else { 0 }));
            self.next = from.saturating_add(self.gap.saturating_mul(cost.into()));
        }
        Departure { at: now }
    }

    /// Learns from a response.
    pub(crate) fn learn(
        &mut self,
        bounds: &Bounds,
        now: Nanos,
        departure: Departure,
        feedback: &Feedback,
    ) -> Lesson {
        let mut lesson = Lesson::default();
        let least = nanos(bounds.ceiling.period()) / u64::from(bounds.ceiling.count());
        if !feedback.refused {
            self.gap -= self.gap / 256;
            if self.gap < least {
                self.gap = 0;
            }
        } else if departure.at >= self.lowered_at {
            self.lowered_at = now + 1;
            self.gap = self.gap.max(least).saturating_mul(2).min(bounds.max_pause);
            lesson.lowered = self.per_second(bounds, now);
        }
        let spent = feedback.reset.filter(|_| feedback.remaining == Some(0));
        if let Some(wait) = feedback.wait.or(spent) {
            self.pause_until(bounds, now, now.saturating_add(wait));
            lesson.paused = Some(wait.min(bounds.max_pause));
        }
        lesson
    }

    /// Holds every call until `until`, or for the longest pause allowed.
    pub(crate) fn pause_until(&mut self, bounds: &Bounds, now: Nanos, until: Nanos) {
        self.next = self.next.max(until.min(now.saturating_add(bounds.max_pause)));
    }

    /// The current pace, or `None` while only the ceiling applies.
    pub(crate) fn per_second(&self, _: &Bounds, _now: Nanos) -> Option<f64> {
        (self.gap > 0).then(|| SECOND as f64 / self.gap as f64)
    }

    /// How much would be lost by forgetting this host: nothing at zero.
    pub(crate) fn weight(&self, now: Nanos) -> u64 {
        self.next.saturating_sub(now)
    }
}
