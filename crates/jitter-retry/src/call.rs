//! One call from its first attempt to its result: what the future does, without its timers.

use std::task::{Context, Poll, ready};

use tokio::time::Instant;
use tower_service::Service;
use tower_weir_core::answer::Answer;
use tower_weir_core::striped::Lease;
use tower_weir_core::time::LONGEST;
use tower_weir_core::{EventKind, GiveUp, Reason, Rejection, RetryCause};

use crate::budget::Budget;
use crate::policy::{Protocol, Resend, SeenError};
use crate::series::{Series, Situation};
use crate::state::Shared;

pub(crate) enum Step<T> {
    Finish(T),
    SleepUntil(Instant),
}

pub(crate) struct Call<S, Req, M, P, R>
where
    P: Resend<Req>,
    S: Service<P::Request>,
    R: Answer<M, S::Response, S::Error>,
{
    original: P::Request,
    shared: Lease<Shared<S, P, R>>,
    deadline: Option<Instant>,
    /// Only a call that has failed pays for this.
    history: Option<Box<History<S, R::Error>>>,
}

struct History<S, E> {
    /// The clone that is readied for each retry.
    service: S,
    series: Series,
    /// The last failure. A response is not kept, because it holds on to its connection.
    last_error: Option<E>,
    last_status: Option<u16>,
}

impl<S, Req, M, P, R, Res, E> Call<S, Req, M, P, R>
where
    P: Resend<Req>,
    S: Service<P::Request, Response = Res> + Clone,
    S::Error: 'static,
    M: Protocol<P, P::Request, Res, S::Error>,
    R: Answer<M, Res, S::Error, Error = E>,
    E: 'static,
{
    /// Makes the first attempt on `ready`.
    #[inline]
    pub(crate) fn start(
        ready: &mut S,
        request: Req,
        shared: Lease<Shared<S, P, R>>,
    ) -> (S::Future, Self) {
        let original = shared.hooks.policy.keep(request);
        let allowed = M::time_allowed(&shared.state, &original);
        let deadline = allowed.map(|allowed| Instant::now() + allowed.min(LONGEST));
        let attempt = Self::send(ready, &original, 0, deadline);
        (attempt, Self { original, shared, deadline, history: None })
    }

    #[inline]
    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    #[inline]
    fn send(
        ready: &mut S,
        original: &P::Request,
        earlier: u32,
        deadline: Option<Instant>,
    ) -> S::Future {
        if earlier == 0 && deadline.is_none() {
            return ready.call(P::copy(original));
        }
        let mut request = P::copy(original);
        M::stamp(&mut request, earlier, deadline);
        ready.call(request)
    }

    /// Readies the service and starts a retry, or else ends the call.
    #[cold]
    pub(crate) fn poll_attempt(
        &mut self,
        cx: &mut Context<'_>,
    ) -> Poll<Result<S::Future, Result<Res, E>>> {
        let history = self.history.as_mut().expect("a retry follows a failure");
        if let Err(error) = ready!(history.service.poll_ready(cx)) {
            return Poll::Ready(Err(Err(R::pass(error))));
        }
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Poll::Ready(Err(self.expire()));
        }
        let earlier = history.series.failed;
        Poll::Ready(Ok(Self::send(&mut history.service, &self.original, earlier, self.deadline)))
    }

    /// Whether `result` plainly ends the call, which is then accounted for. It is only borrowed,
    /// as moving an HTTP response about would cost more than all the rest.
    #[inline]
    pub(crate) fn accept(&self, result: &mut Result<Res, S::Error>) -> bool {
        let Shared { hooks, state, .. } = &*self.shared;
        let accepted =
            Self::refusal(result).is_none() && !M::may_retry(&hooks.policy, state, result);
        if accepted {
            self.settle(result);
        }
        accepted
    }

    /// Takes a result that [`accept`](Self::accept) did not.
    #[cold]
    pub(crate) fn conclude(&mut self, result: Result<Res, S::Error>) -> Step<Result<Res, E>> {
        match Self::refusal(&result).cloned() {
            Some(rejection) => Step::Finish(self.refused(rejection, result.ok())),
            None => self.examine(result.map_err(R::pass)),
        }
    }

    #[inline]
    fn refusal(result: &Result<Res, S::Error>) -> Option<&Rejection> {
        result.as_ref().map_or_else(Rejection::within, M::refusal)
    }

    /// Accounts for a result that needs no retry.
    #[inline]
    fn settle<T>(&self, result: &mut Result<Res, T>) {
        self.with_budget(Budget::note_answer);
        self.count(result);
    }

    fn examine(&mut self, mut result: Result<Res, E>) -> Step<Result<Res, E>> {
        let state = &*self.shared.state;
        let attempt = self.failed().saturating_add(1);
        let seen = result.as_ref().map_err(as_error);
        let Some(failure) = M::judge(state, &self.original, seen, attempt) else {
            self.settle(&mut result);
            return Step::Finish(result);
        };

        let mut series = self.history.as_ref().map(|history| history.series).unwrap_or_default();
        let (now, can_resend) = (Instant::now(), P::can_resend(&self.original));
        let time_left = self.deadline.map(|deadline| deadline.saturating_duration_since(now));
        let decision = self.with_budget(|budget| {
            let situation = Situation { budget, now: state.clock.now(), time_left, can_resend };
            series.next(&failure, situation, &mut state.cold.0.lock())
        });
        // Only now is the body taken from the last attempt: a response that goes to the caller
        // may need the rest of its upload.
        let reclaim = |delay| P::reclaim(&mut self.original).then_some(delay);
        let delay = match decision.map(reclaim) {
            Ok(Some(delay)) => delay,
            refusal => {
                self.report_giving_up(attempt, refusal.err().unwrap_or(GiveUp::BodyNotReplayable));
                self.count(&mut result);
                return Step::Finish(result);
            }
        };

        state.cold.0.lock().retries += 1;
        let cause = match seen {
            Err(Some(error)) => RetryCause::Error(error),
            _ => failure.cause(),
        };
        state
            .reporter
            .report(M::host(&self.original), EventKind::Retried { attempt, cause, delay });
        let spare = || self.shared.spare.lock().clone();
        let service = self.history.take().map_or_else(spare, |earlier| earlier.service);
        let history =
            History { service, series, last_error: result.err(), last_status: failure.status };
        self.history = Some(Box::new(history));
        Step::SleepUntil(now + delay)
    }

    /// Ends a call whose attempt a layer beneath has refused, by an error or by `response`.
    fn refused(&mut self, rejection: Rejection, response: Option<Res>) -> Result<Res, E> {
        let Some(history) = self.history.take() else {
            return response.map_or_else(|| self.shared.hooks.answer.refuse(rejection), Ok);
        };
        self.report_giving_up(history.series.failed, GiveUp::Refused);
        match history.last_error {
            Some(error) => Err(error),
            None => {
                self.shared.hooks.answer.refuse(rejection.with_last_status(history.last_status))
            }
        }
    }

    /// Ends a call whose deadline has passed.
    #[cold]
    pub(crate) fn expire(&self) -> Result<Res, E> {
        let reporter = &self.shared.state.reporter;
        let last_status = self.history.as_ref().and_then(|history| history.last_status);
        let rejection =
            reporter.rejection(Reason::DeadlineExceeded, None).with_last_status(last_status);
        reporter.report(M::host(&self.original), EventKind::Refused(&rejection));
        self.shared.hooks.answer.refuse(rejection)
    }

    fn report_giving_up(&self, attempts: u32, why: GiveUp) {
        let state = &self.shared.state;
        state.cold.0.lock().gave_up += 1;
        state.reporter.report(M::host(&self.original), EventKind::GaveUp { attempts, why });
    }

    /// Visits the budget at the end of an attempt. The first attempt earns.
    #[inline]
    fn with_budget<T>(&self, visit: impl FnOnce(&Budget) -> T) -> T {
        M::with_budget(&self.shared.state, &self.original, |budget| {
            if self.history.is_none() {
                budget.earn();
            }
            visit(budget)
        })
    }

    #[inline]
    fn count<T>(&self, result: &mut Result<Res, T>) {
        if let (Ok(response), Some(history)) = (result, &self.history) {
            M::count(response, history.series.failed.saturating_add(1));
        }
    }

    #[inline]
    fn failed(&self) -> u32 {
        self.history.as_ref().map_or(0, |history| history.series.failed)
    }
}

#[cfg(feature = "http")]
fn as_error<E: 'static>(error: &E) -> SeenError<'_> {
    tower_weir_http::classify::as_error(error)
}

#[cfg(not(feature = "http"))]
fn as_error<E: 'static>(error: &E) -> SeenError<'_> {
    Some((error as &dyn std::any::Any).downcast_ref::<tower_weir_core::Error>()?)
}
