//! Retry as a policy: it hears how each attempt ended, and says whether to make another.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use arc_swap::ArcSwap;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::time::Instant;
use tower_weir_core::internal::{
    AtomicSpan, CallContext, Clock, LONGEST, Mutex, Registry, Reporter, ensure_span, nanos,
};
use tower_weir_core::{ConfigError, EventKind, GiveUp, KeyId, Reason, Rejection, RetryCause};

use crate::RetryConfig;
use crate::budget::Budget;
use crate::series::{Failure, Series, Situation};

/// Calls that wait out a rejection come back at random within this long after its wait.
const SPREAD: Duration = Duration::from_secs(1);

/// A rejection's wait is an estimate: a limiter's pace may recover, or the calls ahead may leave.
const ASK_AGAIN_WITHIN: Duration = Duration::from_secs(30);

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
    wait_up_to: Option<Duration>,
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
    pub(crate) fn new(
        config: RetryConfig,
        wait_up_to: Option<Duration>,
        reporter: Reporter,
    ) -> Result<Self, ConfigError> {
        config.validate()?;
        wait_up_to.map_or(Ok(()), |longest| ensure_span("wait_up_to", longest))?;
        let seed = config.seed.unwrap_or_else(|| RandomState::new().hash_one(()));
        Ok(Self {
            budgets: Registry::new(config.max_keys),
            clock: Clock::start(),
            reporter,
            retries: AtomicU64::new(0),
            gave_up: AtomicU64::new(0),
            deadline: AtomicSpan::new(config.deadline.map(nanos)),
            wait_up_to,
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

    /// `context` for a call that begins now and may take `allowed`.
    #[inline]
    pub(crate) fn begin(&self, mut context: CallContext, allowed: Option<Duration>) -> CallContext {
        if let Some(own) = allowed.map(|allowed| Instant::now() + allowed.min(LONGEST)) {
            context.deadline = Some(context.deadline.map_or(own, |outer| outer.min(own)));
        }
        if let Some(longest) = self.wait_up_to {
            context.wait_until = Some(Instant::now() + longest);
        }
        context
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
        context: CallContext,
        (can_resend, reclaim): (bool, impl FnOnce() -> bool),
    ) -> Option<Instant> {
        let (now, attempt) = (Instant::now(), series.failed.saturating_add(1));
        let [time_left, wait_left] = [context.deadline, context.wait_until]
            .map(|end| end.map(|end| end.saturating_duration_since(now)));
        let delay = self.with_budget(upstream, series.failed == 0, |budget| {
            let situation =
                Situation { budget, now: self.clock.at(now), time_left, wait_left, can_resend };
            series.next(failure, situation, &self.config.load(), &mut *self.rng.lock())
        });
        let delay =
            delay.and_then(|delay| reclaim().then_some(delay).ok_or(GiveUp::BodyNotReplayable));
        let delay = delay.map_err(|why| self.give_up(upstream.host, attempt, why)).ok()?;
        self.retries.fetch_add(1, Relaxed);
        self.reporter.report(upstream.host, EventKind::Retried { attempt, cause, delay });
        Some(now + delay)
    }

    /// When to try again after a layer beneath has rejected a call that would rather wait.
    pub(crate) fn wait_out(&self, rejection: &Rejection, context: CallContext) -> Option<Instant> {
        use Reason::{CircuitOpen, LineFull, OverLimit, TooManyInFlight};

        let end = context.wait_until.map(|end| context.deadline.map_or(end, |it| it.min(end)))?;
        let passes =
            matches!(rejection.reason(), CircuitOpen | LineFull | OverLimit | TooManyInFlight);
        let wait = rejection.retry_after().unwrap_or_default().min(ASK_AGAIN_WITHIN);
        let retry_at = Instant::now() + wait + self.rng.lock().random_range(Duration::ZERO..SPREAD);
        (passes && rejection.last_status().is_none() && retry_at < end).then_some(retry_at)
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
