//! An `Arc` with one reference count for each thread.
//!
//! A future must keep its layer's state alive. With one `Arc`, every call on every core would
//! write to one cache line twice, which costs more than the rest of the call.

use std::cell::Cell;
use std::ops::Deref;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use crossbeam_utils::CachePadded;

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

/// What layers and services hold: like an `Arc<T>`, and it hands out cheap [`LocalArc`]s.
#[derive(Debug)]
pub struct ShardedArc<T> {
    own: LocalArc<T>,
    /// Keeps every stripe alive. A [`local_clone`](Self::local_clone) leaves that to its original.
    stripes: Option<Arc<[LocalArc<T>; STRIPES]>>,
}

/// What futures hold: like an `Arc<T>`, with a count that belongs to one thread.
#[derive(Debug)]
pub struct LocalArc<T>(Arc<Stripe<T>>);

type Stripe<T> = CachePadded<Arc<CachePadded<Core<T>>>>;

#[derive(Debug)]
struct Core<T> {
    value: T,
    stripes: OnceLock<Box<[Weak<Stripe<T>>; STRIPES]>>,
}

impl<T> ShardedArc<T> {
    /// Shares `value`.
    pub fn new(value: T) -> Self {
        let own = LocalArc::new(value);
        let stripes =
            std::array::from_fn(|_| LocalArc(Arc::new(CachePadded::new(Arc::clone(&own.0)))));
        let weak = Box::new(stripes.each_ref().map(|local| Arc::downgrade(&local.0)));
        own.core().stripes.get_or_init(|| weak);
        Self { own, stripes: Some(Arc::new(stripes)) }
    }

    /// Another owner of the value.
    #[inline]
    pub fn local(&self) -> LocalArc<T> {
        match &self.stripes {
            Some(stripes) => stripes[stripe()].clone(),
            None => self.own.on_this_thread(),
        }
    }

    /// A clone that writes only to this thread's count, for services, which servers clone for each
    /// request. One that outlives every ordinary clone still works, at the speed of a plain `Arc`.
    #[inline]
    pub fn local_clone(&self) -> Self {
        Self { own: self.local(), stripes: None }
    }
}

impl<T> LocalArc<T> {
    /// Shares `value` under a single count, for values too numerous to stripe.
    pub fn new(value: T) -> Self {
        let core = Core { value, stripes: OnceLock::new() };
        Self(Arc::new(CachePadded::new(Arc::new(CachePadded::new(core)))))
    }

    pub(crate) fn has_clones(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }

    #[inline]
    fn core(&self) -> &Core<T> {
        &self.0
    }

    #[inline]
    fn on_this_thread(&self) -> Self {
        let mine = self.core().stripes.get().and_then(|stripes| stripes[stripe()].upgrade());
        mine.map_or_else(|| self.clone(), Self)
    }
}

impl<T> Clone for ShardedArc<T> {
    fn clone(&self) -> Self {
        Self { own: self.own.clone(), stripes: self.stripes.clone() }
    }
}

impl<T> Clone for LocalArc<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Deref for ShardedArc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.own
    }
}

impl<T> Deref for LocalArc<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.core().value
    }
}
