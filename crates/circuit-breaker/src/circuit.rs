//! One circuit, shared between threads: a [`Machine`] under a lock, behind a [`FastPath`].

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::{mem, thread};

use tower_weir_core::CircuitState;
use tower_weir_core::internal::{CachePadded, Mutex, Nanos, Queue, Weighed};

use crate::blocked::Blocked;
use crate::common::Common;
use crate::fast_path::FastPath;
use crate::hangs::Hangs;
use crate::machine::{Machine, State};
use crate::parameters::Parameters;

#[derive(Debug)]
pub(crate) struct Circuit {
    pub(crate) fast_path: FastPath,
    pub(crate) common: Arc<Common>,
    pub(crate) host: Option<Box<str>>,
    pub(crate) hangs: Hangs,
    /// The calls that wait for it to close.
    pub(crate) held: OnceLock<Queue>,
    /// Whether the latest failure was one that waiting will not mend.
    pub(crate) is_permanent: AtomicBool,
    locked: CachePadded<Mutex<Locked>>,
}

#[derive(Debug, Default)]
struct Locked {
    machine: Machine,
    commands_obeyed: u64,
    /// Whether some thread is reporting the machine's changes. One at a time keeps them in order.
    reporting: bool,
}

impl Circuit {
    pub(crate) fn new(common: Arc<Common>, host: Option<Box<str>>, stripes: usize) -> Self {
        let (hangs, held, is_permanent, locked) = Default::default();
        Self { fast_path: FastPath::new(stripes), common, host, hangs, held, is_permanent, locked }
    }

    /// Why a call would be rejected now, if it would. This takes no probe slot.
    #[inline]
    pub(crate) fn blocked(&self) -> Option<Blocked> {
        match self.fast_path.state() {
            Some(State::Closed(_)) => None,
            state => state
                .and_then(|state| Blocked::of(state, || self.common.clock.now()))
                .or_else(|| self.blocked_by_machine()),
        }
    }

    #[cold]
    fn blocked_by_machine(&self) -> Option<Blocked> {
        self.update(|machine, params| Blocked::of(machine.state(params), || machine.now()))
    }

    /// Brings the machine up to date and runs `act` on it, then reports what changed.
    ///
    /// Listeners run before this returns and may panic, so `act` must itself hand anything that
    /// it takes from the machine to an owner.
    pub(crate) fn update<T>(&self, act: impl FnOnce(&mut Machine, &Parameters) -> T) -> T {
        let now = self.common.clock.now();
        let mut guard = self.locked.lock();
        let Locked { machine, commands_obeyed, reporting } = &mut *guard;
        let live = self.common.settings();
        let params = &live.params;
        let before = machine.state(params);

        machine.credit(self.fast_path.drain());
        if mem::replace(commands_obeyed, live.commands) != live.commands {
            machine.obey(live.command);
        }
        machine.advance(now, params);
        let result = act(machine, params);

        let after = machine.state(params);
        self.fast_path.publish(after, machine.window().bucket_end(params.window));
        // A listener that panicked during an unwind would abort the process, so the changes wait.
        let mine_to_report = !machine.changes.is_empty() && !*reporting && !thread::panicking();
        *reporting |= mine_to_report;
        drop(guard);

        if after != before {
            self.common.changed.notify_waiters();
            self.held.get().into_iter().for_each(Queue::wake_all);
        }
        if mine_to_report {
            self.report_changes();
        }
        result
    }

    fn report_changes(&self) {
        /// Gives up the turn if a listener panics.
        struct Turn<'a>(&'a Mutex<Locked>);

        impl Drop for Turn<'_> {
            fn drop(&mut self) {
                self.0.lock().reporting = false;
            }
        }

        let next_change = || {
            let mut locked = self.locked.lock();
            let change = locked.machine.changes.pop_front();
            locked.reporting = change.is_some();
            change
        };
        while let Some((from, to)) = next_change() {
            let turn = Turn(&self.locked);
            self.common.report_change(self.host.as_deref(), from, to);
            mem::forget(turn);
        }
    }
}

impl Weighed for Circuit {
    /// An operator's choice outweighs a circuit that is protecting its backend, which outweighs
    /// any that is closed. One whose trouble is over gives way, so dead hosts cannot fill a table.
    fn weight(&self, now: Nanos) -> u64 {
        const PROTECTING: u64 = 1 << 32;

        let machine = &self.locked.lock().machine;
        let params = self.common.settings().params;
        let totals = machine.window().totals(now, params.window);
        match machine.state(&params) {
            _ if machine.is_forced() => u64::MAX,
            State::OpenUntil(end) | State::ProbesOut(end) if now < end => PROTECTING,
            State::Closed(_) => totals.calls.min(1) + totals.failures + totals.slow,
            _ => 1,
        }
    }
}

impl Drop for Circuit {
    fn drop(&mut self) {
        let machine = &self.locked.lock().machine;
        let last_reported =
            machine.changes.front().map_or(machine.circuit_state(), |&(from, _)| from);
        self.common.recount(last_reported, CircuitState::Closed);
    }
}
