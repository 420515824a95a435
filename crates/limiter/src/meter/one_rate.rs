//! A meter whose keys all have the same rate.

use std::sync::Arc;

use tower_weir_core::internal::{Bound, CachePadded, EvictionPolicy, KeyTable, Mutex, Nanos};
use tower_weir_core::{ConfigError, KeyId, Quota};

use super::interface::{Amendment, Meter, Parameters, Rest, or_too_many_keys};
use crate::algorithm::{Algorithm, Rule, Stamp};
use crate::query::{Decision, Query, QuotaStatus, Share};

impl<A: Algorithm> EvictionPolicy for Parameters<A> {
    type State = A::State;

    const KEEPS_NEW_KEYS: bool = true;

    fn fresh(&self) -> A::State {
        A::State::default()
    }

    fn weight(&self, state: &A::State, now: Nanos) -> u64 {
        self.algorithm.weight(state, now)
    }
}

pub(super) struct OneRate<A: Algorithm> {
    rule: Mutex<Rule>,
    /// As it was built. Each state's lock holds the parameters in force.
    first: Parameters<A>,
    bound: Option<Bound>,
    states: States<A>,
}

#[allow(clippy::large_enum_variant, reason = "one per meter, and a box would slow every call")]
enum States<A: Algorithm> {
    One(CachePadded<Mutex<Single<A>>>),
    PerKey(KeyTable<Parameters<A>>),
}

/// What is written comes first, beside the lock.
#[repr(C)]
struct Single<A: Algorithm> {
    latest: Nanos,
    state: A::State,
    parameters: Parameters<A>,
}

impl<A: Algorithm> Single<A> {
    /// Callers read the clock before they race to the lock, so their times can arrive out of order.
    #[inline]
    fn advance(&mut self, now: Nanos) -> Nanos {
        self.latest = self.latest.max(now);
        self.latest
    }
}

impl<A: Algorithm> OneRate<A> {
    pub(super) fn new(parameters: Parameters<A>, rule: Rule, bound: Option<Bound>) -> Self {
        let single = Single { latest: 0, state: parameters.fresh(), parameters };
        let states = match bound {
            Some(bound) => States::PerKey(KeyTable::new(parameters, bound)),
            None => States::One(CachePadded::new(Mutex::new(single))),
        };
        Self { rule: Mutex::new(rule), first: parameters, bound, states }
    }

    fn under(&self, rule: Rule) -> Parameters<A> {
        self.first.under(rule).expect("the rule was checked")
    }

    /// `visit` also says whether the key is at its limit, which protects it from eviction.
    #[inline(always)]
    fn update<T>(
        &self,
        key: KeyId,
        now: Nanos,
        visit: impl FnOnce(&Parameters<A>, &mut A::State, Nanos) -> (T, bool),
    ) -> Option<T> {
        match &self.states {
            States::PerKey(table) => table.update_and_mark(key, now, visit),
            States::One(single) => {
                let single = &mut *single.lock();
                let now = single.advance(now);
                Some(visit(&single.parameters, &mut single.state, now).0)
            }
        }
    }
}

impl<A: Algorithm> Meter for OneRate<A> {
    fn decide(
        &self,
        share: &Share,
        query: &Query<'_>,
        decision: &mut Decision,
        rest: Rest<'_>,
    ) -> Stamp {
        let stamp = self.update(
            share.key,
            query.now,
            #[inline(always)]
            |parameters, state, now| parameters.decide((state, now), share, query, decision, rest),
        );
        or_too_many_keys(stamp, share, decision)
    }

    fn try_charge(
        &self,
        key: KeyId,
        cost: u32,
        now: Nanos,
        status: Option<&mut Option<QuotaStatus>>,
    ) -> Option<Stamp> {
        self.update(
            key,
            now,
            #[inline(always)]
            move |Parameters { algorithm, capacity }, state, now| {
                if cost > *capacity || algorithm.wait(state, now, 0, cost) > 0 {
                    return (None, false);
                }
                let stamp = algorithm.charge(state, now, cost, false);
                if let Some(status) = status {
                    *status = Some(QuotaStatus { quota: algorithm.quota(state, now), limit: 0 });
                }
                (Some(stamp), false)
            },
        )?
    }

    fn amend(&self, how: Amendment, share: &Share, now: Nanos, stamp: Stamp) -> Stamp {
        let amended = self.update(share.key, now, |parameters, state, now| {
            (parameters.amend(how, state, now, share.cost, stamp), false)
        });
        amended.unwrap_or(stamp)
    }

    fn quota(&self, share: &Share, now: Nanos) -> Quota {
        let known =
            self.update(share.key, now, |it, state, now| (it.algorithm.quota(state, now), false));
        known.unwrap_or_else(|| self.under(self.rule()).algorithm.quota(&A::State::default(), now))
    }

    fn check(&self, rule: Rule) -> Result<(), ConfigError> {
        self.first.under(rule).map(drop)
    }

    fn for_tier(&self, rule: Rule) -> Arc<dyn Meter> {
        Arc::new(Self::new(self.under(rule), rule, self.bound))
    }

    fn rule(&self) -> Rule {
        *self.rule.lock()
    }

    fn set_rule(&self, rule: Rule, now: Nanos) {
        if std::mem::replace(&mut *self.rule.lock(), rule) == rule {
            return;
        }
        let next = self.under(rule);
        let adopt = |previous: &Parameters<A>, next: &Parameters<A>, state: &mut A::State, now| {
            next.algorithm.adopt(&previous.algorithm, state, now);
        };
        match &self.states {
            States::PerKey(table) => table.revise(now, |_| next, adopt),
            States::One(single) => {
                let single = &mut *single.lock();
                let now = single.advance(now);
                adopt(&single.parameters, &next, &mut single.state, now);
                single.parameters = next;
            }
        }
    }

    fn keys(&self) -> Option<usize> {
        match &self.states {
            States::PerKey(table) => Some(table.len()),
            States::One(_) => None,
        }
    }

    fn sweep(&self, now: Nanos) {
        if let States::PerKey(table) = &self.states {
            table.sweep(now);
        }
    }
}
