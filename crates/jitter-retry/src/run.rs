//! Retry around a plain async function.

use tokio::time::{Instant, sleep_until, timeout_at};
use tower_weir_core::internal::{Attempted, CallContext};
use tower_weir_core::{GiveUp, KeyId, RetryCause, RunError};

use crate::RetryHandle;
use crate::retry::{Retry, Upstream};
use crate::series::{Failure, Series};

const UPSTREAM: Upstream<'_> = Upstream { key: KeyId::GLOBAL, host: None };

/// One call to a function. Give it attempts until it gives a result.
#[derive(Debug)]
pub struct Attempts<'a, E> {
    retry: &'a Retry,
    series: Series,
    /// The context for the policies beneath, with the call's deadline.
    pub context: CallContext,
    last_error: Option<RunError<E>>,
}

impl<'a, E> Attempts<'a, E> {
    /// Starts the call's deadline.
    pub fn new(retry: &'a RetryHandle, context: CallContext) -> Self {
        Self::of(&retry.0, context)
    }

    pub(crate) fn of(retry: &'a Retry, context: CallContext) -> Self {
        let context = retry.begin(context, retry.time_allowed());
        Self { retry, series: Series::default(), context, last_error: None }
    }

    /// Runs `attempt`. Gives the call's result, or else sleeps until the next attempt is due.
    pub async fn run<T>(
        &mut self,
        attempt: impl Future<Output = Attempted<T, E>>,
    ) -> Option<Result<T, RunError<E>>> {
        let retry_at = {
            let attempted = match self.context.deadline {
                None => Some(attempt.await),
                Some(deadline) if deadline <= Instant::now() => None,
                Some(deadline) => timeout_at(deadline, attempt).await.ok(),
            };
            match self.conclude(attempted) {
                Ok(retry_at) => retry_at,
                Err(result) => return Some(result),
            }
        };
        sleep_until(retry_at).await;
        None
    }

    /// When to make the next attempt, or else the call's result.
    fn conclude<T>(
        &mut self,
        attempted: Option<Attempted<T, E>>,
    ) -> Result<Instant, Result<T, RunError<E>>> {
        let Self { retry, series, context, last_error } = self;
        let expired = || Err(RunError::Rejected(retry.expire(None, None)));
        let Attempted { result, outcome } = attempted.ok_or_else(expired)?;
        if let Err(RunError::Rejected(rejection)) = &result {
            if let Some(retry_at) = retry.wait_out(rejection, *context) {
                series.wait_out(rejection.reason());
                return Ok(retry_at);
            }
            if series.failed > 0 {
                retry.give_up(None, series.failed, GiveUp::Refused);
            }
            return Err(last_error.take().map_or(result, Err));
        }
        if !outcome.is_retryable() {
            retry.finish(UPSTREAM, series.failed == 0);
            return Err(result);
        }
        let failure = (&Failure::new(outcome), RetryCause::Predicate);
        let Some(retry_at) = retry.retry(UPSTREAM, series, failure, *context, (true, || true))
        else {
            return Err(result);
        };
        *last_error = result.err();
        Ok(retry_at)
    }
}
