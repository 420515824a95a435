//! What one call asks of a limiter, and what the limits answer.

use smallvec::SmallVec;
use tower_weir_core::time::Nanos;
use tower_weir_core::{KeyId, Quota, Reason};

use crate::algorithm::Stamp;

/// One call's keys and cost. Once it is admitted, also the receipt for a refund.
#[derive(Clone, Debug)]
pub struct Claim {
    pub(crate) cost: u32,
    pub(crate) tier: u8,
    /// One for each limit, in the limiter's order. None if the call goes uncharged.
    pub(crate) parts: SmallVec<[Part; 4]>,
    /// The limit that refused, or else the tightest, when the mode has a use for it.
    pub(crate) standing: Option<Standing>,
    /// The store's stamps, if it charged the call.
    pub(crate) stored: Option<Box<[Stamp]>>,
    #[cfg(feature = "http")]
    pub(crate) departure: crate::pace::Departure,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Part {
    pub(crate) key: KeyId,
    pub(crate) stamp: Stamp,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Standing {
    pub(crate) quota: Quota,
    pub(crate) limit: usize,
}

impl Claim {
    #[inline]
    pub(crate) fn new(cost: u32) -> Self {
        Self {
            cost,
            tier: 0,
            parts: SmallVec::new(),
            standing: None,
            stored: None,
            #[cfg(feature = "http")]
            departure: Default::default(),
        }
    }

    #[inline]
    pub(crate) fn add_key(&mut self, key: KeyId) {
        self.parts.push(Part { key, stamp: 0 });
    }
}

/// The calls that stand before another in a line.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ahead {
    pub(crate) calls: u64,
    pub(crate) units: u64,
}

/// A question to every limit at once.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Ask<'a> {
    pub(crate) now: Nanos,
    /// Charge the call if every limit has room; otherwise only look.
    pub(crate) take: bool,
    pub(crate) from_line: bool,
    pub(crate) want_quota: bool,
    /// The line that the call stands in, and who stands before it. Other limits ignore them.
    pub(crate) line: u8,
    pub(crate) ahead: Ahead,
    /// For events only.
    pub(crate) host: Option<&'a str>,
}

/// The limits' answers, combined.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Tally {
    /// The longest wait, and the limit that asks for it.
    pub(crate) wait: Nanos,
    pub(crate) blocker: usize,
    /// Why no wait would help.
    pub(crate) hopeless: Option<Reason>,
    pub(crate) standing: Option<Standing>,
}

impl Tally {
    #[inline]
    pub(crate) fn passes(&self) -> bool {
        self.wait == 0 && self.hopeless.is_none()
    }

    #[inline]
    pub(crate) fn note_wait(&mut self, limit: usize, wait: Nanos) {
        if wait > self.wait && self.hopeless.is_none() {
            (self.wait, self.blocker) = (wait, limit);
        }
    }

    pub(crate) fn note_hopeless(&mut self, limit: usize, reason: Reason) {
        (self.hopeless, self.blocker) = (Some(reason), limit);
    }

    /// Call this only once every wait has been noted.
    #[inline]
    pub(crate) fn note_quota(&mut self, limit: usize, quota: impl FnOnce() -> Quota) {
        if !self.passes() && limit != self.blocker {
            return;
        }
        let quota = quota();
        if self.standing.is_none_or(|other| quota.is_tighter_than(&other.quota)) {
            self.standing = Some(Standing { quota, limit });
        }
    }
}
