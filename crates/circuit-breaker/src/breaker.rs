//! The breaker as a policy: its circuits, by key.

use std::sync::Arc;

use tower_weir_core::internal::{
    AnyKey, LocalArc, Mode, ModeSettings, Mutex, Registry, Role, STRIPES, Settings,
    atomic::{AtomicBool, Ordering::Relaxed},
    ensure_unchanged,
};
use tower_weir_core::{ConfigError, KeyId};

use crate::blocked::Blocked;
use crate::circuit::Circuit;
use crate::common::{Common, Live};
use crate::parameters::Parameters;
use crate::{BreakerConfig, BreakerPermit};

#[derive(Debug)]
pub(crate) struct Breaker {
    pub(crate) common: Arc<Common>,
    pub(crate) circuits: Registry<Circuit>,
    /// What its circuits are kept by, unless it has just one.
    pub(crate) key: Option<AnyKey>,
    has_circuits: AtomicBool,
    inbound: bool,
    /// Held while the settings change, so that changes take turns.
    changing: Mutex<()>,
}

impl Breaker {
    pub(crate) fn new<M: Mode>(
        settings: Settings<BreakerConfig>,
        mode: &mut M,
    ) -> Result<Self, ConfigError> {
        let (Settings { config, reporter, key, .. }, inbound) =
            (settings, M::ROLE == Role::Inbound);
        let params = Parameters::new(&config, inbound)?;
        let key = M::resolve_key(key.as_ref(), config.key.as_ref())?;
        // One broken route must not close the others.
        #[cfg(feature = "axum")]
        let key = key.or_else(|| inbound.then(|| Arc::new(tower_weir_http::Key::route()) as _));
        let breaker = Self {
            key: mode.configure(ModeSettings { key: key.as_ref(), ..ModeSettings::default() })?,
            circuits: Registry::new(config.max_keys),
            common: Arc::new(Common::new(config, params, reporter)),
            has_circuits: AtomicBool::new(false),
            inbound,
            changing: Mutex::default(),
        };
        // The only circuit is there from the start, so that `poll_ready` always has it to ask.
        if breaker.key.is_none() {
            breaker.circuit(KeyId::GLOBAL, || None);
        }
        Ok(breaker)
    }

    /// The circuit of `key`. `host` names a new one in events, if the keys are hosts.
    #[inline(always)]
    pub(crate) fn circuit<'a>(
        &self,
        key: KeyId,
        host: impl Fn() -> Option<&'a str>,
    ) -> LocalArc<Circuit> {
        self.circuits.get(key, &self.common.clock, || {
            // Stripes take 2 KB, and pay off only for the first key, which is found without a lock.
            let stripes = if self.has_circuits.swap(true, Relaxed) { 1 } else { STRIPES };
            let host = host().filter(|_| self.key.as_ref().is_some_and(|key| key.is_host()));
            Circuit::new(self.common.clone(), host.map(Box::from), stripes)
        })
    }

    /// A permit for the only circuit. It is not admitted yet.
    #[inline]
    pub(crate) fn permit(&self) -> BreakerPermit {
        BreakerPermit::new(self.circuit(KeyId::GLOBAL, || None))
    }

    /// Why the next call will be rejected, as far as that can be told without seeing its key.
    #[inline]
    pub(crate) fn blocked(&self) -> Option<Blocked> {
        self.circuits.sole()?.blocked().filter(|_| !self.common.settings().params.observe_only)
    }

    pub(crate) fn apply(&self, config: &BreakerConfig) -> Result<(), ConfigError> {
        let (params, current) = (Parameters::new(config, self.inbound)?, self.common.settings());
        ensure_unchanged("max_keys", current.config.max_keys, config.max_keys)?;
        ensure_unchanged("key", &current.config.key, &config.key)?;
        self.change(|live| (live.config, live.params) = (config.clone(), params));
        Ok(())
    }

    /// Changes the settings, and makes every circuit take them up at once.
    pub(crate) fn change(&self, change: impl FnOnce(&mut Live)) {
        let turn = self.changing.lock();
        self.common.change(change);
        drop(turn);
        for circuit in self.circuits.all(&self.common.clock) {
            circuit.update(|_, _| ());
        }
        self.common.changed.notify_waiters();
    }
}
