//! What becomes of a call as it arrives.

use std::time::Duration;

use tower_weir_core::time::Nanos;
use tower_weir_core::{EventKind, KeyId, Quota, Reason, Rejection};

use super::{Limiter, Scope};
use crate::claim::{Caller, Claim};
use crate::meter::HOPELESS;
use crate::remote::Remote;
use crate::tally::{Ask, Taken, Tally};

pub(crate) enum Admission {
    Go,
    Refused(Rejection),
    /// It must wait in a line, or for the store, from this time on.
    Later(Nanos),
}

impl Limiter {
    /// The usual case, ahead of [`admit`](Self::admit): one limit, and nobody waiting.
    ///
    /// It works on values that fit in registers. Building a [`Claim`] in memory first would cost
    /// a third of the call.
    #[inline(always)]
    pub(crate) fn take(
        &self,
        caller: Caller,
        cost: u32,
        quota: Option<&mut Quota>,
    ) -> Option<Taken> {
        if !self.simple || self.lines.waiting() > 0 {
            return None;
        }
        let now = self.clock.now();
        let (wait, stamp) = self.limits[0].meter(caller.tier).0.take(caller.key, cost, now, quota);
        self.publish_keys(now);
        (wait != HOPELESS).then_some(Taken { now, wait, stamp })
    }

    /// The claim of a call that has no key.
    pub(crate) fn claim(&self, cost: u32) -> Claim {
        let mut claim = Claim::new(Caller::ANYONE, cost);
        self.aim(&mut claim);
        claim
    }

    /// Gives every further limit the layer's key, or the global one.
    pub(crate) fn aim(&self, claim: &mut Claim) {
        for limit in &self.limits[1..] {
            let global = matches!(limit.scope, Scope::Global);
            claim.add_key(if global { KeyId::GLOBAL } else { claim.key(0) });
        }
    }

    /// Charges a call that can leave at once. `patience` is how long it may wait otherwise, and
    /// `taken` what [`take`](Self::take) has said.
    #[inline]
    pub(crate) fn admit(
        &self,
        claim: &mut Claim,
        taken: Option<Taken>,
        patience: Nanos,
        host: Option<&str>,
    ) -> Admission {
        match taken {
            Some(Taken { wait: 0, .. }) => Admission::Go,
            Some(Taken { now, wait, .. }) => self.judge(
                claim,
                &Tally { wait, ..Tally::default() },
                patience,
                &self.ask_at(now, host),
            ),
            None => self.admit_by_all(claim, patience, self.ask(host)),
        }
    }

    fn admit_by_all(&self, claim: &mut Claim, patience: Nanos, mut ask: Ask<'_>) -> Admission {
        self.publish_keys(ask.now);
        if let Some(remote) = &self.remote {
            return self.admit_shared(remote, claim, patience, &ask);
        }
        match self.line_in_the_way(claim) {
            None => ask.take = true,
            Some((line, ahead)) => (ask.line, ask.ahead) = (line.source, ahead),
        }
        let tally = self.decide(claim, &ask);
        if ask.take && tally.passes() {
            return Admission::Go;
        }
        self.judge(claim, &tally, patience, &ask)
    }

    /// Only the store can admit a call, but one that is known not to fit need not ask.
    fn admit_shared(
        &self,
        remote: &Remote,
        claim: &mut Claim,
        patience: Nanos,
        ask: &Ask<'_>,
    ) -> Admission {
        let look = Ask { want_quota: false, ..*ask };
        if claim.cost > 1 && self.decide(claim, &look).hopeless == Some(Reason::CostTooHigh) {
            return self.refuse(claim, Reason::CostTooHigh, None, ask.host);
        }
        let known = remote.recall(self, claim, ask);
        if known.wait > patience {
            claim.set_standing(known.standing);
            return self.judge(claim, &known, patience, ask);
        }
        Admission::Later(ask.now)
    }

    /// What to do with a call that cannot leave at once.
    #[inline]
    pub(crate) fn judge(
        &self,
        claim: &mut Claim,
        tally: &Tally,
        patience: Nanos,
        ask: &Ask<'_>,
    ) -> Admission {
        match tally.hopeless {
            Some(reason) => self.refuse_by(tally.blocker, claim, reason, None, ask.host),
            None if tally.wait > patience => {
                let wait = Duration::from_nanos(tally.wait);
                self.refuse_by(tally.blocker, claim, Reason::OverLimit, Some(wait), ask.host)
            }
            None if self.live.observe_only() => {
                // It would have waited and then been charged, which later calls must feel. With no
                // `max_wait` that refuses none of them, and the debt would only grow until enforced.
                if patience == Nanos::MAX {
                    claim.exempt();
                } else {
                    self.force(claim);
                }
                Admission::Go
            }
            None => Admission::Later(ask.now),
        }
    }

    /// Reports a refusal and makes it, unless the limiter only observes.
    pub(crate) fn refuse(
        &self,
        claim: &mut Claim,
        reason: Reason,
        retry_after: Option<Duration>,
        host: Option<&str>,
    ) -> Admission {
        self.refuse_by(0, claim, reason, retry_after, host)
    }

    /// As `refuse`, where it is known which limit refuses.
    #[inline]
    fn refuse_by(
        &self,
        limit: usize,
        claim: &mut Claim,
        reason: Reason,
        retry_after: Option<Duration>,
        host: Option<&str>,
    ) -> Admission {
        let limit = (limit > 0).then(|| self.limits[limit].name.as_str());
        let rejection = self.reporter.rejection(reason, retry_after);
        if self.live.observe_only() {
            self.reporter.report_on(limit, host, EventKind::WouldRefuse(&rejection));
            claim.exempt();
            return Admission::Go;
        }
        self.reporter.report_on(limit, host, EventKind::Refused(&rejection));
        Admission::Refused(rejection)
    }
}
