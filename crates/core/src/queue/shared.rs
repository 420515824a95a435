//! The scheduler behind a lock, and the task that keeps its timers.

use std::future::poll_fn;
use std::mem;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Poll, Waker, ready};

use tokio::runtime::{self, Handle};
use tokio::time::{Instant, Sleep, sleep_until};

use super::call::{Backlog, Call, LaneId, Supply};
use super::scheduler::Scheduler;
use crate::opaque_debug;
use crate::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::sync::{CachePadded, Mutex};
use crate::time::{Clock, LONGEST, Nanos, nanos};

/// An empty queue keeps room for this many calls, and frees what a rush took beyond it.
const KEEP_ROOM_FOR: usize = 1_024;

/// One policy's queue. Clones share it.
#[derive(Clone)]
pub struct Queue(Arc<Shared>);

opaque_debug!(Queue);

struct Shared {
    /// Read by every call, and written only while some wait.
    len: CachePadded<AtomicUsize>,
    state: Mutex<State>,
    supply: Arc<dyn Supply>,
    clock: Clock,
}

#[derive(Default)]
struct State {
    scheduler: Scheduler,
    /// One for each runtime that has polled a waiter, as any of the others may be idle or gone.
    timers: Vec<TimerTask>,
}

struct TimerTask {
    runtime: runtime::Id,
    /// When it will wake by itself.
    due: Nanos,
    waker: Option<Waker>,
}

impl Queue {
    /// An empty queue. Every time that it is given must be from `clock`.
    pub fn new(supply: Arc<dyn Supply>, clock: Clock) -> Self {
        Self(Arc::new(Shared {
            len: CachePadded::default(),
            state: Mutex::default(),
            supply,
            clock,
        }))
    }

    pub(super) fn clock(&self) -> &Clock {
        &self.0.clock
    }

    /// The calls that wait.
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len.load(Relaxed)
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// What `call` would find ahead of it in `lanes`.
    pub fn backlog(&self, call: &Call, lanes: &[LaneId], now: Nanos) -> Backlog {
        self.0.state.lock().scheduler.lanes.backlog(call, lanes, now)
    }

    /// Says that `lanes` may have room sooner than the supply had said. Change the supply first.
    #[inline]
    pub fn wake(&self, lanes: impl IntoIterator<Item = LaneId>) {
        if !self.is_empty() {
            self.update(|it, _| lanes.into_iter().for_each(|lane| it.lanes.wake(Some(lane))));
        }
    }

    /// [`wake`](Self::wake), for every lane.
    pub fn wake_all(&self) {
        self.update(|scheduler, _| scheduler.lanes.wake(None));
    }

    /// Applies `change`, then gives out whatever turns are due.
    pub(super) fn update<T>(&self, change: impl FnOnce(&mut Scheduler, Nanos) -> T) -> T {
        self.update_then(change, |_, changed| changed)
    }

    fn update_then<T, U>(
        &self,
        change: impl FnOnce(&mut Scheduler, Nanos) -> T,
        then: impl FnOnce(&mut State, T) -> U,
    ) -> U {
        let Shared { len, state, supply, clock } = &*self.0;
        let mut state = state.lock();
        let now = clock.now();
        let changed = change(&mut state.scheduler, now);
        // Before the supply is asked: whoever changes it after that must see that a call waits.
        len.store(state.scheduler.lanes.len, Relaxed);
        state.scheduler.run(supply.as_ref(), now);
        let result = then(&mut state, changed);

        let State { scheduler, timers } = &mut *state;
        len.store(scheduler.lanes.len, Relaxed);
        let mut woken = mem::take(&mut scheduler.woken);
        let (due, is_empty) = (scheduler.next_due(), scheduler.lanes.len == 0);
        let early = timers.iter_mut().filter(|timer| due < timer.due || is_empty);
        woken.extend(early.filter_map(|timer| timer.waker.take()));
        if scheduler.lanes.has_spare_room_for(KEEP_ROOM_FOR) {
            *scheduler = Scheduler::default();
        }
        drop(state);
        woken.into_iter().for_each(Waker::wake);
        result
    }

    /// [`update`](Self::update) for a waiter that is being polled, whose result `poll` then gives.
    pub(super) fn poll<T>(
        &self,
        change: impl FnOnce(&mut Scheduler, Nanos),
        poll: impl FnOnce(&mut Scheduler) -> Poll<T>,
    ) -> Poll<T> {
        let runtime = Handle::current();
        let (polled, needs_timer) = self.update_then(change, |State { scheduler, timers }, ()| {
            let polled = poll(scheduler);
            let needs_timer =
                polled.is_pending() && timers.iter().all(|timer| timer.runtime != runtime.id());
            timers.extend(needs_timer.then(|| TimerTask {
                runtime: runtime.id(),
                due: 0,
                waker: None,
            }));
            (polled, needs_timer)
        });
        if needs_timer {
            let registration = Registration { queue: self.clone(), runtime: Some(runtime.id()) };
            // Made here, so that a runtime without timers panics in the caller and not unseen.
            let sleep = sleep_until(Instant::now());
            runtime.spawn(registration.keep_time(sleep));
        }
        polled
    }
}

/// A timer task's entry in the queue. It goes if the runtime drops the task.
struct Registration {
    queue: Queue,
    runtime: Option<runtime::Id>,
}

impl Registration {
    /// Runs the scheduler whenever something is due, and ends when nothing waits.
    ///
    /// Only this task parks calls. It is scheduled behind those that were woken before it, so a
    /// busy runtime does not make them look parked.
    async fn keep_time(mut self, sleep: Sleep) {
        let mut sleep = pin!(sleep);
        poll_fn(|cx| {
            loop {
                let due = self.queue.update_then(Scheduler::park_overdue, |state, ()| {
                    let own =
                        state.timers.iter().position(|it| Some(it.runtime) == self.runtime)?;
                    if state.scheduler.lanes.len == 0 {
                        state.timers.swap_remove(own);
                        return None;
                    }
                    let timer = &mut state.timers[own];
                    (timer.due, timer.waker) =
                        (state.scheduler.next_due(), Some(cx.waker().clone()));
                    Some(timer.due)
                });
                let Some(due) = due else {
                    self.runtime = None;
                    return Poll::Ready(());
                };
                if due >= nanos(LONGEST) {
                    return Poll::Pending;
                }
                sleep.as_mut().reset(self.queue.0.clock.instant(due));
                ready!(sleep.as_mut().poll(cx));
            }
        })
        .await;
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime {
            self.queue.0.state.lock().timers.retain(|timer| timer.runtime != runtime);
        }
    }
}
