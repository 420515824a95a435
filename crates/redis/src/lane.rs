//! The queue of calls for one server, or for one shard of a cluster, and the task that drains it.
//!
//! The task runs only while there are calls. The first call is sent at once, and those that come
//! while Redis is working gather into the next batch, so batches grow with the load and no call
//! waits for its batch to fill. Batches leave in order, so a refund is ahead of any later take.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tower_weir_core::internal::{Clock, Mutex, nanos};
use tower_weir_limiter::store::Action;

use crate::RedisConfig;
use tower_weir_limiter::store::Reply;

use crate::batch::{Batch, Delivery, Refund};
use crate::failure::Failure;
use crate::guard::{Guard, Outage};
use crate::job::Job;
use crate::names::Names;
use crate::rejections::{RejectionCache, RoundTrip};

/// Two, so that this process prepares one batch while Redis runs the other.
const IN_FLIGHT: usize = 2;

/// Full batches gain nothing by waiting, and a distant server needs more of them on their way.
const FULL_IN_FLIGHT: usize = 16;

/// How long past the deadline a copy of a refund may still be on its way.
const DUPLICATE_WINDOW: Duration = Duration::from_secs(1);

pub(crate) type ReplyReceiver = oneshot::Receiver<Result<Delivery, Failure>>;

/// What all the lanes of a store have in common.
pub(crate) struct Shared {
    pub(crate) config: RedisConfig,
    pub(crate) names: Names,
    pub(crate) rejections: RejectionCache,
    pub(crate) clock: Clock,
    pub(crate) pending: Arc<AtomicUsize>,
}

pub(crate) struct Lane {
    pub(crate) shared: Arc<Shared>,
    pub(crate) guard: Guard,
    /// Which of a cluster's shards it serves.
    shard: Option<usize>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    queue: VecDeque<Batch>,
    driving: bool,
    /// Whether the driver would send a batch that is not full.
    has_room: bool,
    waker: Option<Waker>,
    /// Where the driver last ran, for refunds and resets that come from outside any runtime.
    runtime: Option<Handle>,
    outage: Option<Outage>,
}

impl Refund for Lane {
    fn refund(self: Arc<Self>, job: &Job, reply: &Reply) {
        job.parts.iter().for_each(|part| self.shared.rejections.forget(part.id));
        drop(self.enqueue(|_| false, || job.refund(&reply.readings)));
    }
}

impl Lane {
    pub(crate) fn new(shared: Arc<Shared>, guard: Guard, shard: Option<usize>) -> Self {
        Self { shared, guard, shard, state: Mutex::default() }
    }

    /// Queues a call. If it `repeats` the latest job it is added to that; otherwise `job` is made.
    pub(crate) fn enqueue(
        self: &Arc<Self>,
        repeats: impl FnOnce(&Batch) -> bool,
        job: impl FnOnce() -> Job,
    ) -> Result<ReplyReceiver, Failure> {
        let shared = &*self.shared;
        let (caller, receiver) = oneshot::channel();
        let mut state = self.state.lock();
        if let Some(cause) = state.outage.as_ref().and_then(Outage::cause) {
            return Err(cause.clone());
        }
        if shared.pending.load(Relaxed) >= shared.config.max_pending {
            return Err(Failure::QueueFull(shared.config.max_pending));
        }
        let mut start_on = None;
        if !state.driving {
            state.runtime = Handle::try_current().ok().or(state.runtime.take());
            start_on = Some(state.runtime.clone().ok_or(Failure::NoRuntime)?);
            state.driving = true;
        }

        if state.queue.back().is_none_or(Batch::is_full) {
            state.queue.push_back(Batch::new(shared.clock.now(), shared.pending.clone()));
        }
        let batch = state.queue.back_mut().expect("there is an open batch");
        batch.push((!repeats(batch)).then(|| self.deduplicate(job())), caller);
        let may_leave = batch.is_full() || state.has_room;
        let waker = state.waker.take_if(|_| may_leave);
        drop(state);

        if let Some(runtime) = start_on {
            runtime.spawn(Driver { lane: self.clone(), finished: false }.run());
        }
        waker.into_iter().for_each(Waker::wake);
        Ok(receiver)
    }

    /// A cluster client sends a command again when its connection drops, though it may have run.
    /// A second charge errs towards rejecting, but a second refund would admit too many.
    fn deduplicate(&self, job: Job) -> Job {
        let Shared { names, config, .. } = &*self.shared;
        match self.shard.filter(|_| job.action == Action::Refund) {
            Some(shard) => job.only_once(names.marker(shard), config.deadline + DUPLICATE_WINDOW),
            None => job,
        }
    }

    /// Runs a batch, and answers its callers.
    async fn send(self: &Arc<Self>, mut batch: Batch) {
        let Shared { clock, config, .. } = &*self.shared;
        let (opened, sent) = (batch.opened, clock.now());
        let deadline = opened + nanos(config.deadline);
        if sent >= deadline {
            // Its callers cannot use the answer, so Redis must not charge them.
            return batch.fail(&Failure::Deadline(config.deadline));
        }
        let jobs = batch.seal();
        if jobs.is_empty() {
            return;
        }
        let outcome = self.guard.run(&jobs, clock.instant(deadline)).await;
        drop(jobs);
        match outcome {
            Ok(reply) => {
                let trip = RoundTrip { opened, sent, answered: clock.now() };
                batch.deliver(self.clone(), &self.shared.rejections, &reply, trip)
            }
            Err(failure) => {
                self.record_failure(&failure);
                batch.fail(&failure);
            }
        }
    }

    pub(crate) fn is_down(&self) -> bool {
        self.state.lock().outage.as_ref().and_then(Outage::cause).is_some()
    }

    /// Begins an outage if `failure` has opened the breaker.
    fn record_failure(&self, failure: &Failure) {
        if !self.is_down()
            && let Some(outage) = self.guard.outage(failure)
        {
            self.state.lock().outage = Some(outage);
        }
    }
}

/// The task that drains a lane. There is at most one.
struct Driver {
    lane: Arc<Lane>,
    finished: bool,
}

impl Driver {
    async fn run(mut self) {
        let lane = self.lane.clone();
        let mut in_flight = FuturesUnordered::new();
        poll_fn(|cx| {
            loop {
                while let Some(batch) = self.next_batch(in_flight.len(), cx) {
                    in_flight.push(lane.send(batch));
                }
                if self.finished {
                    return Poll::Ready(());
                }
                ready!(in_flight.poll_next_unpin(cx));
            }
        })
        .await;
    }

    /// The next batch if it may leave now. Otherwise arranges to be woken, or finishes.
    fn next_batch(&mut self, in_flight: usize, cx: &Context<'_>) -> Option<Batch> {
        let mut state = self.lane.state.lock();
        state.has_room = in_flight < IN_FLIGHT;
        let may_leave =
            |batch: &Batch| state.has_room || (batch.is_full() && in_flight < FULL_IN_FLIGHT);
        if state.queue.front().is_some_and(may_leave) {
            return state.queue.pop_front();
        }
        self.finished = in_flight == 0;
        state.driving = !self.finished;
        state.waker = state.driving.then(|| cx.waker().clone());
        None
    }
}

impl Drop for Driver {
    /// The runtime is shutting down. Queued calls fail, and the next call starts a new driver.
    fn drop(&mut self) {
        if !self.finished {
            let mut state = self.lane.state.lock();
            state.driving = false;
            let abandoned = std::mem::take(&mut state.queue);
            drop(state);
            drop(abandoned);
        }
    }
}
