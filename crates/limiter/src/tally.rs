//! A question to a limiter's limits, and their combined answer.

use tower_weir_core::time::Nanos;
use tower_weir_core::{Quota, Reason};

use crate::algorithm::Stamp;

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
            self.standing = Some(Standing { quota, limit: limit as u8 });
        }
    }
}

/// Where a call stands against the limit that refused it, or else the tightest.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Standing {
    pub(crate) quota: Quota,
    pub(crate) limit: u8,
}

/// The answer of a limiter's only limit to a call with nobody ahead.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Taken {
    pub(crate) now: Nanos,
    /// Zero if the call was charged.
    pub(crate) wait: Nanos,
    pub(crate) stamp: Stamp,
}
