//! The keys that occur most in a stream, in bounded memory and at almost no cost for each call.
//!
//! This is the Space-Saving algorithm with batch eviction: when the table is full, the lesser half
//! goes, and a key that arrives later is assumed to have had as much as the greatest of those. Any
//! key with over 1/128 of the total is therefore held. What is reported is only what was seen while
//! the key was held, so the keys of a flood show the one call that each made.

use std::cell::Cell;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

use tower_weir_core::KeyId;
use tower_weir_core::internal::{Mutex, MutexGuard, Nanos, SECOND};

const CAPACITY: usize = 256;

/// Counts cover the current span of this length and the one before.
const SPAN: Nanos = 600 * SECOND;

/// In each second, this many calls are counted exactly. Then one in two is sampled until there are
/// as many samples again, then one in four, and so on. The lock is thus taken a few thousand times
/// a second at any load.
const SAMPLES: u32 = 2_048;

#[derive(Debug, Default)]
pub(crate) struct TopKeys {
    /// Until `second_ends`, one call in 2^`halvings` is sampled.
    halvings: AtomicU32,
    second_ends: AtomicU64,
    sketch: Mutex<Sketch>,
}

#[derive(Debug, Default)]
struct Sketch {
    counters: HashMap<KeyId, Counter>,
    /// The most that a key which is not held may have had.
    floor: u64,
    span: u64,
    samples: u32,
}

#[derive(Debug, Default)]
struct Counter {
    current: u64,
    previous: u64,
    /// The floor when the key arrived.
    unseen: u64,
    label: Option<Arc<str>>,
}

impl Counter {
    fn upper_bound(&self) -> u64 {
        self.unseen + self.previous + self.current
    }
}

impl TopKeys {
    /// Adds `amount` to the key. Returns whether it has just entered the table, and so has no label.
    #[inline]
    pub(crate) fn record(&self, key: KeyId, amount: u32, now: Nanos) -> bool {
        // Multiples of the golden ratio fall evenly whatever rhythm the calls have.
        thread_local!(static DRAW: Cell<u32> = const { Cell::new(0) });
        let halvings =
            if now < self.second_ends.load(Relaxed) { self.halvings.load(Relaxed) } else { 0 };
        DRAW.set(DRAW.get().wrapping_add(0x9e37_79b9));
        DRAW.get().leading_zeros() >= halvings && self.add(key, u64::from(amount) << halvings, now)
    }

    pub(crate) fn label(&self, key: KeyId) -> Option<Arc<str>> {
        self.sketch.lock().counters.get(&key)?.label.clone()
    }

    pub(crate) fn set_label(&self, key: KeyId, label: &Arc<str>) {
        if let Some(counter) = self.sketch.lock().counters.get_mut(&key) {
            counter.label = Some(label.clone());
        }
    }

    #[cold]
    fn add(&self, key: KeyId, amount: u64, now: Nanos) -> bool {
        let sketch = &mut *self.lock(now);
        sketch.samples += 1;
        if now >= self.second_ends.load(Relaxed) {
            sketch.samples = 1;
            self.halvings.store(0, Relaxed);
            self.second_ends.store(now.saturating_add(SECOND), Relaxed);
        } else if sketch.samples.is_multiple_of(SAMPLES) {
            self.halvings.store((sketch.samples / SAMPLES).min(31), Relaxed);
        }

        if let Some(counter) = sketch.counters.get_mut(&key) {
            counter.current += amount;
            return false;
        }
        if sketch.counters.len() == CAPACITY {
            sketch.evict_lesser_half();
        }
        let counter = Counter { current: amount, unseen: sketch.floor, ..Counter::default() };
        sketch.counters.insert(key, counter);
        true
    }

    /// The `most` greatest keys, each with its label and count, the greatest first.
    pub(crate) fn top(&self, most: usize, now: Nanos) -> Vec<(KeyId, Option<Arc<str>>, u64)> {
        let entry =
            |(key, it): (&KeyId, &Counter)| (*key, it.label.clone(), it.previous + it.current);
        let mut top = Vec::from_iter(self.lock(now).counters.iter().map(entry));
        top.sort_unstable_by_key(|(key, _, count)| (std::cmp::Reverse(*count), key.to_bits()));
        top.truncate(most);
        top
    }

    fn lock(&self, now: Nanos) -> MutexGuard<'_, Sketch> {
        let mut sketch = self.sketch.lock();
        if now / SPAN > sketch.span {
            sketch.begin_span(now / SPAN);
        }
        sketch
    }
}

impl Sketch {
    fn evict_lesser_half(&mut self) {
        let mut bounds = [0; CAPACITY];
        bounds.iter_mut().zip(self.counters.values()).for_each(|(at, it)| *at = it.upper_bound());
        let floor = *bounds.select_nth_unstable(CAPACITY / 2 - 1).1;
        self.counters.retain(|_, counter| counter.upper_bound() > floor);
        self.floor = floor;
    }

    fn begin_span(&mut self, span: u64) {
        let follows = span == self.span + 1;
        self.counters.retain(|_, counter| {
            (counter.previous, counter.current, counter.unseen) = (counter.current, 0, 0);
            follows && counter.previous > 0
        });
        (self.span, self.floor) = (span, 0);
    }
}
