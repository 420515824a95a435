//! One admitted call, from its admission to its verdict.

use std::thread;

use tower_weir_core::striped::Lease;
use tower_weir_core::time::Nanos;

use crate::Verdict;
use crate::circuit::Circuit;
use crate::machine::{Generation, Outlook};
use crate::shut::Shut;

/// Stands for "none" in the two fields below, which keeps futures small.
const NONE: u64 = u64::MAX;

/// Where a call stands with the limiters beneath the breaker.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Line {
    NeverJoined,
    Waiting,
    Left,
}

/// Whatever becomes of it, dropping it gives back its probe slot.
#[derive(Debug)]
pub struct Call {
    circuit: Lease<Circuit>,
    /// [`NONE`] while it owes the circuit no verdict.
    admitted: Generation,
    /// Since when the backend has had it. [`NONE`] while the timer is not running.
    started: Nanos,
    line: Line,
    slow: bool,
}

impl Call {
    /// A call that is not admitted yet.
    #[inline]
    pub(crate) fn new(circuit: Lease<Circuit>) -> Self {
        Self::admitted(circuit, NONE)
    }

    /// A call that a closed circuit admitted in generation `admitted`.
    #[inline]
    pub(crate) fn admitted(circuit: Lease<Circuit>, admitted: Generation) -> Self {
        Self { circuit, admitted, started: NONE, line: Line::NeverJoined, slow: false }
    }

    /// Admits the call, unless it holds an admission that is still good.
    #[inline]
    pub(crate) fn admit(&mut self) -> Result<(), Shut> {
        match self.circuit.gate.outlook() {
            Some(Outlook::Closed(generation)) => {
                self.admitted = generation;
                Ok(())
            }
            outlook => {
                let now = || self.circuit.common.clock.now();
                let Some(shut) = outlook.and_then(|outlook| Shut::of(outlook, now)) else {
                    return self.admit_by_machine();
                };
                self.admitted = NONE;
                Err(shut)
            }
        }
    }

    #[cold]
    fn admit_by_machine(&mut self) -> Result<(), Shut> {
        let Self { circuit, admitted, .. } = self;
        circuit.update(|machine, rules| {
            if *admitted == machine.generation() {
                return Ok(());
            }
            let shut = Shut::of(machine.outlook(rules), || machine.now());
            *admitted = machine.admit(rules).unwrap_or(NONE);
            shut.map_or(Ok(()), Err)
        })
    }

    /// Like [`Self::admit`], but reports a refusal. If the layer only observes, the call goes on
    /// uncounted, so that the circuit behaves just as it would when enforcing.
    #[inline]
    pub(crate) fn enter(&mut self) -> Result<(), Shut> {
        let Err(shut) = self.admit() else { return Ok(()) };
        let enforced = !self.circuit.common.observes_only();
        self.circuit.report_refusal(shut.wait(), enforced);
        if enforced { Err(shut) } else { Ok(()) }
    }

    /// Moves the admission, if there still is one, to a new owner.
    #[cfg(feature = "http")]
    pub(crate) fn hand_over(&mut self) -> Option<Self> {
        self.is_admitted().then(|| Self {
            circuit: self.circuit.clone(),
            admitted: std::mem::replace(&mut self.admitted, NONE),
            ..*self
        })
    }

    #[inline]
    pub(crate) fn circuit(&self) -> &Circuit {
        &self.circuit
    }

    #[inline]
    pub(crate) fn is_admitted(&self) -> bool {
        self.admitted != NONE
    }

    #[inline]
    pub(crate) fn line(&self) -> Line {
        self.line
    }

    /// A poll can itself take long, but only the slow-call rule makes it worth reading the clock.
    #[inline]
    pub(crate) fn before_poll(&mut self) {
        if self.circuit.common.slow_after().is_some() {
            self.start_timer();
        }
    }

    pub(crate) fn after_pending(&mut self, in_line: bool) {
        if in_line {
            self.line = Line::Waiting;
            self.started = NONE;
        } else {
            if self.line == Line::Waiting {
                self.line = Line::Left;
            }
            self.start_timer();
        }
    }

    /// Stops the timer, as the backend has answered. Returns the time.
    #[inline]
    pub(crate) fn answered(&mut self) -> Nanos {
        let now = self.circuit.common.clock.now();
        if self.started != NONE {
            let limit = self.circuit.common.slow_after();
            self.slow = limit.is_some_and(|limit| now >= self.started + limit);
            self.started = NONE;
        }
        now
    }

    /// Gives the verdict. Only the first one counts.
    #[inline(always)]
    pub(crate) fn finish(&mut self, verdict: Verdict) {
        if !self.is_admitted() {
            return;
        }
        let now = self.answered();
        let admitted = std::mem::replace(&mut self.admitted, NONE);
        let prompt_success = verdict == Verdict::Success && !self.slow;
        if !(prompt_success && self.circuit.gate.count_success(admitted, now)) {
            self.record(admitted, verdict);
        }
    }

    /// Ends a call that was cut short: a failure only if the backend had it for long enough.
    pub(crate) fn cut_short(&mut self) {
        let common = &self.circuit.common;
        let hung = self.started != NONE
            && common.clock.now() >= self.started + common.orders().rules.hung_after;
        self.finish(if hung { Verdict::Failure } else { Verdict::Ignore });
    }

    fn record(&self, admitted: Generation, verdict: Verdict) {
        // Outside half-open there is no slot to give back.
        if verdict != Verdict::Ignore || self.circuit.gate.outlook().is_none() {
            self.circuit
                .update(|machine, rules| machine.record(admitted, verdict, self.slow, rules));
        }
    }

    fn start_timer(&mut self) {
        if self.started == NONE {
            self.started = self.circuit.common.clock.now();
        }
    }

    fn abandon(&mut self) {
        if !thread::panicking() && self.circuit.common.orders().rules.leaving_counts {
            self.cut_short();
        } else {
            self.finish(Verdict::Ignore);
        }
    }
}

impl Drop for Call {
    #[inline]
    fn drop(&mut self) {
        if self.is_admitted() {
            self.abandon();
        }
    }
}
