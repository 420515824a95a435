//! Which calls go first when there is not room for all.
//!
//! Keys that have lately used less of the backend's time go ahead of those that have used more. So
//! a key gets all that it asks for up to an equal share, and the rest is divided among the others.

use tower_weir_core::internal::{Bound, EvictionPolicy, KeyTable, Nanos, SECOND};
use tower_weir_core::{KeyId, Priority};

/// Usage counts half after this long.
const HALF_LIFE: Nanos = 2 * SECOND;

/// A key goes up one rank for each of these shares of the typical usage that its own is under.
const LIGHT_BELOW: [f64; 2] = [0.9, 0.5];
const RANKS: usize = LIGHT_BELOW.len() + 1;

/// Only the heaviest keys need to be remembered, and a full table keeps those.
const MAX_KEYS: usize = 10_000;

/// A call's priority and then its key's rank, as one number. The lowest goes first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Class(pub(super) usize);

impl Class {
    pub(super) const COUNT: usize = 3 * RANKS;

    /// The class of calls that have neither a key nor a priority.
    pub(super) const DEFAULT: Self = Self(2 * RANKS - 1);

    pub(crate) fn rank(self) -> u8 {
        (self.0 % RANKS) as u8
    }
}

/// The usage that the key of a typical call has. Keys that call most weigh most in it.
#[derive(Debug, Default)]
pub(super) struct Typical(f64);

impl Typical {
    pub(super) fn classify(&mut self, priority: Priority, usage: f64) -> Class {
        self.0 += (usage - self.0) / 64.0;
        let rank = LIGHT_BELOW.iter().filter(|&share| usage >= share * self.0).count();
        Class((Priority::High as usize - priority as usize) * RANKS + rank)
    }
}

/// The time that each key's calls have lately spent in flight.
#[derive(Debug)]
pub(super) struct Usage(KeyTable<Fading>);

impl Usage {
    pub(super) fn new() -> Self {
        Self(KeyTable::new(Fading, Bound { max_keys: MAX_KEYS, reject_new_keys: false }))
    }

    /// Adds `time` to the key's usage, and returns that.
    pub(super) fn add(&self, key: KeyId, time: Nanos, now: Nanos) -> f64 {
        let add = |_: &_, usage: &mut _, now| {
            *usage = (faded(usage, now) + time as f64, now);
            usage.0
        };
        if key == KeyId::GLOBAL { 0.0 } else { self.0.update(key, now, add).unwrap_or(0.0) }
    }
}

fn faded(&(usage, at): &(f64, Nanos), now: Nanos) -> f64 {
    usage / ((now - at) as f64 / HALF_LIFE as f64).exp2()
}

#[derive(Clone)]
struct Fading;

impl EvictionPolicy for Fading {
    /// The usage, and when it was that.
    type State = (f64, Nanos);

    fn fresh(&self) -> Self::State {
        (0.0, 0)
    }

    fn weight(&self, usage: &Self::State, now: Nanos) -> u64 {
        faded(usage, now) as u64
    }
}
