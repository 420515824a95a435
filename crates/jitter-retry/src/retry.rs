//! Retry as a policy: it hears how each attempt ended, and says whether to make another.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use tokio::time::Instant;
use tower_weir_core::internal::{
    AtomicSpan, CallContext, Clock, LONGEST, Mutex, Registry, Reporter, nanos,
};
use tower_weir_core::{ConfigError, EventKind, GiveUp, KeyId, Reason, Rejection, RetryCause};

use crate::RetryConfig;
use crate::budget::Budget;
use crate::series::{Failure, Series, Situation};

/// A layer's settings, budgets and counts.
#[derive(Debug)]
pub(crate) struct Retry {
    pub(crate) config: ArcSwap<RetryConfig>,
    pub(crate) budgets: Registry<Budget>,
    pub(crate) clock: Clock,
    pub(crate) reporter: Reporter,
    pub(crate) retries: AtomicU64,
    pub(crate) gave_up: AtomicU64,
    deadline: AtomicSpan,
    /// One sequence for all clones, so that they never sleep in step, even under a seed.
    rng: Mutex<Xoshiro256PlusPlus>,
}

/// Where a call goes: the key of its budget, and its name in events.
#[derive(Clone, Copy)]
pub(crate) struct Upstream<'a> {
    pub(crate) key: KeyId,
    pub(crate) host: Option<&'a str>,
}

impl Retry {
    pub(crate) fn new(config: RetryConfig, reporter: Reporter) -> Result<Self, ConfigError> {
        config.validate()?;
        let seed = config.seed.unwrap_or_else(|| RandomState::new().hash_one(()));
        Ok(Self {
            budgets: Registry::new(config.max_keys),
            clock: Clock::start(),
            reporter,
            retries: AtomicU64::new(0),
            gave_up: AtomicU64::new(0),
            deadline: AtomicSpan::new(config.deadline.map(nanos)),
            rng: Mutex::new(Xoshiro256PlusPlus::seed_from_u64(seed)),
            config: ArcSwap::from_pointee(config),
        })
    }

    pub(crate) fn set_config(&self, config: RetryConfig) {
        // Any lock would do: it keeps the copy of the deadline true when changes race.
        let _turn = self.rng.lock();
        self.deadline.set(config.deadline.map(nanos));
        self.config.store(Arc::new(config));
    }

    /// The time that a call has, unless its request says otherwise.
    #[inline]
    pub(crate) fn time_allowed(&self) -> Option<Duration> {
        self.deadline.get().map(Duration::from_nanos)
    }

    /// Accounts for an attempt that needs no other.
    #[inline]
    pub(crate) fn finish(&self, upstream: Upstream<'_>, is_first: bool) {
        self.with_budget(upstream, is_first, Budget::note_answer);
    }

    /// Accounts for a failed attempt, and returns when to make the next, if there is to be one.
    ///
    /// `reclaim` takes back the request from that attempt, and is called only once the next is
    /// certain: a response that goes to the caller may need the rest of its upload.
    pub(crate) fn retry(
        &self,
        upstream: Upstream<'_>,
        series: &mut Series,
        (failure, cause): (&Failure, RetryCause<'_>),
        deadline: Option<Instant>,
        (can_resend, reclaim): (bool, impl FnOnce() -> bool),
    ) -> Option<Instant> {
        let (now, attempt) = (Instant::now(), series.failed.saturating_add(1));
        let time_left = deadline.map(|deadline| deadline.saturating_duration_since(now));
        let delay = self.with_budget(upstream, series.failed == 0, |budget| {
            let situation = Situation { budget, now: self.clock.at(now), time_left, can_resend };
            series.next(failure, situation, &self.config.load(), &mut *self.rng.lock())
        });
        let delay =
            delay.and_then(|delay| reclaim().then_some(delay).ok_or(GiveUp::BodyNotReplayable));
        let delay = delay.map_err(|why| self.give_up(upstream.host, attempt, why)).ok()?;
        self.retries.fetch_add(1, Relaxed);
        self.reporter.report(upstream.host, EventKind::Retried { attempt, cause, delay });
        Some(now + delay)
    }

    pub(crate) fn give_up(&self, host: Option<&str>, attempts: u32, why: GiveUp) {
        self.gave_up.fetch_add(1, Relaxed);
        self.reporter.report(host, EventKind::GaveUp { attempts, why });
    }

    /// The rejection of a call whose deadline has passed.
    pub(crate) fn expire(&self, host: Option<&str>, last_status: Option<u16>) -> Rejection {
        let rejection =
            self.reporter.rejection(Reason::DeadlineExceeded, None).with_last_status(last_status);
        self.reporter.report(host, EventKind::Refused(&rejection));
        rejection
    }

    /// Visits the budget at the end of an attempt. A call's first attempt earns.
    #[inline]
    fn with_budget<T>(
        &self,
        upstream: Upstream<'_>,
        is_first: bool,
        visit: impl FnOnce(&Budget) -> T,
    ) -> T {
        let create = || Budget::new(upstream.host.map(Arc::from));
        self.budgets.with(upstream.key, &self.clock, create, |budget| {
            if is_first {
                budget.earn();
            }
            visit(budget)
        })
    }
}

/// `context`, with its deadline brought forward to `allowed` from now.
#[inline]
pub(crate) fn within_time(mut context: CallContext, allowed: Option<Duration>) -> CallContext {
    if let Some(own) = allowed.map(|allowed| Instant::now() + allowed.min(LONGEST)) {
        context.deadline = Some(context.deadline.map_or(own, |outer| outer.min(own)));
    }
    context
}
