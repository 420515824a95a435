//! One rule and the usage under it, with the algorithm's type erased so that limits can mix.

use tower_weir_core::internal::{
    Bound, CachePadded, EvictionPolicy, KeyTable, Mutex, Nanos, check_rate,
};
use tower_weir_core::{ConfigError, KeyId, Quota, Rate, Reason};

use crate::algorithm::{Algorithm, Rule, Shape, Stamp};
use crate::query::{Decision, Query, Share};

/// Asks the limits after this one.
pub(crate) type Rest<'a> = Option<&'a mut dyn FnMut(&mut Decision)>;

/// A change to a key's usage that needs no decision.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Amendment {
    Force,
    Refund,
    Reset,
}

pub(crate) trait Meter: Send + Sync {
    /// Notes this limit's wait, runs `rest`, and charges if the query takes and all have room.
    ///
    /// The key stays locked throughout, which makes several limits all or nothing. Limits are
    /// always asked in one order, so the locks cannot deadlock.
    fn decide(
        &self,
        share: &Share,
        query: &Query<'_>,
        decision: &mut Decision,
        rest: Rest<'_>,
    ) -> Stamp;

    fn amend(&self, how: Amendment, key: KeyId, now: Nanos, cost: u32, stamp: Stamp) -> Stamp;

    fn quota(&self, key: KeyId, now: Nanos) -> Quota;

    fn rule(&self) -> Rule;

    /// `rule` must come from this meter's [`Factory::rule`]. Callers take turns.
    fn set_rule(&self, rule: Rule, now: Nanos);

    /// The keys held, or `None` if the meter has no keys.
    fn keys(&self) -> Option<usize>;

    fn sweep(&self, now: Nanos);
}

/// Makes rules and meters for one algorithm.
#[derive(Clone, Copy, Debug)]
pub struct Factory {
    shape: Shape,
    check: fn(Rule) -> Result<(), ConfigError>,
    make: fn(Rule, Option<Bound>) -> Box<dyn Meter>,
}

impl Factory {
    /// The factory for `A`.
    pub const fn of<A: Algorithm>() -> Self {
        Self {
            shape: A::SHAPE,
            check: |rule| A::new(rule.rate, rule.capacity).map(drop),
            make: |rule, bound| Box::new(Usage::<A>::new(rule, bound)),
        }
    }

    /// Validates a limit's settings.
    pub(crate) fn rule(&self, rate: Rate, burst: Option<u32>) -> Result<Rule, ConfigError> {
        check_rate(rate)?;
        let capacity = match (self.shape, burst) {
            (Shape::Bucket, Some(burst @ 1..)) => burst,
            (Shape::Bucket, Some(0)) => return Err(ConfigError::new("burst", 0, "at least 1")),
            (Shape::Bucket, None) => {
                let allowed = "given for a token bucket, as a count of at least 1";
                return Err(ConfigError::new("burst", format_args!("missing"), allowed));
            }
            (_, None) => rate.count(),
            (_, Some(burst)) => {
                let allowed = "left out: only `BurstBucketLayer` has a burst";
                return Err(ConfigError::new("burst", burst, allowed));
            }
        };
        let rule = Rule { shape: self.shape, rate, capacity };
        (self.check)(rule).map(|()| rule)
    }

    /// A meter with a table of keys within `bound`, or else with a single state.
    pub(crate) fn meter(&self, rule: Rule, bound: Option<Bound>) -> Box<dyn Meter> {
        (self.make)(rule, bound)
    }
}

/// A rule, as the algorithm holds it.
#[derive(Clone, Copy)]
struct Parameters<A> {
    algorithm: A,
    capacity: u32,
}

impl<A: Algorithm> Parameters<A> {
    fn of(rule: Rule) -> Self {
        let algorithm = A::new(rule.rate, rule.capacity).expect("the factory checked the rule");
        Self { algorithm, capacity: rule.capacity }
    }
}

impl<A: Algorithm> EvictionPolicy for Parameters<A> {
    type State = A::State;

    fn fresh(&self) -> A::State {
        A::State::default()
    }

    fn weight(&self, state: &A::State, now: Nanos) -> u64 {
        self.algorithm.weight(state, now)
    }
}

struct Usage<A: Algorithm> {
    rule: Mutex<Rule>,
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

impl<A: Algorithm> Usage<A> {
    fn new(rule: Rule, bound: Option<Bound>) -> Self {
        let parameters = Parameters::of(rule);
        let states = match bound {
            Some(bound) => States::PerKey(KeyTable::new(parameters, bound)),
            None => States::One(CachePadded::new(Mutex::new(Single {
                latest: 0,
                state: parameters.fresh(),
                parameters,
            }))),
        };
        Self { rule: Mutex::new(rule), states }
    }

    #[inline(always)]
    fn update<T>(
        &self,
        key: KeyId,
        now: Nanos,
        visit: impl FnOnce(&Parameters<A>, &mut A::State, Nanos) -> T,
    ) -> Option<T> {
        match &self.states {
            States::PerKey(table) => table.update(key, now, visit),
            States::One(single) => {
                let single = &mut *single.lock();
                let now = single.advance(now);
                Some(visit(&single.parameters, &mut single.state, now))
            }
        }
    }
}

impl<A: Algorithm> Meter for Usage<A> {
    fn decide(
        &self,
        share: &Share,
        query: &Query<'_>,
        decision: &mut Decision,
        rest: Rest<'_>,
    ) -> Stamp {
        let &Share { limit, key, cost, ahead } = share;
        let stamp =
            self.update(key, query.now, |Parameters { algorithm, capacity }, state, now| {
                if cost > *capacity {
                    decision.note_unsatisfiable(limit, Reason::CostTooHigh);
                } else {
                    decision.note_wait(limit, algorithm.wait(state, now, ahead, cost));
                }
                if let Some(rest) = rest {
                    rest(decision);
                }
                let takes = query.take && decision.passes();
                let stamp =
                    if takes { algorithm.charge(state, now, cost, query.queued) } else { 0 };
                if query.want_quota {
                    decision.note_quota(limit, || algorithm.quota(state, now));
                }
                stamp
            });
        stamp.unwrap_or_else(|| {
            decision.note_unsatisfiable(limit, Reason::TooManyKeys);
            0
        })
    }

    fn amend(&self, how: Amendment, key: KeyId, now: Nanos, cost: u32, stamp: Stamp) -> Stamp {
        let amended = self.update(key, now, |parameters, state, now| {
            match how {
                Amendment::Force => return parameters.algorithm.charge(state, now, cost, false),
                Amendment::Refund => parameters.algorithm.refund(state, now, cost, stamp),
                Amendment::Reset => *state = parameters.fresh(),
            }
            stamp
        });
        amended.unwrap_or(stamp)
    }

    fn quota(&self, key: KeyId, now: Nanos) -> Quota {
        let known =
            self.update(key, now, |parameters, state, now| parameters.algorithm.quota(state, now));
        known.unwrap_or_else(|| {
            let parameters = Parameters::<A>::of(self.rule());
            parameters.algorithm.quota(&parameters.fresh(), now)
        })
    }

    fn rule(&self) -> Rule {
        *self.rule.lock()
    }

    fn set_rule(&self, rule: Rule, now: Nanos) {
        if std::mem::replace(&mut *self.rule.lock(), rule) == rule {
            return;
        }
        let next = Parameters::<A>::of(rule);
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
