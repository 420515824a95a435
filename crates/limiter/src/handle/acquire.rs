//! Permits without a service.

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tower_weir_core::internal::{Attempted, Call, CallContext, Stage, opaque_debug, report_stage};
use tower_weir_core::{Priority, Reason, Rejection};

use crate::limiter::{Admission, Limiter};
use crate::permit::Permit;
use crate::waiter::Waiter;

#[inline]
pub(super) fn try_acquire(limiter: &Limiter, permit: &mut Permit) -> Result<(), Rejection> {
    let cost = permit.cost;
    let call = |_, now| Call::new(cost, CallContext::default(), 0, &limiter.clock, now);
    let mut admission = limiter.acquire(permit, None, call);
    if let Admission::Queued(_) = admission {
        // Either a store must be asked, or the permits are there and others came first.
        let reason =
            if limiter.remote.is_some() { Reason::StoreUnavailable } else { Reason::OverLimit };
        admission = limiter.reject(permit, reason, None, 0, None);
    }
    if let Admission::Rejected(rejection) = admission { Err(rejection) } else { Ok(()) }
}

/// Waits for permits. Nothing is taken until it completes, so dropping it costs nothing.
#[must_use = "futures do nothing unless awaited"]
pub struct Acquire {
    unasked: Option<(Arc<Limiter>, Permit)>,
    context: CallContext,
    waiter: Option<Box<Waiter>>,
}

opaque_debug!(Acquire);

impl Acquire {
    pub(super) fn new(limiter: Arc<Limiter>, permit: Permit, context: CallContext) -> Self {
        Self { unasked: Some((limiter, permit)), context, waiter: None }
    }

    /// Sets its place in the queue.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.context.priority = priority;
        self
    }

    fn poll_permit(&mut self, cx: &mut Context<'_>) -> Poll<Result<Permit, Rejection>> {
        if let Some((limiter, mut permit)) = self.unasked.take() {
            let cost = permit.cost;
            match limiter
                .acquire(&mut permit, None, |key, now| limiter.call(key, cost, self.context, now))
            {
                Admission::Admitted => return Poll::Ready(Ok(permit)),
                Admission::Rejected(rejection) => return Poll::Ready(Err(rejection)),
                Admission::Queued(call) => {
                    self.waiter = Some(Box::new(Waiter::new(limiter, permit, call)))
                }
            }
        }
        let waiter = self.waiter.as_mut().expect("polled after completion");
        let Poll::Ready(Ok(verdict)) = waiter.poll(cx, &mut (), None) else {
            // A permit that a handler takes for itself has no id, and says nothing of its call.
            self.context.id.into_iter().for_each(|id| report_stage(Stage::Queued, Some(id)));
            return Poll::Pending;
        };
        let permit = waiter.take_permit();
        self.waiter = None;
        Poll::Ready(verdict.map(|()| permit))
    }

    /// Runs `attempt` under the permit, and tells `limiter` how it ended.
    pub(super) async fn then_run<T, E>(
        mut self,
        limiter: &Limiter,
        attempt: impl Future<Output = Attempted<T, E>>,
    ) -> Attempted<T, E> {
        let mut permit = match poll_fn(|cx| self.poll_permit(cx)).await {
            Ok(permit) => permit,
            Err(rejection) => return rejection.into(),
        };
        let attempted = attempt.await;
        limiter.finish(&mut permit, attempted.outcome);
        attempted
    }
}

impl Future for Acquire {
    type Output = Result<(), Rejection>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let permit = ready!(self.poll_permit(cx))?;
        permit.trip.into_iter().for_each(|trip| trip.forget());
        Poll::Ready(Ok(()))
    }
}
