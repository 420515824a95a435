use std::sync::Arc;
use std::time::Duration;

use tower_weir_core::internal::{Attempted, CallId, LocalArc, nanos, opaque_debug};
use tower_weir_core::{CircuitState, ConfigError, KeyId, KeyName, Rejection};

use crate::blocked::Blocked;
use crate::breaker::Breaker;
use crate::circuit::Circuit;
use crate::machine::Command;
use crate::{BreakerConfig, BreakerPermit};

/// Reads and controls a running breaker: all of its circuits, or those of one key.
#[derive(Clone)]
pub struct BreakerHandle {
    breaker: Arc<Breaker>,
    /// The circuits that this handle is narrowed to, if it is, and their names in events.
    only: Vec<(KeyId, Option<Box<str>>)>,
}

/// A breaker at one moment, for a health or admin route.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct BreakerSnapshot {
    /// The layer's name.
    pub name: String,
    /// The state of the worst circuit: open, then half-open, then closed.
    pub state: CircuitState,
    /// Every circuit, by host. A keyed layer has none until its first call.
    pub circuits: Vec<CircuitSnapshot>,
}

/// One circuit at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct CircuitSnapshot {
    /// Its host, if circuits are per host. Other keys are never shown.
    pub host: Option<String>,
    /// Its state.
    pub state: CircuitState,
    /// Whether a handle holds it in that state.
    pub forced: bool,
    /// The calls in its window. Probes are not among them.
    pub calls: u64,
    /// How many of those failed.
    pub failures: u64,
    /// How many of those were slow.
    pub slow_calls: u64,
    /// The rest of its open period.
    #[cfg_attr(feature = "serde", serde(with = "tower_weir_core::internal::duration_text"))]
    pub retry_after: Option<Duration>,
}

impl BreakerHandle {
    pub(crate) fn new(breaker: Arc<Breaker>) -> Self {
        Self { breaker, only: Vec::new() }
    }

    /// A handle for the circuit of one key, named by its text: a host such as
    /// `https://api.example`, a header's value, a route or an address.
    ///
    /// A host without a scheme, as snapshots and events spell it, means both `http` and `https`.
    #[must_use]
    pub fn key(&self, text: &str) -> Self {
        let Breaker { key, circuits, common, .. } = &*self.breaker;
        let named = |text: &str| match key {
            Some(key) => (key.resolve(KeyName::Text(text)), key.host(text)),
            None => (KeyId::GLOBAL, None),
        };
        let mut only = vec![named(text)];
        if key.as_ref().is_some_and(|key| key.is_host()) && !text.contains("://") {
            only.splice(..0, ["https", "http"].map(|scheme| named(&format!("{scheme}://{text}"))));
            let is_known = |(key, _): &(KeyId, _)| circuits.find(*key, &common.clock).is_some();
            if only.iter().any(is_known) { only.retain(is_known) } else { only.truncate(2) }
        }
        Self { breaker: self.breaker.clone(), only }
    }

    /// A permit for one call that you make yourself, unless the circuit is open.
    ///
    /// ```
    /// # use tower_weir_circuit_breaker::{CircuitBreakerLayer, Outcome};
    /// let breaker = CircuitBreakerLayer::builder().consecutive_failures(1).build()?.handle();
    /// breaker.try_acquire()?.finish(Outcome::TRANSIENT);
    /// assert!(breaker.try_acquire().is_err());
    /// # Ok::<(), tower_weir_circuit_breaker::BoxError>(())
    /// ```
    pub fn try_acquire(&self) -> Result<BreakerPermit, Rejection> {
        let mut permit = BreakerPermit::new(self.circuit());
        permit.acquire()?;
        permit.start_timer();
        Ok(permit)
    }

    /// The state now, by the clock. Of several circuits it is the worst one's.
    pub fn state(&self) -> CircuitState {
        self.snapshot().state
    }

    /// The state and counts of every circuit.
    pub fn snapshot(&self) -> BreakerSnapshot {
        let clock = &self.breaker.common.clock;
        let circuits = match &self.only[..] {
            [] => self.breaker.circuits.all(clock),
            only => only.iter().filter_map(|it| self.breaker.circuits.find(it.0, clock)).collect(),
        };
        let mut circuits = Vec::from_iter(circuits.iter().map(describe));
        circuits.sort_by(|a, b| a.host.cmp(&b.host));

        let any_is = |state: &CircuitState| circuits.iter().any(|circuit| circuit.state == *state);
        let would_start_open =
            circuits.is_empty() && self.breaker.common.settings().command == Command::ForceOpen;
        let worst = [CircuitState::Open, CircuitState::HalfOpen].into_iter().find(any_is);
        let otherwise = if would_start_open { CircuitState::Open } else { CircuitState::Closed };
        let name = self.breaker.common.reporter.name().to_owned();
        BreakerSnapshot { name, state: worst.unwrap_or(otherwise), circuits }
    }

    /// Rejects every call until [`reset`](Self::reset) or [`force_closed`](Self::force_closed).
    pub fn force_open(&self) {
        self.command(Command::ForceOpen);
    }

    /// Admits every call until [`reset`](Self::reset) or [`force_open`](Self::force_open). Calls
    /// are still counted, from an empty window.
    pub fn force_closed(&self) {
        self.command(Command::ForceClosed);
    }

    /// Closes the breaker with an empty window, and lets it trip again.
    pub fn reset(&self) {
        self.command(Command::Reset);
    }

    /// Changes the settings of the whole layer, keeping each circuit's state and counts.
    ///
    /// An open period under way takes the new length. A bad `config`, or one with another
    /// `key` or `max_keys`, changes nothing.
    pub fn apply(&self, config: &BreakerConfig) -> Result<(), ConfigError> {
        self.breaker.apply(config)
    }

    /// The settings in force.
    pub fn config(&self) -> BreakerConfig {
        self.breaker.common.settings().config.clone()
    }

    fn circuit(&self) -> LocalArc<Circuit> {
        let (key, host) =
            self.only.first().map_or((KeyId::GLOBAL, None), |(key, host)| (*key, host.as_deref()));
        self.breaker.circuit(key, || host)
    }

    fn command(&self, command: Command) {
        if self.only.is_empty() {
            self.breaker
                .change(|live| (live.command, live.commands) = (command, live.commands + 1));
        }
        for (key, host) in &self.only {
            self.breaker
                .circuit(*key, || host.as_deref())
                .update(|machine, _| machine.obey(command));
        }
    }
}

/// Tells the breaker of the timeout beneath it, before which a call is not known to hang.
pub fn set_attempt_timeout(breaker: &BreakerHandle, timeout: Option<Duration>) {
    breaker.breaker.common.timeout.set(timeout.map(nanos));
}

/// Runs one attempt at a function under the breaker. `id` is the call's, as a limiter beneath has it.
pub async fn run_attempt<T, E>(
    breaker: &BreakerHandle,
    id: Option<CallId>,
    attempt: impl Future<Output = Attempted<T, E>>,
) -> Attempted<T, E> {
    let mut permit = BreakerPermit::new(breaker.circuit());
    permit.id = id;
    permit.run(attempt).await
}

fn describe(circuit: &LocalArc<Circuit>) -> CircuitSnapshot {
    let host = circuit.host.as_deref().map(str::to_owned);
    circuit.update(|machine, params| {
        let totals = machine.window().totals(machine.now(), params.window);
        let blocked = Blocked::of(machine.state(params), || machine.now());
        CircuitSnapshot {
            host,
            state: machine.circuit_state(),
            forced: machine.is_forced(),
            calls: totals.calls,
            failures: totals.failures,
            slow_calls: totals.slow,
            retry_after: blocked.and_then(Blocked::wait).map(Duration::from_nanos),
        }
    })
}

opaque_debug!(BreakerHandle);
