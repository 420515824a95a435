//! One circuit, shared between threads: a [`Machine`] under a lock, behind a [`Gate`].

use std::sync::Arc;
use std::{mem, thread};

use tower_weir_core::registry::Weighed;
use tower_weir_core::sync::{Mutex, Padded};
use tower_weir_core::time::Nanos;
use tower_weir_core::{CircuitState, Reason};

use crate::common::Common;
use crate::gate::Gate;
use crate::machine::{Machine, Outlook};
use crate::rules::Rules;
use crate::shut::Shut;

#[derive(Debug)]
pub(crate) struct Circuit {
    pub(crate) gate: Gate,
    pub(crate) common: Arc<Common>,
    pub(crate) host: Option<Box<str>>,
    locked: Padded<Mutex<Locked>>,
}

#[derive(Debug, Default)]
struct Locked {
    machine: Machine,
    switches_obeyed: u64,
    /// Whether some thread is reporting the machine's changes. One at a time keeps them in order.
    reporting: bool,
}

impl Circuit {
    pub(crate) fn new(common: Arc<Common>, host: Option<Box<str>>, stripes: usize) -> Self {
        Self { gate: Gate::new(stripes), common, host, locked: Padded::default() }
    }

    /// Why a call would be refused now, if it would. This takes no probe slot.
    #[inline]
    pub(crate) fn shut(&self) -> Option<Shut> {
        match self.gate.outlook() {
            Some(Outlook::Closed(_)) => None,
            outlook => outlook
                .and_then(|outlook| Shut::of(outlook, || self.common.clock.now()))
                .or_else(|| self.shut_by_machine()),
        }
    }

    /// Reports a refusal, or that there would have been one if it were `enforced`.
    #[inline]
    pub(crate) fn report_refusal(&self, wait: Option<Nanos>, enforced: bool) {
        self.common.report_refusal(self.host.as_deref(), Reason::CircuitOpen, wait, enforced);
    }

    #[cold]
    fn shut_by_machine(&self) -> Option<Shut> {
        self.update(|machine, rules| Shut::of(machine.outlook(rules), || machine.now()))
    }

    /// Brings the machine up to date and runs `act` on it, then reports what changed.
    ///
    /// Listeners run before this returns and may panic, so `act` must itself hand anything that
    /// it takes from the machine to an owner.
    pub(crate) fn update<T>(&self, act: impl FnOnce(&mut Machine, &Rules) -> T) -> T {
        let now = self.common.clock.now();
        let mut guard = self.locked.0.lock();
        let Locked { machine, switches_obeyed, reporting } = &mut *guard;
        let orders = self.common.orders();
        let rules = &orders.rules;
        let before = machine.outlook(rules);

        machine.credit(self.gate.drain());
        if mem::replace(switches_obeyed, orders.switches) != orders.switches {
            machine.switch(orders.switch);
        }
        machine.advance(now, rules);
        let result = act(machine, rules);

        let after = machine.outlook(rules);
        self.gate.publish(after, machine.window().bucket_end(rules.window));
        // A listener that panicked during an unwind would abort the process, so the changes wait.
        let mine_to_report = !machine.changes.is_empty() && !*reporting && !thread::panicking();
        *reporting |= mine_to_report;
        drop(guard);

        if after != before {
            self.common.changed.notify_waiters();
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
            let mut locked = self.locked.0.lock();
            let change = locked.machine.changes.pop_front();
            locked.reporting = change.is_some();
            change
        };
        while let Some((from, to)) = next_change() {
            let turn = Turn(&self.locked.0);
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

        let machine = &self.locked.0.lock().machine;
        let rules = self.common.orders().rules;
        let totals = machine.window().totals(now, rules.window);
        match machine.outlook(&rules) {
            _ if machine.is_forced() => u64::MAX,
            Outlook::OpenUntil(end) | Outlook::ProbesOut(end) if now < end => PROTECTING,
            Outlook::Closed(_) => totals.calls.min(1) + totals.failures + totals.slow,
            _ => 1,
        }
    }
}

impl Drop for Circuit {
    fn drop(&mut self) {
        let machine = &self.locked.0.lock().machine;
        let last_reported = machine.changes.front().map_or(machine.state(), |&(from, _)| from);
        self.common.recount(last_reported, CircuitState::Closed);
    }
}
