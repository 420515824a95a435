//! What the layers of one call tell each other: its deadline, its priority, and whether it is still
//! queued.
//!
//! A request of any type has no room for this, and an admitted call must not allocate. So it
//! travels in thread-locals, which works because a stack is entered from the outside in:
//!
//! - **Down**, in `Service::call`. A layer [enters](CallContext::enter) the context around its inner
//!   `call`, and a layer that will call later keeps a copy. Code that runs when a future is polled,
//!   as a handler's does, sees no context: its own calls are calls of their own.
//! - **Up**, in `Future::poll`. A limiter [reports](report_stage) where its call stands, and a
//!   breaker [watches](watch_stage) for that around its inner `poll`.

use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};
use std::num::NonZero;

use tokio::time::Instant;

/// Which of the waiting calls goes first. Within one priority, the first to come does.
///
/// `inbound` and `outbound` layers read it from the request's extensions. For other request types,
/// give the builder a `priority` hook.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Priority {
    /// Background work, which gets the turns that nobody else wants.
    Low,
    /// The default.
    #[default]
    Normal,
    /// Work that someone is waiting for.
    High,
}

/// Tells one call from the others that are polled within it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CallId(NonZero<u32>);

#[derive(Clone, Copy, Debug, Default)]
pub struct CallContext {
    /// When the caller stops waiting for the result.
    pub deadline: Option<Instant>,
    /// Set if the caller would rather wait than fail. It replaces every queue's own `max_wait`.
    pub wait_until: Option<Instant>,
    pub priority: Priority,
    /// Set if a layer above wants to know whether the call is queued.
    pub id: Option<CallId>,
}

/// Where a call stands with the limiters beneath, as of one poll. Of several reports, the one that
/// is listed last here holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    /// No limiter that has held a call back was polled.
    #[default]
    Unknown,
    /// It has left the queue, and has now failed beneath it.
    FailedAfterQueue,
    /// It has left the queue, and has no result yet.
    InFlight,
    /// Something beneath waits for a limiter: this call behind a layer that hides the context, or
    /// a call that its handler makes. The time is not the backend's, but work may have begun.
    Delayed,
    /// This very call is queued, so nothing of it has been sent.
    Queued,
}

thread_local! {
    static CURRENT: Cell<CallContext> = const { Cell::new(CallContext::NONE) };
    static REPORT: Cell<(Stage, Option<CallId>)> = const { Cell::new((Stage::Unknown, None)) };
    static QUEUED_UNTIL: Cell<Option<Instant>> = const { Cell::new(None) };
    // A random start keeps the threads' ids apart.
    static LAST_ID: Cell<u32> = Cell::new(RandomState::new().hash_one(()) as u32);
}

impl CallContext {
    const NONE: Self =
        Self { deadline: None, wait_until: None, priority: Priority::Normal, id: None };

    /// The context of the `Service::call` that is under way on this thread.
    #[inline]
    pub fn current() -> Self {
        CURRENT.get()
    }

    /// The current context, with `priority` if a layer has found one.
    #[inline]
    pub fn with(priority: Option<Priority>) -> Self {
        let current = Self::current();
        Self { priority: priority.unwrap_or(current.priority), ..current }
    }

    /// The same context, with an id if it had none.
    #[inline]
    #[must_use]
    pub fn identified(self) -> Self {
        let id = self.id.unwrap_or_else(|| {
            let id = NonZero::new(LAST_ID.get().wrapping_add(1)).unwrap_or(NonZero::<u32>::MIN);
            LAST_ID.set(id.get());
            CallId(id)
        });
        Self { id: Some(id), ..self }
    }

    /// Runs an inner `Service::call` in this context.
    #[inline]
    pub fn enter<T>(self, call: impl FnOnce() -> T) -> T {
        struct Restore(CallContext);

        impl Drop for Restore {
            #[inline]
            fn drop(&mut self) {
                CURRENT.set(self.0);
            }
        }

        let _restore = Restore(CURRENT.replace(self));
        call()
    }
}

/// Tells the layers that are polling this one where the call `id` stands.
#[inline]
pub fn report_stage(stage: Stage, id: Option<CallId>) {
    if stage > REPORT.get().0 {
        REPORT.set((stage, id));
    }
}

/// Says when the wait of the queued call that is being polled must end.
pub(crate) fn report_queued_until(until: Option<Instant>) {
    QUEUED_UNTIL.set(until);
}

/// After a poll that found a call queued: when its wait must end, if it must.
pub fn queued_until() -> Option<Instant> {
    QUEUED_UNTIL.take()
}

/// Runs `poll`, and says where the call `id` stood in it.
#[inline]
pub fn watch_stage<T>(id: Option<CallId>, poll: impl FnOnce() -> T) -> (T, Stage) {
    let (earlier, earlier_id) = REPORT.take();
    let polled = poll();
    let (stage, reported_id) = REPORT.get();
    report_stage(earlier, earlier_id);
    let is_another_call = stage == Stage::Queued && (id.is_none() || reported_id != id);
    (polled, if is_another_call { Stage::Delayed } else { stage })
}
