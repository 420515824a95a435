//! The state of one layer: its circuits, by key.

use std::sync::Arc;

use tower_weir_core::registry::Registry;
use tower_weir_core::striped::{Lease, STRIPES};
use tower_weir_core::sync::Mutex;
use tower_weir_core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use tower_weir_core::{ConfigError, KeyId};
#[cfg(feature = "http")]
use tower_weir_http::{Key, host_label};

use crate::BreakerConfig;
use crate::builder::Draft;
use crate::circuit::Circuit;
use crate::common::Common;
use crate::mode::Mode;
use crate::rules::Rules;
use crate::shut::Shut;

#[derive(Debug)]
pub struct Breaker {
    pub(crate) common: Arc<Common>,
    pub(crate) circuits: Registry<Circuit>,
    has_circuits: AtomicBool,
    #[cfg(feature = "http")]
    pub(crate) key: Key,
    inbound: bool,
    pub(crate) config: Mutex<BreakerConfig>,
}

impl Breaker {
    pub(crate) fn new<M: Mode>(draft: Draft) -> Result<Self, ConfigError> {
        let rules = Rules::new(&draft.config, M::INBOUND)?;
        #[cfg(feature = "http")]
        let draft = Draft { judges: draft.judges.in_mode::<M>(), ..draft };
        let breaker = Self {
            #[cfg(feature = "http")]
            key: draft.key::<M>()?,
            circuits: Registry::new(draft.config.max_keys),
            has_circuits: AtomicBool::new(false),
            inbound: M::INBOUND,
            config: Mutex::new(draft.config.clone()),
            common: Arc::new(Common::new(rules, draft)),
        };
        #[cfg(feature = "http")]
        if !breaker.key.is_global() {
            return Ok(breaker);
        }
        // The only circuit is there from the start, so that `poll_ready` always has it to ask.
        breaker.circuit(KeyId::GLOBAL, || None);
        Ok(breaker)
    }

    /// What events call the circuit of `uri`. Only hosts are shown: other keys may be secrets.
    #[cfg(feature = "http")]
    pub(crate) fn host(&self, uri: &http::Uri) -> Option<Box<str>> {
        host_label(uri).filter(|_| self.key.is_host()).map(Box::from)
    }

    /// The circuit of `key`. `host` names a new one in events.
    #[inline(always)]
    pub(crate) fn circuit(
        &self,
        key: KeyId,
        host: impl Fn() -> Option<Box<str>>,
    ) -> Lease<Circuit> {
        self.circuits.get(key, &self.common.clock, || {
            // Stripes take 2 KB, and pay off only for the first key, which is found without a lock.
            let stripes = if self.has_circuits.swap(true, Relaxed) { 1 } else { STRIPES };
            Circuit::new(self.common.clone(), host(), stripes)
        })
    }

    /// Why the next call will be refused, as far as that can be told without seeing its key.
    #[inline]
    pub(crate) fn shut(&self) -> Option<Shut> {
        self.circuits.sole()?.shut().filter(|_| !self.common.observes_only())
    }

    pub(crate) fn apply(&self, config: &BreakerConfig) -> Result<(), ConfigError> {
        let rules = Rules::new(config, self.inbound)?;
        let mut current = self.config.lock();
        ConfigError::ensure_unchanged("max_keys", current.max_keys, config.max_keys)?;
        #[cfg(feature = "http")]
        ConfigError::ensure_unchanged("key", &current.key, &config.key)?;
        self.common.set_rules(rules);
        current.clone_from(config);
        drop(current);
        self.refresh();
        Ok(())
    }

    /// Makes every circuit take up new orders at once.
    pub(crate) fn refresh(&self) {
        for circuit in self.circuits.all(&self.common.clock) {
            circuit.update(|_, _| ());
        }
        self.common.changed.notify_waiters();
    }
}
