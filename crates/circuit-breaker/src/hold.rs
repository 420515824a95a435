//! Holds a queued call back while its circuit is open.
//!
//! The breaker stops polling such a call, so the limiter beneath parks it and keeps its place. The
//! call waits in the circuit's own queue, whose first call tries whenever the state may have changed.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, ready};

use tower_weir_core::KeyId;
use tower_weir_core::internal::{
    Call, CallContext, LaneId, Load, NEVER, Nanos, Queue, SECOND, Supply, TICK, Ticket,
};

use crate::blocked::Blocked;
use crate::circuit::Circuit;

/// Calls are held for this long after the circuit opens: an outage of a minute, and the open
/// periods and probes that it takes to notice its end.
const LONGEST_HOLD: Nanos = 75 * SECOND;

const LANE: LaneId = LaneId { limit: 0, tier: 0, key: KeyId::GLOBAL, resource: 0 };

/// Only a call can ask the circuit, as that runs listeners. So calls get their turns one by one.
struct OneByOne;

impl Supply for OneByOne {
    fn wait(&self, _: LaneId, ahead: Load, _: u32, _: Nanos) -> Nanos {
        if ahead.calls == 0 { 0 } else { NEVER }
    }
}

/// One held call.
#[derive(Debug)]
pub(crate) struct Hold {
    ticket: Ticket,
    until: Nanos,
}

impl Hold {
    /// Holds a call that must leave its limiter's queue by `leave_by`.
    pub(crate) fn new(circuit: &Circuit, leave_by: Nanos) -> Option<Self> {
        let clock = &circuit.common.clock;
        let queue = circuit.held.get_or_init(|| Queue::new(Arc::new(OneByOne), *clock));
        let opened = circuit.update(|machine, _| machine.opened());
        let (until, now) = (leave_by.min(opened + LONGEST_HOLD), clock.now());
        let call = Call::new(1, CallContext::default(), until.saturating_sub(now), clock, now);
        // The limiter's queue bounds this one.
        Some(Self { ticket: Ticket::join(queue, call, &[LANE], 0, usize::MAX).ok()?, until })
    }

    /// Ready when `admit` has succeeded, or the call is to wait no longer.
    pub(crate) fn poll(
        &self,
        cx: &Context<'_>,
        circuit: &Circuit,
        mut admit: impl FnMut() -> Result<(), Blocked>,
    ) -> Poll<()> {
        while ready!(self.ticket.poll_turn(cx)).is_ok() {
            let Err(blocked) = admit() else { break };
            let now = circuit.common.clock.now();
            let earliest = now.saturating_add(blocked.wait().unwrap_or(TICK));
            match blocked.end() {
                Some(end) if earliest < self.until && !circuit.is_permanent.load(Relaxed) => {
                    self.ticket.requeue(0, end.min(self.until));
                }
                _ => break,
            }
        }
        Poll::Ready(())
    }
}
