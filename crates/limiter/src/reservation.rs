//! A permit held between `poll_ready` and `call`.
//!
//! It is set aside, not charged: services that became ready at different times and are called
//! together still cannot leave faster than the limit allows.
//!
//! Here the line only orders the wake-ups, and whoever is polled may take a permit that is free.
//! `LoadShed` never polls a service again after `Pending`, so a head may be gone without a word.

use std::sync::Arc;
use std::task::{Context, Poll};

use tower_weir_core::line_signal;
use tower_weir_core::report::Gauge;
use tower_weir_core::sync::MutexGuard;
use tower_weir_core::time::Nanos;

use crate::claim::Claim;
use crate::limiter::Limiter;
use crate::line::{Place, Turn};
use crate::tally::{Ask, Tally};

pub(crate) struct Reservation {
    limiter: Arc<Limiter>,
    held: bool,
    place: Option<Place>,
    since: Nanos,
    /// When its turn should come, should those ahead of it never be polled.
    expected: Nanos,
}

impl Reservation {
    pub(crate) fn new(limiter: Arc<Limiter>) -> Self {
        Self { limiter, held: false, place: None, since: 0, expected: 0 }
    }

    fn reserved(&self) -> MutexGuard<'_, u32> {
        self.limiter.reserved.as_ref().expect("built for backpressure").lock()
    }

    pub(crate) fn poll_hold(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        while !self.held && !self.limiter.live.observe_only() {
            let (mut claim, ask) = (self.limiter.claim(1), self.limiter.ask(None));
            // Before looking at the limit, so that a permit given back meanwhile is not missed.
            let backstop = self.limiter.clock.instant(self.backstop(ask.now));
            let turn =
                self.place.as_ref().map(|place| self.limiter.lines.poll_turn(place, cx, backstop));

            let wait = self.try_hold(&mut claim, &ask);
            match (&self.place, turn) {
                _ if self.held => break,
                (None, _) => {
                    self.join(cx, &mut claim, &ask);
                    continue;
                }
                (Some(_), Some(Turn::Behind)) => {}
                (Some(place), _) => {
                    let due = self.limiter.clock.instant(ask.now.saturating_add(wait));
                    self.limiter.lines.sleep(place, cx, due);
                }
            }
            line_signal::still_in_line();
            return Poll::Pending;
        }
        self.leave();
        Poll::Ready(())
    }

    /// Sets a permit aside if there is one, and otherwise says how long the wait is.
    fn try_hold(&mut self, claim: &mut Claim, ask: &Ask<'_>) -> Nanos {
        let mut reserved = self.reserved();
        let tally = self.limiter.decide_behind(*reserved, claim, ask);
        *reserved += u32::from(tally.passes());
        drop(reserved);
        self.held = tally.passes();
        tally.wait
    }

    fn join(&mut self, cx: &Context<'_>, claim: &mut Claim, ask: &Ask<'_>) {
        let limiter = &self.limiter;
        let (line, alarm) = (limiter.line_for(claim, 0), limiter.clock.instant(ask.now));
        // Not-ready is the only refusal there is, and whoever holds the services bounds their number.
        let joined = limiter.lines.join(line, 1, usize::MAX, cx.waker(), alarm);
        let (place, ahead) = joined.expect("the line has no bound");
        self.place = Some(place);
        self.since = ask.now;
        self.expected = ask.now.saturating_add(limiter.decide(claim, &Ask { ahead, ..*ask }).wait);
        limiter.reporter.gauge(Gauge::Waiters, || limiter.lines.waiting());
    }

    /// Just after its turn was expected and, once that has passed, at growing intervals.
    fn backstop(&self, now: Nanos) -> Nanos {
        const SLACK: Nanos = 3 * tower_weir_core::time::TICK;
        let overdue = now.saturating_add(now.saturating_sub(self.since) / 4);
        (if now < self.expected { self.expected } else { overdue }).saturating_add(SLACK)
    }

    /// Charges the permit for a call that leaves now.
    pub(crate) fn spend(&mut self) -> (Claim, Tally) {
        let held = std::mem::take(&mut self.held);
        let (mut claim, ask) = (self.limiter.claim(1), self.limiter.ask(None));
        let ask = Ask { take: true, from_line: std::mem::take(&mut self.expected) > 0, ..ask };
        let mut reserved = self.reserved();
        *reserved -= u32::from(held);
        let tally = self.limiter.decide_behind(if held { 0 } else { *reserved }, &mut claim, &ask);
        (claim, tally)
    }

    fn leave(&mut self) {
        if let Some(place) = self.place.take() {
            self.limiter.leave_line(place);
        }
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.leave();
        if self.held {
            *self.reserved() -= 1;
            self.limiter.lines.nudge_all();
        }
    }
}
