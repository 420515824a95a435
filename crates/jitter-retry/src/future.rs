use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;
use tokio::time::{Instant, Sleep, sleep_until};
use tower_service::Service;
use tower_weir_core::internal::{
    CallContext, CallId, LocalArc, Mutex, Parts, ReadRequest, Reject, opaque_debug,
};
use tower_weir_core::{GiveUp, KeyId, Priority, Rejection, RetryCause};

use crate::protocol::{Resend, Retries};
use crate::retry::{Retry, Upstream};
use crate::series::Series;

/// The state and hooks of one built layer.
pub(crate) type Layered<M, P, R> = Parts<Arc<Retry>, M, P, R>;

/// What a service, its clones and their futures hold.
pub(crate) struct Shared<S, M, P, R> {
    pub(crate) parts: Arc<Layered<M, P, R>>,
    /// Cloned by a call when it first retries. A clone for every call would write to each
    /// reference count in the stack beneath, from every thread. The lock only makes it `Sync`.
    pub(crate) spare: Mutex<S>,
}

pin_project! {
    /// The result of a call through a [`JitterRetry`](crate::JitterRetry).
    pub struct RetryFuture<S, Req, M, P, R>
    where
        P: Resend<Req>,
        S: Service<P::Request>,
        R: Reject<M, S::Response, S::Error>,
    {
        // Dropped as soon as it ends, as it may hold a permit that the next one needs.
        #[pin]
        attempt: Option<S::Future>,
        // Runs to the end of the backoff or else, once the call has had to wait, to the deadline.
        #[pin]
        timer: Option<Sleep>,
        backing_off: bool,
        call: Call<S, Req, M, P, R>,
    }
}

opaque_debug!(RetryFuture<S, Req, M, P, R> where P: Resend<Req>, S: Service<P::Request>, R: Reject<M, S::Response, S::Error>);

/// One call from its first attempt to its result, without its timers.
struct Call<S, Req, M, P, R>
where
    P: Resend<Req>,
    S: Service<P::Request>,
    R: Reject<M, S::Response, S::Error>,
{
    original: P::Request,
    shared: LocalArc<Shared<S, M, P, R>>,
    /// Its context, but for the end of `wait_up_to`.
    deadline: Option<Instant>,
    priority: Priority,
    id: Option<CallId>,
    /// Only a call that has failed, or would rather wait, pays for this.
    history: Option<Box<History<S, R::Error>>>,
}

struct History<S, E> {
    /// The clone that is made ready for each retry.
    service: S,
    series: Series,
    wait_until: Option<Instant>,
    /// The last failure. A response is not kept, because it holds on to its connection.
    last_error: Option<E>,
    last_status: Option<u16>,
}

impl<S, Req, M, P, R> RetryFuture<S, Req, M, P, R>
where
    P: Resend<Req>,
    S: Service<P::Request, Error: 'static> + Clone,
    M: Retries<P, P::Request, S::Response, S::Error>,
    R: Reject<M, S::Response, S::Error, Error: 'static>,
{
    /// Makes the first attempt on `ready`.
    #[inline]
    pub(crate) fn start(ready: &mut S, request: Req, shared: LocalArc<Shared<S, M, P, R>>) -> Self {
        let original = shared.parts.hook.keep(request);
        let allowed = M::time_allowed(&original, shared.parts.policy.time_allowed());
        let context = shared.parts.policy.begin(CallContext::current(), allowed);
        let attempt = Some(send::<_, Req, M, P>(ready, &original, 0, context));
        let CallContext { deadline, wait_until, priority, id } = context;
        let mut call = Call { original, shared, deadline, priority, id, history: None };
        if wait_until.is_some() {
            call.history().wait_until = wait_until;
        }
        Self { attempt, timer: None, backing_off: false, call }
    }
}

impl<S, Req, M, P, R> Future for RetryFuture<S, Req, M, P, R>
where
    P: Resend<Req>,
    S: Service<P::Request, Error: 'static> + Clone,
    M: Retries<P, P::Request, S::Response, S::Error>,
    R: Reject<M, S::Response, S::Error, Error: 'static>,
{
    type Output = Result<S::Response, R::Error>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        loop {
            if *this.backing_off {
                ready!(this.timer.as_mut().as_pin_mut().expect("set with the flag").poll(cx));
                this.timer.set(None);
                *this.backing_off = false;
            }
            let Some(attempt) = this.attempt.as_mut().as_pin_mut() else {
                match this.call.poll_retry(cx) {
                    Poll::Ready(Ok(attempt)) => this.attempt.set(Some(attempt)),
                    Poll::Ready(Err(end)) => return Poll::Ready(end),
                    Poll::Pending => break,
                }
                continue;
            };
            let Poll::Ready(mut result) = attempt.poll(cx) else { break };
            this.attempt.set(None);
            if this.call.accept(&mut result) {
                return Poll::Ready(result.map_err(R::pass));
            }
            match this.call.conclude(result) {
                Ok(retry_at) => this.timer.set(Some(sleep_until(retry_at))),
                Err(end) => return Poll::Ready(end),
            }
            *this.backing_off = true;
        }

        let Some(deadline) = this.call.deadline else { return Poll::Pending };
        // A timer stays pending, however late, once the attempt has spent the task's cooperative budget.
        if deadline > Instant::now() {
            if this.timer.is_none() {
                this.timer.set(Some(sleep_until(deadline)));
            }
            ready!(this.timer.as_pin_mut().expect("it was just set").poll(cx));
        }
        this.attempt.set(None);
        Poll::Ready(this.call.expire())
    }
}

#[inline]
fn send<S, Req, M, P>(
    ready: &mut S,
    original: &P::Request,
    earlier: u32,
    context: CallContext,
) -> S::Future
where
    P: Resend<Req>,
    S: Service<P::Request>,
    M: Retries<P, P::Request, S::Response, S::Error>,
{
    let mut request = P::copy(original);
    if earlier == 0 && context.deadline.is_none() && context.wait_until.is_none() {
        return ready.call(request);
    }
    M::stamp(&mut request, earlier, context.deadline);
    context.enter(|| ready.call(request))
}

#[inline]
fn upstream<'a, M: ReadRequest<Req>, Req>(mode: &M, request: &'a Req) -> Upstream<'a> {
    Upstream { key: mode.key(request).unwrap_or(KeyId::GLOBAL), host: M::host(request) }
}

impl<S, Req, M, P, R, Res, E> Call<S, Req, M, P, R>
where
    P: Resend<Req>,
    S: Service<P::Request, Response = Res, Error: 'static> + Clone,
    M: Retries<P, P::Request, Res, S::Error>,
    R: Reject<M, Res, S::Error, Error = E>,
    E: 'static,
{
    /// Makes the service ready and starts a retry, or else ends the call.
    #[cold]
    fn poll_retry(&mut self, cx: &mut Context<'_>) -> Poll<Result<S::Future, Result<Res, E>>> {
        let context = self.context();
        let History { service, series, .. } =
            &mut **self.history.as_mut().expect("a retry follows a failure");
        ready!(service.poll_ready(cx)).map_err(|error| Err(R::pass(error)))?;
        if self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Poll::Ready(Err(self.expire()));
        }
        Poll::Ready(Ok(send::<_, Req, M, P>(service, &self.original, series.failed, context)))
    }

    /// Whether `result` plainly ends the call, which is then accounted for. It is only borrowed,
    /// as moving an HTTP response about would cost more than all the rest.
    #[inline]
    fn accept(&self, result: &mut Result<Res, S::Error>) -> bool {
        let Parts { mode, hook, .. } = &*self.shared.parts;
        let is_final = Self::rejection(result).is_none() && !mode.may_retry(hook, result);
        if is_final {
            self.finish(result);
        }
        is_final
    }

    #[inline]
    fn rejection(result: &Result<Res, S::Error>) -> Option<&Rejection> {
        result.as_ref().map_or_else(Rejection::within, M::final_rejection)
    }

    #[inline]
    fn finish<T>(&self, result: &mut Result<Res, T>) {
        let Parts { policy: retry, mode, .. } = &*self.shared.parts;
        retry.finish(upstream(mode, &self.original), self.failed() == 0);
        self.count(result);
    }

    /// When to make the next attempt after a result that was not accepted, or else the call's end.
    #[cold]
    fn conclude(&mut self, result: Result<Res, S::Error>) -> Result<Instant, Result<Res, E>> {
        if let Some(rejection) = Self::rejection(&result).cloned() {
            let retry_at = self.shared.parts.policy.wait_out(&rejection, self.context());
            let Some(retry_at) = retry_at.filter(|_| P::reclaim(&mut self.original)) else {
                return Err(self.rejected(rejection, result.ok()));
            };
            self.history().series.wait_out(rejection.reason());
            return Ok(retry_at);
        }
        let (Parts { policy: retry, mode, .. }, mut result) =
            (&*self.shared.parts, result.map_err(R::pass));
        let mut series = self.history.as_ref().map(|history| history.series).unwrap_or_default();
        let seen = result.as_ref().map_err(M::see);
        let Some(failure) = mode.failure(&self.original, seen, series.failed.saturating_add(1))
        else {
            self.finish(&mut result);
            return Err(result);
        };
        let cause = match (seen, failure.grpc_status, failure.status) {
            (Err(Some(error)), ..) => RetryCause::Error(error),
            (_, Some(code), _) => RetryCause::GrpcStatus(code),
            (_, _, status) => status.map_or(RetryCause::Predicate, RetryCause::Status),
        };
        let Upstream { key, host } = upstream(mode, &self.original);
        let host = host.map(str::to_owned);
        let context = self.context();
        let resend = (P::can_resend(&self.original), || P::reclaim(&mut self.original));
        let upstream = Upstream { key, host: host.as_deref() };
        let Some(retry_at) = retry.retry(upstream, &mut series, (&failure, cause), context, resend)
        else {
            self.count(&mut result);
            return Err(result);
        };
        let history = self.history();
        (history.series, history.last_status) = (series, failure.status);
        history.last_error = result.err();
        Ok(retry_at)
    }

    fn context(&self) -> CallContext {
        let wait_until = self.history.as_ref().and_then(|history| history.wait_until);
        CallContext { deadline: self.deadline, wait_until, priority: self.priority, id: self.id }
    }

    fn history(&mut self) -> &mut History<S, E> {
        self.history.get_or_insert_with(|| {
            let (service, series) = (self.shared.spare.lock().clone(), Series::default());
            Box::new(History {
                service,
                series,
                wait_until: None,
                last_error: None,
                last_status: None,
            })
        })
    }

    #[inline]
    fn failed(&self) -> u32 {
        self.history.as_ref().map_or(0, |history| history.series.failed)
    }

    /// Ends a call whose attempt a layer beneath has rejected, by an error or by `response`.
    fn rejected(&mut self, rejection: Rejection, response: Option<Res>) -> Result<Res, E> {
        let Parts { policy: retry, on_reject, .. } = &*self.shared.parts;
        let Some(history) = self.history.take().filter(|it| it.series.failed > 0) else {
            return response.map_or_else(|| on_reject.reject(rejection), Ok);
        };
        retry.give_up(M::host(&self.original), history.series.failed, GiveUp::Refused);
        let History { last_error, last_status, .. } = *history;
        last_error.map_or_else(|| on_reject.reject(rejection.with_last_status(last_status)), Err)
    }

    #[cold]
    fn expire(&self) -> Result<Res, E> {
        let Parts { policy: retry, on_reject, .. } = &*self.shared.parts;
        let last_status = self.history.as_ref().and_then(|history| history.last_status);
        on_reject.reject(retry.expire(M::host(&self.original), last_status))
    }

    #[inline]
    fn count<T>(&self, result: &mut Result<Res, T>) {
        if let (Ok(response), failed @ 1..) = (result, self.failed()) {
            M::count(response, failed.saturating_add(1));
        }
    }
}
