//! Caches the entries that rejected a call, so that a flood does not reach Redis.
//!
//! Other replicas can only add to an entry's usage, unless they refund, reset or change the rate.
//! A call that does not fit the cached entry would therefore not fit the real one. To bound the
//! harm of those three cases, an entry is cached for no longer than it has been rejecting calls.

use std::time::Duration;

use tokio::time::Instant;
use tower_weir_core::KeyId;
use tower_weir_core::internal::{Bound, Clock, EvictionPolicy, KeyTable, Nanos, nanos};
use tower_weir_limiter::algorithm::Rule;
use tower_weir_limiter::store::{Charge, Reading};

use crate::names::EntryId;
use crate::usage::Usage;

/// About 25 MB when full. Rejected keys beyond these are decided by Redis each time.
const MAX_KEYS: usize = 100_000;

#[derive(Debug)]
pub(crate) struct RejectionCache {
    table: KeyTable<Expiry>,
    clock: Clock,
    longest: Nanos,
    deadline: Nanos,
}

/// When a script call was made, on this process's clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RoundTrip {
    /// No job in it is older.
    pub(crate) opened: Nanos,
    pub(crate) sent: Nanos,
    pub(crate) answered: Nanos,
}

#[derive(Default)]
struct Slot {
    cached: Option<Box<Cached>>,
    /// When this process last refunded or reset the entry. Replies to earlier calls are stale.
    invalidated: Option<Nanos>,
    keep_until: Nanos,
}

struct Cached {
    rule: Rule,
    usage: Usage,
    trip: RoundTrip,
    rejecting_since: Nanos,
    /// The first call after this asks Redis, so that the others never have to wait for it.
    renew_at: Nanos,
    trusted_until: Nanos,
}

#[derive(Clone)]
struct Expiry;

impl EvictionPolicy for Expiry {
    type State = Slot;

    fn fresh(&self) -> Slot {
        Slot::default()
    }

    fn weight(&self, slot: &Slot, now: Nanos) -> u64 {
        slot.keep_until.saturating_sub(now)
    }
}

impl RejectionCache {
    pub(crate) fn new(clock: Clock, longest: Duration, deadline: Duration) -> Self {
        let table = KeyTable::new(Expiry, Bound { max_keys: MAX_KEYS, reject_new_keys: false });
        let (longest, deadline) = (nanos(longest), nanos(deadline));
        Self { table, clock, longest, deadline }
    }

    /// A lower bound on the wait for `charge`, if its entry is cached.
    pub(crate) fn recall(&self, charge: &Charge<'_>, id: EntryId, now: Instant) -> Option<Reading> {
        self.visit(id, self.clock.at(now), |slot, now| slot.cached.as_mut()?.read(charge, now))?
    }

    /// Caches an entry that has rejected a call.
    pub(crate) fn remember(&self, id: EntryId, rule: Rule, usage: Usage, trip: RoundTrip) {
        self.visit(id, trip.answered, |slot, now| {
            if slot.invalidated.is_some_and(|invalidated| invalidated >= trip.opened) {
                return;
            }
            let earlier = slot.cached.as_ref().filter(|_| now < slot.keep_until);
            let rejecting_since = earlier.map_or(trip.sent, |earlier| earlier.rejecting_since);
            let trust = trip.sent.saturating_sub(rejecting_since).min(self.longest);
            let trusted_until = trip.sent + trust;
            let renew_at = trusted_until - trust / 8;
            let cached = Cached { rule, usage, trip, rejecting_since, renew_at, trusted_until };
            slot.cached = Some(Box::new(cached));
            slot.keep_until = slot.keep_until.max(trusted_until + self.longest);
        });
    }

    /// Forgets an entry that this process is about to refund or reset.
    pub(crate) fn forget(&self, id: EntryId) {
        self.visit(id, self.clock.now(), |slot, now| {
            // Replies that are on their way arrive within the deadline.
            *slot = Slot { cached: None, invalidated: Some(now), keep_until: now + self.deadline };
        });
    }

    fn visit<T>(
        &self,
        id: EntryId,
        now: Nanos,
        visit: impl FnOnce(&mut Slot, Nanos) -> T,
    ) -> Option<T> {
        self.table.update(KeyId::from_bits(id.into()), now, |_, slot, now| visit(slot, now))
    }
}

impl Cached {
    fn read(&mut self, charge: &Charge<'_>, now: Nanos) -> Option<Reading> {
        if now >= self.trusted_until || charge.rule != self.rule {
            return None;
        }
        if now >= self.renew_at {
            self.renew_at = Nanos::MAX;
            return None;
        }
        // Redis read its clock at some point of the trip. Assuming the start never rejects a call
        // that fits; adding the trip to the wait never tells a caller to retry too early.
        let elapsed = now - self.trip.sent;
        let mut wait = self.usage.wait(elapsed, 0, charge.cost);
        if !wait.is_zero() {
            wait += Duration::from_nanos(self.trip.answered - self.trip.sent);
        }
        Some(Reading { wait, quota: self.usage.quota(elapsed), stamp: 0 })
    }
}
