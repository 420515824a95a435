//! What all the circuits of one layer have in common.

use std::time::Duration;

use tokio::sync::Notify;
use tower_weir_core::report::{Gauge, Reporter};
use tower_weir_core::sync::atomic::Ordering::Relaxed;
use tower_weir_core::sync::atomic::{AtomicBool, AtomicUsize};
use tower_weir_core::sync::{Mutex, Padded};
use tower_weir_core::time::{Clock, LiveSpan, Nanos};
use tower_weir_core::{CircuitState, EventKind, Reason};

use crate::builder::Draft;
use crate::machine::Switch;
use crate::rules::Rules;

/// What a handle can change.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Orders {
    pub(crate) rules: Rules,
    /// The last command to the whole layer. Each circuit, new ones too, obeys it when next locked.
    pub(crate) switch: Switch,
    /// How many such commands there have been.
    pub(crate) switches: u64,
}

#[derive(Debug)]
pub(crate) struct Common {
    pub(crate) clock: Clock,
    /// Copies of the two rules that every call reads.
    slow_after: LiveSpan,
    observe_only: AtomicBool,
    orders: Padded<Mutex<Orders>>,
    /// Wakes `poll_ready` when a circuit's outlook changes.
    pub(crate) changed: Notify,
    not_closed: AtomicUsize,
    pub(crate) reporter: Reporter,
    #[cfg(feature = "http")]
    pub(crate) judges: crate::http::Judges,
}

impl Common {
    pub(crate) fn new(rules: Rules, draft: Draft) -> Self {
        let common = Self {
            clock: Clock::start(),
            slow_after: LiveSpan::new(None),
            observe_only: AtomicBool::default(),
            orders: Padded(Mutex::new(Orders { rules, switch: Switch::Reset, switches: 0 })),
            changed: Notify::new(),
            not_closed: AtomicUsize::new(0),
            reporter: draft.reporter,
            #[cfg(feature = "http")]
            judges: draft.judges,
        };
        common.set_rules(rules);
        common
    }

    pub(crate) fn orders(&self) -> Orders {
        *self.orders.0.lock()
    }

    pub(crate) fn set_rules(&self, rules: Rules) {
        let mut orders = self.orders.0.lock();
        orders.rules = rules;
        self.slow_after.set(rules.slow_after);
        self.observe_only.store(rules.observe_only, Relaxed);
    }

    pub(crate) fn set_switch(&self, switch: Switch) {
        let mut orders = self.orders.0.lock();
        orders.switch = switch;
        orders.switches += 1;
    }

    #[inline]
    pub(crate) fn slow_after(&self) -> Option<Nanos> {
        self.slow_after.get()
    }

    #[inline]
    pub(crate) fn observes_only(&self) -> bool {
        self.observe_only.load(Relaxed)
    }

    /// Reports a refusal, or that there would have been one if it were `enforced`.
    #[inline(always)]
    pub(crate) fn report_refusal(
        &self,
        host: Option<&str>,
        reason: Reason,
        wait: Option<Nanos>,
        enforced: bool,
    ) {
        if self.reporter.has_audience() {
            self.announce(host, reason, wait, enforced);
        }
    }

    fn announce(&self, host: Option<&str>, reason: Reason, wait: Option<Nanos>, enforced: bool) {
        let rejection = self.reporter.rejection(reason, wait.map(Duration::from_nanos));
        let kind = if enforced { EventKind::Refused } else { EventKind::WouldRefuse };
        self.reporter.report(host, kind(&rejection));
    }

    pub(crate) fn report_change(&self, host: Option<&str>, from: CircuitState, to: CircuitState) {
        self.recount(from, to);
        self.reporter.report(host, EventKind::StateChanged { from, to });
    }

    /// Keeps count of the circuits that are not closed.
    pub(crate) fn recount(&self, from: CircuitState, to: CircuitState) {
        self.not_closed.fetch_add((to != CircuitState::Closed).into(), Relaxed);
        self.not_closed.fetch_sub((from != CircuitState::Closed).into(), Relaxed);
        if from != to {
            self.reporter.gauge(Gauge::OpenCircuits, || self.not_closed.load(Relaxed));
        }
    }
}
