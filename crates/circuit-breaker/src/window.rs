//! The rolling window of a closed circuit.

use tower_weir_core::internal::Nanos;

const BUCKETS: usize = 16;

/// Calls, and how many of them went wrong in each way.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Counts {
    pub(crate) calls: u64,
    pub(crate) failures: u64,
    pub(crate) slow: u64,
}

impl Counts {
    fn add(&mut self, more: Self) {
        self.calls += more.calls;
        self.failures += more.failures;
        self.slow += more.slow;
    }
}

#[derive(Clone, Copy, Debug, Default)]
struct Bucket {
    since: Nanos,
    counts: Counts,
}

/// A ring of buckets, each begun by a call and forgotten one window after that call.
///
/// So no call is remembered for longer than the window, nor for less than 15/16 of it. Buckets
/// carry their own times, which lets the window's length change while it holds calls.
#[derive(Debug, Default)]
pub(crate) struct Window {
    buckets: [Bucket; BUCKETS],
    newest: usize,
}

impl Window {
    /// Until when calls join the newest bucket.
    pub(crate) fn bucket_end(&self, length: Nanos) -> Nanos {
        match self.buckets[self.newest] {
            Bucket { counts: Counts { calls: 0, .. }, .. } => 0,
            Bucket { since, .. } => since + length.div_ceil(BUCKETS as u64),
        }
    }

    pub(crate) fn record(&mut self, counts: Counts, now: Nanos, length: Nanos) {
        if now >= self.bucket_end(length) {
            self.newest = (self.newest + 1) % BUCKETS;
            self.buckets[self.newest] = Bucket { since: now, counts: Counts::default() };
        }
        self.add_to_newest(counts);
    }

    /// Adds calls that ended before [`Self::bucket_end`].
    pub(crate) fn add_to_newest(&mut self, counts: Counts) {
        self.buckets[self.newest].counts.add(counts);
    }

    pub(crate) fn totals(&self, now: Nanos, length: Nanos) -> Counts {
        let mut totals = Counts::default();
        for bucket in self.buckets.iter().filter(|bucket| now < bucket.since + length) {
            totals.add(bucket.counts);
        }
        totals
    }
}
