//! Shared ownership whose reference counts threads do not fight over.
//!
//! A future must keep its layer's state alive. With one `Arc`, every call on every core would
//! write to one cache line twice, which costs more than the rest of the call.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::sync::Padded;

/// How many ways per-thread state is split.
pub const STRIPES: usize = 16;

/// This thread's index below [`STRIPES`]. Threads take them in turn.
#[inline]
pub fn stripe() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    thread_local!(static MINE: Cell<usize> = const { Cell::new(STRIPES) });

    let mut index = MINE.get();
    if index >= STRIPES {
        index = NEXT.fetch_add(1, Ordering::Relaxed) % STRIPES;
        MINE.set(index);
    }
    index
}

/// What layers and services hold: like an `Arc<T>`, and it hands out cheap [`Lease`]s.
#[derive(Debug)]
pub struct Striped<T>(Arc<Padded<Pool<T>>>);

#[derive(Debug)]
struct Pool<T> {
    value: Arc<Padded<T>>,
    leases: [Lease<T>; STRIPES],
}

/// What futures hold: like an `Arc<T>`, with a count that belongs to one thread.
#[derive(Debug)]
pub struct Lease<T>(Arc<Padded<Arc<Padded<T>>>>);

impl<T> Striped<T> {
    /// Shares `value`.
    pub fn new(value: T) -> Self {
        let value = Arc::new(Padded(value));
        let leases = std::array::from_fn(|_| Lease(Arc::new(Padded(value.clone()))));
        Self(Arc::new(Padded(Pool { value, leases })))
    }

    /// Another owner of the value.
    #[inline]
    pub fn lease(&self) -> Lease<T> {
        self.0.0.leases[stripe()].clone()
    }
}

impl<T> Lease<T> {
    /// Shares `value` under a single count, for values too numerous to stripe.
    pub fn new(value: T) -> Self {
        Self(Arc::new(Padded(Arc::new(Padded(value)))))
    }

    pub(crate) fn has_clones(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl<T> Clone for Striped<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Clone for Lease<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for Striped<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.0.value.0
    }
}

impl<T> Deref for Lease<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0.0.0
    }
}
