//! Correcting a charge once the call's outcome is known.

use tower_weir_core::time::Nanos;
use tower_weir_core::{Reason, Rejection, line_signal};

use super::{Account, Limiter};
use crate::claim::Claim;
use crate::meter::Amendment;

impl Limiter {
    /// Charges a call whether or not it fits.
    pub(crate) fn force(&self, claim: &mut Claim) {
        let cost = claim.cost;
        self.amend(Amendment::Force, claim, |limit| limit.cost(cost));
    }

    /// The call ended in `error`, which costs nothing if it is an inner layer's refusal.
    pub(crate) fn failed<E: 'static>(&self, claim: &mut Claim, error: &E) {
        if claim.waited {
            line_signal::failed_beyond_line();
        }
        if let Some(rejection) = Rejection::within(error) {
            self.refund_if_unsent(claim, rejection);
        }
    }

    /// Gives everything back if an inner layer's `rejection` shows that the call went nowhere.
    pub(crate) fn refund_if_unsent(&self, claim: &mut Claim, rejection: &Rejection) {
        // A retry layer beneath refuses like this after it has made real attempts.
        let sent =
            rejection.reason() == Reason::DeadlineExceeded || rejection.last_status().is_some();
        if !sent {
            let cost = claim.cost;
            self.amend(Amendment::Refund, claim, |limit| limit.cost(cost));
        }
    }

    /// Makes the call's cost `actual`, after the fact.
    #[cfg(feature = "http")]
    pub(crate) fn settle(&self, claim: &mut Claim, actual: u32) {
        let how = if actual < claim.cost { Amendment::Refund } else { Amendment::Force };
        let difference = actual.abs_diff(claim.cost);
        if difference > 0 {
            self.amend(how, claim, |limit| if limit.every_call { 0 } else { difference });
        }
    }

    fn amend(&self, how: Amendment, claim: &mut Claim, amount: impl Fn(&Account) -> u32) {
        if claim.is_exempt() {
            return;
        }
        if let Some(remote) = &self.remote {
            remote.amend(self, how, claim, &amount);
        }
        self.amend_own(how, claim, self.clock.now(), &amount);

        if let Some(standing) = claim.standing() {
            let (quota, amount) =
                (&mut standing.quota, amount(&self.limits[usize::from(standing.limit)]));
            quota.remaining = match how {
                Amendment::Force => quota.remaining.saturating_sub(amount),
                _ => quota.remaining.saturating_add(amount).min(quota.limit),
            };
        }
        if how == Amendment::Refund {
            self.lines_of(claim).for_each(|line| self.lines.nudge(line));
        }
    }

    /// Amends this process's meters only.
    pub(crate) fn amend_own(
        &self,
        how: Amendment,
        claim: &mut Claim,
        now: Nanos,
        amount: impl Fn(&Account) -> u32,
    ) {
        for (index, limit) in self.limits.iter().enumerate() {
            if let amount @ 1.. = amount(limit) {
                let (meter, part) = (limit.meter(claim.tier).0, claim.part(index));
                part.stamp = meter.amend(how, part.key, now, amount, part.stamp);
            }
        }
    }
}
