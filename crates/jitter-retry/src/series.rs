//! Whether one call gets another attempt, and when.

use std::time::Duration;

use tower_weir_core::time::Nanos;
use tower_weir_core::{GiveUp, RetryCause};

use crate::backoff::Backoff;
use crate::budget::Budget;
use crate::state::Cold;
use crate::{Jitter, Repeat};

const DEFAULT_ATTEMPTS: u32 = 3;

/// How many paced refusals the default does not count. With the default backoff their sleeps add
/// up to about a minute, and the limiter has had as many chances to slow down.
const EXCUSED_REFUSALS: u32 = 16;

/// What is known about a failed attempt that is worth repeating.
#[derive(Clone, Copy, Debug, Default)]
pub struct Failure {
    /// The HTTP status, if there was a response.
    pub(crate) status: Option<u16>,
    pub(crate) grpc_status: Option<u8>,
    /// Whether the server may have acted on a request that is not known to be idempotent.
    pub(crate) may_duplicate: bool,
    /// Whether the server said that its quota is spent.
    pub(crate) over_quota: bool,
    /// Whether a limiter beneath has slowed down for it.
    pub(crate) paced: bool,
    /// Whether the server said not to try again.
    pub(crate) forbidden: bool,
    /// The wait that the server asked for.
    pub(crate) wait: Option<Duration>,
    /// The retries that the client made by itself, which count as attempts.
    pub(crate) inner_retries: u32,
    /// The request's own limit on attempts.
    pub(crate) attempts: Option<u32>,
}

impl Failure {
    pub(crate) fn cause(&self) -> RetryCause<'static> {
        let grpc = self.grpc_status.map(RetryCause::GrpcStatus);
        grpc.or(self.status.map(RetryCause::Status)).unwrap_or(RetryCause::Predicate)
    }
}

/// The rest of what a decision rests on.
#[derive(Clone, Copy)]
pub(crate) struct Situation<'a> {
    pub(crate) budget: &'a Budget,
    pub(crate) now: Nanos,
    pub(crate) time_left: Option<Duration>,
    pub(crate) can_resend: bool,
}

/// One call's failed attempts.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Series {
    pub(crate) failed: u32,
    excused: u32,
    backoff: Backoff,
}

impl Series {
    /// Counts `failure`, and gives the sleep before the next attempt, which is then paid for.
    pub(crate) fn next(
        &mut self,
        failure: &Failure,
        situation: Situation<'_>,
        Cold { config, rng, .. }: &mut Cold,
    ) -> Result<Duration, GiveUp> {
        let ensure = |holds: bool, why| if holds { Ok(()) } else { Err(why) };
        let Situation { budget, now, time_left, can_resend } = situation;

        self.failed = self.failed.saturating_add(1 + failure.inner_retries);
        let free = failure.paced && budget.note_refusal(now);
        self.excused = EXCUSED_REFUSALS.min(self.excused + u32::from(free));

        let safe = match config.repeat {
            Repeat::Idempotent => !failure.may_duplicate,
            Repeat::AlsoRefused => !failure.may_duplicate || failure.over_quota,
            Repeat::Everything => true,
        };
        ensure(safe, GiveUp::NotIdempotent)?;
        let attempts = failure.attempts.or(config.attempts);
        ensure(
            self.failed < attempts.unwrap_or(DEFAULT_ATTEMPTS + self.excused),
            GiveUp::Attempts,
        )?;
        let too_long = failure.wait.is_some_and(|wait| wait > config.max_retry_after);
        ensure(!failure.forbidden && !too_long, GiveUp::ServerSaidSo)?;
        ensure(can_resend, GiveUp::BodyNotReplayable)?;

        let delay = match failure.wait {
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
        ensure(!config.budget || free || budget.spend(config, now), GiveUp::Budget)?;
        Ok(delay)
    }
}
