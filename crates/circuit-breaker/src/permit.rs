//! One call, from its admission to its outcome.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::{mem, thread};

use tower_weir_core::internal::{
    Attempted, CallId, LocalArc, NEVER, Nanos, Stage, is_retry_timeout, watch_stage,
};
use tower_weir_core::{EventKind, Outcome, Reason, Rejection};

use crate::Verdict;
use crate::blocked::Blocked;
use crate::circuit::Circuit;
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
    /// What the limiters beneath said at the last poll.
    stage: Stage,
    was_delayed: bool,
    slow: bool,
}

impl BreakerPermit {
    /// Tells the breaker how the call ended.
    pub fn finish(mut self, outcome: Outcome) {
        self.record(outcome.into());
    }

    /// A permit that is not admitted yet.
    #[inline]
    pub(crate) fn new(circuit: LocalArc<Circuit>) -> Self {
        let (admitted, started, stage) = (NOT_ADMITTED, NEVER, Stage::Unknown);
        Self { circuit, admitted, started, id: None, stage, was_delayed: false, slow: false }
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

    /// Fails if the call is still in a limiter's queue and the circuit has opened since it joined.
    /// It must then not reach the backend.
    #[inline]
    pub(crate) fn renew(&mut self) -> Result<(), Rejection> {
        if self.stage == Stage::Queued && self.is_admitted() { self.acquire() } else { Ok(()) }
    }

    /// Polls the call, and times it except while a limiter holds it back.
    #[inline(always)]
    pub(crate) fn poll<T>(&mut self, poll: impl FnOnce() -> Poll<T>) -> Poll<T> {
        // A poll can itself take long, but only the slow-call rule makes that worth a clock reading.
        if self.circuit.common.slow_after.get().is_some() {
            self.start_timer();
        }
        let polled;
        (polled, self.stage) = watch_stage(self.id, poll);
        if self.stage >= Stage::Delayed {
            (self.was_delayed, self.started) = (true, NEVER);
        } else if polled.is_pending() {
            self.start_timer();
        }
        polled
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
            _ if self.stage >= Stage::Delayed => self.record(Verdict::Ignore),
            // The timeout lies above the queue, which used up some of it and perhaps nearly all.
            _ if self.was_delayed
                && self.stage != Stage::FailedAfterQueue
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
        let attempted = poll_fn(|cx| match self.renew() {
            Ok(()) => self.poll(|| attempt.as_mut().poll(cx)),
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
            self.slow = self.circuit.common.slow_after.get().is_some_and(|it| now >= started + it);
        }
        now
    }

    /// Gives the verdict. Only the first one counts.
    #[inline(always)]
    pub(crate) fn record(&mut self, verdict: Verdict) {
        if !self.is_admitted() {
            return;
        }
        let (now, admitted) = (self.stop_timer(), mem::replace(&mut self.admitted, NOT_ADMITTED));
        let (circuit, slow) = (&self.circuit, self.slow);
        let is_done = match verdict {
            Verdict::Success => !slow && circuit.fast_path.count_success(admitted, now),
            // Outside half-open there is no slot to give back.
            Verdict::Ignore => circuit.fast_path.state().is_some(),
            Verdict::Failure => false,
        };
        if !is_done {
            circuit.update(|machine, params| machine.record(admitted, verdict, slow, params));
        }
    }

    /// Ends a call that was cut short: a failure only if the backend had it for long enough.
    fn cut_short(&mut self) {
        let common = &self.circuit.common;
        let hung =
            common.clock.now() >= self.started.saturating_add(common.settings().params.hung_after);
        self.record(if hung { Verdict::Failure } else { Verdict::Ignore });
    }

    #[cold]
    fn abandon(&mut self) {
        if !thread::panicking() && self.circuit.common.settings().params.leaving_counts {
            self.cut_short();
        } else {
            self.record(Verdict::Ignore);
        }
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
