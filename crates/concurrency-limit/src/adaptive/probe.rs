//! The timer that shows each thread's lag. Its task runs while the thread gets calls.

use std::cell::RefCell;
use std::future::poll_fn;
use std::mem::replace;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::Poll;
use std::time::Duration;

use tokio::runtime::{self, Handle};
use tokio::time::{Instant, sleep_until};

use super::lag::Lag;

/// The task ends after this long with no calls.
const IDLE: Duration = Duration::from_secs(1);

// What a call has to do, by the probe's status.
const START_TASK: u8 = 0;
const MARK_USED: u8 = 1;
const NOTHING: u8 = 2;
const MEASURE: u8 = 3;

thread_local!(static PROBE: RefCell<Arc<Probe>> = RefCell::default());

#[derive(Default)]
struct Probe {
    status: AtomicU8,
    state: Mutex<Option<State>>,
}

struct State {
    runtime: runtime::Id,
    last_used: Instant,
    lag: Lag,
}

/// Whether this thread's runtime may be overloaded, so that [`admits`] must be asked.
#[inline]
pub(super) fn is_behind() -> bool {
    let is_behind = |probe: &RefCell<Arc<Probe>>| {
        let status = probe.borrow().status.load(Relaxed);
        status != NOTHING && attend(probe, status)
    };
    PROBE.try_with(is_behind).unwrap_or(false)
}

/// [`Lag::admits`], on this thread.
pub(super) fn admits(tolerance: f64) -> bool {
    let admits = |state: &mut State| state.lag.admits(tolerance, Instant::now());
    PROBE.with_borrow(|probe| probe.lock().as_mut().is_none_or(admits))
}

#[cold]
fn attend(probe: &RefCell<Arc<Probe>>, status: u8) -> bool {
    if status == MARK_USED {
        _ = probe.borrow().status.compare_exchange(MARK_USED, NOTHING, Relaxed, Relaxed);
        return false;
    }
    let Ok(runtime) = Handle::try_current() else { return false };
    // A thread may move on to another runtime, and leave this one's task unpolled.
    if probe.borrow().lock().as_ref().is_some_and(|state| state.runtime == runtime.id()) {
        return true;
    }
    let now = Instant::now();
    let state = State { runtime: runtime.id(), last_used: now, lag: Lag::new(now) };
    let started = Arc::new(Probe { status: NOTHING.into(), state: Mutex::new(Some(state)) });
    probe.replace(started.clone());
    runtime.spawn(Running(started).keep_time());
    false
}

impl Probe {
    fn lock(&self) -> MutexGuard<'_, Option<State>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// A probe's task. However that ends, the next call starts another.
struct Running(Arc<Probe>);

impl Running {
    async fn keep_time(self) {
        while let Some(due) = self.tick() {
            sleep_until(due).await;
            requeue().await;
        }
    }

    fn tick(&self) -> Option<Instant> {
        let (mut state, now) = (self.0.lock(), Instant::now());
        let state = state.as_mut()?;
        let status = if state.lag.tick(now) { MEASURE } else { MARK_USED };
        if self.0.status.swap(status, Relaxed) != MARK_USED {
            state.last_used = now;
        }
        (now < state.last_used + IDLE).then_some(state.lag.due)
    }
}

/// Goes to the back of the scheduler's queue. tokio may run a task that a timer wakes before all
/// others, and `yield_now` promises no place.
async fn requeue() {
    let mut has_waited = false;
    poll_fn(|cx| {
        if replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

impl Drop for Running {
    fn drop(&mut self) {
        *self.0.lock() = None;
        self.0.status.store(START_TASK, Relaxed);
    }
}
