//! The interface to state that several processes share.
//!
//! A store keeps one entry per limiter name, limit, tier and key, and runs the limit's
//! [`Algorithm`](crate::algorithm::Algorithm) on it by its own clock. Everything else, such as the
//! queue, headers and events, stays in the limiter.
//!
//! To add a store, implement [`Store`] and run [`check_contract`] on it in a test.

mod contract;

use std::fmt;
use std::pin::Pin;
use std::time::Duration;

use tokio::time::Instant;
use tower_weir_core::{BoxError, KeyId, Quota};

pub use self::contract::check_contract;
pub use crate::algorithm::{Rule, Shape, Stamp};

/// Decides for a whole fleet. Pass one to a builder's `shared`.
pub trait Store: Send + Sync + 'static {
    /// Starts `request`, and returns its outcome within a deadline of the store's choosing.
    ///
    /// This must not block. The request takes effect even if the future is dropped unpolled, as
    /// refunds are; but a [`Take`](Action::Take) whose outcome nobody saw should be refunded.
    fn run(&self, request: Request<'_>) -> Pending;

    /// What the store knows of one entry without asking, such as a rejection that it remembers.
    ///
    /// It is called as each call arrives. If the wait is longer than the call may take, the call is
    /// rejected, and [`run`](Self::run) is not called. Nothing that is recalled ever admits a call.
    fn recall(&self, name: &str, charge: &Charge<'_>, now: Instant) -> Option<Reading> {
        _ = (name, charge, now);
        None
    }

    /// Whether the store knows that it cannot decide for some keys, though it may for others.
    ///
    /// While it says so, a limiter that reported the store lost does not report it back.
    fn is_impaired(&self) -> bool {
        false
    }
}

/// The outcome of a [`Request`], on its way.
pub type Pending = Pin<Box<dyn Future<Output = Result<Reply, StoreError>> + Send>>;

/// One action on the entries of one call, to be carried out atomically.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Request<'a> {
    /// The name given to `shared`. Any text.
    pub name: &'a str,
    /// What to do.
    pub action: Action,
    /// One for each limit; never empty.
    pub charges: &'a [Charge<'a>],
    /// The key whose [`Pause`](Action::Pause) holds this call back, on `outbound` limiters.
    pub pause_key: Option<KeyId>,
}

impl<'a> Request<'a> {
    /// A request that no pause holds back. Limiters make these; tests of a store may too.
    pub fn new(name: &'a str, action: Action, charges: &'a [Charge<'a>]) -> Self {
        Self { name, action, charges, pause_key: None }
    }
}

/// What a [`Request`] does to each of its entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Charges all of them if none has a wait and no pause is in force, and otherwise none.
    Take {
        /// Whether a timer woke the call, which even spacing makes allowance for.
        queued: bool,
    },
    /// Reads the waits and quotas.
    Peek,
    /// Charges them whether or not the cost fits.
    Force,
    /// Takes the cost back from the charges that gave their stamps.
    Refund,
    /// Forgets their usage, and ends any pause on the request's `pause_key`.
    Reset,
    /// Holds back the request's `pause_key` for this long, unless it is paused for longer already.
    Pause(Duration),
}

/// One call's part in one limit.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Charge<'a> {
    /// The limit's name, empty for the layer's own. Any text.
    pub limit: &'a str,
    /// The tier's name, empty for the default. Any text.
    pub tier: &'a str,
    /// The key.
    pub key: KeyId,
    /// The settings in force in this process. An entry written under others keeps its usage.
    pub rule: Rule,
    /// The units to charge or refund. For a `Take` it is at most the rule's capacity.
    pub cost: u32,
    /// For a `Peek`, the units that go first.
    pub ahead: u64,
    /// For a `Refund`, the charge's [`Reading::stamp`].
    pub stamp: Stamp,
}

impl Charge<'_> {
    /// A charge on a layer's own limit and default tier, for tests of a store.
    pub fn new(key: KeyId, rule: Rule, cost: u32) -> Self {
        Self { limit: "", tier: "", key, rule, cost, ahead: 0, stamp: 0 }
    }
}

/// What a store found.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Reply {
    /// For `Take` and `Peek`, one for each charge, in order.
    pub readings: Vec<Reading>,
    /// What is left of a pause on the request's `pause_key`.
    pub paused: Duration,
}

/// What a store found in one entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reading {
    /// How long until the cost fits this limit. Zero if it does.
    pub wait: Duration,
    /// Where the key stands after the action.
    pub quota: Quota,
    /// Whatever the store needs to refund this charge.
    pub stamp: Stamp,
}

/// What a limiter does with calls while its store cannot decide.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize, serde::Serialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum WhenDown {
    /// Each process enforces the whole limit by itself.
    #[default]
    LimitLocally,
    /// Every call passes.
    AllowAll,
    /// Every call is rejected.
    RefuseAll,
}

/// A store could not decide.
#[derive(Debug)]
pub struct StoreError {
    pub(crate) cause: BoxError,
    pub(crate) policy: WhenDown,
}

impl StoreError {
    /// `cause` is logged, so it must hold no password. `policy` decides the call instead.
    pub fn new(cause: impl Into<BoxError>, policy: WhenDown) -> Self {
        Self { cause: cause.into(), policy }
    }
}

impl fmt::Display for StoreError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the shared store is unavailable: {}", self.cause)
    }
}

impl std::error::Error for StoreError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        // The message has the cause's own already.
        self.cause.source()
    }
}
