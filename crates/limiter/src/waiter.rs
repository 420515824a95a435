//! A call that could not leave as it arrived.

use std::convert::Infallible;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::time::Instant;
use tower_weir_core::report::Gauge;
use tower_weir_core::time::{Nanos, TICK};
use tower_weir_core::{EventKind, Reason, Rejection, line_signal};

use crate::claim::Claim;
use crate::limiter::{Admission, Limiter};
use crate::line::{LineId, Place, Turn};
use crate::remote::Remote;
use crate::store::Pending;
use crate::tally::{Ahead, Ask, Tally};

/// A turn that is due just at the deadline is heard of a timer tick or two later, and still counts.
const GRACE: Nanos = 2 * TICK;

/// The way out of the line: the inner service's readiness.
pub(crate) trait Door {
    type Error;

    /// Once ready, it stays so until released.
    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Self::Error>>;

    /// Gives back whatever `poll_ready` has reserved.
    fn release(&mut self);
}

/// For permits that no service follows.
pub(crate) struct NoDoor;

impl Door for NoDoor {
    type Error = Infallible;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn release(&mut self) {}
}

pub(crate) enum Exit<E> {
    /// Charged, with the door ready: call now.
    Admitted,
    Refused(Rejection),
    /// The inner service failed in `poll_ready`. Nothing was charged.
    Broken(E),
}

/// It takes its place when first polled, so that a future which nobody polls holds nobody up.
pub(crate) struct Waiter {
    limiter: Arc<Limiter>,
    pub(crate) claim: Claim,
    since: Nanos,
    deadline: Nanos,
    place: Option<Place>,
    /// The store's decision on this call.
    taking: Option<Pending>,
    /// The store's estimate of the wait, for a call behind others.
    estimating: Option<Pending>,
    /// When the store said that the call will fit. Asking sooner would be wasted.
    ask_again: Nanos,
    /// The limiter has let the call go, and only the door is left.
    let_go: bool,
}

impl Waiter {
    pub(crate) fn new(
        limiter: Arc<Limiter>,
        mut claim: Claim,
        since: Nanos,
        patience: Nanos,
    ) -> Self {
        claim.waited = true;
        let deadline = since.saturating_add(patience);
        Self {
            limiter,
            claim,
            since,
            deadline,
            place: None,
            taking: None,
            estimating: None,
            ask_again: 0,
            let_go: false,
        }
    }

    /// Must not be polled again once it is ready.
    pub(crate) fn poll<D: Door>(
        &mut self,
        cx: &mut Context<'_>,
        door: &mut D,
        host: Option<&str>,
    ) -> Poll<Exit<D::Error>> {
        let Poll::Ready(exit) = self.poll_exit(cx, door, host) else {
            line_signal::still_in_line();
            return Poll::Pending;
        };
        let queued = self.place.is_some();
        self.leave();
        if queued && matches!(exit, Exit::Admitted) {
            let waited = Duration::from_nanos(self.limiter.clock.now().saturating_sub(self.since));
            self.limiter.reporter.report(host, EventKind::Waited(waited));
        }
        Poll::Ready(exit)
    }

    fn poll_exit<D: Door>(
        &mut self,
        cx: &mut Context<'_>,
        door: &mut D,
        host: Option<&str>,
    ) -> Poll<Exit<D::Error>> {
        while !self.let_go {
            let ask = Ask { from_line: self.place.is_some(), ..self.limiter.ask(host) };
            match ready!(self.step(cx, door, &ask)) {
                Ok(Admission::Later(_)) => {}
                Ok(Admission::Go) => self.let_go = true,
                Ok(Admission::Refused(rejection)) => return Poll::Ready(Exit::Refused(rejection)),
                Err(error) => return Poll::Ready(Exit::Broken(error)),
            }
        }
        // Ready already, unless the limiter only observes and has waved the call through.
        door.poll_ready(cx).map(|ready| ready.map_or_else(Exit::Broken, |()| Exit::Admitted))
    }

    /// `Later` means that the waiter has moved, and must look again.
    fn step<D: Door>(
        &mut self,
        cx: &mut Context<'_>,
        door: &mut D,
        ask: &Ask<'_>,
    ) -> Poll<Result<Admission, D::Error>> {
        match &self.place {
            Some(place) => match self.limiter.lines.poll_turn(place, cx, self.alarm(Nanos::MAX)) {
                Turn::Behind => return self.poll_behind(cx, ask).map(Ok),
                Turn::Nudged => self.ask_again = 0,
                Turn::Head => {}
            },
            None if self.taking.is_none() => {
                if let Some((line, _)) = self.limiter.line_in_the_way(&self.claim) {
                    return Poll::Ready(Ok(self.join(line, cx, ask)));
                }
            }
            None => {}
        }
        self.estimating = None;

        let Poll::Ready(tally) = self.attempt(cx, door, ask)? else {
            return self.poll_held_up(cx, ask).map(Ok);
        };
        if tally.passes() {
            return Poll::Ready(Ok(Admission::Go));
        }
        door.release();
        if let done @ (Admission::Go | Admission::Refused(_)) = self.judge(&tally, ask) {
            return Poll::Ready(Ok(done));
        }
        let (line, due) =
            (self.limiter.line_for(&self.claim, tally.blocker), ask.now.saturating_add(tally.wait));
        self.ask_again = due;
        match &self.place {
            Some(place) if place.line == line => {
                self.limiter.lines.sleep(place, cx, self.alarm(due));
                Poll::Pending
            }
            // Behind a different key's limit it would hold up calls that could leave.
            _ => Poll::Ready(Ok(self.join(line, cx, ask))),
        }
    }

    /// Tries to leave. The inner service is readied only once the limits have room.
    fn attempt<D: Door>(
        &mut self,
        cx: &mut Context<'_>,
        door: &mut D,
        ask: &Ask<'_>,
    ) -> Poll<Result<Tally, D::Error>> {
        let Self { limiter, claim, .. } = self;
        let take = Ask { take: true, ..*ask };
        let Some(remote) = &limiter.remote else {
            let tally = limiter.decide(claim, ask);
            if !tally.passes() {
                return Poll::Ready(Ok(tally));
            }
            ready!(door.poll_ready(cx))?;
            return Poll::Ready(Ok(limiter.decide(claim, &take)));
        };

        let taking = match (&mut self.taking, &self.place) {
            (Some(taking), _) => taking,
            (None, Some(place)) if ask.now < self.ask_again => {
                let (wait, blocker) = (self.ask_again - ask.now, place.line.source.into());
                return Poll::Ready(Ok(Tally { wait, blocker, ..Tally::default() }));
            }
            (None, _) => {
                ready!(door.poll_ready(cx))?;
                match remote.ask(limiter, claim, &take) {
                    Ok(taking) => self.taking.insert(taking),
                    Err(tally) => return Poll::Ready(Ok(tally)),
                }
            }
        };
        let outcome = ready!(taking.as_mut().poll(cx));
        self.taking = None;
        Poll::Ready(Ok(remote.conclude(limiter, claim, &take, outcome)))
    }

    /// It is this call's turn, but the inner service or the store has yet to answer.
    fn poll_held_up(&mut self, cx: &mut Context<'_>, ask: &Ask<'_>) -> Poll<Admission> {
        match &self.place {
            // The store has a deadline of its own.
            _ if self.taking.is_some() => Poll::Pending,
            // A call that may not wait for a permit still waits for the service, as it would alone.
            None if self.deadline == self.since => Poll::Pending,
            None => Poll::Ready(self.join(self.limiter.line_for(&self.claim, 0), cx, ask)),
            Some(place) => {
                self.limiter.lines.sleep(place, cx, self.alarm(Nanos::MAX));
                self.poll_deadline(ask)
            }
        }
    }

    fn poll_behind(&mut self, cx: &mut Context<'_>, ask: &Ask<'_>) -> Poll<Admission> {
        if let (Some(estimating), Some(remote)) = (&mut self.estimating, &self.limiter.remote)
            && let Poll::Ready(outcome) = estimating.as_mut().poll(cx)
        {
            self.estimating = None;
            let tally = remote.conclude(&self.limiter, &mut self.claim, ask, outcome);
            if let done @ (Admission::Go | Admission::Refused(_)) = self.judge(&tally, ask) {
                return Poll::Ready(done);
            }
        }
        self.poll_deadline(ask)
    }

    fn poll_deadline(&mut self, ask: &Ask<'_>) -> Poll<Admission> {
        if ask.now < self.deadline.saturating_add(GRACE) {
            return Poll::Pending;
        }
        Poll::Ready(self.limiter.refuse(&mut self.claim, Reason::OverLimit, None, ask.host))
    }

    /// Moves to the back of `line`, unless it is full or already too long to get through in time.
    fn join(&mut self, line: LineId, cx: &Context<'_>, ask: &Ask<'_>) -> Admission {
        self.leave();
        let alarm = self.alarm(Nanos::MAX);
        let Self { limiter, claim, .. } = self;
        let joined =
            limiter.lines.join(line, claim.cost, limiter.live.max_waiters(), cx.waker(), alarm);
        let Some((place, ahead)) = joined else {
            return limiter.refuse(claim, Reason::LineFull, None, ask.host);
        };
        self.place = Some(place);
        limiter.reporter.gauge(Gauge::Waiters, || limiter.lines.waiting());
        if ahead.calls == 0 || self.deadline == Nanos::MAX {
            return Admission::Later(ask.now);
        }
        self.estimate(line, ahead, ask)
    }

    fn estimate(&mut self, line: LineId, ahead: Ahead, ask: &Ask<'_>) -> Admission {
        let Self { limiter, claim, .. } = self;
        let ask = Ask { line: line.source, ahead, ..*ask };
        let ask_store = |remote: &Remote| remote.ask(limiter, claim, &ask);
        let tally = match limiter.remote.as_ref().map(ask_store) {
            None => limiter.decide(claim, &ask),
            Some(Err(tally)) => tally,
            Some(Ok(estimating)) => {
                self.estimating = Some(estimating);
                return Admission::Later(ask.now);
            }
        };
        self.judge(&tally, &ask)
    }

    fn judge(&mut self, tally: &Tally, ask: &Ask<'_>) -> Admission {
        let patience = match self.deadline {
            Nanos::MAX => Nanos::MAX,
            deadline => deadline.saturating_sub(ask.now),
        };
        self.limiter.judge(&mut self.claim, tally, patience, ask)
    }

    /// When to be woken: at `due`, or else in time to be refused.
    fn alarm(&self, due: Nanos) -> Instant {
        self.limiter.clock.instant(due.min(self.deadline.saturating_add(GRACE)))
    }

    fn leave(&mut self) {
        if let Some(place) = self.place.take() {
            self.limiter.leave_line(place);
        }
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.leave();
    }
}
