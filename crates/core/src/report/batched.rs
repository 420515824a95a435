//! A counter that every call adds to, without the threads sharing a cache line.
//!
//! A recorder's counter is one atomic, and cannot ask for a value when it is scraped. So each thread
//! counts by itself, and passes on its first calls of each second one by one and the rest in
//! batches. The count is exact under light load, and otherwise lags by under a batch a thread.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use metrics::Counter;

use crate::sharded_arc::{STRIPES, stripe};
use crate::time::{Nanos, SECOND};

const BATCH: u64 = 64;

/// A multiple of [`BATCH`].
const ONE_BY_ONE: u64 = 1_024;

pub(super) struct BatchedCounter {
    counter: Counter,
    /// Each thread's calls in this second.
    calls: Box<[CachePadded<AtomicU64>; STRIPES]>,
    second_ends: AtomicU64,
}

impl BatchedCounter {
    pub(super) fn new(counter: Counter) -> Self {
        Self { counter, calls: Box::default(), second_ends: AtomicU64::new(0) }
    }

    #[inline]
    pub(super) fn increment(&self, now: Nanos) {
        if now >= self.second_ends.load(Relaxed) {
            self.second_ends.store(now.saturating_add(SECOND), Relaxed);
            self.flush();
        }
        match self.calls[stripe()].fetch_add(1, Relaxed) + 1 {
            ..=ONE_BY_ONE => self.counter.increment(1),
            calls if calls.is_multiple_of(BATCH) => self.counter.increment(BATCH),
            _ => {}
        }
    }

    #[cold]
    fn flush(&self) {
        let unreported = self
            .calls
            .iter()
            .map(|calls| calls.swap(0, Relaxed).saturating_sub(ONE_BY_ONE) % BATCH);
        self.counter.increment(unreported.sum());
    }
}

impl Drop for BatchedCounter {
    fn drop(&mut self) {
        self.flush();
    }
}
