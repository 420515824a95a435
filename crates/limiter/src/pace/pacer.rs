//! The pace of every host, as one more limit that calls must pass.

use std::sync::Arc;
use std::time::Duration;

use tower_weir_core::KeyId;
use tower_weir_core::internal::{
    Bound, Clock, EvictionPolicy, KeyTable, Nanos, SECOND,
    atomic::{AtomicBool, Ordering::Relaxed},
    nanos,
};

use super::{Bounds, Departure, Feedback, Lesson, Pace};
use crate::algorithm::{Rule, Shape};
use crate::query::{Decision, Query, Share};

/// How long a host that has taught nothing is remembered, so that its answers find its name.
const LINGER: Nanos = 60 * SECOND;

pub(crate) struct Pacer {
    hosts: KeyTable<Bounds>,
    /// Some host has said something about its quota. Until then, ordinary answers teach nothing.
    alert: AtomicBool,
}

#[derive(Default)]
pub(crate) struct Host {
    pace: Pace,
    name: Option<Arc<str>>,
    linger_until: Nanos,
}

impl EvictionPolicy for Bounds {
    type State = Host;

    fn fresh(&self) -> Host {
        Host::default()
    }

    fn weight(&self, host: &Host, now: Nanos) -> u64 {
        host.pace.weight(now).saturating_add((now < host.linger_until).into())
    }
}

fn bounds(rule: Rule, max_pause: Duration) -> Bounds {
    let burst = if rule.shape == Shape::Metronome { 1 } else { rule.capacity };
    Bounds { ceiling: rule.rate, burst, max_pause: nanos(max_pause) }
}

impl Pacer {
    pub(crate) fn new(rule: Rule, max_pause: Duration, max_keys: usize) -> Self {
        let bound = Bound { max_keys, reject_new_keys: false };
        Self { hosts: KeyTable::new(bounds(rule, max_pause), bound), alert: AtomicBool::new(false) }
    }

    pub(crate) fn set_bounds(&self, rule: Rule, max_pause: Duration, now: Nanos) {
        self.hosts.revise(now, |_| bounds(rule, max_pause), |_, _, _, _| {});
    }

    /// Notes the wait, and records a departure if the query takes and every limit has room.
    #[inline]
    pub(crate) fn decide(
        &self,
        share: &Share,
        query: &Query<'_>,
        decision: &mut Decision,
    ) -> Departure {
        let departure = self.hosts.update(share.key, query.now, |bounds, host, now| {
            decision.note_wait(share.limit, host.pace.wait(bounds, now, share.ahead));
            if !(query.take && decision.passes()) {
                return Departure::default();
            }
            if host.name.is_none() {
                host.name = query.host.map(Arc::from);
            }
            host.linger_until = now + LINGER;
            host.pace.depart(bounds, now, share.cost, query.queued)
        });
        departure.unwrap_or_default()
    }

    /// Learns from an answer. A lesson comes with the host's name, for events.
    #[inline]
    pub(crate) fn learn(
        &self,
        key: KeyId,
        clock: &Clock,
        departure: Departure,
        feedback: &Feedback,
    ) -> Option<(Lesson, Option<Arc<str>>)> {
        if !self.alert.load(Relaxed) {
            if feedback.is_ordinary() {
                return None;
            }
            self.alert.store(true, Relaxed);
        }
        let learned = self.hosts.update(key, clock.now(), |bounds, host, now| {
            let lesson = host.pace.learn(bounds, now, departure, feedback);
            (lesson != Lesson::default()).then(|| (lesson, host.name.clone()))
        });
        learned.flatten()
    }

    /// Takes up a pause that was asked of another replica.
    pub(crate) fn pause(&self, key: KeyId, now: Nanos, pause: Nanos) {
        self.alert.store(true, Relaxed);
        self.hosts.update(key, now, |bounds, host, now| {
            host.pace.pause_until(bounds, now, now.saturating_add(pause));
        });
    }

    pub(crate) fn forget(&self, key: KeyId, now: Nanos) {
        self.hosts.update(key, now, |_, host, _| host.pace = Pace::default());
    }

    /// The name and pace of each host that is held below the ceiling.
    pub(crate) fn slowed(&self, now: Nanos) -> Vec<(Option<Arc<str>>, f64)> {
        let mut slowed = Vec::new();
        self.hosts.revise(now, Bounds::clone, |bounds, _, host, now| {
            slowed.extend(host.pace.per_second(bounds, now).map(|pace| (host.name.clone(), pace)));
        });
        slowed
    }
}
