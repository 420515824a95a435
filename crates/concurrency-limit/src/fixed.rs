//! A fixed number of slots for each key.

use tower_weir_core::internal::atomic::AtomicU32;
use tower_weir_core::internal::atomic::Ordering::{AcqRel, Acquire};
use tower_weir_core::internal::{Bound, CachePadded, Clock, EvictionPolicy, KeyTable, Nanos};
use tower_weir_core::{KeyId, Reason};

/// The calls in flight. A key has one count in all tiers, so a change of tier frees no slot.
#[derive(Debug)]
pub(crate) enum Fixed {
    Global(CachePadded<AtomicU32>),
    Keyed(KeyTable<Busy>, Clock),
}

impl Fixed {
    pub(crate) fn new(max_keys: Option<usize>, clock: Clock) -> Self {
        // Evicting a key would forget its calls, and so let it exceed its limit.
        let table = |max_keys| KeyTable::new(Busy, Bound { max_keys, reject_new_keys: true });
        max_keys.map_or_else(
            || Self::Global(CachePadded::default()),
            |it| Self::Keyed(table(it), clock),
        )
    }

    /// Takes a slot if the key has fewer than `limit`.
    #[inline]
    pub(crate) fn take(&self, key: KeyId, limit: u32) -> Result<(), Reason> {
        let taken = match self {
            Self::Global(count) => count
                .fetch_update(AcqRel, Acquire, |count| (count < limit).then(|| count + 1))
                .is_ok(),
            Self::Keyed(table, clock) => {
                let take =
                    |_: &_, count: &mut u32, _| (*count < limit).then(|| *count += 1).is_some();
                table.update(key, clock.now(), take).ok_or(Reason::TooManyKeys)?
            }
        };
        if taken { Ok(()) } else { Err(Reason::TooManyInFlight) }
    }

    #[inline]
    pub(crate) fn release(&self, key: KeyId) {
        match self {
            Self::Global(count) => _ = count.fetch_sub(1, AcqRel),
            // The table needs the time only to make room for a new key.
            Self::Keyed(table, _) => {
                _ = table.update(key, 0, |_, it, _| *it = it.saturating_sub(1))
            }
        }
    }

    /// It writes, so that whoever releases a slot later sees what this thread did before.
    pub(crate) fn in_flight(&self, key: KeyId) -> u32 {
        match self {
            Self::Global(count) => count.fetch_add(0, AcqRel),
            Self::Keyed(table, _) => table.update(key, 0, |_, count, _| *count).unwrap_or(0),
        }
    }

    /// The calls in flight, and the keys that have any. It visits every key.
    pub(crate) fn totals(&self) -> (u64, usize) {
        let Self::Keyed(table, clock) = self else {
            return (self.in_flight(KeyId::GLOBAL).into(), 0);
        };
        let (mut calls, mut keys) = (0, 0);
        table.revise(clock.now(), Busy::clone, |_, _, &mut count, _| {
            calls += u64::from(count);
            keys += usize::from(count > 0);
        });
        (calls, keys)
    }
}

/// Keeps a key while it has calls in flight.
#[derive(Clone)]
pub(crate) struct Busy;

impl EvictionPolicy for Busy {
    type State = u32;

    fn fresh(&self) -> u32 {
        0
    }

    fn weight(&self, count: &u32, _: Nanos) -> u64 {
        (*count).into()
    }
}
