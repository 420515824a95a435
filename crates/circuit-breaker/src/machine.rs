//! The state machine of one circuit. It is told the time, and knows nothing of threads or futures.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};

use tower_weir_core::CircuitState;
use tower_weir_core::internal::Nanos;

use crate::Verdict;
use crate::parameters::Parameters;
use crate::streak::Streak;
use crate::window::{Counts, Window};

/// Goes up at every change of state, and whenever unanswered probes lose their slots. A call carries
/// the one in which it was admitted, so that a late result cannot count towards a later state.
pub(crate) type Generation = u32;

/// An operator's command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Command {
    ForceOpen,
    ForceClosed,
    Reset,
}

/// What a circuit would do with the next call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum State {
    Closed(Generation),
    ProbeWanted,
    /// Every probe slot is taken, at the latest until this moment.
    ProbesOut(Nanos),
    OpenUntil(Nanos),
    ForcedOpen,
}

#[derive(Clone, Copy, Debug, Default)]
enum Phase {
    #[default]
    Closed,
    /// `jitter` is this period's random draw.
    Open {
        since: Nanos,
        jitter: u32,
    },
    HalfOpen(Probes),
}

#[derive(Clone, Copy, Debug, Default)]
struct Probes {
    out: u64,
    passed: u64,
    failed: u64,
    last_admitted: Nanos,
}

#[derive(Debug, Default)]
pub(crate) struct Machine {
    phase: Phase,
    forced: bool,
    generation: Generation,
    /// The generation in which this phase began. Results from earlier ones are stale.
    phase_began: Generation,
    /// The generation in which it was last closed.
    last_closed: Generation,
    window: Window,
    streak: Streak,
    opened: Nanos,
    reopenings: u32,
    /// The latest time seen, as threads may reach the lock out of order.
    now: Nanos,
    /// Changes of state, as (from, to), that are still to be reported.
    pub(crate) changes: VecDeque<(CircuitState, CircuitState)>,
}

impl Machine {
    /// Makes the changes that time, or new settings, call for. It precedes every other operation.
    pub(crate) fn advance(&mut self, now: Nanos, params: &Parameters) {
        self.now = self.now.max(now);
        self.weigh_probes(params);
        match (self.state(params), &mut self.phase) {
            (State::OpenUntil(end), _) if self.now >= end => {
                self.enter(Phase::HalfOpen(Probes::default()));
            }
            (State::ProbesOut(end), Phase::HalfOpen(probes)) if self.now >= end => {
                probes.out = 0;
                self.generation = self.generation.wrapping_add(1);
            }
            _ => {}
        }
    }

    pub(crate) fn state(&self, params: &Parameters) -> State {
        match self.phase {
            Phase::Closed => State::Closed(self.generation),
            Phase::Open { .. } if self.forced => State::ForcedOpen,
            Phase::Open { since, jitter } => {
                State::OpenUntil(since + self.open_period(jitter, params))
            }
            Phase::HalfOpen(Probes { out, passed, failed, last_admitted }) => {
                if out + passed + failed < params.probes.into() {
                    State::ProbeWanted
                } else {
                    State::ProbesOut(last_admitted + params.probe_timeout)
                }
            }
        }
    }

    /// Admits a call, if the state allows one.
    pub(crate) fn admit(&mut self, params: &Parameters) -> Option<Generation> {
        match (self.state(params), &mut self.phase) {
            (State::Closed(_), _) => {}
            (State::ProbeWanted, Phase::HalfOpen(probes)) => {
                probes.out += 1;
                probes.last_admitted = self.now;
            }
            _ => return None,
        }
        Some(self.generation)
    }

    /// Records the end of a call that was admitted in generation `admitted`.
    pub(crate) fn record(
        &mut self,
        admitted: Generation,
        verdict: Verdict,
        slow: bool,
        params: &Parameters,
    ) {
        if admitted < self.phase_began {
            // A backend that sheds load fails fast and succeeds slowly, so this can come late.
            let is_in_doubt = !self.forced && admitted >= self.last_closed && !self.is_closed();
            if params.any_success_closes && is_in_doubt && verdict == Verdict::Success {
                self.close_on_some_success();
            }
            return;
        }
        let failed = verdict == Verdict::Failure;
        match &mut self.phase {
            Phase::Closed if verdict != Verdict::Ignore => self.count(failed, slow, params),
            Phase::HalfOpen(probes) => {
                // A probe that lost its slot has none to give back, but its answer still counts:
                // otherwise a backend slower than `probe_timeout` could never close the circuit.
                probes.out -= u64::from(admitted == self.generation);
                match verdict {
                    Verdict::Ignore => {}
                    Verdict::Success if !slow => probes.passed += 1,
                    Verdict::Success | Verdict::Failure => probes.failed += 1,
                }
                self.weigh_probes(params);
            }
            Phase::Closed | Phase::Open { .. } => {}
        }
    }

    /// Records the successes that the fast path counted. They belong in the window's newest bucket.
    pub(crate) fn credit(&mut self, successes: u64) {
        if successes > 0 {
            self.window.add_to_newest(Counts { calls: successes, ..Counts::default() });
            self.streak.succeed(successes, self.now);
        }
    }

    pub(crate) fn obey(&mut self, command: Command) {
        self.forced = command != Command::Reset;
        match command {
            Command::ForceOpen => self.open(),
            Command::ForceClosed | Command::Reset => self.close(),
        }
    }

    pub(crate) fn circuit_state(&self) -> CircuitState {
        match self.phase {
            Phase::Closed => CircuitState::Closed,
            Phase::Open { .. } => CircuitState::Open,
            Phase::HalfOpen(_) => CircuitState::HalfOpen,
        }
    }

    /// When the present outage began, unless the circuit is closed.
    pub(crate) fn opened(&self) -> Nanos {
        self.opened
    }

    pub(crate) fn generation(&self) -> Generation {
        self.generation
    }

    pub(crate) fn is_forced(&self) -> bool {
        self.forced
    }

    pub(crate) fn now(&self) -> Nanos {
        self.now
    }

    pub(crate) fn window(&self) -> &Window {
        &self.window
    }

    fn count(&mut self, failed: bool, slow: bool, params: &Parameters) {
        let call = Counts { calls: 1, failures: failed.into(), slow: slow.into() };
        self.window.record(call, self.now, params.window);
        if failed {
            self.streak.fail(self.now)
        } else {
            self.streak.succeed(1, self.now)
        }

        let totals = self.window.totals(self.now, params.window);
        let enough_calls = totals.calls >= params.min_calls.into();
        let too_many_failed = match (params.failure_ratio, params.consecutive_failures) {
            (Some(ratio), _) => failed && totals.failures >= ratio.of(totals.calls),
            (None, Some(_)) => false,
            (None, None) => self.streak.is_outage(self.now, params),
        };
        let too_many_slow = slow && totals.slow >= params.slow_ratio.of(totals.calls);
        let too_many_in_a_row =
            params.consecutive_failures.is_some_and(|limit| self.streak.len >= limit);
        if !self.forced && (enough_calls && (too_many_failed || too_many_slow) || too_many_in_a_row)
        {
            self.open();
        }
    }

    /// Leaves half-open as soon as the remaining probes could not change the result.
    fn weigh_probes(&mut self, params: &Parameters) {
        let Phase::HalfOpen(probes) = self.phase else { return };
        let (all, needed) = (params.probes.into(), params.probe_ratio.of(params.probes.into()));
        let have_failed = match params.any_success_closes {
            // An outage that a whole round of probes has confirmed needs no more such proof. A
            // probe that is still out can yet close the circuit.
            true if self.reopenings > 0 => probes.failed > 0,
            true => probes.failed >= all,
            false => probes.failed + needed > all,
        };
        if probes.passed >= needed {
            self.close();
        } else if params.any_success_closes && probes.passed > 0 && probes.failed > 0 {
            self.close_on_some_success();
        } else if have_failed {
            self.reopenings = self.reopenings.saturating_add(1);
            self.open();
        }
    }

    fn open_period(&self, jitter: u32, params: &Parameters) -> Nanos {
        let grown = params.open_for.saturating_mul(2u64.saturating_pow(self.reopenings));
        let full = grown.min(params.max_open_for);
        let cut = (u128::from(params.open_jitter.of(full)) * u128::from(jitter)) >> u32::BITS;
        full - cut as u64
    }

    fn open(&mut self) {
        let jitter = RandomState::new().hash_one(()) as u32;
        if self.is_closed() {
            self.opened = self.now;
        }
        self.enter(Phase::Open { since: self.now, jitter });
    }

    fn close(&mut self) {
        self.window = Window::default();
        self.streak = Streak::default();
        self.reopenings = 0;
        self.enter(Phase::Closed);
        self.last_closed = self.generation;
    }

    /// Closes, but remembers that long streaks are usual for this backend.
    fn close_on_some_success(&mut self) {
        let streak = self.streak;
        self.close();
        self.streak = streak;
        self.streak.succeed(1, self.now);
    }

    fn is_closed(&self) -> bool {
        matches!(self.phase, Phase::Closed)
    }

    fn enter(&mut self, phase: Phase) {
        let from = self.circuit_state();
        self.phase = phase;
        self.generation = self.generation.wrapping_add(1);
        self.phase_began = self.generation;
        if from != self.circuit_state() {
            self.changes.push_back((from, self.circuit_state()));
        }
    }
}
