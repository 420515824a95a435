//! One lock's worth of the table, and the choice of which keys to evict.

use hashbrown::HashTable;

use super::slot::{self, Rank, Slot};
use super::{Bound, EvictionPolicy};
use crate::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::time::{Nanos, SECOND};

/// What hashbrown fits in 4,096 buckets. One more key would double the shard's memory.
const MAX_KEYS: usize = 3_584;

/// A full table's mean, five standard deviations below [`MAX_KEYS`].
pub(super) const MEAN_KEYS: usize = 3_300;

/// A sweep frees one part in this many, so its cost per new key is constant.
const BATCH: usize = 16;

/// Keys age each time that a batch of new ones has arrived, so the newest 4/16 to 5/16 count as new.
const YOUTH: u64 = 5;

/// Extra slots for new keys that find the shard full of keys which outrank them.
const OVERFLOW: usize = 16;

/// How often a shard that is receiving new keys drops its refilled ones. Any sooner, and
/// regular clients would be dropped and inserted again between their calls.
const SWEEP_EVERY: Nanos = 10 * SECOND;

/// The count of keys over all shards.
pub(super) struct Occupancy {
    bound: Bound,
    len: AtomicUsize,
}

impl Occupancy {
    pub(super) fn new(bound: Bound) -> Self {
        Self { bound, len: AtomicUsize::new(0) }
    }

    pub(super) fn len(&self) -> usize {
        self.len.load(Relaxed)
    }

    fn try_add(&self) -> bool {
        let one_more = |len| (len < self.bound.max_keys).then_some(len + 1);
        self.len.fetch_update(Relaxed, Relaxed, one_more).is_ok()
    }
}

/// Laid out in this order so that a hit touches as few cache lines as it can.
#[repr(C)]
pub(super) struct Shard<P: EvictionPolicy> {
    latest: Nanos,
    entries: HashTable<Slot<P::State>>,
    policy: P,
    /// Without it, a new key that may evict nobody would be dropped at once, and so be unlimited.
    overflow: Vec<Slot<P::State>>,
    swept_at: Nanos,
    /// How many new keys must arrive before the next sweep, after one that freed little.
    skip_sweeps: usize,
    /// The mean number of keys in a shard of the full table.
    share: usize,
    /// New keys since the others last aged.
    arrivals: usize,
}

impl<P: EvictionPolicy> Shard<P> {
    pub(super) fn new(policy: P, share: usize) -> Self {
        let (entries, overflow) = (HashTable::new(), Vec::new());
        Self {
            latest: 0,
            entries,
            policy,
            overflow,
            swept_at: 0,
            skip_sweeps: 0,
            share,
            arrivals: 0,
        }
    }

    #[inline(always)]
    pub(super) fn update<T>(
        &mut self,
        fingerprint: u64,
        now: Nanos,
        occupancy: &Occupancy,
        visit: impl FnOnce(&P, &mut P::State, Nanos) -> (T, bool),
    ) -> Option<T> {
        let now = self.advance(now);
        let hash = slot::hash(fingerprint);
        match self.entries.find_mut(hash, |slot| slot.hash() == hash) {
            Some(slot) => Some(slot.visit(&self.policy, now, visit)),
            None => self.update_new(hash, now, occupancy, visit),
        }
    }

    #[inline(never)]
    fn update_new<T>(
        &mut self,
        hash: u64,
        now: Nanos,
        occupancy: &Occupancy,
        visit: impl FnOnce(&P, &mut P::State, Nanos) -> (T, bool),
    ) -> Option<T> {
        if let Some(slot) = self.overflow.iter_mut().find(|slot| slot.hash() == hash) {
            return Some(slot.visit(&self.policy, now, visit));
        }
        if occupancy.bound.reject_new_keys {
            self.make_room(now, occupancy, None);
            if self.is_full(occupancy) {
                return None;
            }
        }
        let youth = if P::KEEPS_NEW_KEYS && self.share >= BATCH { YOUTH } else { 0 };
        let mut slot = Slot::new(hash, youth, self.policy.fresh());
        let result = slot.visit(&self.policy, now, visit);
        let rank = rank(&self.policy, &slot, now);
        if rank.weight > 0 {
            if !occupancy.bound.reject_new_keys {
                self.make_room(now, occupancy, Some(rank));
            }
            self.insert(slot, now, occupancy);
            if youth > 0 {
                self.count_arrival();
            }
        }
        Some(result)
    }

    pub(super) fn revise(
        &mut self,
        now: Nanos,
        next: &impl Fn(&P) -> P,
        visit: &mut impl FnMut(&P, &P, &mut P::State, Nanos),
    ) {
        let now = self.advance(now);
        let next = next(&self.policy);
        for slot in self.entries.iter_mut().chain(&mut self.overflow) {
            visit(&self.policy, &next, &mut slot.state, now);
        }
        self.policy = next;
    }

    fn count_arrival(&mut self) {
        self.arrivals += 1;
        if self.arrivals == self.share / BATCH {
            self.arrivals = 0;
            self.entries.iter_mut().chain(&mut self.overflow).for_each(Slot::age);
        }
    }

    #[inline]
    fn advance(&mut self, now: Nanos) -> Nanos {
        self.latest = self.latest.max(now);
        self.latest
    }

    fn is_full(&self, occupancy: &Occupancy) -> bool {
        self.entries.len() >= MAX_KEYS || occupancy.len() >= occupancy.bound.max_keys
    }

    /// How many keys to evict at once. Larger shards give up more, which keeps the shards even.
    fn batch(&self) -> usize {
        let (len, usual) = (self.entries.len(), self.share.div_ceil(BATCH));
        (len + usual).saturating_sub(self.share).max(usual.div_ceil(4)).min(len)
    }

    fn make_room(&mut self, now: Nanos, occupancy: &Occupancy, new_key: Option<Rank>) {
        let full = self.is_full(occupancy);
        self.skip_sweeps = self.skip_sweeps.saturating_sub(1);
        let since_sweep = now - self.swept_at;
        if since_sweep >= SWEEP_EVERY || (full && (self.skip_sweeps == 0 || since_sweep >= SECOND))
        {
            let batch = self.batch();
            let fruitless = self.sweep(now, occupancy, new_key.filter(|_| full)) * 2 < batch;
            self.skip_sweeps = if full && fruitless { batch } else { 0 };
        }
    }

    /// Drops refilled keys and, for a `new_key`, a batch of the lowest that rank no higher.
    /// Returns how many went.
    pub(super) fn sweep(
        &mut self,
        now: Nanos,
        occupancy: &Occupancy,
        new_key: Option<Rank>,
    ) -> usize {
        let now = self.advance(now);
        let (before, capacity) = (self.entries.len(), self.entries.capacity());
        let batch = self.batch();

        // Rebuilt, not pruned in place: hashbrown's tombstones would make it grow under churn.
        let mut kept = Vec::with_capacity(before);
        let ranked = self.entries.drain().map(|slot| (rank(&self.policy, &slot, now), slot));
        kept.extend(ranked.filter(|(rank, _)| rank.weight > 0));

        let wanted = batch.saturating_sub(before - kept.len());
        if let Some(new_key) = new_key.filter(|_| wanted > 0) {
            kept.select_nth_unstable_by_key(wanted - 1, |(rank, _)| *rank);
            kept.extract_if(..wanted, |(rank, _)| *rank <= new_key).for_each(drop);
        }

        let freed = before - kept.len();
        occupancy.len.fetch_sub(freed, Relaxed);
        self.swept_at = now;

        if kept.len() * 4 < capacity {
            self.entries = HashTable::with_capacity(kept.len() * 2);
        }
        for (_, slot) in kept {
            self.entries.insert_unique(slot.hash(), slot, Slot::hash);
        }
        for slot in std::mem::take(&mut self.overflow) {
            if self.policy.weight(&slot.state, now) > 0 {
                self.insert(slot, now, occupancy);
            }
        }
        freed
    }

    fn insert(&mut self, slot: Slot<P::State>, now: Nanos, occupancy: &Occupancy) {
        if self.entries.len() < MAX_KEYS && occupancy.try_add() {
            self.entries.insert_unique(slot.hash(), slot, Slot::hash);
        } else if self.overflow.len() < OVERFLOW {
            self.overflow.push(slot);
        } else if let Some(lowest) =
            self.overflow.iter_mut().min_by_key(|held| rank(&self.policy, held, now))
        {
            *lowest = slot;
        }
    }
}

fn rank<P: EvictionPolicy>(policy: &P, slot: &Slot<P::State>, now: Nanos) -> Rank {
    slot.rank(policy.weight(&slot.state, now))
}

/// How much memory a shard takes, which its decisions do not show.
#[cfg(test)]
mod tests {
    use super::*;

    /// An entry is the moment until which it matters.
    #[derive(Clone)]
    struct Debts;

    impl EvictionPolicy for Debts {
        type State = Nanos;

        fn fresh(&self) -> Nanos {
            0
        }

        fn weight(&self, until: &Nanos, now: Nanos) -> u64 {
            until.saturating_sub(now)
        }
    }

    /// Offered 4,000 keys, each lighter than the last: key `n` refills at `4,000 - n`.
    fn overfilled() -> (Shard<Debts>, Occupancy) {
        let mut shard = Shard::new(Debts, MEAN_KEYS);
        let occupancy = Occupancy::new(Bound { max_keys: 1_000_000, reject_new_keys: false });
        for n in 0..4_000 {
            shard.update(n, 0, &occupancy, |_, until, _| (*until = 4_000 - n, false));
        }
        (shard, occupancy)
    }

    #[test]
    fn a_shard_never_outgrows_its_buckets() {
        let (shard, _) = overfilled();
        assert_eq!([shard.entries.len(), shard.entries.capacity()], [MAX_KEYS; 2]);
    }

    #[test]
    fn a_shard_shrinks_once_it_is_less_than_a_quarter_full() {
        let (mut shard, occupancy) = overfilled();
        for (keys, capacity) in [(MAX_KEYS / 4, MAX_KEYS), (MAX_KEYS / 4 - 1, MAX_KEYS / 2)] {
            shard.sweep(4_000 - keys as Nanos, &occupancy, None);
            assert_eq!((shard.entries.len(), shard.entries.capacity()), (keys, capacity));
        }
    }
}
