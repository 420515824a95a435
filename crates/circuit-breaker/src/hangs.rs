//! Tells a backend that hangs from a caller who leaves.
//!
//! A timeout above the breaker looks like any other dropped call. So a dropped call is a failure
//! only if the backend had it for longer than its answers take, and had not answered.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::task::{Wake, Waker};

use tower_weir_core::internal::{Mutex, NEVER, Nanos, SECOND};

use crate::parameters::Parameters;

/// A call hangs once it has taken this many times as long as the slowest recent success.
const MARGIN: u64 = 2;

/// How long a slow success is remembered.
const MEMORY: Nanos = 60 * SECOND;

/// Successes faster than this cannot raise the default limit, and so are not noted.
const SLOW: Nanos = SECOND / 4;

/// What one circuit knows of its backend's timing. Races cost at most one sample.
#[derive(Debug, Default)]
pub(crate) struct Hangs {
    has_answered: AtomicBool,
    /// Cleared when a call is dropped that may or may not have had its answer.
    is_trusted: AtomicBool,
    slowest: AtomicU64,
    slowest_at: AtomicU64,
}

impl Hangs {
    #[inline]
    pub(crate) fn note_success(&self, took: Nanos, now: Nanos) {
        if !self.is_trusted.load(Relaxed) {
            self.has_answered.store(true, Relaxed);
            self.is_trusted.store(true, Relaxed);
        }
        if took >= SLOW && took >= self.slowest(now) {
            self.slowest.store(took, Relaxed);
            self.slowest_at.store(now, Relaxed);
        }
    }

    fn slowest(&self, now: Nanos) -> Nanos {
        if now < self.slowest_at.load(Relaxed) + MEMORY { self.slowest.load(Relaxed) } else { 0 }
    }

    /// How long a call takes to hang. `timeout` is the one beneath the breaker, if that is known.
    pub(crate) fn limit(&self, params: &Parameters, timeout: Option<Nanos>, now: Nanos) -> Nanos {
        match timeout {
            _ if !params.hung_after_adapts => params.hung_after,
            Some(timeout) if !self.has_answered.load(Relaxed) => timeout,
            _ => params.hung_after.max(MARGIN * self.slowest(now)).min(timeout.unwrap_or(NEVER)),
        }
    }

    /// Whether new calls need a [`WakeFlag`]. It allocates, so calls to a healthy backend go without.
    #[inline]
    pub(crate) fn is_in_doubt(&self) -> bool {
        !self.is_trusted.load(Relaxed)
    }

    pub(crate) fn doubt(&self) {
        self.is_trusted.store(false, Relaxed);
    }
}

/// A waker that shows whether a call has been woken since its last poll, as an answer would do.
#[derive(Debug, Default)]
pub(crate) struct WakeFlag(Mutex<Option<Waker>>);

impl WakeFlag {
    /// The waker to poll with, in place of `task`.
    pub(crate) fn arm(self: &Arc<Self>, task: &Waker) -> Waker {
        let _previous = self.0.lock().replace(task.clone());
        self.clone().into()
    }

    pub(crate) fn was_woken(&self) -> bool {
        self.0.lock().is_none()
    }
}

impl Wake for WakeFlag {
    fn wake(self: Arc<Self>) {
        let task = self.0.lock().take();
        task.into_iter().for_each(Waker::wake);
    }
}
