//! A concurrency limit from outside the request path.

use std::future::poll_fn;

use tower_weir_core::internal::{Attempted, CallContext, ShardedArc, Stage, report_stage};
use tower_weir_core::{ConfigError, KeyId, KeyName, Priority, Rejection};

use crate::config::ConcurrencyConfig;
use crate::limiter::{Admission, Caller, Limiter};
use crate::permit::{Permit, Slot};
use crate::slots::Kind;
use crate::waiter::Waiter;

/// Inspects and changes a running concurrency limit, and takes slots from it without a service.
///
/// ```
/// # use tower_weir_concurrency_limit::{BoxError, ConcurrencyLimitLayer};
/// # #[tokio::main] async fn main() -> Result<(), BoxError> {
/// let limit = ConcurrencyLimitLayer::builder(1).build()?.handle();
/// let slot = limit.acquire().await?;
/// assert!(limit.try_acquire().is_err());
/// drop(slot);
/// assert_eq!(limit.snapshot().in_flight, 0);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct ConcurrencyHandle(pub(crate) ShardedArc<Limiter>);

/// A concurrency limit at one moment. It holds no client's key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct ConcurrencySnapshot {
    /// The layer's name.
    pub name: String,
    /// The fixed limit for each key, or the adaptive limit as it stands.
    pub limit: u32,
    /// The slots that are taken.
    pub in_flight: u64,
    /// The calls in the queue.
    pub waiters: usize,
    /// The keys that have calls in flight under a fixed limit.
    pub keys: usize,
    /// Whether an adaptive limit is holding the backend at its capacity.
    pub overloaded: bool,
}

impl ConcurrencyHandle {
    /// Takes a slot if one is free and nobody is waiting for it.
    pub fn try_acquire(&self) -> Result<Slot, Rejection> {
        self.key(KeyId::GLOBAL).try_acquire()
    }

    /// Waits in the queue for a slot, for up to `max_wait`.
    pub async fn acquire(&self) -> Result<Slot, Rejection> {
        self.key(KeyId::GLOBAL).acquire().await
    }

    /// One key's slots. Name it by its text, by an `IpAddr`, by the texts of a combination's parts,
    /// or by [`KeyId::of`] any other value.
    pub fn key<'a>(&self, name: impl Into<KeyName<'a>>) -> ConcurrencyKeyHandle {
        let key = self.0.key.as_ref().map_or(KeyId::GLOBAL, |key| key.resolve(name.into()));
        let (caller, priority) = (Caller { key, tier: 0 }, Priority::Normal);
        ConcurrencyKeyHandle { limiter: self.0.local_clone(), caller, priority }
    }

    /// Changes the limit. Calls in flight keep their slots, even beyond a lower one.
    pub fn set_max_in_flight(&self, max_in_flight: u32) -> Result<(), ConfigError> {
        self.0.reconfigure(|config| config.max_in_flight = Some(max_in_flight))
    }

    /// The settings in force, to change and [`apply`](Self::apply).
    pub fn config(&self) -> ConcurrencyConfig {
        self.0.slots.in_force.load().config.clone()
    }

    /// Replaces the settings, keeping the calls in flight. On an error nothing changes.
    ///
    /// `max_in_flight`, `tiers`, `max_wait`, `max_waiters` and `observe_only` may differ from those
    /// in force.
    pub fn apply(&self, config: &ConcurrencyConfig) -> Result<(), ConfigError> {
        self.0.reconfigure(|current| current.clone_from(config))
    }

    /// Says whether [`apply`](Self::apply) would accept `config`, and changes nothing.
    pub fn check(&self, config: &ConcurrencyConfig) -> Result<(), ConfigError> {
        self.0.check(config.clone()).map(drop)
    }

    /// The limit's state. It visits every key, so keep it off the request path.
    pub fn snapshot(&self) -> ConcurrencySnapshot {
        let Limiter { slots, queue, reporter, .. } = &*self.0;
        let (limit, (in_flight, keys), overloaded) = match &slots.kind {
            Kind::Fixed(fixed) => (slots.limit(0), fixed.totals(), false),
            Kind::Adaptive(it) => (it.limit(), (it.in_flight().into(), 0), !it.is_open()),
        };
        let (name, waiters) = (reporter.name().to_owned(), queue.len());
        ConcurrencySnapshot { name, limit, in_flight, waiters, keys, overloaded }
    }
}

/// One key of a running concurrency limit.
#[derive(Clone, Debug)]
pub struct ConcurrencyKeyHandle {
    limiter: ShardedArc<Limiter>,
    caller: Caller,
    priority: Priority,
}

impl ConcurrencyKeyHandle {
    /// The same key in a tier. An unknown name means the default tier, as it does for requests.
    #[must_use]
    pub fn tier(mut self, name: &str) -> Self {
        self.caller.tier = self.limiter.slots.tier(name);
        self
    }

    /// The same key, with another place in the queue.
    #[must_use]
    pub fn priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    /// [`ConcurrencyHandle::try_acquire`], for this key.
    pub fn try_acquire(&self) -> Result<Slot, Rejection> {
        let limiter = &self.limiter;
        let mut admission = limiter.acquire(self.caller, None, || self.context());
        if let Admission::Queued(..) = admission {
            admission = limiter.reject(limiter.shortage(), None);
        }
        match admission {
            Admission::Rejected(rejection) => Err(rejection),
            Admission::Admitted(taken) => Ok(Permit::new(limiter.local(), taken).into_slot()),
            Admission::Queued(..) => unreachable!("a rejection queues nothing"),
        }
    }

    /// [`ConcurrencyHandle::acquire`], for this key.
    pub async fn acquire(&self) -> Result<Slot, Rejection> {
        acquire(&self.limiter, self.caller, self.context()).await.map(Permit::into_slot)
    }

    /// The key's calls in flight. `None` under an adaptive limit, which counts all keys together.
    pub fn in_flight(&self) -> Option<u32> {
        let Kind::Fixed(fixed) = &self.limiter.slots.kind else { return None };
        Some(fixed.in_flight(self.caller.key))
    }

    fn context(&self) -> CallContext {
        CallContext { priority: self.priority, ..CallContext::default() }
    }
}

async fn acquire(
    limiter: &ShardedArc<Limiter>,
    caller: Caller,
    context: CallContext,
) -> Result<Permit, Rejection> {
    let mut waiter = match limiter.acquire(caller, None, || context) {
        Admission::Admitted(taken) => return Ok(Permit::new(limiter.local(), taken)),
        Admission::Rejected(rejection) => return Err(rejection),
        Admission::Queued(call, class) => Waiter::new(limiter.local(), caller, call, class),
    };
    poll_fn(|cx| {
        let polled = waiter.poll(cx);
        // A slot that a handler takes for itself has no id, and says nothing of its call.
        if polled.is_pending() && context.id.is_some() {
            report_stage(Stage::Queued, context.id);
        }
        polled
    })
    .await
}

/// Runs one attempt at a function in a slot of the key with this id.
pub async fn run_attempt<T, E>(
    ConcurrencyHandle(limiter): &ConcurrencyHandle,
    key: KeyId,
    context: CallContext,
    attempt: impl Future<Output = Attempted<T, E>>,
) -> Attempted<T, E> {
    let mut permit = match acquire(limiter, Caller { key, tier: 0 }, context).await {
        Ok(permit) => permit,
        Err(rejection) => return rejection.into(),
    };
    let attempted = attempt.await;
    permit.held.finish(attempted.outcome);
    attempted
}
