//! One call, from its admission to its outcome.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker, ready};
use std::{mem, thread};

use tower_weir_core::internal::{
    Attempted, CallId, LocalArc, NEVER, Nanos, Stage, is_retry_timeout, queued_until, report_stage,
    watch_stage,
};
use tower_weir_core::{EventKind, Outcome, OutcomeKind, Reason, Rejection};

use crate::Verdict;
use crate::blocked::Blocked;
use crate::circuit::Circuit;
use crate::hangs::WakeFlag;
use crate::hold::Hold;
use crate::machine::{Generation, State};

const NOT_ADMITTED: Generation = Generation::MAX;

/// Leave to make one call, from [`BreakerHandle::try_acquire`](crate::BreakerHandle::try_acquire).
///
/// Dropping it unfinished gives back its probe slot. That counts as a failure only after
/// `hung_after`.
#[derive(Debug)]
#[must_use = "call `finish` with the call's outcome"]
pub struct BreakerPermit {
    circuit: LocalArc<Circuit>,
    /// [`NOT_ADMITTED`] while it owes the circuit no outcome.
    admitted: Generation,
    /// Since when the backend has had the call, or [`NEVER`] while that is not being timed.
    started: Nanos,
    pub(crate) id: Option<CallId>,
    rare: Option<Box<Rare>>,
}

/// What only a call needs that is queued or slow, or whose backend may be hanging.
#[derive(Debug, Default)]
struct Rare {
    /// What the limiters beneath said at the last poll.
    stage: Stage,
    was_delayed: bool,
    /// When its wait in a limiter's queue must end.
    leave_by: Nanos,
    hold: Option<Hold>,
    slow: bool,
    /// Whether it was polled, and had no answer, after it had begun to hang.
    is_overdue: bool,
    flag: Option<Arc<WakeFlag>>,
}

impl BreakerPermit {
    /// Tells the breaker how the call ended.
    pub fn finish(mut self, outcome: Outcome) {
        self.conclude(outcome);
    }

    /// A permit that is not admitted yet.
    #[inline]
    pub(crate) fn new(circuit: LocalArc<Circuit>) -> Self {
        Self { circuit, admitted: NOT_ADMITTED, started: NEVER, id: None, rare: None }
    }

    #[inline]
    fn stage(&self) -> Stage {
        self.rare.as_ref().map_or(Stage::Unknown, |rare| rare.stage)
    }

    /// Admits the call, unless it holds an admission that is still good.
    #[inline]
    pub(crate) fn admit(&mut self) -> Result<(), Blocked> {
        let state = self.circuit.fast_path.state();
        if let Some(State::Closed(generation)) = state {
            self.admitted = generation;
            return Ok(());
        }
        match state.and_then(|state| Blocked::of(state, || self.circuit.common.clock.now())) {
            Some(blocked) => {
                self.admitted = NOT_ADMITTED;
                Err(blocked)
            }
            None => self.admit_by_machine(),
        }
    }

    #[cold]
    fn admit_by_machine(&mut self) -> Result<(), Blocked> {
        let Self { circuit, admitted, .. } = self;
        circuit.update(|machine, params| {
            if *admitted == machine.generation() {
                return Ok(());
            }
            let blocked = Blocked::of(machine.state(params), || machine.now());
            *admitted = machine.admit(params).unwrap_or(NOT_ADMITTED);
            blocked.map_or(Ok(()), Err)
        })
    }

    /// [`admit`](Self::admit), or else reports a rejection. If the layer only observes, the call
    /// goes on uncounted, so that the circuit behaves just as it would when enforcing.
    #[inline]
    pub(crate) fn acquire(&mut self) -> Result<(), Rejection> {
        let Err(blocked) = self.admit() else { return Ok(()) };
        self.circuit.common.reject(
            Reason::CircuitOpen,
            blocked.wait(),
            self.circuit.host.as_deref(),
        )
    }

    /// Rejects a call that cannot be made, even if the layer only observes. It may come again at once.
    pub(crate) fn reject_anyway(&self) -> Rejection {
        let reporter = &self.circuit.common.reporter;
        let rejection = reporter.rejection(Reason::CircuitOpen, Some(0));
        reporter.report(self.circuit.host.as_deref(), EventKind::Refused(&rejection));
        rejection
    }

    /// Holds back a call that is still in a limiter's queue, if the circuit has opened since it
    /// joined. It fails if the call cannot wait for the circuit to close.
    #[inline]
    pub(crate) fn poll_renew(&mut self, cx: &Context<'_>) -> Poll<Result<(), Rejection>> {
        if self.stage() == Stage::Queued { self.poll_hold(cx) } else { Poll::Ready(Ok(())) }
    }

    #[cold]
    fn poll_hold(&mut self, cx: &Context<'_>) -> Poll<Result<(), Rejection>> {
        let (circuit, rare) = (self.circuit.clone(), self.rare.get_or_insert_default());
        let (mut hold, leave_by) = (rare.hold.take(), rare.leave_by);
        let is_held = hold.is_some() && !self.is_admitted();
        let is_blocked = is_held || (self.is_admitted() && self.admit().is_err());
        if is_blocked && hold.is_none() && !circuit.common.settings().params.observe_only {
            hold = Hold::new(&circuit, leave_by);
        }
        let must_wait = |hold: &Hold| hold.poll(cx, &circuit, || self.admit()).is_pending();
        let is_pending = is_blocked && hold.as_ref().is_some_and(must_wait);
        // A probe keeps its place, in case the circuit opens again before it has left.
        let is_closed = matches!(circuit.fast_path.state(), Some(State::Closed(_)));
        self.rare.get_or_insert_default().hold = hold.filter(|_| is_pending || !is_closed);
        if is_pending {
            report_stage(Stage::Queued, self.id);
            return Poll::Pending;
        }
        Poll::Ready(if is_blocked { self.acquire() } else { Ok(()) })
    }

    /// Polls the call, and times it except while a limiter holds it back.
    #[inline(always)]
    pub(crate) fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        poll: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        // A poll can itself take long, but only the slow-call rule makes that worth a clock reading.
        if self.circuit.common.slow_after.get().is_some() {
            self.start_timer();
        }
        let flagged = self.flagged_waker(cx);
        let cx = &mut Context::from_waker(flagged.as_ref().unwrap_or(cx.waker()));
        let (polled, stage) = watch_stage(self.id, || poll(cx));
        if stage != self.stage() || stage >= Stage::Delayed {
            self.note_stage(stage);
        }
        if stage < Stage::Delayed && polled.is_pending() {
            let now = self.circuit.common.clock.now();
            if self.started == NEVER {
                self.started = now;
            } else if self.has_hung(now) {
                self.rare.get_or_insert_default().is_overdue = true;
            }
        }
        polled
    }

    #[cold]
    fn note_stage(&mut self, stage: Stage) {
        let rare = self.rare.get_or_insert_default();
        rare.stage = stage;
        rare.hold.take_if(|_| stage != Stage::Queued);
        if stage >= Stage::Delayed {
            (rare.was_delayed, rare.is_overdue, self.started) = (true, false, NEVER);
            rare.leave_by = queued_until().map_or(NEVER, |at| self.circuit.common.clock.at(at));
        }
    }

    #[inline]
    fn flagged_waker(&mut self, cx: &Context<'_>) -> Option<Waker> {
        let has_flag = self.rare.as_ref().is_some_and(|rare| rare.flag.is_some());
        (has_flag || self.circuit.hangs.is_in_doubt())
            .then(|| self.rare.get_or_insert_default().flag.get_or_insert_default().arm(cx.waker()))
    }

    /// Finishes a call whose result is not for a classifier to judge, and says whether it did.
    #[inline(always)]
    pub(crate) fn excuse(
        &mut self,
        rejection: Option<&Rejection>,
        timed_out: impl FnOnce() -> bool,
    ) -> bool {
        let is_timeout = |it: &Rejection| is_retry_timeout(it) && it.last_status() < Some(500);
        match rejection {
            Some(rejection) if !is_timeout(rejection) => {
                self.record(Outcome::from(rejection).into())
            }
            _ if self.stage() >= Stage::Delayed => self.record(Verdict::Ignore),
            // The timeout lies above the queue, which used up some of it and perhaps nearly all.
            _ if self.rare.as_ref().is_some_and(|rare| rare.was_delayed)
                && self.stage() != Stage::FailedAfterQueue
                && (rejection.is_some() || timed_out()) =>
            {
                self.cut_short()
            }
            Some(_) => self.record(Verdict::Failure),
            None => return false,
        }
        true
    }

    /// Admits one attempt at a function, runs it, and records its outcome.
    pub(crate) async fn run<T, E>(
        mut self,
        attempt: impl Future<Output = Attempted<T, E>>,
    ) -> Attempted<T, E> {
        if let Err(rejection) = self.acquire() {
            return rejection.into();
        }
        let mut attempt = pin!(attempt);
        let attempted = poll_fn(|cx| match ready!(self.poll_renew(cx)) {
            Ok(()) => self.poll(cx, |cx| attempt.as_mut().poll(cx)),
            Err(rejection) => Poll::Ready(rejection.into()),
        });
        let attempted = attempted.await;
        self.finish(attempted.outcome);
        attempted
    }

    /// Moves the admission, if there still is one, to a new owner.
    #[cfg(feature = "http")]
    pub(crate) fn hand_over(&mut self) -> Option<Self> {
        self.is_admitted().then(|| Self {
            circuit: self.circuit.clone(),
            admitted: mem::replace(&mut self.admitted, NOT_ADMITTED),
            rare: self.rare.take(),
            ..*self
        })
    }

    #[cfg(feature = "http")]
    pub(crate) fn circuit(&self) -> &Circuit {
        &self.circuit
    }

    #[inline]
    fn is_admitted(&self) -> bool {
        self.admitted != NOT_ADMITTED
    }

    pub(crate) fn start_timer(&mut self) {
        if self.started == NEVER {
            self.started = self.circuit.common.clock.now();
        }
    }

    /// Stops the timer, as the backend has answered. Returns the time.
    #[inline]
    pub(crate) fn stop_timer(&mut self) -> Nanos {
        let now = self.circuit.common.clock.now();
        if self.started != NEVER {
            let started = mem::replace(&mut self.started, NEVER);
            if self.circuit.common.slow_after.get().is_some_and(|it| now >= started + it) {
                self.rare.get_or_insert_default().slow = true;
            }
        }
        now
    }

    /// [`record`](Self::record), for an outcome.
    #[inline(always)]
    pub(crate) fn conclude(&mut self, outcome: Outcome) {
        self.record_as(outcome.into(), outcome.kind == OutcomeKind::Permanent);
    }

    /// Gives the verdict. Only the first one counts.
    #[inline(always)]
    pub(crate) fn record(&mut self, verdict: Verdict) {
        self.record_as(verdict, false);
    }

    #[inline(always)]
    fn record_as(&mut self, verdict: Verdict, is_permanent: bool) {
        if !self.is_admitted() {
            return;
        }
        let started = self.started;
        let (now, admitted) = (self.stop_timer(), mem::replace(&mut self.admitted, NOT_ADMITTED));
        let (circuit, slow) = (&self.circuit, self.rare.as_ref().is_some_and(|rare| rare.slow));
        let is_done = match verdict {
            Verdict::Success => {
                circuit.hangs.note_success(now.saturating_sub(started), now);
                !slow && circuit.fast_path.count_success(admitted, now)
            }
            // Outside half-open there is no slot to give back.
            Verdict::Ignore => circuit.fast_path.state().is_some(),
            Verdict::Failure => {
                circuit.is_permanent.store(is_permanent, Relaxed);
                false
            }
        };
        if !is_done {
            circuit.update(|machine, params| machine.record(admitted, verdict, slow, params));
        }
    }

    /// Ends a call that was cut short: a failure only if the backend had it for long enough.
    fn cut_short(&mut self) {
        let hung = self.has_hung(self.circuit.common.clock.now());
        self.record(if hung { Verdict::Failure } else { Verdict::Ignore });
    }

    /// Whether the backend has had the call for long enough to be hanging.
    fn has_hung(&self, now: Nanos) -> bool {
        let (common, hangs) = (&self.circuit.common, &self.circuit.hangs);
        let limit = hangs.limit(&common.settings().params, common.timeout.get(), now);
        now >= self.started.saturating_add(limit)
    }

    #[cold]
    fn abandon(&mut self) {
        let common = &self.circuit.common;
        let params = common.settings().params;
        if thread::panicking() || !params.leaving_counts || !self.has_hung(common.clock.now()) {
            return self.record(Verdict::Ignore);
        }
        // A timeout polls a call just before it drops it. Otherwise an answer may have been waiting.
        let hung = match self.rare.as_deref() {
            Some(Rare { is_overdue: true, .. }) => true,
            Some(Rare { flag: Some(flag), .. }) => !flag.was_woken(),
            _ => {
                self.circuit.hangs.doubt();
                !params.hung_after_adapts
            }
        };
        self.record(if hung { Verdict::Failure } else { Verdict::Ignore });
    }
}

impl Drop for BreakerPermit {
    #[inline]
    fn drop(&mut self) {
        if self.is_admitted() {
            self.abandon();
        }
    }
}
