//! The pace of every host, as one more limit that calls must pass.

use std::sync::Arc;

use tower_weir_core::internal::{
    Advertisement, Bound, Clock, EvictionPolicy, KeyTable, Nanos, SECOND,
    atomic::{AtomicBool, Ordering::Relaxed},
    nanos,
};
use tower_weir_core::{KeyId, Outcome, OutcomeKind, Reason};

use super::departure::Departure;
use super::host::{Ceiling, Host, Update};
use crate::LimiterConfig;
use crate::algorithm::{Rule, Shape};
use crate::query::{Decision, Query, Share};

/// How long a host that has taught nothing is kept, so that its answers find its name and its rate.
const LINGER: Nanos = 60 * SECOND;

pub(crate) struct Pacer {
    hosts: KeyTable<Settings>,
    /// Some host has throttled a call or advertised a quota. Until then, answers change nothing.
    is_alert: AtomicBool,
}

#[derive(Clone, Copy)]
struct Settings {
    ceiling: Ceiling,
    max_pause: Nanos,
    /// The user has set no `max_wait`, so the pacer decides when waiting is of no use.
    may_give_up: bool,
}

#[derive(Default)]
struct Entry {
    host: Host,
    name: Option<Arc<str>>,
    linger_until: Nanos,
}

impl EvictionPolicy for Settings {
    type State = Entry;

    fn fresh(&self) -> Entry {
        let mut entry = Entry::default();
        entry.host.ceiling = self.ceiling;
        entry
    }

    fn weight(&self, entry: &Entry, now: Nanos) -> u64 {
        entry.host.forget_at.saturating_sub(now).saturating_add((now < entry.linger_until).into())
    }
}

impl From<Rule> for Ceiling {
    fn from(rule: Rule) -> Self {
        let rate = f64::from(rule.rate.count()) / rule.rate.period().as_secs_f64();
        // The greatest count a second stands for no limit.
        let rate = if rate >= f64::from(u32::MAX) { f64::INFINITY } else { rate };
        let is_even = rule.shape == Shape::Metronome || rate.is_infinite();
        Self { rate, burst: if is_even { 0 } else { rule.capacity.saturating_sub(1) } }
    }
}

impl Settings {
    fn new(rule: Rule, config: &LimiterConfig) -> Self {
        let (max_pause, may_give_up) = (nanos(config.max_pause), config.max_wait.is_none());
        Self { ceiling: rule.into(), max_pause, may_give_up }
    }
}

impl Pacer {
    /// `rule` is that of the default tier.
    pub(crate) fn new(rule: Rule, config: &LimiterConfig) -> Self {
        let bound = Bound { max_keys: config.max_keys, reject_new_keys: false };
        Self { hosts: KeyTable::new(Settings::new(rule, config), bound), is_alert: false.into() }
    }

    pub(crate) fn reconfigure(&self, rule: Rule, config: &LimiterConfig, now: Nanos) {
        let settings = Settings::new(rule, config);
        self.hosts.revise(
            now,
            |_| settings,
            |_, _, entry, _| entry.host.ceiling = settings.ceiling,
        );
    }

    #[inline]
    fn with<T>(
        &self,
        key: KeyId,
        now: Nanos,
        f: impl FnOnce(&Settings, &mut Entry, Nanos) -> T,
    ) -> T {
        let visit = |settings: &_, entry: &mut Entry, now| {
            entry.host.expire(now);
            f(settings, entry, now)
        };
        self.hosts.update(key, now, visit).expect("the table rejects no key")
    }

    /// The named quota that calls on `route` count against, or zero. Each has its own lane.
    pub(crate) fn resource(&self, key: KeyId, route: u32) -> u32 {
        let look = || self.with(key, 0, |_, entry, _| entry.host.quotas.resource(route));
        if self.is_alert.load(Relaxed) { look() } else { 0 }
    }

    /// How long a call that arrives now may wait, if the user has set no `max_wait`.
    pub(crate) fn max_wait(&self, key: KeyId, now: Nanos) -> Nanos {
        self.with(key, now, |settings, entry, now| entry.host.max_wait(now, settings.max_pause))
    }

    /// Notes how long a call must wait in the lane of `resource`.
    pub(crate) fn wait(&self, share: &Share, resource: u32, now: Nanos, decision: &mut Decision) {
        self.with(share.key, now, |settings, entry, now| {
            note_wait(settings, &entry.host, share, resource, now, decision);
        });
    }

    /// Notes the wait, and records a departure if the query takes and every limit has room.
    /// `rule` is the call's own, if it has a tier or a rate apart.
    #[inline]
    pub(crate) fn decide(
        &self,
        share: &Share,
        route: u32,
        rule: Option<Rule>,
        query: &Query<'_>,
        decision: &mut Decision,
    ) -> Departure {
        self.with(share.key, query.now, |settings, Entry { host, name, linger_until }, now| {
            let resource = host.quotas.resource(route);
            note_wait(settings, host, share, resource, now, decision);
            if !(query.take && decision.passes()) {
                return Departure::default();
            }
            if *linger_until == 0 {
                *name = query.host.map(Arc::from);
                host.ceiling.rate = 0.0;
            }
            let ceiling = rule.map_or(settings.ceiling, Ceiling::from);
            if ceiling.rate > host.ceiling.rate {
                host.ceiling = ceiling;
            }
            *linger_until = now + LINGER;
            host.depart(now, resource, share.cost, query.queued)
        })
    }

    /// Learns from the answer to a call on a route. An update comes with the host's name.
    #[inline]
    pub(crate) fn learn(
        &self,
        key: KeyId,
        clock: &Clock,
        call: (Departure, u32),
        outcome: Outcome,
        advertised: &Advertisement,
    ) -> Option<(Update, Option<Arc<str>>)> {
        if !self.is_alert.load(Relaxed) {
            let is_throttle =
                matches!(outcome.kind, OutcomeKind::Throttled | OutcomeKind::Overloaded);
            if !is_throttle && outcome.wait.is_none() && advertised.quotas.is_empty() {
                return None;
            }
            self.is_alert.store(true, Relaxed);
        }
        self.with(key, clock.now(), |settings, entry, now| {
            let update = entry.host.learn(now, call, outcome, advertised, settings.max_pause);
            (update != Update::default()).then(|| (update, entry.name.clone()))
        })
    }

    /// Counts a cost that turned out to be `more` than was charged.
    pub(crate) fn settle(&self, key: KeyId, route: u32, more: u32, now: Nanos) {
        self.with(key, now, |_, Entry { host: Host { quotas, .. }, .. }, _| {
            quotas.of_mut(quotas.resource(route)).for_each(|quota| quota.settle(more));
        });
    }

    /// Takes up a pause that was asked of another replica.
    pub(crate) fn pause(&self, key: KeyId, now: Nanos, pause: Nanos) {
        self.is_alert.store(true, Relaxed);
        self.with(key, now, |settings, entry, now| {
            entry.host.pause(now, pause.min(settings.max_pause));
        });
    }

    pub(crate) fn forget(&self, key: KeyId, now: Nanos) {
        self.with(key, now, |_, entry, _| entry.host.forget());
    }

    /// The name and pace of each host that is held below the ceiling.
    pub(crate) fn slowed(&self, now: Nanos) -> Vec<(Option<Arc<str>>, f64)> {
        let mut slowed = Vec::new();
        self.hosts.revise(now, Settings::clone, |_, _, entry, now| {
            entry.host.expire(now);
            slowed.extend(entry.host.pace().map(|pace| (entry.name.clone(), pace)));
        });
        slowed
    }
}

#[inline]
fn note_wait(
    settings: &Settings,
    host: &Host,
    share: &Share,
    resource: u32,
    now: Nanos,
    decision: &mut Decision,
) {
    let wait = host.turn(now, resource, share.ahead, share.cost) - now;
    decision.note_wait(share.limit, wait);
    if wait > 0 && settings.may_give_up && host.has_stalled() {
        decision.note_unsatisfiable(share.limit, Reason::OverLimit);
    }
}
