//! Per-key state that stays within a bound, whoever chooses the keys.

mod shard;
mod slot;

use std::fmt;
use std::hash::{BuildHasher, RandomState};

use foldhash::SharedSeed;
use foldhash::quality::SeedableRandomState;

use self::shard::{Occupancy, Shard};
use crate::config_error::ensure;
use crate::sync::{CachePadded, Mutex};
use crate::time::Nanos;
use crate::{ConfigError, KeyId};

/// The most that `max_keys` may be. Shards are laid out up front, at 4 MB for this many keys.
const MAX_KEYS: usize = 100_000_000;

/// Says what a table holds for each key, and which keys to evict first.
///
/// Each shard has its own copy, so settings and entries change together under one lock.
pub trait EvictionPolicy: Clone {
    /// The state of one key.
    type State;

    /// Whether the newest quarter of the keys outranks all others.
    ///
    /// A rate limit needs this. Without it, a table full of heavy keys drops each new key before its
    /// second call, so new keys are never limited.
    const KEEPS_NEW_KEYS: bool = false;

    /// The state of a key that the table does not know.
    fn fresh(&self) -> Self::State;

    /// How much the key has used, in any unit. The lightest keys are evicted first, and a key
    /// of weight zero may be dropped at any time.
    fn weight(&self, entry: &Self::State, now: Nanos) -> u64;
}

/// How many keys a table holds, and what it does with one more.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bound {
    /// The most keys to hold.
    pub max_keys: usize,
    /// When full, reject new keys instead of evicting keys that rank no higher.
    pub reject_new_keys: bool,
}

/// Checks a layer's `max_keys`.
pub fn check_max_keys(max_keys: usize) -> Result<(), ConfigError> {
    let holds = (1..=MAX_KEYS).contains(&max_keys);
    ensure(holds, "max_keys", max_keys, "between 1 and 100,000,000")
}

/// A concurrent map that grows with use and cleans itself as keys arrive.
///
/// It is split into shards of a few thousand keys, so that no call pays for more than one of them
/// growing or being swept. Keys are kept as 60-bit fingerprints under a random seed: a new key
/// shares an entry with one of a million others once in 10¹² times, and cannot aim for it.
pub struct KeyTable<P: EvictionPolicy> {
    hasher: SeedableRandomState,
    shards: Box<[CachePadded<Mutex<Shard<P>>>]>,
    occupancy: CachePadded<Occupancy>,
}

impl<P: EvictionPolicy> KeyTable<P> {
    /// An empty table. [`check_max_keys`] must accept `bound`.
    pub fn new(policy: P, bound: Bound) -> Self {
        // std draws its keys from the operating system; foldhash alone would not.
        let seed = RandomState::new().hash_one(0);
        let shards = bound.max_keys.div_ceil(shard::MEAN_KEYS);
        Self {
            hasher: SeedableRandomState::with_seed(seed, SharedSeed::global_random()),
            shards: (0..shards)
                .map(|_| Shard::new(policy.clone(), bound.max_keys / shards))
                .map(|shard| CachePadded::new(Mutex::new(shard)))
                .collect(),
            occupancy: CachePadded::new(Occupancy::new(bound)),
        }
    }

    /// Runs `visit` on the key's entry under its lock, and keeps a new entry if it gained weight.
    ///
    /// `visit` also gets the time, which never steps back however callers race to the lock.
    /// Returns `None` only for a new key that the [`Bound`] rejects.
    #[inline(always)]
    pub fn update<T>(
        &self,
        key: KeyId,
        now: Nanos,
        visit: impl FnOnce(&P, &mut P::State, Nanos) -> T,
    ) -> Option<T> {
        self.update_and_mark(
            key,
            now,
            #[inline(always)]
            |policy, state, now| (visit(policy, state, now), false),
        )
    }

    /// As [`update`](Self::update), where `visit` also says whether to mark the key.
    ///
    /// A marked key outranks unmarked ones until its weight is zero. A limiter marks the keys that it
    /// rejects, so that a flood of keys with as much usage does not get them forgiven.
    #[inline(always)]
    pub fn update_and_mark<T>(
        &self,
        key: KeyId,
        now: Nanos,
        visit: impl FnOnce(&P, &mut P::State, Nanos) -> (T, bool),
    ) -> Option<T> {
        let fingerprint = self.hasher.hash_one(key);
        // hashbrown uses the lowest bits and the top seven; the shard comes from those between.
        let middle = u64::from((fingerprint >> 24) as u32);
        let index = (middle * self.shards.len() as u64) >> 32;
        self.shards[index as usize].lock().update(fingerprint, now, &self.occupancy, visit)
    }

    /// Visits every entry, one shard at a time, after which each shard's policy is `next`'s result.
    pub fn revise(
        &self,
        now: Nanos,
        next: impl Fn(&P) -> P,
        mut visit: impl FnMut(&P, &P, &mut P::State, Nanos),
    ) {
        for shard in &self.shards {
            shard.lock().revise(now, &next, &mut visit);
        }
    }

    /// Drops every key of weight zero. Inserts do this too; calling it only makes `len` exact.
    pub fn sweep(&self, now: Nanos) {
        for shard in &self.shards {
            shard.lock().sweep(now, &self.occupancy, None);
        }
    }

    /// The keys held, some of which may have refilled since their shard was last swept.
    #[expect(clippy::len_without_is_empty, reason = "a statistic, not a collection's length")]
    pub fn len(&self) -> usize {
        self.occupancy.len()
    }
}

impl<P: EvictionPolicy> fmt::Debug for KeyTable<P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyTable").field("len", &self.len()).finish_non_exhaustive()
    }
}
