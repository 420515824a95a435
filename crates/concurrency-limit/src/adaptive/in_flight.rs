//! A count of calls in flight that forgets the long-lived ones.
//!
//! A long poll or an upload waits for someone else, and is no load on the backend. Counted for
//! ever, enough of them would take every slot.

use tower_weir_core::internal::atomic::AtomicU64;
use tower_weir_core::internal::atomic::Ordering::{AcqRel, Acquire};

/// The calls of two generations, in one word so that admitting one takes no lock.
#[derive(Debug, Default)]
pub(super) struct InFlight(AtomicU64);

/// From the lowest bits up: this generation's calls, the previous one's, and its number.
const COUNT_BITS: u32 = 22;
pub(super) const MAX_IN_FLIGHT: u32 = (1 << COUNT_BITS) - 1;
const GENERATIONS: u32 = 1 << (u64::BITS - 2 * COUNT_BITS);

#[derive(Clone, Copy, Debug)]
pub(super) struct Generation(u32);

#[inline]
fn generation(word: u64) -> u32 {
    (word >> (2 * COUNT_BITS)) as u32
}

#[inline]
fn total(word: u64) -> u32 {
    (word as u32 & MAX_IN_FLIGHT) + ((word >> COUNT_BITS) as u32 & MAX_IN_FLIGHT)
}

impl InFlight {
    /// It writes, so that whoever removes a call later sees what this thread did before.
    pub(super) fn get(&self) -> u32 {
        total(self.0.fetch_add(0, AcqRel))
    }

    /// Adds a call if there are fewer than `limit`, which is at most [`MAX_IN_FLIGHT`]. Returns how
    /// many there were too.
    #[inline]
    pub(super) fn add(&self, limit: u32) -> Option<(Generation, u32)> {
        let add = |word| (total(word) < limit).then_some(word + 1);
        self.0
            .fetch_update(AcqRel, Acquire, add)
            .ok()
            .map(|word| (Generation(generation(word)), total(word)))
    }

    /// Removes a call. Returns how many there were with it, or `None` if it had been forgotten.
    #[inline]
    pub(super) fn remove(&self, Generation(born): Generation) -> Option<u32> {
        let remove = |word: u64| {
            let age = generation(word).wrapping_sub(born) % GENERATIONS;
            // When the numbers wrap, hours later, a forgotten call may find nothing to remove.
            let shift = (age < 2).then(|| age * COUNT_BITS)?;
            ((word >> shift) as u32 & MAX_IN_FLIGHT > 0).then(|| word - (1 << shift))
        };
        self.0.fetch_update(AcqRel, Acquire, remove).ok().map(total)
    }

    /// Starts a generation, and forgets the calls from before the last one. Returns their number.
    pub(super) fn age(&self) -> u32 {
        let age = |word| {
            let next = u64::from(generation(word) + 1) << (2 * COUNT_BITS);
            Some(next | (word & u64::from(MAX_IN_FLIGHT)) << COUNT_BITS)
        };
        let (Ok(word) | Err(word)) = self.0.fetch_update(AcqRel, Acquire, age);
        (word >> COUNT_BITS) as u32 & MAX_IN_FLIGHT
    }
}
