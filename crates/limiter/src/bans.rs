//! Keys that are locked out, by an operator or for being rejected too often.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tower_weir_core::internal::{Bound, EvictionPolicy, KeyTable, Nanos, SECOND, nanos};
use tower_weir_core::{KeyId, Rate};

/// The most automatic bans, unless `max_keys` is lower. Further keys are only rate limited.
const MAX_AUTOMATIC: usize = 100_000;

/// Room that only an operator can fill, so that a flood cannot keep anyone from blocking a key.
const RESERVED: usize = 10_000;

/// How often a full table is searched for bans that have ended.
const SWEEP_EVERY: Nanos = 10 * SECOND;

#[derive(Debug)]
pub(crate) struct Bans {
    /// Never evicts, so a ban lasts its time whatever else arrives.
    bans: KeyTable<UntilItEnds>,
    strikes: KeyTable<WhileTheyCount>,
    max_automatic: usize,
    /// When the last ban ends. After that, calls skip the table.
    last_end: AtomicU64,
    next_sweep: AtomicU64,
}

#[derive(Clone)]
pub(crate) struct Ban {
    pub(crate) key: KeyId,
    pub(crate) label: Option<Arc<str>>,
    pub(crate) until: Nanos,
    pub(crate) automatic: bool,
}

/// A key's rejections in the period that began with the first of them.
#[derive(Default)]
struct Strikes {
    count: u32,
    until: Nanos,
}

#[derive(Clone)]
struct UntilItEnds;

impl EvictionPolicy for UntilItEnds {
    type State = Option<Box<Ban>>;

    fn fresh(&self) -> Self::State {
        None
    }

    fn weight(&self, ban: &Self::State, now: Nanos) -> u64 {
        ban.as_ref().map_or(0, |ban| ban.until.saturating_sub(now))
    }
}

#[derive(Clone)]
struct WhileTheyCount;

impl EvictionPolicy for WhileTheyCount {
    type State = Strikes;

    const KEEPS_NEW_KEYS: bool = true;

    fn fresh(&self) -> Strikes {
        Strikes::default()
    }

    fn weight(&self, strikes: &Strikes, now: Nanos) -> u64 {
        if now < strikes.until { strikes.count.into() } else { 0 }
    }
}

impl Bans {
    pub(crate) fn new(max_keys: usize) -> Self {
        let max_automatic = max_keys.min(MAX_AUTOMATIC);
        let bound = Bound { max_keys: max_automatic + RESERVED, reject_new_keys: true };
        Self {
            bans: KeyTable::new(UntilItEnds, bound),
            strikes: KeyTable::new(WhileTheyCount, Bound { max_keys, reject_new_keys: false }),
            max_automatic,
            last_end: AtomicU64::new(0),
            next_sweep: AtomicU64::new(0),
        }
    }

    /// What is left of the key's ban, if it has one.
    pub(crate) fn remaining(&self, key: KeyId, now: Nanos) -> Option<Nanos> {
        if now >= self.last_end.load(Relaxed) {
            return None;
        }
        self.bans
            .update(key, now, |policy, ban, now| policy.weight(ban, now))
            .filter(|left| *left > 0)
    }

    /// Counts a rejection, and says whether the key has now had all that `allowed` gives it.
    pub(crate) fn strike(&self, key: KeyId, now: Nanos, allowed: Rate) -> bool {
        let is_out = self.strikes.update(key, now, |_, strikes, now| {
            if now >= strikes.until {
                *strikes = Strikes { count: 0, until: now.saturating_add(nanos(allowed.period())) };
            }
            strikes.count += 1;
            let is_out = strikes.count >= allowed.count();
            if is_out {
                *strikes = Strikes::default();
            }
            is_out
        });
        is_out.unwrap_or(false)
    }

    /// Returns whether the ban is in force. An operator's ban replaces any other, and an automatic
    /// one replaces none.
    pub(crate) fn insert(&self, ban: Ban, now: Nanos) -> bool {
        // The count includes bans that have ended, until their shards are swept.
        if self.bans.len() >= self.max_automatic && now >= self.next_sweep.load(Relaxed) {
            self.next_sweep.store(now.saturating_add(SWEEP_EVERY), Relaxed);
            self.bans.sweep(now);
        }
        let (key, until) = (ban.key, ban.until);
        let inserted = self.bans.update(key, now, |policy, held, now| {
            let is_free = policy.weight(held, now) == 0 && self.bans.len() < self.max_automatic;
            let inserts = is_free || !ban.automatic;
            if inserts {
                *held = Some(Box::new(ban));
            }
            inserts
        });
        self.last_end.fetch_max(if inserted == Some(true) { until } else { 0 }, Relaxed);
        inserted == Some(true)
    }

    pub(crate) fn set_label(&self, key: KeyId, label: &Arc<str>, now: Nanos) {
        self.bans.update(key, now, |_, ban, _| {
            ban.iter_mut().for_each(|it| it.label = Some(label.clone()))
        });
    }

    /// Lifts the key's ban and forgets its rejections. Returns whether it was banned.
    pub(crate) fn remove(&self, key: KeyId, now: Nanos) -> bool {
        self.strikes.update(key, now, |_, strikes, _| *strikes = Strikes::default());
        let lifted = self.bans.update(key, now, |policy, ban, now| policy.weight(&ban.take(), now));
        lifted.is_some_and(|left| left > 0)
    }

    /// The bans in force, the longest first.
    pub(crate) fn list(&self, now: Nanos) -> Vec<Ban> {
        let mut bans = Vec::new();
        self.bans.sweep(now);
        self.bans
            .revise(now, UntilItEnds::clone, |_, _, ban, _| bans.extend(ban.as_deref().cloned()));
        bans.sort_by_key(|ban| std::cmp::Reverse(ban.until));
        bans
    }
}
