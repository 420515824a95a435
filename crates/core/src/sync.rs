//! The locks and atomics that all shared state is made of.
//!
//! Under `--cfg shuttle` they are shuttle's, so the interleaving tests explore the real code.

#[cfg(shuttle)]
use shuttle::sync as inner;
#[cfg(not(shuttle))]
use std::sync as inner;
use std::sync::PoisonError;

pub use crossbeam_utils::CachePadded;
pub use inner::{MutexGuard, atomic};

/// A mutex that cannot be poisoned. No user code runs under it, so there is nothing to recover.
#[derive(Debug, Default)]
pub struct Mutex<T>(inner::Mutex<T>);

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub fn new(value: T) -> Self {
        Self(inner::Mutex::new(value))
    }

    /// Blocks until the lock is free. Never hold the guard across an await or a user's callback.
    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
