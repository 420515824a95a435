//! A limiter from outside the request path.

mod acquire;
mod key;
mod snapshot;

use std::sync::Arc;

use tower_weir_core::internal::{Attempted, CallContext};
use tower_weir_core::{ConfigError, KeyId, KeyName, Outcome, Rate, Rejection, RunError};

pub use self::acquire::Acquire;
pub use self::key::{KeyError, KeyHandle};
pub use self::snapshot::{BanSnapshot, HostSnapshot, KeyCount, LimitSnapshot, LimiterSnapshot};
use crate::LimiterConfig;
use crate::limiter::Limiter;
use crate::reconfigure::reconfigure;
use crate::validate::validate;

/// Inspects and changes a running limiter, and takes permits from it without a service.
#[derive(Clone, Debug)]
pub struct LimiterHandle(pub(crate) Arc<Limiter>);

impl LimiterHandle {
    /// Takes `permits` if they are there now and nobody is waiting for them.
    ///
    /// A `shared` limiter cannot know that without asking its store, so it rejects with
    /// [`StoreUnavailable`](tower_weir_core::Reason::StoreUnavailable). Use
    /// [`acquire`](Self::acquire) with a `max_wait` of zero there.
    #[inline]
    pub fn try_acquire(&self, permits: u32) -> Result<(), Rejection> {
        acquire::try_acquire(&self.0, &mut self.0.permit(permits))
    }

    /// Waits in the queue for `permits`, for up to `max_wait`.
    pub fn acquire(&self, permits: u32) -> Acquire {
        Acquire::new(self.0.clone(), self.0.permit(permits), CallContext::default())
    }

    /// One key's quota, to inspect, reset, block or take permits from.
    ///
    /// Name it by its text (a header's value, a number, an address, `https://api.example`), by an `IpAddr`,
    /// by the texts of a combination's parts, or by [`KeyId::of`](crate::KeyId::of) any other
    /// value. Where a part is not text, take `KeyId::of` a tuple of the parts' own ids. A limiter
    /// without keys shows its one quota under any name, and resets it only for `KeyId::GLOBAL`.
    pub fn key<'a>(&self, name: impl Into<KeyName<'a>>) -> KeyHandle {
        KeyHandle::new(self.0.clone(), name.into())
    }

    /// Changes the layer's own rate. Usage is kept, and waiters follow the new rate.
    pub fn set_rate(&self, rate: Rate) -> Result<(), ConfigError> {
        reconfigure(&self.0, |config| config.rate = rate)
    }

    /// Changes a bucket's burst. Usage is kept: with 4 of 5 used, a burst of 10 leaves 6.
    pub fn set_burst(&self, burst: u32) -> Result<(), ConfigError> {
        reconfigure(&self.0, |config| config.burst = Some(burst))
    }

    /// The settings in force, to change and [`apply`](Self::apply).
    pub fn config(&self) -> LimiterConfig {
        LimiterConfig::clone(&self.0.limits.config.load())
    }

    /// Replaces the settings, keeping usage. On an error nothing changes.
    ///
    /// Rates, bursts, tiers, `allow`, `ban`, trusted proxies, `max_wait`, `max_waiters`, `max_pause`
    /// and `observe_only` may differ from those in force. Calls that already wait keep the `max_wait` that they came under.
    pub fn apply(&self, config: &LimiterConfig) -> Result<(), ConfigError> {
        reconfigure(&self.0, |current| current.clone_from(config))
    }

    /// Says whether [`apply`](Self::apply) would accept `config`, and changes nothing.
    pub fn check(&self, config: &LimiterConfig) -> Result<(), ConfigError> {
        validate(&self.0, config).map(drop)
    }

    /// The keys that are locked out, those with longest to go first.
    pub fn bans(&self) -> Vec<BanSnapshot> {
        BanSnapshot::all(&self.0)
    }

    /// The state of this process's limiter. It visits every key, so keep it off the request path.
    pub fn snapshot(&self) -> LimiterSnapshot {
        LimiterSnapshot::of(&self.0)
    }
}

/// Runs one attempt at a function under the limiter, which knows `key` by its id.
pub async fn run_attempt<T, E>(
    LimiterHandle(limiter): &LimiterHandle,
    key: KeyId,
    cost: u32,
    context: CallContext,
    attempt: impl Future<Output = Attempted<T, E>>,
) -> Attempted<T, E> {
    let mut permit = limiter.permit(cost);
    permit.key = key;
    Acquire::new(limiter.clone(), permit, context).then_run(limiter, attempt).await
}

/// A limiter layer's `run`.
pub async fn run<T, E>(
    limiter: LimiterHandle,
    function: impl AsyncFnOnce() -> Result<T, E>,
) -> Result<T, RunError<E>> {
    let attempt = async { Attempted::new(function().await, |_| Outcome::SUCCESS) };
    run_attempt(&limiter, KeyId::GLOBAL, 1, CallContext::default(), attempt).await.result
}
