//! Remembers the entries that refused a call, so that a flood does not reach Redis.
//!
//! Other replicas can only add to an entry's usage, short of a refund, a reset or a new rate. A
//! call that does not fit the remembered entry would therefore not fit the real one either. To
//! bound the harm of those three, an entry is trusted for no longer than it has been refusing.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use tokio::time::Instant;
use tower_weir_core::KeyId;
use tower_weir_core::table::{Bound, KeyTable, Ledger};
use tower_weir_core::time::{Clock, Nanos, nanos};
use tower_weir_limiter::algorithm::Rule;
use tower_weir_limiter::store::{Charge, Reading};

use crate::names::EntryId;
use crate::usage::Usage;

/// About 25 MB when full. Refused keys beyond these are decided by Redis each time.
const MOST_KEYS: usize = 100_000;

#[derive(Debug)]
pub(crate) struct Refusals {
    table: KeyTable<Notes>,
    /// No note is trusted beyond this, which spares calls the table while nobody is refused.
    trusted_until: AtomicU64,
    clock: Clock,
    longest: Nanos,
    deadline: Nanos,
}

/// When a script call was made, on this process's clock.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Trip {
    /// No job in it is older.
    pub(crate) opened: Nanos,
    pub(crate) sent: Nanos,
    pub(crate) answered: Nanos,
}

#[derive(Default)]
struct Note {
    sighting: Option<Box<Sighting>>,
    /// When this process last gave usage back. What it asked before then is out of date.
    relieved: Option<Nanos>,
    keep_until: Nanos,
}

struct Sighting {
    rule: Rule,
    usage: Usage,
    trip: Trip,
    refusing_since: Nanos,
    /// The first call after this asks Redis, so that the others never have to wait for it.
    renew_at: Nanos,
    trusted_until: Nanos,
}

#[derive(Clone)]
struct Notes;

impl Ledger for Notes {
    type Entry = Note;

    fn fresh(&self) -> Note {
        Note::default()
    }

    fn weight(&self, note: &Note, now: Nanos) -> u64 {
        note.keep_until.saturating_sub(now)
    }
}

impl Refusals {
    pub(crate) fn new(clock: Clock, longest: Duration, deadline: Duration) -> Self {
        let table = KeyTable::new(Notes, Bound { max_keys: MOST_KEYS, refuse_newcomers: false });
        let (longest, deadline) = (nanos(longest), nanos(deadline));
        Self { table, trusted_until: AtomicU64::new(0), clock, longest, deadline }
    }

    /// What an entry would say to `charge` at the least, if it has refused lately.
    #[inline]
    pub(crate) fn recall(
        &self,
        charge: &Charge<'_>,
        id: impl FnOnce() -> EntryId,
        now: Instant,
    ) -> Option<Reading> {
        let now = self.clock.at(now);
        if now >= self.trusted_until.load(Relaxed) {
            return None;
        }
        self.visit(id(), now, |note, now| note.sighting.as_mut()?.read(charge, now))?
    }

    /// Notes an entry that has refused a call.
    pub(crate) fn remember(&self, id: EntryId, rule: Rule, usage: Usage, trip: Trip) {
        self.visit(id, trip.answered, |note, now| {
            if note.relieved.is_some_and(|relieved| relieved >= trip.opened) {
                return;
            }
            let earlier = note.sighting.as_ref().filter(|_| now < note.keep_until);
            let refusing_since = earlier.map_or(trip.sent, |earlier| earlier.refusing_since);
            let trust = trip.sent.saturating_sub(refusing_since).min(self.longest);
            let trusted_until = trip.sent + trust;
            self.trusted_until.fetch_max(trusted_until, Relaxed);
            let renew_at = trusted_until - trust / 8;
            let sighting = Sighting { rule, usage, trip, refusing_since, renew_at, trusted_until };
            note.sighting = Some(Box::new(sighting));
            note.keep_until = note.keep_until.max(trusted_until + self.longest);
        });
    }

    /// Forgets an entry that this process is about to refund or reset.
    pub(crate) fn forget(&self, id: EntryId) {
        self.visit(id, self.clock.now(), |note, now| {
            // Replies that are on their way arrive within the deadline.
            *note = Note { sighting: None, relieved: Some(now), keep_until: now + self.deadline };
        });
    }

    fn visit<T>(
        &self,
        id: EntryId,
        now: Nanos,
        visit: impl FnOnce(&mut Note, Nanos) -> T,
    ) -> Option<T> {
        self.table.update(KeyId::from_bits(id.into()), now, |_, note, now| visit(note, now))
    }
}

impl Sighting {
    fn read(&mut self, charge: &Charge<'_>, now: Nanos) -> Option<Reading> {
        if now >= self.trusted_until || charge.rule != self.rule {
            return None;
        }
        if now >= self.renew_at {
            self.renew_at = Nanos::MAX;
            return None;
        }
        // Redis read its clock at some point of the trip. Assuming the start never refuses a call
        // that fits; adding the trip to the wait never invites one back too early.
        let elapsed = now - self.trip.sent;
        let mut wait = self.usage.wait(elapsed, 0, charge.cost);
        if !wait.is_zero() {
            wait += Duration::from_nanos(self.trip.answered - self.trip.sent);
        }
        Some(Reading { wait, quota: self.usage.quota(elapsed), stamp: 0 })
    }
}
