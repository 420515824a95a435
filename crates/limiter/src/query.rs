//! A question to a limiter's limits, and their combined answer.

use tower_weir_core::internal::{Load, Nanos, is_tighter};
use tower_weir_core::{KeyId, Quota, Reason};

use crate::plan::Wanted;

/// A question to every limit at once.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Query<'a> {
    pub(crate) now: Nanos,
    /// Charge the call if every limit has room; otherwise only look.
    pub(crate) take: bool,
    /// The call has waited for a timer, which may have been late.
    pub(crate) queued: bool,
    pub(crate) want_quota: bool,
    /// The load that goes first in each of the call's lanes. Empty means none.
    pub(crate) ahead: &'a [Load],
    /// The permits that ready services hold under backpressure. They go first in every lane.
    pub(crate) held: u32,
    /// For events only.
    pub(crate) host: Option<&'a str>,
}

/// One limit's part of a [`Query`].
#[derive(Clone, Copy)]
pub(crate) struct Share {
    pub(crate) limit: usize,
    pub(crate) key: KeyId,
    pub(crate) cost: u32,
    pub(crate) ahead: u64,
    pub(crate) plan: Wanted,
}

impl Share {
    /// A share that has no request behind it, and nothing ahead of it.
    pub(crate) fn of(limit: usize, key: KeyId, cost: u32) -> Self {
        Self { limit, key, cost, ahead: 0, plan: Wanted::Latest }
    }
}

/// The limits' answers, combined.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Decision {
    /// The longest wait, and the limit that asks for it.
    pub(crate) wait: Nanos,
    pub(crate) limit: usize,
    /// Why no wait would help.
    pub(crate) unsatisfiable: Option<Reason>,
    pub(crate) status: Option<QuotaStatus>,
}

/// The caller's quota under the limit that holds the call up, or else under the tightest.
#[derive(Clone, Copy, Debug)]
pub(crate) struct QuotaStatus {
    pub(crate) quota: Quota,
    pub(crate) limit: u8,
}

impl Decision {
    #[inline]
    pub(crate) fn passes(&self) -> bool {
        self.wait == 0 && self.unsatisfiable.is_none()
    }

    #[inline]
    pub(crate) fn note_wait(&mut self, limit: usize, wait: Nanos) {
        if wait > self.wait && self.unsatisfiable.is_none() {
            (self.wait, self.limit) = (wait, limit);
        }
    }

    pub(crate) fn note_unsatisfiable(&mut self, limit: usize, reason: Reason) {
        (self.unsatisfiable, self.limit) = (Some(reason), limit);
    }

    /// Call this only once every wait has been noted.
    #[inline]
    pub(crate) fn note_quota(&mut self, limit: usize, quota: impl FnOnce() -> Quota) {
        if self.passes() || limit == self.limit {
            let quota = quota();
            if self.status.is_none_or(|other| is_tighter(&quota, &other.quota)) {
                self.status = Some(QuotaStatus { quota, limit: limit as u8 });
            }
        }
    }
}
