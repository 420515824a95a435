//! A limiter that waits in `poll_ready`.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use pin_project_lite::pin_project;
use tower_service::Service;
use tower_weir_core::internal::{
    CallContext, LocalArc, MutexGuard, Nanos, Reject, ShardedArc, Stage, Ticket, opaque_debug,
    report_stage,
};
use tower_weir_core::{Backpressure, DefaultReject, Reason, Rejection};

use crate::UnitCost;
use crate::future::{Shared, finish};
use crate::holds::{Hold, Holds};
use crate::limiter::{Admission, Limiter};
use crate::permit::Permit;
use crate::query::Query;

/// A service behind a limiter with `.backpressure()`. It is ready once it holds a permit.
///
/// The permit is charged when the call is made. It goes back if the service is dropped first, or
/// keeps it from other services for over a second. A call that then finds no room is rejected.
pub struct BackpressureService<S, R = DefaultReject> {
    inner: S,
    reservation: Reservation,
    shared: ShardedArc<Shared<Backpressure, UnitCost, R>>,
}

impl<S, R> BackpressureService<S, R> {
    pub(crate) fn new(inner: S, shared: ShardedArc<Shared<Backpressure, UnitCost, R>>) -> Self {
        let limiter = shared.policy.clone();
        Self {
            inner,
            reservation: Reservation { limiter, hold: None, ticket: None, queued: false },
            shared,
        }
    }
}

impl<S, Req, R> Service<Req> for BackpressureService<S, R>
where
    S: Service<Req, Error: 'static>,
    R: Reject<Backpressure, S::Response, S::Error>,
{
    type Response = S::Response;
    type Error = R::Error;
    type Future = BackpressureFuture<S::Future, R>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), R::Error>> {
        if self.reservation.poll_hold(cx).is_pending() {
            report_stage(Stage::Delayed, None);
            return Poll::Pending;
        }
        let polled = self.inner.poll_ready(cx).map_err(R::pass);
        // A service that cannot use its permit must not keep it from those that can.
        if !matches!(polled, Poll::Ready(Ok(()))) {
            self.reservation.release();
        }
        polled
    }

    fn call(&mut self, request: Req) -> Self::Future {
        let mut permit = self.shared.policy.permit(1);
        let (future, rejection) = match self.reservation.spend(&mut permit) {
            Admission::Rejected(rejection) => (None, Some(rejection)),
            _ => (Some(self.inner.call(request)), None),
        };
        BackpressureFuture { future, rejection, permit, shared: self.shared.local() }
    }
}

impl<S: Clone, R> Clone for BackpressureService<S, R> {
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.shared.local_clone())
    }
}

impl<S: fmt::Debug, R> fmt::Debug for BackpressureService<S, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BackpressureService").field(&self.shared.policy).field(&self.inner).finish()
    }
}

pin_project! {
    /// The response future of a [`BackpressureService`].
    pub struct BackpressureFuture<F, R> {
        #[pin]
        future: Option<F>,
        rejection: Option<Rejection>,
        permit: Permit,
        shared: LocalArc<Shared<Backpressure, UnitCost, R>>,
    }
}

opaque_debug!(BackpressureFuture<F, R>);

impl<F, Res, E, R> Future for BackpressureFuture<F, R>
where
    F: Future<Output = Result<Res, E>>,
    E: 'static,
    R: Reject<Backpressure, Res, E>,
{
    type Output = Result<Res, R::Error>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let Some(future) = this.future.as_pin_mut() else {
            let rejection = this.rejection.take().expect("polled after completion");
            return Poll::Ready(this.shared.on_reject.reject(rejection));
        };
        let mut result = ready!(future.poll(cx));
        finish(&this.shared.policy, &Backpressure, this.permit, &mut result);
        Poll::Ready(result.map_err(R::pass))
    }
}

/// One service's permit, or its place in the queue for one.
struct Reservation {
    limiter: Arc<Limiter>,
    hold: Option<Hold>,
    ticket: Option<Ticket>,
    /// Whether it waited for the permit that it holds.
    queued: bool,
}

impl Reservation {
    fn poll_hold(&mut self, cx: &Context<'_>) -> Poll<()> {
        let limiter = &*self.limiter;
        let (mut permit, was_waiting) = (limiter.permit(1), self.ticket.is_some());
        // A permit that it holds already is traded for a new one, which does not lapse so soon.
        let mut is_next = self.hold.is_some() || limiter.queue.is_empty();
        while !limiter.limits.observe_only() {
            if let Some(ticket) = &self.ticket {
                ready!(ticket.poll_turn(cx)).expect("the wait has no bound");
                is_next = true;
            }
            let (query, mut wait) = (limiter.query(None), None);
            if is_next {
                let mut holds = holds(limiter);
                self.hold.take().map(|hold| holds.release(hold));
                if was_waiting {
                    holds.lapse(query.now);
                }
                wait = try_hold(limiter, &holds, &mut permit, &query);
                if wait.is_none() {
                    self.hold = Some(holds.take());
                    break;
                }
            }
            match (&self.ticket, wait) {
                (Some(ticket), Some((lane, wait))) => {
                    ticket.requeue(lane, query.now.saturating_add(wait));
                }
                _ => {
                    let call = limiter.call(
                        tower_weir_core::KeyId::GLOBAL,
                        1,
                        CallContext::default(),
                        query.now,
                    );
                    // Not-ready is the only answer there is, and the services bound the queue.
                    let lanes = limiter.limits.lanes(&permit);
                    self.ticket = Ticket::join(&limiter.queue, call, &lanes, 0, usize::MAX).ok();
                    limiter.count_waiters();
                }
            }
        }
        self.queued |= self.leave();
        Poll::Ready(())
    }

    /// Charges `permit` for a call that leaves now.
    fn spend(&mut self, permit: &mut Permit) -> Admission {
        let limiter = &*self.limiter;
        let mut holds = holds(limiter);
        let was_held = self.hold.take().is_some_and(|hold| holds.release(hold));
        let (held, queued) =
            (if was_held { 0 } else { holds.count() }, mem::take(&mut self.queued));
        let query = Query { take: true, queued, held, ..limiter.query(None) };
        let decision = limiter.limits.decide_with(permit, &query);
        drop(holds);
        limiter.queue.wake(limiter.limits.lanes(permit));
        if decision.passes() {
            return limiter.admit(permit, query.now);
        }
        limiter.reject(permit, Reason::OverLimit, Some(decision.wait), decision.limit, None)
    }

    fn release(&mut self) {
        if let Some(hold) = self.hold.take() {
            holds(&self.limiter).release(hold);
            self.limiter.queue.wake(self.limiter.limits.lanes(&self.limiter.permit(1)));
        }
    }

    /// Leaves the queue, and says whether it was in it.
    fn leave(&mut self) -> bool {
        let ticket = self.ticket.take().map(|ticket| ticket.depart().forget());
        ticket.map(|()| self.limiter.count_waiters()).is_some()
    }
}

fn holds(limiter: &Limiter) -> MutexGuard<'_, Holds> {
    limiter.limits.holds.as_ref().expect("built for backpressure").lock()
}

/// The lane that has no permit to spare, if there is one, and when to ask again.
fn try_hold(
    limiter: &Limiter,
    holds: &Holds,
    permit: &mut Permit,
    query: &Query<'_>,
) -> Option<(usize, Nanos)> {
    let limits = &limiter.limits;
    let decision = limits.decide_with(permit, &Query { held: holds.count(), ..*query });
    // If only held permits are in the way, time frees none before they lapse. Using one wakes us.
    let only_held = || holds.count() > 0 && limits.decide_with(permit, query).passes();
    let lapse =
        (!decision.passes()).then(only_held)?.then(|| holds.next_lapse().saturating_sub(query.now));
    Some((limits.all[decision.limit].lane, decision.wait.max(lapse.unwrap_or(0))))
}

impl Drop for Reservation {
    fn drop(&mut self) {
        // `LoadShed` drops a service that was not ready, and never polls it again.
        if self.leave() {
            holds(&self.limiter).lapse(self.limiter.clock.now());
        }
        self.release();
    }
}
