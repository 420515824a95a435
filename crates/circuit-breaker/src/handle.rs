use std::fmt;
use std::time::Duration;

use tower_weir_core::striped::{Lease, Striped};
use tower_weir_core::{CircuitState, ConfigError, KeyId};

use crate::BreakerConfig;
use crate::breaker::Breaker;
use crate::circuit::Circuit;
use crate::machine::Switch;
use crate::shut::Shut;

/// Reads and controls a running breaker: all of its circuits, or those of one key.
#[derive(Clone)]
pub struct BreakerHandle {
    breaker: Striped<Breaker>,
    /// The one circuit that this handle is narrowed to, and its name in events.
    only: Option<(KeyId, Option<Box<str>>)>,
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
    #[cfg_attr(feature = "serde", serde(with = "tower_weir_core::duration_text"))]
    pub retry_after: Option<Duration>,
}

impl BreakerHandle {
    pub(crate) fn new(breaker: Striped<Breaker>) -> Self {
        Self { breaker, only: None }
    }

    /// A handle for the circuit of one key, named by its text: a host such as
    /// `https://api.example`, a header's value, a route or an address.
    #[cfg(feature = "http")]
    #[must_use]
    pub fn key(&self, text: &str) -> Self {
        let host = text.parse().ok().and_then(|uri| self.breaker.host(&uri));
        Self {
            breaker: self.breaker.clone(),
            only: Some((self.breaker.key.id_of_text(text), host)),
        }
    }

    /// The state now, by the clock. Of several circuits it is the worst one's.
    pub fn state(&self) -> CircuitState {
        self.snapshot().state
    }

    /// The state and counts of every circuit.
    pub fn snapshot(&self) -> BreakerSnapshot {
        let clock = &self.breaker.common.clock;
        let circuits = match self.only {
            Some((key, _)) => Vec::from_iter(self.breaker.circuits.find(key, clock)),
            None => self.breaker.circuits.all(clock),
        };
        let mut circuits = Vec::from_iter(circuits.iter().map(describe));
        circuits.sort_by(|a, b| a.host.cmp(&b.host));

        let any_is = |state: &CircuitState| circuits.iter().any(|circuit| circuit.state == *state);
        let would_start_open =
            circuits.is_empty() && self.breaker.common.orders().switch == Switch::ForceOpen;
        let worst = [CircuitState::Open, CircuitState::HalfOpen].into_iter().find(any_is);
        let otherwise = if would_start_open { CircuitState::Open } else { CircuitState::Closed };
        let name = self.breaker.common.reporter.name().to_owned();
        BreakerSnapshot { name, state: worst.unwrap_or(otherwise), circuits }
    }

    /// Refuses every call until [`reset`](Self::reset) or [`force_closed`](Self::force_closed).
    pub fn force_open(&self) {
        self.switch(Switch::ForceOpen);
    }

    /// Admits every call until [`reset`](Self::reset) or [`force_open`](Self::force_open). Calls
    /// are still counted, from an empty window.
    pub fn force_closed(&self) {
        self.switch(Switch::ForceClosed);
    }

    /// Closes the breaker with an empty window, and lets it trip again.
    pub fn reset(&self) {
        self.switch(Switch::Reset);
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
        self.breaker.config.lock().clone()
    }

    fn switch(&self, switch: Switch) {
        match &self.only {
            Some((key, host)) => {
                let circuit = self.breaker.circuit(*key, || host.clone());
                circuit.update(|machine, _| machine.switch(switch));
            }
            None => {
                self.breaker.common.set_switch(switch);
                self.breaker.refresh();
            }
        }
    }
}

fn describe(circuit: &Lease<Circuit>) -> CircuitSnapshot {
    let host = circuit.host.as_deref().map(str::to_owned);
    circuit.update(|machine, rules| {
        let totals = machine.window().totals(machine.now(), rules.window);
        let shut = Shut::of(machine.outlook(rules), || machine.now());
        CircuitSnapshot {
            host,
            state: machine.state(),
            forced: machine.is_forced(),
            calls: totals.calls,
            failures: totals.failures,
            slow_calls: totals.slow,
            retry_after: shut.and_then(Shut::wait).map(Duration::from_nanos),
        }
    })
}

impl fmt::Debug for BreakerHandle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BreakerHandle").finish_non_exhaustive()
    }
}
