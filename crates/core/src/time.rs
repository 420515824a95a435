//! Time as the algorithms see it: whole nanoseconds since a layer was built.

use std::time::Duration;

use tokio::time::Instant;

use crate::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A moment on a [`Clock`], or the distance between two. It lasts 584 years.
pub type Nanos = u64;

/// The resolution of tokio's timer, which rounds every deadline up to it.
pub const TICK: Nanos = 1_000_000;

/// A moment that never comes, or a wait with no known end.
pub const NEVER: Nanos = Nanos::MAX;

/// One second.
pub const SECOND: Nanos = 1_000_000_000;

/// The longest duration that a setting may have, so that sums of a few cannot overflow [`Nanos`].
pub const LONGEST: Duration = Duration::from_secs(100 * 366 * 86_400);

/// Converts a duration, saturating.
#[inline]
pub fn nanos(duration: Duration) -> Nanos {
    duration.as_secs().saturating_mul(SECOND).saturating_add(duration.subsec_nanos().into())
}

/// A copy of an optional duration setting that every call reads. Loading it from the swapped
/// configuration instead would cost a third of a call that retry passes through.
#[derive(Debug)]
pub struct AtomicSpan(AtomicU64);

impl AtomicSpan {
    /// Starts at `span`.
    pub fn new(span: Option<Nanos>) -> Self {
        Self(AtomicU64::new(span.unwrap_or(0)))
    }

    /// The setting in force.
    #[inline]
    pub fn get(&self) -> Option<Nanos> {
        Some(self.0.load(Relaxed)).filter(|&span| span > 0)
    }

    /// Changes it.
    pub fn set(&self, span: Option<Nanos>) {
        self.0.store(span.unwrap_or(0), Relaxed);
    }
}

/// tokio's clock, counted from the moment that this was made.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    origin: Instant,
}

impl Clock {
    /// A clock that reads zero now.
    pub fn start() -> Self {
        Self { origin: Instant::now() }
    }

    /// The current time.
    #[inline]
    pub fn now(&self) -> Nanos {
        self.at(Instant::now())
    }

    /// What it read at `instant`.
    #[inline]
    pub fn at(&self, instant: Instant) -> Nanos {
        instant.saturating_duration_since(self.origin).as_nanos() as Nanos
    }

    /// The deadline to give a timer that should fire at `moment`.
    pub fn instant(&self, moment: Nanos) -> Instant {
        self.origin + Duration::from_nanos(moment).min(LONGEST)
    }
}
