//! What a lane learns from its calls, so that it sends none that can no longer succeed.
//!
//! Under overload a first-come queue grows until every call leaves just before its caller gives up,
//! and then none succeeds. Where deadlines are known, a call must leave early enough to be answered.
//! Where they are not, callers show them by leaving, and the lane serves its newest calls first.

use super::call::Call;
use crate::time::{NEVER, Nanos};

#[derive(Debug, Default)]
pub(super) struct Callers {
    /// The time from leaving the queue to the answer, smoothed as TCP does round trips (RFC 6298).
    latency: Nanos,
    deviation: Nanos,
    /// The longest that a caller has waited before giving up, since newest-first began.
    timeout: Nanos,
    newest_first_until: Nanos,
}

impl Callers {
    /// Notes a call that was answered, or reached its known deadline, `took` after it left.
    pub(super) fn answered(&mut self, took: Nanos) {
        if self.latency == 0 {
            (self.latency, self.deviation) = (took, took / 2);
        }
        self.deviation = self.deviation - self.deviation / 4 + self.latency.abs_diff(took) / 4;
        self.latency = self.latency - self.latency / 8 + took / 8;
    }

    /// How long before its deadline `call` must leave.
    pub(super) fn margin(&self, call: &Call) -> Nanos {
        if call.deadline == NEVER {
            return 0;
        }
        let slow = self.latency + self.deviation.saturating_mul(4).max(self.latency / 4);
        // However erratic the backend, half of the time that a usual call has to spare may be spent
        // waiting. Otherwise nothing could queue, and turns would go unused.
        slow.min(self.latency.midpoint(call.deadline.saturating_sub(call.arrived)))
    }

    /// Notes a caller who gave up. Only one whose call `was_sent` wasted a turn, so only that
    /// changes the order; any other keeps it changed.
    pub(super) fn gave_up(&mut self, call: &Call, was_sent: bool, now: Nanos) {
        if !self.serves_newest_first(now) {
            if !was_sent {
                return;
            }
            self.timeout = 0;
        }
        self.timeout = self.timeout.max(now.saturating_sub(call.arrived));
        self.newest_first_until = now.saturating_add(self.timeout);
    }

    pub(super) fn serves_newest_first(&self, now: Nanos) -> bool {
        now < self.newest_first_until
    }

    /// Until when `call` yields to newer ones, if it does. A call that has clearly outlasted those
    /// who give up has a patient caller, and keeps its place.
    pub(super) fn defers(&self, call: &Call, now: Nanos) -> Option<Nanos> {
        let until = call.arrived.saturating_add(self.timeout + self.timeout / 8);
        (self.serves_newest_first(now) && now < until).then_some(until)
    }
}
