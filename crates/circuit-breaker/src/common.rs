//! What all the circuits of one layer have in common.

use std::sync::Arc;

use arc_swap::{ArcSwap, Guard};
use tokio::sync::Notify;
use tower_weir_core::internal::{
    AtomicSpan, Clock, Gauge, Nanos, Reporter,
    atomic::{AtomicUsize, Ordering::Relaxed},
};
use tower_weir_core::{CircuitState, EventKind, Reason, Rejection};

use crate::BreakerConfig;
use crate::machine::Command;
use crate::parameters::Parameters;

/// What a handle can change.
#[derive(Clone, Debug)]
pub(crate) struct Live {
    pub(crate) config: BreakerConfig,
    pub(crate) params: Parameters,
    /// The last command to the whole layer. Each circuit, new ones too, obeys it when next locked.
    pub(crate) command: Command,
    /// How many such commands there have been.
    pub(crate) commands: u64,
}

#[derive(Debug)]
pub(crate) struct Common {
    pub(crate) clock: Clock,
    pub(crate) reporter: Reporter,
    /// Wakes `poll_ready` when a circuit's state changes.
    pub(crate) changed: Notify,
    pub(crate) slow_after: AtomicSpan,
    /// The timeout on each call beneath the breaker, where the stack is known to have one.
    pub(crate) timeout: AtomicSpan,
    live: ArcSwap<Live>,
    not_closed: AtomicUsize,
}

impl Common {
    pub(crate) fn new(config: BreakerConfig, params: Parameters, reporter: Reporter) -> Self {
        Self {
            clock: Clock::start(),
            reporter,
            changed: Notify::new(),
            slow_after: AtomicSpan::new(params.slow_after),
            timeout: AtomicSpan::new(None),
            live: ArcSwap::from_pointee(Live {
                config,
                params,
                command: Command::Reset,
                commands: 0,
            }),
            not_closed: AtomicUsize::new(0),
        }
    }

    #[inline]
    pub(crate) fn settings(&self) -> Guard<Arc<Live>> {
        self.live.load()
    }

    /// Callers take turns.
    pub(crate) fn change(&self, change: impl FnOnce(&mut Live)) {
        let mut live = Live::clone(&self.settings());
        change(&mut live);
        self.slow_after.set(live.params.slow_after);
        self.live.store(Arc::new(live));
    }

    /// Reports a rejection, and makes it unless the layer only observes.
    #[inline]
    pub(crate) fn reject(
        &self,
        reason: Reason,
        wait: Option<Nanos>,
        host: Option<&str>,
    ) -> Result<(), Rejection> {
        let rejection = self.reporter.rejection(reason, wait);
        self.reporter.reject(rejection, self.settings().params.observe_only, None, host)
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
