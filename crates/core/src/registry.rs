//! One shared value per key, such as a circuit or a retry budget per host, within a bound.

use std::marker::PhantomData;
use std::sync::OnceLock;

use crate::KeyId;
use crate::sharded_arc::{LocalArc, ShardedArc};
use crate::table::{Bound, EvictionPolicy, KeyTable};
use crate::time::{Clock, Nanos};

/// A value that a [`Registry`] may forget.
pub trait Weighed {
    /// How much it would hurt to forget it. Zero means that a new one would do as well.
    fn weight(&self, now: Nanos) -> u64;
}

/// A bounded map from keys to shared values.
///
/// Most clients talk to one host, so the first key is kept for good and reached without a lock.
#[derive(Debug)]
pub struct Registry<T: Weighed> {
    first: OnceLock<(KeyId, ShardedArc<T>)>,
    rest: KeyTable<ByWeight<T>>,
}

impl<T: Weighed> Registry<T> {
    /// An empty registry for up to `max_keys` values, a number that `check_max_keys` accepts.
    pub fn new(max_keys: usize) -> Self {
        let bound = Bound { max_keys: max_keys.saturating_sub(1).max(1), reject_new_keys: false };
        Self { first: OnceLock::new(), rest: KeyTable::new(ByWeight(PhantomData), bound) }
    }

    /// The value for `key`, made by `create` if there is none. `create` runs under a lock.
    #[inline(always)]
    pub fn get(&self, key: KeyId, clock: &Clock, create: impl Fn() -> T) -> LocalArc<T> {
        let (first, value) = self.first.get_or_init(|| (key, ShardedArc::new(create())));
        if *first == key { value.local() } else { self.get_from_table(key, clock, create) }
    }

    #[inline(never)]
    fn get_from_table(&self, key: KeyId, clock: &Clock, create: impl Fn() -> T) -> LocalArc<T> {
        let shared = |_: &_, entry: &mut Option<LocalArc<T>>, _| {
            entry.get_or_insert_with(|| LocalArc::new(create())).clone()
        };
        self.rest.update(key, clock.now(), shared).expect("a registry takes every new key")
    }

    /// Runs `visit` on the value that [`get`](Self::get) would give, outside any lock. For the
    /// first key this writes to no memory.
    #[inline]
    pub fn with<U>(
        &self,
        key: KeyId,
        clock: &Clock,
        create: impl Fn() -> T,
        visit: impl FnOnce(&T) -> U,
    ) -> U {
        let shared;
        visit(match self.first.get() {
            Some((first, value)) if *first == key => value,
            _ => {
                shared = self.get(key, clock, create);
                &shared
            }
        })
    }

    /// The value for `key`, if there is one.
    pub fn find(&self, key: KeyId, clock: &Clock) -> Option<LocalArc<T>> {
        match self.first.get()? {
            (first, value) if *first == key => Some(value.local()),
            _ => self.rest.update(key, clock.now(), |_, entry, _| entry.clone()).flatten(),
        }
    }

    /// The value, while there is exactly one.
    #[inline]
    pub fn sole(&self) -> Option<&T> {
        self.first.get().filter(|_| self.rest.len() == 0).map(|(_, value)| &**value)
    }

    /// Every value.
    pub fn all(&self, clock: &Clock) -> Vec<LocalArc<T>> {
        let mut all = Vec::from_iter(self.first.get().map(|(_, value)| value.local()));
        self.rest.revise(clock.now(), ByWeight::clone, |_, _, entry, _| all.extend(entry.clone()));
        all
    }
}

#[derive(Debug)]
struct ByWeight<T>(PhantomData<fn() -> T>);

impl<T> Clone for ByWeight<T> {
    fn clone(&self) -> Self {
        Self(PhantomData)
    }
}

impl<T: Weighed> EvictionPolicy for ByWeight<T> {
    type State = Option<LocalArc<T>>;

    fn fresh(&self) -> Self::State {
        None
    }

    fn weight(&self, entry: &Self::State, now: Nanos) -> u64 {
        // A call in flight is about to write to its value, so that one is never as good as new.
        entry.as_ref().map_or(0, |value| value.weight(now).max(value.has_clones().into()))
    }
}
