//! What every clone of one layer shares, whatever its type parameters.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use tower_weir_core::ConfigError;
use tower_weir_core::registry::Registry;
use tower_weir_core::report::Reporter;
use tower_weir_core::sync::{Mutex, Padded};
use tower_weir_core::time::{Clock, LiveSpan, nanos};

use crate::RetryConfig;
use crate::budget::Budget;
use crate::builder::Settings;

/// A layer's settings, budgets and audience.
#[derive(Debug)]
pub struct State {
    /// A copy of the one setting that every call reads.
    deadline: LiveSpan,
    /// Locked only after a failure.
    pub(crate) cold: Padded<Mutex<Cold>>,
    pub(crate) budgets: Registry<Budget>,
    pub(crate) clock: Clock,
    pub(crate) reporter: Reporter,
    #[cfg(feature = "http")]
    pub(crate) hooks: crate::outbound::Hooks,
}

#[derive(Debug)]
pub(crate) struct Cold {
    pub(crate) config: RetryConfig,
    /// One sequence for all clones, so that they never sleep in step, even under a seed.
    pub(crate) rng: Xoshiro256PlusPlus,
    pub(crate) retries: u64,
    pub(crate) gave_up: u64,
}

/// The hooks whose types are parameters of the layer.
pub(crate) struct TypedHooks<P, R> {
    pub(crate) policy: P,
    pub(crate) answer: R,
}

/// What a service, its clones and their futures hold.
pub(crate) struct Shared<S, P, R> {
    pub(crate) state: Arc<State>,
    pub(crate) hooks: Arc<TypedHooks<P, R>>,
    /// Cloned by a call when it first retries. A clone for every call would write to each
    /// reference count in the stack beneath, from every thread. The lock only makes it `Sync`.
    pub(crate) spare: Mutex<S>,
}

impl State {
    pub(crate) fn new(settings: Settings) -> Result<Self, ConfigError> {
        let config = settings.config;
        config.validate()?;
        let seed = config.seed.unwrap_or_else(|| RandomState::new().hash_one(()));
        let rng = Xoshiro256PlusPlus::seed_from_u64(seed);
        Ok(Self {
            #[cfg(feature = "http")]
            hooks: settings.hooks.resolve(&config)?,
            deadline: LiveSpan::new(config.deadline.map(nanos)),
            budgets: Registry::new(config.max_keys),
            cold: Padded(Mutex::new(Cold { config, rng, retries: 0, gave_up: 0 })),
            clock: Clock::start(),
            reporter: settings.reporter,
        })
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Duration> {
        self.deadline.get().map(Duration::from_nanos)
    }

    pub(crate) fn set_config(&self, config: RetryConfig) {
        let mut cold = self.cold.0.lock();
        self.deadline.set(config.deadline.map(nanos));
        cold.config = config;
    }
}
