//! The limiter's side of a shared [`Store`].

use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use smallvec::SmallVec;
use tower_weir_core::time::{Nanos, SECOND, nanos};
use tower_weir_core::{EventKind, KeyId, Reason};

use crate::claim::Claim;
use crate::limiter::{Account, Limiter};
use crate::meter::Amendment;
use crate::store::{Action, Charge, Pending, Reply, Request, Store, StoreError, WhenDown};
use crate::tally::{Ask, Standing, Tally};

/// A store is back once it has not failed for this long. Around an outage, failures and answers
/// come mixed, and each turn would otherwise be reported.
const SETTLE: Nanos = SECOND;

const UP: Nanos = 0;

pub(crate) struct Remote {
    store: Arc<dyn Store>,
    name: String,
    /// The earliest that the store may be called back, or [`UP`].
    down_until: AtomicU64,
}

impl Remote {
    pub(crate) fn new(store: Arc<dyn Store>, name: String) -> Self {
        Self { store, name, down_until: AtomicU64::new(UP) }
    }

    pub(crate) fn is_down(&self) -> bool {
        self.down_until.load(Relaxed) != UP
    }

    /// The longest wait that the store knows of without asking.
    pub(crate) fn recall(&self, limiter: &Limiter, claim: &Claim, ask: &Ask<'_>) -> Tally {
        let (mut tally, now) = (Tally::default(), limiter.clock.instant(ask.now));
        for (index, limit) in limiter.limits.iter().enumerate() {
            let charge =
                charge(limiter, limit, claim.tier, claim.key(index), limit.cost(claim.cost));
            if let Some(reading) = self.store.recall(&self.name, &charge, now)
                && nanos(reading.wait) > tally.wait
            {
                let standing = Standing { quota: reading.quota, limit: index as u8 };
                tally.note_wait(index, nanos(reading.wait));
                tally.standing = ask.want_quota.then_some(standing);
            }
        }
        tally
    }

    /// Puts a question to the store, unless this process can tell that the call cannot pass.
    pub(crate) fn ask(
        &self,
        limiter: &Limiter,
        claim: &mut Claim,
        ask: &Ask<'_>,
    ) -> Result<Pending, Tally> {
        let mut charges = charges(limiter, claim, |limit| limit.cost(claim.cost));
        let mut tally = Tally::default();
        for (index, (charge, limit)) in charges.iter_mut().zip(&limiter.limits).enumerate() {
            charge.ahead = limit.ahead(ask);
            if charge.cost > charge.rule.capacity {
                tally.note_hopeless(index, Reason::CostTooHigh);
            }
        }
        if ask.take {
            limiter.pace(claim, &Ask { take: false, ..*ask }, &mut tally);
        }
        if !tally.passes() {
            return Err(tally);
        }
        let action =
            if ask.take { Action::Take { from_line: ask.from_line } } else { Action::Peek };
        Ok(self.run(action, &charges, limiter.is_paced().then(|| claim.key(0))))
    }

    /// Turns the store's outcome for `ask` into a decision.
    pub(crate) fn conclude(
        &self,
        limiter: &Limiter,
        claim: &mut Claim,
        ask: &Ask<'_>,
        outcome: Result<Reply, StoreError>,
    ) -> Tally {
        if let Some(change) = self.change(&outcome, ask.now) {
            limiter.reporter.report(None, change);
        }
        let mut tally = Tally::default();
        match outcome.map_err(|error| error.policy) {
            Ok(reply) => return self.accept(limiter, claim, ask, &reply),
            Err(WhenDown::LimitLocally) => return limiter.decide(claim, ask),
            Err(WhenDown::RefuseAll) => tally.note_hopeless(0, Reason::StoreUnavailable),
            Err(WhenDown::AllowAll) => self.admit_here(limiter, claim, ask, &mut tally),
        }
        tally
    }

    /// Notes an outcome, and says whether it begins or ends an outage.
    fn change<'a>(
        &self,
        outcome: &'a Result<Reply, StoreError>,
        now: Nanos,
    ) -> Option<EventKind<'a>> {
        if let Err(error) = outcome {
            let was_up = self.down_until.fetch_max(now.saturating_add(SETTLE), Relaxed) == UP;
            return was_up.then(|| EventKind::StoreLost(error.cause.as_ref()));
        }
        let until = self.down_until.load(Relaxed);
        let is_back = until != UP
            && now >= until
            && !self.store.is_impaired()
            && self.down_until.compare_exchange(until, UP, Relaxed, Relaxed).is_ok();
        is_back.then_some(EventKind::StoreBack)
    }

    fn accept(&self, limiter: &Limiter, claim: &mut Claim, ask: &Ask<'_>, reply: &Reply) -> Tally {
        let mut tally = tally(reply, ask.want_quota);
        claim.set_standing(tally.standing);
        #[cfg(feature = "http")]
        if let Some(gate) = limiter.http.gate.as_ref().filter(|_| !reply.paused.is_zero()) {
            gate.pause(claim.key(0), ask.now, nanos(reply.paused));
        }
        if ask.take && tally.passes() {
            claim.set_stored(reply.readings.iter().map(|reading| reading.stamp));
            self.admit_here(limiter, claim, ask, &mut tally);
            if !tally.passes() {
                // Others passed the gate while the store was deciding.
                self.amend(limiter, Amendment::Refund, claim, |limit| limit.cost(claim.cost));
                claim.set_stored([]);
            }
        }
        tally
    }

    /// Passes the gate, and keeps this process's meters current so that they can take over.
    fn admit_here(&self, limiter: &Limiter, claim: &mut Claim, ask: &Ask<'_>, tally: &mut Tally) {
        limiter.pace(claim, ask, tally);
        if ask.take && tally.passes() {
            let cost = claim.cost;
            limiter.amend_own(Amendment::Force, claim, ask.now, |limit| limit.cost(cost));
            limiter.publish_keys(ask.now);
        }
    }

    /// Sends a correction, without waiting for it.
    pub(crate) fn amend(
        &self,
        limiter: &Limiter,
        how: Amendment,
        claim: &Claim,
        amount: impl Fn(&Account) -> u32,
    ) {
        let mut charges = charges(limiter, claim, amount);
        let action = match (how, claim.stored()) {
            (Amendment::Force, _) => Action::Force,
            (Amendment::Refund, stamps @ [_, ..]) => {
                charges.iter_mut().zip(stamps).for_each(|(charge, stamp)| charge.stamp = *stamp);
                Action::Refund
            }
            _ => return,
        };
        charges.retain(|charge| charge.cost > 0);
        if !charges.is_empty() {
            drop(self.run(action, &charges, None));
        }
    }

    /// Has every replica hold back calls with this claim's key.
    #[cfg(feature = "http")]
    pub(crate) fn pause(&self, limiter: &Limiter, claim: &Claim, pause: std::time::Duration) {
        let charges = charges(limiter, claim, |_| 0);
        drop(self.run(Action::Pause(pause), &charges, Some(claim.key(0))));
    }

    pub(crate) fn peek(&self, limiter: &Limiter, claim: &Claim) -> Pending {
        self.run(Action::Peek, &charges(limiter, claim, |_| 0), None)
    }

    /// The store's counterpart of [`Limiter::reset`].
    pub(crate) fn reset(
        &self,
        limiter: &Limiter,
        key: impl Fn(usize) -> Option<KeyId>,
    ) -> Option<Pending> {
        let mut charges = Vec::new();
        for (index, limit) in limiter.limits.iter().enumerate() {
            if let Some(key) = key(index) {
                charges
                    .extend(limit.meters().map(|(_, tier)| charge(limiter, limit, tier, key, 0)));
            }
        }
        let pause_key = key(0).filter(|_| limiter.is_paced());
        (!charges.is_empty()).then(|| self.run(Action::Reset, &charges, pause_key))
    }

    fn run(&self, action: Action, charges: &[Charge<'_>], pause_key: Option<KeyId>) -> Pending {
        self.store.run(Request { name: &self.name, action, charges, pause_key })
    }
}

fn tally(reply: &Reply, want_quota: bool) -> Tally {
    let mut tally = Tally::default();
    for (limit, reading) in reply.readings.iter().enumerate() {
        tally.note_wait(limit, nanos(reading.wait));
    }
    tally.note_wait(0, nanos(reply.paused));
    for (limit, reading) in reply.readings.iter().enumerate().filter(|_| want_quota) {
        tally.note_quota(limit, || reading.quota);
    }
    tally
}

fn charges<'a>(
    limiter: &'a Limiter,
    claim: &Claim,
    amount: impl Fn(&Account) -> u32,
) -> SmallVec<[Charge<'a>; 2]> {
    let limits = limiter.limits.iter().enumerate();
    limits
        .map(|(i, limit)| charge(limiter, limit, claim.tier, claim.key(i), amount(limit)))
        .collect()
}

fn charge<'a>(
    limiter: &'a Limiter,
    limit: &'a Account,
    tier: u8,
    key: KeyId,
    cost: u32,
) -> Charge<'a> {
    let (meter, tier) = limit.meter(tier);
    let tier = &limiter.tiers[usize::from(tier)];
    Charge { limit: &limit.name, tier, key, rule: meter.rule(), cost, ahead: 0, stamp: 0 }
}

impl Clone for Remote {
    fn clone(&self) -> Self {
        Self::new(self.store.clone(), self.name.clone())
    }
}

impl fmt::Debug for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Remote").field("name", &self.name).finish_non_exhaustive()
    }
}
