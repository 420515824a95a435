//! One lock's worth of the table, and the choice of whom to forget.

use hashbrown::HashTable;

use super::{Bound, Ledger};
use crate::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use crate::time::{Nanos, SECOND};

/// What hashbrown fits in 4,096 buckets. One more key would double the shard's memory.
const MOST_KEYS: usize = 3_584;

/// A full table's mean, five standard deviations below [`MOST_KEYS`].
pub(super) const USUAL_KEYS: usize = 3_300;

/// A sweep frees one part in this many, so its cost per newcomer is constant.
const BATCH: usize = 16;

/// Seats for newcomers that found the shard full of keys which have used more than they have.
const PORCH: usize = 16;

/// How often a shard that is receiving new keys drops its refilled ones. Any sooner, and
/// regular clients would be dropped and inserted again between their calls.
const SWEEP_EVERY: Nanos = 10 * SECOND;

/// The count of keys over all shards.
pub(super) struct Room {
    bound: Bound,
    taken: AtomicUsize,
}

impl Room {
    pub(super) fn new(bound: Bound) -> Self {
        Self { bound, taken: AtomicUsize::new(0) }
    }

    pub(super) fn taken(&self) -> usize {
        self.taken.load(Relaxed)
    }

    fn take(&self) -> bool {
        let one_more = |taken| (taken < self.bound.max_keys).then_some(taken + 1);
        self.taken.fetch_update(Relaxed, Relaxed, one_more).is_ok()
    }
}

/// The fingerprint is in bytes, so that it forces no padding on the entry.
type Slot<L> = ([u8; 8], <L as Ledger>::Entry);

fn hash<T>(slot: &([u8; 8], T)) -> u64 {
    u64::from_ne_bytes(slot.0)
}

/// Laid out in this order so that a hit touches as few cache lines as it can.
#[repr(C)]
pub(super) struct Shard<L: Ledger> {
    latest: Nanos,
    entries: HashTable<Slot<L>>,
    ledger: L,
    /// Without it, a newcomer who may displace nobody would be forgotten at once, so unlimited.
    porch: Vec<Slot<L>>,
    swept_at: Nanos,
    /// Newcomers to go before sweeping again, after a sweep that freed too little to pay its way.
    hold_off: usize,
}

impl<L: Ledger> Shard<L> {
    pub(super) fn new(ledger: L) -> Self {
        let (entries, porch) = (HashTable::new(), Vec::new());
        Self { latest: 0, entries, ledger, porch, swept_at: 0, hold_off: 0 }
    }

    #[inline(always)]
    pub(super) fn update<T>(
        &mut self,
        fingerprint: u64,
        now: Nanos,
        room: &Room,
        visit: impl FnOnce(&L, &mut L::Entry, Nanos) -> T,
    ) -> Option<T> {
        let now = self.advance(now);
        match self.entries.find_mut(fingerprint, |slot| hash(slot) == fingerprint) {
            Some(slot) => Some(visit(&self.ledger, &mut slot.1, now)),
            None => self.update_newcomer(fingerprint, now, room, visit),
        }
    }

    #[inline(never)]
    fn update_newcomer<T>(
        &mut self,
        fingerprint: u64,
        now: Nanos,
        room: &Room,
        visit: impl FnOnce(&L, &mut L::Entry, Nanos) -> T,
    ) -> Option<T> {
        if let Some(slot) = self.porch.iter_mut().find(|slot| hash(slot) == fingerprint) {
            return Some(visit(&self.ledger, &mut slot.1, now));
        }
        if room.bound.refuse_newcomers {
            self.make_room(now, room, None);
            if self.is_full(room) {
                return None;
            }
        }
        let mut entry = self.ledger.fresh();
        let result = visit(&self.ledger, &mut entry, now);
        let weight = self.ledger.weight(&entry, now);
        if weight > 0 {
            if !room.bound.refuse_newcomers {
                self.make_room(now, room, Some(weight));
            }
            self.seat((fingerprint.to_ne_bytes(), entry), now, room);
        }
        Some(result)
    }

    pub(super) fn revise(
        &mut self,
        now: Nanos,
        next: &impl Fn(&L) -> L,
        visit: &mut impl FnMut(&L, &L, &mut L::Entry, Nanos),
    ) {
        let now = self.advance(now);
        let next = next(&self.ledger);
        for (_, entry) in self.entries.iter_mut().chain(&mut self.porch) {
            visit(&self.ledger, &next, entry, now);
        }
        self.ledger = next;
    }

    #[inline]
    fn advance(&mut self, now: Nanos) -> Nanos {
        self.latest = self.latest.max(now);
        self.latest
    }

    fn is_full(&self, room: &Room) -> bool {
        self.entries.len() >= MOST_KEYS || room.taken() >= room.bound.max_keys
    }

    fn make_room(&mut self, now: Nanos, room: &Room, newcomer: Option<u64>) {
        let full = self.is_full(room);
        self.hold_off = self.hold_off.saturating_sub(1);
        let rested = now - self.swept_at;
        if rested >= SWEEP_EVERY || (full && (self.hold_off == 0 || rested >= SECOND)) {
            let batch = self.entries.len().div_ceil(BATCH);
            let fruitless = self.sweep(now, room, newcomer.filter(|_| full)) * 2 < batch;
            self.hold_off = if full && fruitless { batch } else { 0 };
        }
    }

    /// Drops refilled keys and, for a `newcomer`, a batch of the lightest that weigh no more.
    /// Returns how many went.
    pub(super) fn sweep(&mut self, now: Nanos, room: &Room, newcomer: Option<u64>) -> usize {
        let now = self.advance(now);
        let (before, capacity) = (self.entries.len(), self.entries.capacity());
        let batch = before.div_ceil(BATCH);

        // Rebuilt, not pruned in place: hashbrown's tombstones would make it grow under churn.
        let mut kept = Vec::with_capacity(before);
        let weighed = self.entries.drain().map(|slot| (self.ledger.weight(&slot.1, now), slot));
        kept.extend(weighed.filter(|(weight, _)| *weight > 0));

        let wanted = batch.saturating_sub(before - kept.len());
        if let Some(newcomer) = newcomer.filter(|_| wanted > 0) {
            kept.select_nth_unstable_by_key(wanted - 1, |(weight, _)| *weight);
            kept.extract_if(..wanted, |(weight, _)| *weight <= newcomer).for_each(drop);
        }

        let freed = before - kept.len();
        room.taken.fetch_sub(freed, Relaxed);
        self.swept_at = now;

        if kept.len() * 4 < capacity {
            self.entries = HashTable::with_capacity(kept.len() * 2);
        }
        for (_, slot) in kept {
            self.entries.insert_unique(hash(&slot), slot, hash);
        }
        for slot in std::mem::take(&mut self.porch) {
            if self.ledger.weight(&slot.1, now) > 0 {
                self.seat(slot, now, room);
            }
        }
        freed
    }

    fn seat(&mut self, slot: Slot<L>, now: Nanos, room: &Room) {
        if self.entries.len() < MOST_KEYS && room.take() {
            self.entries.insert_unique(hash(&slot), slot, hash);
        } else if self.porch.len() < PORCH {
            self.porch.push(slot);
        } else if let Some(lightest) =
            self.porch.iter_mut().min_by_key(|seated| self.ledger.weight(&seated.1, now))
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

    impl Ledger for Debts {
        type Entry = Nanos;

        fn fresh(&self) -> Nanos {
            0
        }

        fn weight(&self, until: &Nanos, now: Nanos) -> u64 {
            until.saturating_sub(now)
        }
    }

    /// Offered 4,000 keys, each lighter than the last: key `n` refills at `4,000 - n`.
    fn overfilled() -> (Shard<Debts>, Room) {
        let mut shard = Shard::new(Debts);
        let room = Room::new(Bound { max_keys: 1_000_000, refuse_newcomers: false });
        for n in 0..4_000 {
            shard.update(n, 0, &room, |_, until, _| *until = 4_000 - n);
        }
        (shard, room)
    }

    #[test]
    fn a_shard_never_outgrows_its_buckets() {
        let (shard, _) = overfilled();
        assert_eq!([shard.entries.len(), shard.entries.capacity()], [MOST_KEYS; 2]);
    }

    #[test]
    fn a_shard_shrinks_once_it_is_less_than_a_quarter_full() {
        let (mut shard, room) = overfilled();
        for (keys, capacity) in [(MOST_KEYS / 4, MOST_KEYS), (MOST_KEYS / 4 - 1, MOST_KEYS / 2)] {
            shard.sweep(4_000 - keys as Nanos, &room, None);
            assert_eq!((shard.entries.len(), shard.entries.capacity()), (keys, capacity));
        }
    }
}
