//! What a policy and its queue tell each other.

use smallvec::SmallVec;

use crate::KeyId;
use crate::context::{CallContext, Priority};
use crate::time::{Clock, NEVER, Nanos, TICK};

/// A turn that is due just as `max_wait` ends is noticed a timer tick or two later, and still counts.
const TIMER_SLACK: Nanos = 2 * TICK;

/// One value for each lane of a call, in the order in which the policy listed them. At most 16.
pub type PerLane<T> = SmallVec<[T; 2]>;

/// One key of one limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LaneId {
    pub limit: u8,
    pub tier: u8,
    /// One of several quotas that a server keeps for the key, or zero.
    pub resource: u32,
    pub key: KeyId,
}

/// Some calls, and the sum of their costs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub calls: u64,
    pub units: u64,
}

impl Load {
    /// One call.
    pub fn of(cost: u32) -> Self {
        Self { calls: 1, units: cost.into() }
    }

    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        Self { calls: self.calls + other.calls, units: self.units + other.units }
    }

    pub(super) fn minus(self, other: Self) -> Self {
        Self { calls: self.calls - other.calls, units: self.units - other.units }
    }
}

/// The policy's side of a queue. It is asked under the queue's lock, so it must run no user's code
/// and must not call the queue.
pub trait Supply: Send + Sync + 'static {
    /// How long until `lane` has room for `cost`, if `ahead` goes first.
    ///
    /// Too short a wait costs a poll, but too long a wait delays the call. [`NEVER`] lasts until
    /// the lane is woken or the calls ahead have left.
    fn wait(&self, lane: LaneId, ahead: Load, cost: u32, now: Nanos) -> Nanos;

    /// Whether a lane is sure to have no room before its wait is over, so that a call which cannot
    /// wait that long is denied at once.
    fn is_predictable(&self) -> bool {
        true
    }
}

/// What the queue needs to know of one call.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub cost: u32,
    pub priority: Priority,
    /// Orders the calls of one priority, the lowest first. A policy sets it to share turns fairly.
    pub rank: u8,
    /// Tells services apart, so that one which is not ready holds up only its own calls.
    pub service: usize,
    pub arrived: Nanos,
    /// When its `max_wait` ends.
    pub leave_by: Nanos,
    /// When its caller stops waiting for the result.
    pub deadline: Nanos,
}

impl Call {
    /// A call that arrives `now`.
    pub fn new(
        cost: u32,
        context: CallContext,
        max_wait: Nanos,
        clock: &Clock,
        now: Nanos,
    ) -> Self {
        Self {
            cost,
            priority: context.priority,
            rank: 0,
            service: 0,
            arrived: now,
            leave_by: context
                .wait_until
                .map_or(now.saturating_add(max_wait), |at| clock.at(at).max(now)),
            deadline: context.deadline.map_or(NEVER, |deadline| clock.at(deadline)),
        }
    }

    #[must_use]
    pub fn for_service(self, service: usize) -> Self {
        Self { service, ..self }
    }

    /// When a call that is still queued is rejected.
    pub(super) fn expiry(&self) -> Nanos {
        self.leave_by.saturating_add(TIMER_SLACK).min(self.deadline)
    }
}

/// What stands before a call that has yet to join.
#[derive(Clone, Debug, Default)]
pub struct Backlog {
    /// The load that is sure to go first. It is empty if nothing waits in any lane.
    pub ahead: PerLane<Load>,
    /// A lane in which an earlier call waits. The new call must not pass it.
    pub blocked: Option<usize>,
    /// How long before its deadline the call must leave, to be answered in time.
    pub margin: Nanos,
}

/// Why the queue will not give a call a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    /// The queue is full.
    Full,
    /// The turn comes after `max_wait`: this long from now, if that is known.
    MaxWait(Option<Nanos>),
    /// The turn comes too late for an answer before the deadline.
    Deadline(Option<Nanos>),
}
