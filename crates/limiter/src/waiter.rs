//! A call that could not leave as it arrived.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tower_weir_core::internal::{Backlog, Call, Denial, NEVER, Ticket, Trip};
use tower_weir_core::{EventKind, KeyId, Reason, Rejection};

use crate::limiter::{Admission, Limiter};
use crate::permit::Permit;
use crate::query::{Decision, Query};
use crate::store::Pending;

/// The readiness of the service that a call will go to.
pub(crate) trait Readiness {
    type Error;

    /// Once ready, it stays so until released.
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>>;

    /// Gives back whatever `poll_ready` has reserved.
    fn release(&mut self);
}

/// For permits that no service follows.
impl Readiness for () {
    type Error = Infallible;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn release(&mut self) {}
}

/// It joins the queue when it is first polled, so a future that nobody polls takes no room.
pub(crate) struct Waiter {
    limiter: Arc<Limiter>,
    permit: Permit,
    call: Call,
    ticket: Option<Ticket>,
    /// The store's decision on this call.
    take: Option<Pending>,
    /// The store's estimate of the wait, for a call behind others.
    estimate: Option<Pending>,
    is_admitted: bool,
}

impl Waiter {
    pub(crate) fn new(limiter: Arc<Limiter>, permit: Permit, call: Call) -> Self {
        Self { limiter, permit, call, ticket: None, take: None, estimate: None, is_admitted: false }
    }

    /// The permit, once [`poll`](Self::poll) is ready.
    pub(crate) fn take_permit(&mut self) -> Permit {
        std::mem::replace(&mut self.permit, Permit::new(KeyId::GLOBAL, 0, 0))
    }

    /// Ready once the permit is charged and `service` is ready, so that the call can leave at once.
    /// After an error or a rejection nothing is charged.
    pub(crate) fn poll<S: Readiness>(
        &mut self,
        cx: &mut Context<'_>,
        service: &mut S,
        host: Option<&str>,
    ) -> Poll<Result<Result<(), Rejection>, S::Error>> {
        while !self.is_admitted {
            let admission = ready!(self.step(cx, service, host));
            if let Ok(Admission::Queued(_)) = admission {
                continue;
            }
            let trip = self.ticket.take().map(Ticket::depart);
            trip.iter().for_each(|_| self.limiter.count_waiters());
            match admission {
                Ok(Admission::Rejected(rejection)) => {
                    trip.into_iter().for_each(Trip::forget);
                    return Poll::Ready(Ok(Err(rejection)));
                }
                Err(error) => {
                    trip.into_iter().for_each(Trip::forget);
                    return Poll::Ready(Err(error));
                }
                Ok(_) => (self.is_admitted, self.permit.trip) = (true, trip.map(Box::new)),
            }
            if self.permit.trip.is_some() {
                let waited = self.limiter.clock.now().saturating_sub(self.call.arrived);
                self.limiter.reporter.report(host, EventKind::Waited(Duration::from_nanos(waited)));
            }
        }
        // It is ready already, unless the limiter only observes and has let the call through.
        service.poll_ready(cx).map_ok(Ok)
    }

    /// `Queued` means that the call has joined or rejoined the queue, and must be polled again.
    fn step<S: Readiness>(
        &mut self,
        cx: &mut Context<'_>,
        service: &mut S,
        host: Option<&str>,
    ) -> Poll<Result<Admission, S::Error>> {
        // First the turn, then the service, then the permit: a call holds nothing while it waits.
        if self.take.is_none() {
            match self.ticket.as_ref().map(|ticket| ticket.poll_turn(cx)) {
                Some(Poll::Ready(Ok(()))) => self.estimate = None,
                Some(Poll::Ready(Err(denial))) => return Poll::Ready(Ok(self.deny(denial, host))),
                Some(Poll::Pending) => {
                    service.release();
                    return self.poll_estimate(cx, host).map(Ok);
                }
                // With nobody ahead, a call asks the store without queueing.
                None => {
                    let query = self.limiter.query(host);
                    let backlog = self.limiter.backlog(&self.permit, &self.call, query.now);
                    if self.limiter.remote.is_none() || backlog.blocked.is_some() {
                        return Poll::Ready(Ok(self.join_behind(&backlog, &query)));
                    }
                }
            }
            if service.poll_ready(cx)?.is_pending() {
                return match &self.ticket {
                    Some(ticket) => ticket.stall(cx).map(|denial| Ok(self.deny(denial, host))),
                    // A call that may not wait for a permit still waits for the service.
                    None if self.call.leave_by == self.call.arrived => Poll::Pending,
                    None => Poll::Ready(Ok(self.join(0, host))),
                };
            }
        }

        let query = Query { take: true, queued: self.ticket.is_some(), ..self.limiter.query(host) };
        let decision = ready!(self.poll_take(cx, &query));
        if decision.passes() {
            return Poll::Ready(Ok(self.limiter.admit(&mut self.permit, query.now)));
        }
        service.release();
        self.limiter.limits.holds.iter().for_each(|holds| holds.lock().lapse(query.now));
        let lane = self.limiter.limits.all[decision.limit].lane;
        let admission = match self.limiter.judge(&mut self.permit, &decision, self.call, 0, &query)
        {
            Admission::Queued(_) if self.ticket.is_none() => self.join(lane, host),
            admission => admission,
        };
        if let (Admission::Queued(_), Some(ticket)) = (&admission, &self.ticket) {
            let wait = self.limiter.wait(&self.permit, &decision, query.now);
            ticket.requeue(lane, query.now.saturating_add(wait));
        }
        Poll::Ready(Ok(admission))
    }

    fn poll_take(&mut self, cx: &mut Context<'_>, query: &Query<'_>) -> Poll<Decision> {
        let Limiter { limits, remote, reporter, .. } = &*self.limiter;
        let Some(remote) = remote else {
            return Poll::Ready(limits.decide(&mut self.permit, query));
        };
        let take = match &mut self.take {
            Some(take) => take,
            None => match remote.ask(limits, &mut self.permit, query) {
                Ok(take) => {
                    self.ticket.iter().for_each(Ticket::extend_turn);
                    self.take.insert(take)
                }
                Err(decision) => return Poll::Ready(decision),
            },
        };
        let reply = ready!(take.as_mut().poll(cx));
        self.take = None;
        Poll::Ready(remote.conclude(limits, reporter, &mut self.permit, query, reply))
    }

    /// Joins the queue, unless the calls ahead already rule out leaving in time.
    fn join_behind(&mut self, backlog: &Backlog, query: &Query<'_>) -> Admission {
        let Limiter { limits, remote, .. } = &*self.limiter;
        let query = Query { ahead: &backlog.ahead, ..*query };
        let decision = match remote {
            None => limits.decide(&mut self.permit, &query),
            Some(_) if self.call.leave_by.min(self.call.deadline) == NEVER => Decision::default(),
            Some(remote) => {
                let asked = remote.ask(limits, &mut self.permit, &query);
                asked.map(|estimate| self.estimate = Some(estimate)).err().unwrap_or_default()
            }
        };
        let slowest = (decision.wait > 0).then(|| limits.all[decision.limit].lane);
        match self.limiter.judge(&mut self.permit, &decision, self.call, backlog.margin, &query) {
            Admission::Queued(_) => self.join(slowest.or(backlog.blocked).unwrap_or(0), query.host),
            admission => admission,
        }
    }

    fn join(&mut self, bottleneck: usize, host: Option<&str>) -> Admission {
        let Limiter { limits, queue, .. } = &*self.limiter;
        let (lanes, max_waiters) = (limits.lanes(&self.permit), limits.config.load().max_waiters);
        match Ticket::join(queue, self.call, &lanes, bottleneck, max_waiters) {
            Ok(ticket) => self.ticket = Some(ticket),
            Err(denial) => return self.deny(denial, host),
        }
        self.limiter.count_waiters();
        Admission::Queued(self.call)
    }

    /// Ready only if the store's estimate ends the wait.
    fn poll_estimate(&mut self, cx: &mut Context<'_>, host: Option<&str>) -> Poll<Admission> {
        let Limiter { limits, remote, reporter, .. } = &*self.limiter;
        let (Some(estimate), Some(remote)) = (&mut self.estimate, remote) else {
            return Poll::Pending;
        };
        let reply = ready!(estimate.as_mut().poll(cx));
        self.estimate = None;
        let query = self.limiter.query(host);
        let decision = remote.conclude(limits, reporter, &mut self.permit, &query, reply);
        match self.limiter.judge(&mut self.permit, &decision, self.call, 0, &query) {
            Admission::Queued(_) => Poll::Pending,
            admission => Poll::Ready(admission),
        }
    }

    fn deny(&mut self, denial: Denial, host: Option<&str>) -> Admission {
        let (reason, wait) = match denial {
            Denial::Full => (Reason::LineFull, None),
            Denial::MaxWait(wait) => (Reason::OverLimit, wait),
            Denial::Deadline(wait) => (Reason::DeadlineExceeded, wait),
        };
        // A look at the limits gives the rejection its limit, and the response its quota.
        let Limiter { limits, remote, .. } = &*self.limiter;
        let look = (wait.is_some() && remote.is_none())
            .then(|| limits.decide(&mut self.permit, &self.limiter.query(host)));
        self.limiter.reject(&mut self.permit, reason, wait, look.map_or(0, |it| it.limit), host)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        if self.ticket.take().is_some() {
            self.limiter.count_waiters();
        }
    }
}
