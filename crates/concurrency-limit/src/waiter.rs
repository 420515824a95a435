//! A call that found no free slot.

use std::task::{Context, Poll, ready};
use std::time::Duration;

use tower_weir_core::internal::{Call, Denial, Gauge, LocalArc, Ticket, Trip};
use tower_weir_core::{EventKind, Reason, Rejection};

use crate::adaptive::Class;
use crate::limiter::{Admission, Caller, Limiter};
use crate::permit::Permit;

/// It joins the queue when it is first polled, so a future that nobody polls takes no room.
pub(crate) struct Waiter {
    limiter: LocalArc<Limiter>,
    caller: Caller,
    call: Call,
    class: Option<Class>,
    ticket: Option<Ticket>,
}

impl Waiter {
    pub(crate) fn new(
        limiter: LocalArc<Limiter>,
        caller: Caller,
        call: Call,
        class: Option<Class>,
    ) -> Self {
        Self { limiter, caller, call, class, ticket: None }
    }

    /// Ready when it is the call's turn, after which it must [`take`](Self::take) or
    /// [`stall`](Self::stall), or with the reason why it never will be.
    pub(crate) fn poll_turn(&mut self, cx: &Context<'_>) -> Poll<Result<(), Reason>> {
        let ticket = match &self.ticket {
            Some(ticket) => ticket,
            None => self.ticket.insert(self.join()?),
        };
        let turn = ticket.poll_turn(cx);
        self.count_waiters();
        turn.map_err(|denial| self.reason(denial))
    }

    fn join(&self) -> Result<Ticket, Reason> {
        let Limiter { slots, queue, .. } = &*self.limiter;
        let lane = slots.lane(self.caller.key, self.caller.tier);
        let max_waiters = slots.in_force.load().config.max_waiters;
        if let Some((adaptive, class)) = self.limiter.adaptive().zip(self.class) {
            adaptive.room_for(class, true).ok_or(Reason::Overloaded)?;
        }
        Ticket::join(queue, self.call, &[lane], 0, max_waiters).map_err(|denial| {
            self.leave_class();
            self.reason(denial)
        })
    }

    /// Passes the turn on, as the call's service is not ready. Ready only if the call is denied.
    pub(crate) fn stall(&self, cx: &Context<'_>) -> Poll<Reason> {
        let denial = ready!(self.ticket.as_ref().expect("it has the turn").stall(cx));
        Poll::Ready(self.reason(denial))
    }

    /// Uses the turn. `None` means that a call on another thread was quicker: poll again.
    pub(crate) fn take(&mut self, host: Option<&str>) -> Option<Result<Permit, Rejection>> {
        let mut permit = match self.limiter.take(self.caller, 0, true) {
            Ok(taken) => Permit::new(self.limiter.clone(), Some(taken)),
            Err(Reason::TooManyKeys) => return Some(self.reject(Reason::TooManyKeys, host)),
            Err(_) => {
                self.ticket.as_ref()?.requeue(0, 0);
                return None;
            }
        };
        permit.held.trip = self.depart().map(Box::new);
        let waited =
            Duration::from_nanos(self.limiter.clock.now().saturating_sub(self.call.arrived));
        self.limiter.reporter.report(host, EventKind::Waited(waited));
        Some(Ok(permit))
    }

    /// Leaves the queue without a slot. A layer that has since been set to observe lets the call go.
    pub(crate) fn reject(
        &mut self,
        reason: Reason,
        host: Option<&str>,
    ) -> Result<Permit, Rejection> {
        self.depart().into_iter().for_each(Trip::forget);
        match self.limiter.reject(reason, host) {
            Admission::Rejected(rejection) => Err(rejection),
            _ => Ok(Permit::new(self.limiter.clone(), None)),
        }
    }

    /// Waits for a slot that no service follows.
    pub(crate) fn poll(&mut self, cx: &Context<'_>) -> Poll<Result<Permit, Rejection>> {
        loop {
            let verdict = match ready!(self.poll_turn(cx)) {
                Ok(()) => self.take(None),
                Err(reason) => Some(self.reject(reason, None)),
            };
            if let Some(verdict) = verdict {
                return Poll::Ready(verdict);
            }
        }
    }

    fn depart(&mut self) -> Option<Trip> {
        let trip = self.ticket.take()?.depart();
        self.leave_class();
        self.count_waiters();
        Some(trip)
    }

    fn leave_class(&self) {
        if let Some((adaptive, class)) = self.limiter.adaptive().zip(self.class) {
            adaptive.leave(class);
        }
    }

    fn count_waiters(&self) {
        self.limiter.reporter.gauge(Gauge::Waiters, || self.limiter.queue.len());
    }

    fn reason(&self, denial: Denial) -> Reason {
        match denial {
            Denial::Deadline(_) => Reason::DeadlineExceeded,
            Denial::Full if self.class.is_none() => Reason::LineFull,
            _ => self.limiter.shortage(),
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if self.ticket.take().is_some() {
            self.leave_class();
            self.count_waiters();
        }
    }
}
