//! Permits without a service.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use tower_weir_core::{Reason, Rejection};

use crate::claim::{Caller, Claim};
use crate::limiter::{Admission, Limiter};
use crate::tally::Taken;
use crate::waiter::{Exit, NoDoor, Waiter};

/// `claim` is that of `caller`, for when the usual case does not apply.
#[inline(always)]
pub(super) fn at_once(
    limiter: &Limiter,
    caller: Caller,
    cost: u32,
    claim: impl FnOnce() -> Claim,
) -> Result<(), Rejection> {
    match limiter.take(caller, cost, None) {
        Some(Taken { wait: 0, .. }) => Ok(()),
        taken => at_once_otherwise(limiter, &mut claim(), taken),
    }
}

fn at_once_otherwise(
    limiter: &Limiter,
    claim: &mut Claim,
    taken: Option<Taken>,
) -> Result<(), Rejection> {
    let mut admission = limiter.admit(claim, taken, 0, None);
    if let Admission::Later(_) = admission {
        // Either a store must be asked, or the permits are there and others came first.
        let shared = limiter.remote.is_some();
        let reason = if shared { Reason::StoreUnavailable } else { Reason::OverLimit };
        admission = limiter.refuse(claim, reason, None, None);
    }
    match admission {
        Admission::Refused(rejection) => Err(rejection),
        _ => Ok(()),
    }
}

/// Waits for permits. Nothing is taken until it completes, so dropping it costs nothing.
#[must_use = "futures do nothing unless awaited"]
pub struct Acquire {
    unasked: Option<(Arc<Limiter>, Claim)>,
    waiter: Option<Box<Waiter>>,
}

impl Acquire {
    pub(super) fn new(limiter: Arc<Limiter>, claim: Claim) -> Self {
        Self { unasked: Some((limiter, claim)), waiter: None }
    }
}

impl Future for Acquire {
    type Output = Result<(), Rejection>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        if let Some((limiter, mut claim)) = self.unasked.take() {
            let patience = limiter.live.max_wait();
            let taken = limiter.take(claim.caller(), claim.cost, None);
            self.waiter = match limiter.admit(&mut claim, taken, patience, None) {
                Admission::Go => return Poll::Ready(Ok(())),
                Admission::Refused(rejection) => return Poll::Ready(Err(rejection)),
                Admission::Later(since) => {
                    Some(Box::new(Waiter::new(limiter, claim, since, patience)))
                }
            };
        }
        let waiter = self.waiter.as_mut().expect("polled after completion");
        let exit = ready!(waiter.poll(cx, &mut NoDoor, None));
        self.waiter = None;
        Poll::Ready(match exit {
            Exit::Admitted => Ok(()),
            Exit::Refused(rejection) => Err(rejection),
        })
    }
}

impl fmt::Debug for Acquire {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Acquire").finish_non_exhaustive()
    }
}
