//! One rule and the usage under it, with the algorithm's type erased so that limits can mix.

use tower_weir_core::sync::{Mutex, Padded};
use tower_weir_core::table::{Bound, EvictionPolicy, KeyTable};
use tower_weir_core::time::Nanos;
use tower_weir_core::{ConfigError, KeyId, Quota, Rate, Reason};

use crate::algorithm::{Algorithm, Rule, Shape, Stamp};
use crate::tally::{Ask, Tally};

/// One call's share of an [`Ask`] at one limit.
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub(crate) limit: usize,
    pub(crate) key: KeyId,
    pub(crate) cost: u32,
    pub(crate) ahead: u64,
}

/// Asks the limits after this one.
pub(crate) type Rest<'a> = Option<&'a mut dyn FnMut(&mut Tally)>;

/// A wait whose reason only [`Meter::decide`] can give.
pub(crate) const HOPELESS: Nanos = Nanos::MAX;

/// A change to a key's usage that needs no decision.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Amendment {
    Force,
    Refund,
    Reset,
}

pub(crate) trait Meter: Send + Sync {
    /// Notes this limit's wait, runs `rest`, and charges if the ask takes and all have room.
    ///
    /// The key stays locked throughout, which makes several limits all or nothing. Limits are
    /// always asked in one order, so the locks cannot deadlock.
    fn decide(&self, share: &Share, ask: &Ask<'_>, tally: &mut Tally, rest: Rest<'_>) -> Stamp;

    /// The usual case of [`decide`](Self::decide): a newcomer to the only limit, with nobody ahead.
    ///
    /// Returns the wait and the stamp, in registers. The wait is [`HOPELESS`] where none would help.
    fn take(&self, key: KeyId, cost: u32, now: Nanos, quota: Option<&mut Quota>) -> (Nanos, Stamp);

    fn amend(&self, how: Amendment, key: KeyId, now: Nanos, cost: u32, stamp: Stamp) -> Stamp;

    fn quota(&self, key: KeyId, now: Nanos) -> Quota;

    fn rule(&self) -> Rule;

    /// `rule` must come from this meter's [`Recipe::rule`]. Callers take turns.
    fn set_rule(&self, rule: Rule, now: Nanos);

    /// The keys held, or `None` if the meter has no keys.
    fn keys(&self) -> Option<usize>;

    fn sweep(&self, now: Nanos);
}

/// Makes rules and meters for one algorithm.
#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    shape: Shape,
    check: fn(Rule) -> Result<(), ConfigError>,
    make: fn(Rule, Option<Bound>) -> Box<dyn Meter>,
}

impl Recipe {
    /// The recipe for `A`.
    pub const fn of<A: Algorithm>() -> Self {
        Self {
            shape: A::SHAPE,
            check: |rule| A::new(rule.rate, rule.capacity).map(drop),
            make: |rule, bound| Box::new(Usage::<A>::new(rule, bound)),
        }
    }

    /// Validates a limit's settings.
    pub(crate) fn rule(&self, rate: Rate, burst: Option<u32>) -> Result<Rule, ConfigError> {
        rate.validate()?;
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

/// A rule in the algorithm's own terms.
#[derive(Clone, Copy)]
struct Terms<A> {
    algorithm: A,
    capacity: u32,
}

impl<A: Algorithm> Terms<A> {
    fn of(rule: Rule) -> Self {
        let algorithm = A::new(rule.rate, rule.capacity).expect("the recipe checked the rule");
        Self { algorithm, capacity: rule.capacity }
    }
}

impl<A: Algorithm> EvictionPolicy for Terms<A> {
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
    One(Padded<Mutex<Single<A>>>),
    PerKey(KeyTable<Terms<A>>),
}

/// What is written comes first, beside the lock.
#[repr(C)]
struct Single<A: Algorithm> {
    latest: Nanos,
    state: A::State,
    terms: Terms<A>,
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
        let terms = Terms::of(rule);
        let states = match bound {
            Some(bound) => States::PerKey(KeyTable::new(terms, bound)),
            None => {
                States::One(Padded(Mutex::new(Single { latest: 0, state: terms.fresh(), terms })))
            }
        };
        Self { rule: Mutex::new(rule), states }
    }

    #[inline(always)]
    fn update<T>(
        &self,
        key: KeyId,
        now: Nanos,
        visit: impl FnOnce(&Terms<A>, &mut A::State, Nanos) -> T,
    ) -> Option<T> {
        match &self.states {
            States::PerKey(table) => table.update(key, now, visit),
            States::One(single) => {
                let single = &mut *single.0.lock();
                let now = single.advance(now);
                Some(visit(&single.terms, &mut single.state, now))
            }
        }
    }
}

impl<A: Algorithm> Meter for Usage<A> {
    fn decide(&self, share: &Share, ask: &Ask<'_>, tally: &mut Tally, rest: Rest<'_>) -> Stamp {
        let &Share { limit, key, cost, ahead } = share;
        let decided = self.update(key, ask.now, |Terms { algorithm, capacity }, state, now| {
            if cost > *capacity {
                tally.note_hopeless(limit, Reason::CostTooHigh);
            } else {
                tally.note_wait(limit, algorithm.wait(state, now, ahead, cost));
            }
            if let Some(rest) = rest {
                rest(tally);
            }
            let takes = ask.take && tally.passes();
            let stamp = if takes { algorithm.charge(state, now, cost, ask.from_line) } else { 0 };
            if ask.want_quota {
                tally.note_quota(limit, || algorithm.quota(state, now));
            }
            stamp
        });
        decided.unwrap_or_else(|| {
            tally.note_hopeless(limit, Reason::TooManyKeys);
            0
        })
    }

    fn take(&self, key: KeyId, cost: u32, now: Nanos, quota: Option<&mut Quota>) -> (Nanos, Stamp) {
        let taken = self.update(
            key,
            now,
            #[inline(always)]
            move |Terms { algorithm, capacity }, state, now| {
                if cost > *capacity {
                    return (HOPELESS, 0);
                }
                let wait = algorithm.wait(state, now, 0, cost);
                let stamp = if wait == 0 { algorithm.charge(state, now, cost, false) } else { 0 };
                if let Some(quota) = quota {
                    *quota = algorithm.quota(state, now);
                }
                (wait, stamp)
            },
        );
        taken.unwrap_or((HOPELESS, 0))
    }

    fn amend(&self, how: Amendment, key: KeyId, now: Nanos, cost: u32, stamp: Stamp) -> Stamp {
        let amended = self.update(key, now, |terms, state, now| {
            match how {
                Amendment::Force => return terms.algorithm.charge(state, now, cost, false),
                Amendment::Refund => terms.algorithm.refund(state, now, cost, stamp),
                Amendment::Reset => *state = terms.fresh(),
            }
            stamp
        });
        amended.unwrap_or(stamp)
    }

    fn quota(&self, key: KeyId, now: Nanos) -> Quota {
        let known = self.update(key, now, |terms, state, now| terms.algorithm.quota(state, now));
        known.unwrap_or_else(|| {
            let terms = Terms::<A>::of(self.rule());
            terms.algorithm.quota(&terms.fresh(), now)
        })
    }

    fn rule(&self) -> Rule {
        *self.rule.lock()
    }

    fn set_rule(&self, rule: Rule, now: Nanos) {
        if std::mem::replace(&mut *self.rule.lock(), rule) == rule {
            return;
        }
        let next = Terms::<A>::of(rule);
        let adopt = |previous: &Terms<A>, next: &Terms<A>, state: &mut A::State, now| {
            next.algorithm.adopt(&previous.algorithm, state, now);
        };
        match &self.states {
            States::PerKey(table) => table.revise(now, |_| next, adopt),
            States::One(single) => {
                let single = &mut *single.0.lock();
                let now = single.advance(now);
                adopt(&single.terms, &next, &mut single.state, now);
                single.terms = next;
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
