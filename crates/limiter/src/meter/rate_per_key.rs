//! A meter for `rate_by`: each key's state carries the rate that it was recorded under.
//!
//! A call at another rate restates the usage first, so a change of plan neither forgives nor invents
//! any. The limit's tiers share one table for the same reason, and differ only in their fallback.

use std::sync::Arc;

use arc_swap::ArcSwap;
use tower_weir_core::internal::{Bound, EvictionPolicy, KeyTable, Nanos};
use tower_weir_core::{ConfigError, Quota, Reason};

use super::interface::{Amendment, Meter, Parameters, Rest, or_too_many_keys};
use crate::algorithm::{Algorithm, Rule, Shape, Stamp};
use crate::plan::{Plan, Wanted};
use crate::query::{Decision, Query, Share};

pub(super) struct RatePerKey<A: Algorithm> {
    table: Arc<KeyTable<ByPlan<A>>>,
    policy: ByPlan<A>,
    /// For calls that the hook gives no rate.
    fallback: ArcSwap<Rule>,
    is_tier: bool,
}

#[derive(Clone, Copy)]
struct ByPlan<A>(Parameters<A>);

#[derive(Default)]
struct State<S> {
    plan: Option<Plan>,
    usage: S,
}

impl<A: Algorithm> ByPlan<A> {
    /// `None` if no limit can have this plan.
    #[inline]
    fn under(&self, plan: Plan) -> Option<Parameters<A>> {
        self.0.under(plan.rule(A::SHAPE)?).ok()
    }

    /// Moves `state` to `plan`, unless no limit can have it.
    #[inline]
    fn switch(&self, state: &mut State<A::State>, plan: Plan, now: Nanos) -> Option<Parameters<A>> {
        let next = self.under(plan)?;
        let previous = state.plan.replace(plan).filter(|previous| *previous != plan);
        if let Some(previous) = previous.and_then(|previous| self.under(previous)) {
            next.algorithm.adopt(&previous.algorithm, &mut state.usage, now);
        }
        Some(next)
    }
}

impl<A: Algorithm> EvictionPolicy for ByPlan<A> {
    type State = State<A::State>;

    const KEEPS_NEW_KEYS: bool = true;

    fn fresh(&self) -> Self::State {
        State::default()
    }

    fn weight(&self, state: &Self::State, now: Nanos) -> u64 {
        let parameters = state.plan.and_then(|plan| self.under(plan));
        parameters.map_or(0, |it| it.algorithm.weight(&state.usage, now))
    }
}

impl<A: Algorithm> RatePerKey<A> {
    pub(super) fn new(parameters: Parameters<A>, rule: Rule, bound: Bound) -> Self {
        let (policy, fallback) = (ByPlan(parameters), ArcSwap::from_pointee(rule));
        Self { table: Arc::new(KeyTable::new(policy, bound)), policy, fallback, is_tier: false }
    }

    #[inline]
    fn enter(
        &self,
        state: &mut State<A::State>,
        wanted: Wanted,
        now: Nanos,
    ) -> Option<Parameters<A>> {
        let plan = match (wanted, state.plan) {
            (Wanted::Own(plan), _) if A::SHAPE == Shape::Bucket => {
                plan.or_burst(|| self.rule().capacity)
            }
            (Wanted::Own(plan), _) => plan,
            (Wanted::Latest, Some(plan)) => plan,
            (Wanted::Latest | Wanted::Fallback, _) => Plan::of(self.rule()),
        };
        self.policy.switch(state, plan, now)
    }
}

impl<A: Algorithm> Meter for RatePerKey<A> {
    fn decide(
        &self,
        share: &Share,
        query: &Query<'_>,
        decision: &mut Decision,
        rest: Rest<'_>,
    ) -> Stamp {
        let stamp = self.table.update_and_mark(share.key, query.now, |_, state, now| {
            match self.enter(state, share.plan, now) {
                Some(parameters) => {
                    parameters.decide((&mut state.usage, now), share, query, decision, rest)
                }
                None => {
                    decision.note_unsatisfiable(share.limit, Reason::CostTooHigh);
                    (0, false)
                }
            }
        });
        or_too_many_keys(stamp, share, decision)
    }

    fn amend(&self, how: Amendment, share: &Share, now: Nanos, stamp: Stamp) -> Stamp {
        let amended = self.table.update(share.key, now, |_, state, now| {
            // A call that ends late must not undo a change of plan.
            let wanted = if state.plan.is_some() { Wanted::Latest } else { share.plan };
            Some(self.enter(state, wanted, now)?.amend(
                how,
                &mut state.usage,
                now,
                share.cost,
                stamp,
            ))
        });
        amended.flatten().unwrap_or(stamp)
    }

    fn quota(&self, share: &Share, now: Nanos) -> Quota {
        let quota = |_: &_, state: &mut State<A::State>, now| {
            let parameters = self.enter(state, Wanted::Latest, now).expect("the plan was checked");
            parameters.algorithm.quota(&state.usage, now)
        };
        let known = self.table.update(share.key, now, quota);
        known.unwrap_or_else(|| quota(&self.policy, &mut State::default(), now))
    }

    fn rule(&self) -> Rule {
        **self.fallback.load()
    }

    fn check(&self, rule: Rule) -> Result<(), ConfigError> {
        self.policy.0.under(rule).map(drop)
    }

    fn set_rule(&self, rule: Rule, now: Nanos) {
        let (previous, next) = (Plan::of(*self.fallback.swap(Arc::new(rule))), Plan::of(rule));
        if previous != next {
            // A key whose own plan equals the old fallback moves back at its next call.
            self.table.revise(now, ByPlan::clone, |policy, _, state, now| {
                if state.plan == Some(previous) {
                    policy.switch(state, next, now);
                }
            });
        }
    }

    fn for_tier(&self, rule: Rule) -> Arc<dyn Meter> {
        let (table, fallback) = (self.table.clone(), ArcSwap::from_pointee(rule));
        Arc::new(Self { table, policy: self.policy, fallback, is_tier: true })
    }

    fn keys(&self) -> Option<usize> {
        Some(if self.is_tier { 0 } else { self.table.len() })
    }

    fn sweep(&self, now: Nanos) {
        if !self.is_tier {
            self.table.sweep(now);
        }
    }
}
