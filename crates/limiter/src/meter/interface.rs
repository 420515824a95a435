//! What every meter does, and the steps on one key's state that they all share.

use std::sync::Arc;

use tower_weir_core::internal::Nanos;
use tower_weir_core::{ConfigError, KeyId, Quota, Reason};

use crate::algorithm::{Algorithm, Rule, Stamp};
use crate::query::{Decision, Query, QuotaStatus, Share};

/// Asks the limits after this one.
pub(crate) type Rest<'a> = Option<&'a mut dyn FnMut(&mut Decision)>;

/// A change to a key's usage that needs no decision.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Amendment {
    Force,
    Refund,
    Reset,
}

pub(crate) trait Meter: Send + Sync {
    /// Notes this limit's wait, runs `rest`, and charges if the query takes and all have room.
    ///
    /// The key stays locked throughout, which makes several limits all or nothing. Limits are
    /// always asked in one order, so the locks cannot deadlock.
    fn decide(
        &self,
        share: &Share,
        query: &Query<'_>,
        decision: &mut Decision,
        rest: Rest<'_>,
    ) -> Stamp;

    /// A short way to charge `key`, for a call that only this limit can hold up. Fills in `status`
    /// if given. `None` means that nothing has changed, and that [`decide`](Self::decide) must say.
    fn try_charge(
        &self,
        _key: KeyId,
        _cost: u32,
        _now: Nanos,
        _status: Option<&mut Option<QuotaStatus>>,
    ) -> Option<Stamp> {
        None
    }

    fn amend(&self, how: Amendment, share: &Share, now: Nanos, stamp: Stamp) -> Stamp;

    fn quota(&self, share: &Share, now: Nanos) -> Quota;

    fn rule(&self) -> Rule;

    /// Fails if the algorithm cannot run `rule`.
    fn check(&self, rule: Rule) -> Result<(), ConfigError>;

    /// `rule` must have passed [`check`](Self::check). Callers take turns.
    fn set_rule(&self, rule: Rule, now: Nanos);

    /// A meter of the same kind for a tier. `rule` must have passed [`check`](Self::check).
    fn for_tier(&self, rule: Rule) -> Arc<dyn Meter>;

    /// The keys held, or `None` if the meter has no keys.
    fn keys(&self) -> Option<usize>;

    fn sweep(&self, now: Nanos);
}

/// A rule, as the algorithm holds it.
#[derive(Clone, Copy)]
pub(super) struct Parameters<A> {
    pub(super) algorithm: A,
    pub(super) capacity: u32,
}

impl<A: Algorithm> Parameters<A> {
    pub(super) fn under(&self, rule: Rule) -> Result<Self, ConfigError> {
        let algorithm = self.algorithm.with_rate(rule.rate, rule.capacity)?;
        Ok(Self { algorithm, capacity: rule.capacity })
    }

    /// [`Meter::decide`] on a locked key. Also returns whether the key is at this limit.
    #[inline(always)]
    pub(super) fn decide(
        &self,
        (state, now): (&mut A::State, Nanos),
        &Share { limit, cost, ahead, .. }: &Share,
        query: &Query<'_>,
        decision: &mut Decision,
        rest: Rest<'_>,
    ) -> (Stamp, bool) {
        let (algorithm, mut wait) = (&self.algorithm, 0);
        if cost > self.capacity {
            decision.note_unsatisfiable(limit, Reason::CostTooHigh);
        } else {
            wait = algorithm.wait(state, now, ahead, cost);
            decision.note_wait(limit, wait);
        }
        if let Some(rest) = rest {
            rest(decision);
        }
        let takes = query.take && decision.passes();
        let stamp = if takes { algorithm.charge(state, now, cost, query.queued) } else { 0 };
        if query.want_quota {
            decision.note_quota(limit, || algorithm.quota(state, now));
        }
        (stamp, wait > 0)
    }

    /// [`Meter::amend`] on a locked key.
    pub(super) fn amend(
        &self,
        how: Amendment,
        state: &mut A::State,
        now: Nanos,
        cost: u32,
        stamp: Stamp,
    ) -> Stamp {
        match how {
            Amendment::Force => return self.algorithm.charge(state, now, cost, false),
            Amendment::Refund => self.algorithm.refund(state, now, cost, stamp),
            Amendment::Reset => *state = A::State::default(),
        }
        stamp
    }
}

/// The stamp of a decision, which is `None` if a full table turned the key away.
#[inline]
pub(super) fn or_too_many_keys(
    stamp: Option<Stamp>,
    share: &Share,
    decision: &mut Decision,
) -> Stamp {
    stamp.unwrap_or_else(|| {
        decision.note_unsatisfiable(share.limit, Reason::TooManyKeys);
        0
    })
}
