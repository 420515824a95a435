//! Whether one call gets another attempt, and when.

use std::time::Duration;

use rand::Rng;
use tower_weir_core::internal::{Nanos, SECOND};
use tower_weir_core::{GiveUp, Outcome, OutcomeKind, Reason};

use crate::backoff::Backoff;
use crate::budget::Budget;
use crate::{Jitter, Repeat, RetryConfig};

const DEFAULT_ATTEMPTS: u32 = 3;

/// How many throttled attempts the default does not count, where a limiter has slowed down for
/// them. With the default backoff their sleeps add up to about a minute.
const MAX_EXCUSED: u32 = 16;

/// Once a host has throttled every call for this long, slowing down has not helped, and its retries
/// count like any others. It outlasts a quota that is counted by the minute.
const MAX_THROTTLED: Nanos = 120 * SECOND;

/// A failed attempt that is worth repeating.
#[derive(Clone, Copy, Debug)]
pub struct Failure {
    pub(crate) outcome: Outcome,
    /// The HTTP status, if there was a response.
    pub(crate) status: Option<u16>,
    pub(crate) grpc_status: Option<u8>,
    /// Whether the request is harmless to repeat even if the server acted on it.
    pub(crate) idempotent: bool,
    /// Whether a limiter beneath has slowed down for it.
    pub(crate) paced: bool,
    /// The retries that the client made by itself, which count as attempts.
    pub(crate) inner_retries: u32,
    /// The request's own limit on attempts.
    pub(crate) attempts: Option<u32>,
}

impl Failure {
    /// A failure of a call whose protocol is not known. Whoever asked for retries vouches for it.
    pub(crate) fn new(outcome: Outcome) -> Self {
        Self {
            outcome,
            status: None,
            grpc_status: None,
            idempotent: true,
            paced: false,
            inner_retries: 0,
            attempts: None,
        }
    }
}

/// The rest of what a decision rests on.
#[derive(Clone, Copy)]
pub(crate) struct Situation<'a> {
    pub(crate) budget: &'a Budget,
    pub(crate) now: Nanos,
    pub(crate) time_left: Option<Duration>,
    /// What is left of `wait_up_to`.
    pub(crate) wait_left: Option<Duration>,
    pub(crate) can_resend: bool,
}

/// One call's failed attempts.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Series {
    pub(crate) failed: u32,
    /// The failures that are not counted, up to a bound.
    excused: u32,
    /// The failures that `wait_up_to` does not count.
    waited_out: u32,
    last_failed: Option<Nanos>,
    backoff: Backoff,
}

impl Series {
    /// Notes a rejection that is waited out. An open circuit shows that the failures so far were the
    /// host's, so they stop counting.
    pub(crate) fn wait_out(&mut self, reason: Reason) {
        if reason == Reason::CircuitOpen {
            (self.waited_out, self.excused) = (self.failed, 0);
        }
    }

    /// Counts `failure`, and gives the sleep before the next attempt, which is then paid for.
    pub(crate) fn next(
        &mut self,
        failure: &Failure,
        situation: Situation<'_>,
        config: &RetryConfig,
        rng: &mut impl Rng,
    ) -> Result<Duration, GiveUp> {
        let ensure = |holds: bool, why| if holds { Ok(()) } else { Err(why) };
        let Situation { budget, now, time_left, wait_left, can_resend } = situation;

        self.failed = self.failed.saturating_add(1 + failure.inner_retries);
        let Outcome { kind, wait, unsent, retry, .. } = failure.outcome;
        let wait_left = wait_left.filter(|left| !left.is_zero());
        let is_waiting = wait_left.is_some();
        let free = failure.paced && now.saturating_sub(budget.note_failure(now)) <= MAX_THROTTLED;
        if is_waiting
            && (unsent || matches!(kind, OutcomeKind::Throttled | OutcomeKind::Overloaded))
        {
            self.waited_out = self.waited_out.saturating_add(1 + failure.inner_retries);
        } else {
            // Any other failure may be this request's own, unless the host has failed all since.
            let is_outage = is_waiting && Some(budget.note_failure(now)) <= self.last_failed;
            self.excused = MAX_EXCUSED.min(self.excused + u32::from(free || is_outage));
        }
        self.last_failed = Some(now);

        let is_allowed = match config.repeat {
            Repeat::Idempotent => false,
            Repeat::AlsoRefused => kind == OutcomeKind::Throttled,
            Repeat::Everything => true,
        };
        ensure(failure.idempotent || unsent || is_allowed, GiveUp::NotIdempotent)?;
        let attempts = failure.attempts.or(config.attempts);
        ensure(
            self.failed < attempts.unwrap_or(DEFAULT_ATTEMPTS + self.excused + self.waited_out),
            GiveUp::Attempts,
        )?;
        let too_long = wait.is_some_and(|wait| wait > wait_left.unwrap_or(config.max_retry_after));
        ensure(retry != Some(false) && !too_long, GiveUp::ServerSaidSo)?;
        ensure(can_resend, GiveUp::BodyNotReplayable)?;

        let delay = match wait {
            None => self.backoff.next(config, rng),
            // gRPC's pushback is exact, and starts the backoff afresh (gRFC A6).
            Some(pushback) if failure.grpc_status.is_some() => {
                self.backoff = Backoff::default();
                pushback
            }
            Some(wait) if config.jitter == Jitter::None => wait.max(self.backoff.next(config, rng)),
            // On top of the wait, or all who were told the same time would come back together.
            Some(wait) => wait + self.backoff.next(config, rng),
        };
        ensure(time_left.is_none_or(|left| delay < left), GiveUp::Deadline)?;
        ensure(!is_waiting || wait_left.is_some_and(|left| delay < left), GiveUp::Deadline)?;
        ensure(!config.budget || is_waiting || free || budget.spend(config, now), GiveUp::Budget)?;
        Ok(delay)
    }
}
