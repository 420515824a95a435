//! The calls that share one script call, and the delivery of its reply to each.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use smallvec::{SmallVec, smallvec};
use tokio::sync::oneshot;
use tower_weir_core::internal::Nanos;
use tower_weir_limiter::store::{Reply, Request};

use crate::failure::Failure;
use crate::job::Job;
use crate::names::EntryId;
use crate::rejections::{RejectionCache, RoundTrip};
use crate::wire::Reader;

/// The most calls in a batch, and about the most entries. A script call holds up every other client
/// of the server, for about 3 µs an entry, and a larger batch would save little.
const MAX_SIZE: usize = 128;

pub(crate) type ReplySender = oneshot::Sender<Result<Delivery, Failure>>;

pub(crate) struct Batch {
    /// When its first call came, which is when its deadline began.
    pub(crate) opened: Nanos,
    jobs: Vec<(Arc<Job>, SmallVec<[ReplySender; 1]>)>,
    entries: usize,
    calls: usize,
    /// The store's count of pending calls. Dropping the batch subtracts its own.
    pending: Arc<AtomicUsize>,
}

/// A reply on its way to a caller. If it is dropped instead, whatever it charged is refunded.
pub(crate) struct Delivery {
    pub(crate) reply: Reply,
    charge: Option<(Arc<dyn Refund>, Arc<Job>)>,
}

/// Gives back what a job was charged.
pub(crate) trait Refund: Send + Sync {
    fn refund(self: Arc<Self>, job: &Job, reply: &Reply);
}

impl Batch {
    pub(crate) fn new(opened: Nanos, pending: Arc<AtomicUsize>) -> Self {
        Self { opened, jobs: Vec::new(), entries: 0, calls: 0, pending }
    }

    pub(crate) fn is_full(&self) -> bool {
        self.entries.max(self.calls) >= MAX_SIZE
    }

    /// Whether the latest job is the same as `request`, as it often is on a hot key.
    pub(crate) fn ends_with(&self, request: &Request<'_>, ids: &[EntryId]) -> bool {
        self.jobs.last().is_some_and(|(job, _)| job.is_repeated_by(request, ids))
    }

    /// Adds a call, either with a job of its own or to the latest.
    pub(crate) fn push(&mut self, job: Option<Job>, caller: ReplySender) {
        match (job, self.jobs.last_mut()) {
            (Some(job), _) => {
                self.entries += job.entries().count();
                self.jobs.push((Arc::new(job), smallvec![caller]));
            }
            (None, Some((_, callers))) => callers.push(caller),
            (None, None) => unreachable!("`ends_with` found a job"),
        }
        self.calls += 1;
        self.pending.fetch_add(1, Relaxed);
    }

    /// Drops the takes whose callers have left, and returns the rest as the script wants them.
    pub(crate) fn seal(&mut self) -> SmallVec<[(&Job, u8); 2]> {
        self.jobs.retain_mut(|(job, callers)| {
            callers.retain(|caller| !(job.is_take() && caller.is_closed()));
            !callers.is_empty()
        });
        self.jobs.iter().map(|(job, callers)| (&**job, callers.len() as u8)).collect()
    }

    /// Gives every caller its part of the script's reply.
    pub(crate) fn deliver(
        mut self,
        lane: Arc<dyn Refund>,
        rejections: &RejectionCache,
        reply: &[u8],
        trip: RoundTrip,
    ) {
        let mut reader = Reader::new(reply);
        for (job, callers) in self.jobs.drain(..) {
            let reader = reader.as_mut().map_err(|failure| failure.clone());
            let mut decision = reader.and_then(|reader| reader.decision(&job));
            let mut over_limit = false;
            for caller in callers {
                let decision = decision.as_mut().map_err(|failure| failure.clone());
                let outcome = decision.and_then(|decision| decision.next_reply(&job));
                let delivery = outcome.map(|(reply, charged)| {
                    over_limit = reply.readings.iter().any(|reading| !reading.wait.is_zero());
                    Delivery { reply, charge: charged.then(|| (lane.clone(), job.clone())) }
                });
                drop(caller.send(delivery));
            }
            if let Some(decision) = decision.ok().filter(|_| over_limit && job.is_take()) {
                for (part, usage) in job.parts.iter().zip(decision.usages) {
                    if !usage.wait(0, 0, part.params.cost).is_zero() {
                        rejections.remember(part.id, part.params.rule, usage, trip);
                    }
                }
            }
        }
    }

    pub(crate) fn fail(mut self, failure: &Failure) {
        for caller in self.jobs.drain(..).flat_map(|(_, callers)| callers) {
            drop(caller.send(Err(failure.clone())));
        }
    }
}

impl Drop for Batch {
    fn drop(&mut self) {
        self.pending.fetch_sub(self.calls, Relaxed);
    }
}

impl Delivery {
    pub(crate) fn is_charged(&self) -> bool {
        self.charge.is_some()
    }

    /// Keeps the charge.
    pub(crate) fn accept(mut self) -> Reply {
        self.charge = None;
        std::mem::take(&mut self.reply)
    }
}

impl Drop for Delivery {
    fn drop(&mut self) {
        if let Some((lane, job)) = self.charge.take() {
            lane.refund(&job, &self.reply);
        }
    }
}
