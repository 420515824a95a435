//! The queue in which calls wait for a limit, a free slot or a circuit.
//!
//! A *lane* is one key of one limit, and a call needs room in each of its lanes. Calls to one
//! service that need the same lanes form a *flow*. Only the first call of a flow competes: it waits
//! in the lane that holds it up longest, so a key at its own limit blocks no other. Flows and lanes
//! are both ordered by priority and then by arrival.
//!
//! When its lanes have room, a call is *offered* the turn and woken. It takes its permit when it is
//! next polled, so limits are enforced as calls leave. A call that is not polled in time is
//! *parked*: the turn passes on, and the call gets its old place back whenever it is polled again.
//! A task keeps the timers while calls wait, so no call depends on another being polled.

mod call;
mod callers;
mod lanes;
mod scheduler;
mod shared;
mod ticket;

pub use self::call::{Backlog, Call, Denial, LaneId, Load, PerLane, Supply};
pub use self::shared::Queue;
pub use self::ticket::{Ticket, Trip};
