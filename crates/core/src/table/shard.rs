//! One lock's worth of the table, and the choice of which keys to evict.

use hashbrown::HashTable;

use super::{Bound, EvictionPolicy};
use crate::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::time::{Nanos, SECOND};

/// What hashbrown fits in 4,096 buckets. One more key would double the shard's memory.
const MAX_KEYS: usize = 3_584;

/// A full table's mean, five standard deviations below [`MAX_KEYS`].
pub(super) const MEAN_KEYS: usize = 3_300;

/// A sweep frees one part in this many, so its cost per new key is constant.
const BATCH: usize = 16;

/// Extra slots for new keys that find the shard full of heavier ones.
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

/// The fingerprint is in bytes, so that it forces no padding on the entry.
type Slot<P> = ([u8; 8], <P as EvictionPolicy>::State);

fn hash<T>(slot: &([u8; 8], T)) -> u64 {
    u64::from_ne_bytes(slot.0)
}

/// Laid out in this order so that a hit touches as few cache lines as it can.
#[repr(C)]
pub(super) struct Shard<P: EvictionPolicy> {
    latest: Nanos,
    entries: HashTable<Slot<P>>,
    policy: P,
    /// Without it, a new key that may evict nobody would be dropped at once, and so be unlimited.
    overflow: Vec<Slot<P>>,
    swept_at: Nanos,
    /// How many new keys must arrive before the next sweep, after one that freed little.
    skip_sweeps: usize,
}

impl<P: EvictionPolicy> Shard<P> {
    pub(super) fn new(policy: P) -> Self {
        let (entries, overflow) = (HashTable::new(), Vec::new());
        Self { latest: 0, entries, policy, overflow, swept_at: 0, skip_sweeps: 0 }
    }

    #[inline(always)]
    pub(super) fn update<T>(
        &mut self,
        fingerprint: u64,
        now: Nanos,
        occupancy: &Occupancy,
        visit: impl FnOnce(&P, &mut P::State, Nanos) -> T,
    ) -> Option<T> {
        let now = self.advance(now);
        match self.entries.find_mut(fingerprint, |slot| hash(slot) == fingerprint) {
            Some(slot) => Some(visit(&self.policy, &mut slot.1, now)),
            None => self.update_new(fingerprint, now, occupancy, visit),
        }
    }

    #[inline(never)]
    fn update_new<T>(
        &mut self,
        fingerprint: u64,
        now: Nanos,
        occupancy: &Occupancy,
        visit: impl FnOnce(&P, &mut P::State, Nanos) -> T,
    ) -> Option<T> {
        if let Some(slot) = self.overflow.iter_mut().find(|slot| hash(slot) == fingerprint) {
            return Some(visit(&self.policy, &mut slot.1, now));
        }
        if occupancy.bound.reject_new_keys {
            self.make_room(now, occupancy, None);
            if self.is_full(occupancy) {
                return None;
            }
        }
        let mut entry = self.policy.fresh();
        let result = visit(&self.policy, &mut entry, now);
        let weight = self.policy.weight(&entry, now);
        if weight > 0 {
            if !occupancy.bound.reject_new_keys {
                self.make_room(now, occupancy, Some(weight));
            }
            self.insert((fingerprint.to_ne_bytes(), entry), now, occupancy);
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
        for (_, entry) in self.entries.iter_mut().chain(&mut self.overflow) {
            visit(&self.policy, &next, entry, now);
        }
        self.policy = next;
    }

    #[inline]
    fn advance(&mut self, now: Nanos) -> Nanos {
        self.latest = self.latest.max(now);
        self.latest
    }

    fn is_full(&self, occupancy: &Occupancy) -> bool {
        self.entries.len() >= MAX_KEYS || occupancy.len() >= occupancy.bound.max_keys
    }

    fn make_room(&mut self, now: Nanos, occupancy: &Occupancy, newcomer: Option<u64>) {
        let full = self.is_full(occupancy);
        self.skip_sweeps = self.skip_sweeps.saturating_sub(1);
        let since_sweep = now - self.swept_at;
        if since_sweep >= SWEEP_EVERY || (full && (self.skip_sweeps == 0 || since_sweep >= SECOND))
        {
            let batch = self.entries.len().div_ceil(BATCH);
            let fruitless = self.sweep(now, occupancy, newcomer.filter(|_| full)) * 2 < batch;
            self.skip_sweeps = if full && fruitless { batch } else { 0 };
        }
    }

    /// Drops refilled keys and, for a `newcomer`, a batch of the lightest that weigh no more.
    /// Returns how many went.
    pub(super) fn sweep(
        &mut self,
        now: Nanos,
        occupancy: &Occupancy,
        newcomer: Option<u64>,
    ) -> usize {
        let now = self.advance(now);
        let (before, capacity) = (self.entries.len(), self.entries.capacity());
        let batch = before.div_ceil(BATCH);

        // Rebuilt, not pruned in place: hashbrown's tombstones would make it grow under churn.
        let mut kept = Vec::with_capacity(before);
        let weighed = self.entries.drain().map(|slot| (self.policy.weight(&slot.1, now), slot));
        kept.extend(weighed.filter(|(weight, _)| *weight > 0));

        let wanted = batch.saturating_sub(before - kept.len());
        if let Some(newcomer) = newcomer.filter(|_| wanted > 0) {
            kept.select_nth_unstable_by_key(wanted - 1, |(weight, _)| *weight);
            kept.extract_if(..wanted, |(weight, _)| *weight <= newcomer).for_each(drop);
        }

        let freed = before - kept.len();
        occupancy.len.fetch_sub(freed, Relaxed);
        self.swept_at = now;

        if kept.len() * 4 < capacity {
            self.entries = HashTable::with_capacity(kept.len() * 2);
        }
        for (_, slot) in kept {
            self.entries.insert_unique(hash(&slot), slot, hash);
        }
        for slot in std::mem::take(&mut self.overflow) {
            if self.policy.weight(&slot.1, now) > 0 {
                self.insert(slot, now, occupancy);
            }
        }
        freed
    }

    fn insert(&mut self, slot: Slot<P>, now: Nanos, occupancy: &Occupancy) {
        if self.entries.len() < MAX_KEYS && occupancy.try_add() {
            self.entries.insert_unique(hash(&slot), slot, hash);
        } else if self.overflow.len() < OVERFLOW {
            self.overflow.push(slot);
        } else if let Some(lightest) =
            self.overflow.iter_mut().min_by_key(|held| self.policy.weight(&held.1, now))
        {
            *lightest = slot;
        }
    }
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
        let mut shard = Shard::new(Debts);
        let occupancy = Occupancy::new(Bound { max_keys: 1_000_000, reject_new_keys: false });
        for n in 0..4_000 {
            shard.update(n, 0, &occupancy, |_, until, _| *until = 4_000 - n);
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
