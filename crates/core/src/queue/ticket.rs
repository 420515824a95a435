//! One call's place in a queue.

use std::task::{Context, Poll};

use tokio::time::Instant;

use super::call::{Call, Denial, LaneId};
use super::lanes::Status;
use super::shared::Queue;
use crate::context::report_queued_until;
use crate::time::{NEVER, Nanos};

/// A place in a queue. Dropping it gives the place back, as a caller who has given up.
///
/// A call that has been offered its turn must [`depart`](Self::depart), [`requeue`](Self::requeue),
/// [`stall`](Self::stall) or [`extend_turn`](Self::extend_turn) before it returns.
#[derive(Debug)]
pub struct Ticket {
    queue: Queue,
    /// `None` once it has departed.
    waiter: Option<usize>,
    until: Option<Instant>,
}

impl Ticket {
    /// Queues `call` for room in each of `lanes`. `bottleneck` is the place among them of the one
    /// that is expected to hold it up longest. Poll the ticket next.
    ///
    /// If `max_waiters` wait already, it takes the place of a call whose key has more than its share
    /// of them, or else is denied.
    pub fn join(
        queue: &Queue,
        call: Call,
        lanes: &[LaneId],
        bottleneck: usize,
        max_waiters: usize,
    ) -> Result<Self, Denial> {
        let waiter = queue.update(|it, _| it.join(call, lanes, bottleneck, max_waiters))?;
        let until = (call.expiry() != NEVER).then(|| queue.clock().instant(call.expiry()));
        Ok(Self { queue: queue.clone(), waiter: Some(waiter), until })
    }

    fn waiter(&self) -> usize {
        self.waiter.expect("a ticket is consumed as it departs")
    }

    /// Ready when it is this call's turn, or never will be.
    pub fn poll_turn(&self, cx: &Context<'_>) -> Poll<Result<(), Denial>> {
        let waiter = self.waiter();
        report_queued_until(self.until);
        self.queue.poll(|it, now| it.resume(waiter, now), |it| it.turn(waiter, cx.waker()))
    }

    /// Keeps the call's place, but says that its lane at `place` has no room `until` then.
    /// Poll the ticket next.
    pub fn requeue(&self, place: usize, until: Nanos) {
        self.queue.update(|it, _| it.requeue(self.waiter(), place, until));
    }

    /// Passes the turn on, as the call's service is not ready. Ready only if the call is denied.
    pub fn stall(&self, cx: &Context<'_>) -> Poll<Denial> {
        let waiter = self.waiter();
        let polled =
            self.queue.poll(|it, now| it.stall(waiter, now), |it| it.turn(waiter, cx.waker()));
        polled.map(|turn| turn.expect_err("a stalled call is not offered a turn"))
    }

    /// Keeps the turn for a while, as the call waits for a store's decision.
    pub fn extend_turn(&self) {
        _ = self.queue.poll(|it, now| it.extend_turn(self.waiter(), now), |_| Poll::<()>::Pending);
    }

    /// Leaves the queue with a permit. Take the permit first, so that the next call sees it gone.
    pub fn depart(mut self) -> Trip {
        let waiter = self.waiter.take().expect("a ticket is consumed as it departs");
        let departure = self.queue.update(|scheduler, now| {
            let lanes = &scheduler.lanes;
            let is_member = !matches!(lanes[waiter].status, Status::Denied(_));
            let departure =
                is_member.then(|| (lanes[waiter].call, lanes.bottleneck(waiter).id, now));
            scheduler.leave(waiter);
            departure
        });
        Trip { queue: self.queue.clone(), departure }
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        let Some(waiter) = self.waiter else { return };
        self.queue.update(|scheduler, now| {
            let lanes = &mut scheduler.lanes;
            if !matches!(lanes[waiter].status, Status::Denied(_)) {
                let (call, lane) = (lanes[waiter].call, lanes.bottleneck(waiter).id);
                lanes.callers(lane).into_iter().for_each(|it| it.gave_up(&call, false, now));
            }
            scheduler.leave(waiter);
        });
    }
}

/// A call that has left a queue and has no result yet. Dropping it tells the queue that the caller
/// gave up, and so that the turn was wasted.
#[derive(Debug)]
pub struct Trip {
    queue: Queue,
    /// The call, its lane and when it left. `None` once it has been reported.
    departure: Option<(Call, LaneId, Nanos)>,
}

impl Trip {
    /// The backend has answered.
    pub fn finish(mut self) {
        self.report(true);
    }

    /// Reports nothing, as the call did not reach the backend or its end cannot be seen.
    pub fn forget(mut self) {
        self.departure = None;
    }

    fn report(&mut self, is_answered: bool) {
        let departure = self.departure.take().filter(|_| !self.queue.is_empty());
        let Some((call, lane, left)) = departure else { return };
        self.queue.update(|scheduler, now| match scheduler.lanes.callers(lane) {
            Some(callers) if is_answered || now >= call.deadline => callers.answered(now - left),
            Some(callers) => callers.gave_up(&call, true, now),
            None => {}
        });
    }
}

impl Drop for Trip {
    fn drop(&mut self) {
        self.report(false);
    }
}
