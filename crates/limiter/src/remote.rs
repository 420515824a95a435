//! The limiter's side of a shared [`Store`].

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use smallvec::SmallVec;
use tower_weir_core::internal::{Clock, Nanos, Reporter, SECOND, nanos, opaque_debug};
use tower_weir_core::{EventKind, KeyId, Reason};

use crate::layout::Layout;
use crate::limits::{ActiveLimit, Limits};
use crate::meter::{Amendment, Meter};
use crate::permit::Permit;
use crate::query::{Decision, Query, QuotaStatus};
use crate::store::{Action, Charge, Pending, Reply, Request, Store, StoreError, WhenDown};

/// A store is back once it has not failed for this long. Around an outage, failures and answers
/// come mixed, and each change would otherwise be reported.
const BACK_AFTER: Nanos = SECOND;

const UP: Nanos = 0;

pub(crate) struct Remote {
    store: Arc<dyn Store>,
    name: String,
    /// The earliest that the store may be reported back, or [`UP`].
    down_until: AtomicU64,
}

opaque_debug!(Remote);

impl Remote {
    pub(crate) fn new(store: Arc<dyn Store>, name: String) -> Self {
        Self { store, name, down_until: AtomicU64::new(UP) }
    }

    pub(crate) fn is_down(&self) -> bool {
        self.down_until.load(Relaxed) != UP
    }

    /// What is known without asking the store: a cost that can never fit, or a wait that it recalls.
    pub(crate) fn recall(
        &self,
        limits: &Limits,
        permit: &mut Permit,
        query: &Query<'_>,
        clock: &Clock,
    ) -> Decision {
        let layout = limits.layout.load();
        let charges = charges(limits, &layout, permit, |limit| limit.cost(permit.cost));
        let (mut decision, now) = (too_costly(&charges), clock.instant(query.now));
        for (index, charge) in charges.iter().enumerate() {
            if let Some(reading) = self.store.recall(&self.name, charge, now)
                && nanos(reading.wait) > decision.wait
            {
                let status = QuotaStatus { quota: reading.quota, limit: index as u8 };
                decision.note_wait(index, nanos(reading.wait));
                permit.status = query.want_quota.then_some(status);
            }
        }
        decision
    }

    /// Puts `query` to the store, unless this process can tell that the call cannot pass.
    pub(crate) fn ask(
        &self,
        limits: &Limits,
        permit: &mut Permit,
        query: &Query<'_>,
    ) -> Result<Pending, Decision> {
        let layout = limits.layout.load();
        let mut charges = charges(limits, &layout, permit, |limit| limit.cost(permit.cost));
        charges
            .iter_mut()
            .zip(&limits.all)
            .for_each(|(charge, limit)| charge.ahead = limit.ahead(query));
        let mut decision = too_costly(&charges);
        if query.take {
            limits.pace(permit, &Query { take: false, ..*query }, &mut decision);
        }
        if !decision.passes() {
            return Err(decision);
        }
        let action = if query.take { Action::Take { queued: query.queued } } else { Action::Peek };
        Ok(self.run(action, &charges, limits.pacer.as_ref().map(|_| permit.key)))
    }

    /// Turns the store's reply to `query` into a decision.
    pub(crate) fn conclude(
        &self,
        limits: &Limits,
        reporter: &Reporter,
        permit: &mut Permit,
        query: &Query<'_>,
        reply: Result<Reply, StoreError>,
    ) -> Decision {
        if let Some(change) = self.change(&reply, query.now) {
            reporter.report(None, change);
        }
        let mut decision = Decision::default();
        match reply.map_err(|error| error.policy) {
            Ok(reply) => return self.accept(limits, permit, query, &reply),
            Err(WhenDown::LimitLocally) => return limits.decide(permit, query),
            Err(WhenDown::RefuseAll) => decision.note_unsatisfiable(0, Reason::StoreUnavailable),
            Err(WhenDown::AllowAll) => admit_here(limits, permit, query, &mut decision),
        }
        decision
    }

    /// Notes a reply, and says whether it begins or ends an outage.
    fn change<'a>(
        &self,
        reply: &'a Result<Reply, StoreError>,
        now: Nanos,
    ) -> Option<EventKind<'a>> {
        if let Err(error) = reply {
            let was_up = self.down_until.fetch_max(now.saturating_add(BACK_AFTER), Relaxed) == UP;
            return was_up.then(|| EventKind::StoreLost(error.cause.as_ref()));
        }
        let until = self.down_until.load(Relaxed);
        let is_back = until != UP
            && now >= until
            && !self.store.is_impaired()
            && self.down_until.compare_exchange(until, UP, Relaxed, Relaxed).is_ok();
        is_back.then_some(EventKind::StoreBack)
    }

    fn accept(
        &self,
        limits: &Limits,
        permit: &mut Permit,
        query: &Query<'_>,
        reply: &Reply,
    ) -> Decision {
        let (mut decision, readings) = (Decision::default(), reply.readings.iter().enumerate());
        readings
            .clone()
            .for_each(|(limit, reading)| decision.note_wait(limit, nanos(reading.wait)));
        decision.note_wait(0, nanos(reply.paused));
        for (limit, reading) in readings.filter(|_| query.want_quota) {
            decision.note_quota(limit, || reading.quota);
        }
        permit.status = decision.status;
        if let Some(pacer) = limits.pacer.as_ref().filter(|_| !reply.paused.is_zero()) {
            pacer.pause(permit.key, query.now, nanos(reply.paused));
        }
        if query.take && decision.passes() {
            permit.stamps.extend(reply.readings.iter().map(|reading| reading.stamp));
            admit_here(limits, permit, query, &mut decision);
            if !decision.passes() {
                // Other calls used up the pace while the store was deciding.
                self.amend(limits, Amendment::Refund, permit, |limit| limit.cost(permit.cost));
                permit.stamps.truncate(limits.all.len());
            }
        }
        decision
    }

    /// Sends a correction, without waiting for it.
    pub(crate) fn amend(
        &self,
        limits: &Limits,
        how: Amendment,
        permit: &Permit,
        amount: impl Fn(&ActiveLimit) -> u32,
    ) {
        let layout = limits.layout.load();
        let mut charges = charges(limits, &layout, permit, amount);
        let action = match (how, &permit.stamps[limits.all.len()..]) {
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

    /// Has every replica hold back calls with this permit's key.
    pub(crate) fn pause(&self, limits: &Limits, permit: &Permit, pause: Duration) {
        let layout = limits.layout.load();
        drop(self.run(
            Action::Pause(pause),
            &charges(limits, &layout, permit, |_| 0),
            Some(permit.key),
        ));
    }

    /// Peeks at or resets each of `entries`. A reset also ends any pause on `pause_key`.
    pub(crate) fn visit(
        &self,
        action: Action,
        entries: &[Entry<'_>],
        pause_key: Option<KeyId>,
    ) -> Pending {
        self.run(action, &Vec::from_iter(entries.iter().map(|&entry| charge(entry, 0))), pause_key)
    }

    fn run(&self, action: Action, charges: &[Charge<'_>], pause_key: Option<KeyId>) -> Pending {
        self.store.run(Request { name: &self.name, action, charges, pause_key })
    }
}

/// Passes the pacer, and keeps this process's meters current so that they can take over.
fn admit_here(limits: &Limits, permit: &mut Permit, query: &Query<'_>, decision: &mut Decision) {
    limits.pace(permit, query, decision);
    if query.take && decision.passes() {
        let cost = permit.cost;
        limits.amend(Amendment::Force, permit, query.now, |limit| limit.cost(cost));
    }
}

fn too_costly(charges: &[Charge<'_>]) -> Decision {
    let mut decision = Decision::default();
    if let Some(limit) = charges.iter().position(|charge| charge.cost > charge.rule.capacity) {
        decision.note_unsatisfiable(limit, Reason::CostTooHigh);
    }
    decision
}

/// One key in one tier of one limit: the limit, the tier's meter and name, and the key.
pub(crate) type Entry<'a> = (&'a ActiveLimit, (&'a dyn Meter, &'a str), KeyId);

fn charges<'a>(
    limits: &'a Limits,
    layout: &'a Layout,
    permit: &Permit,
    amount: impl Fn(&ActiveLimit) -> u32,
) -> SmallVec<[Charge<'a>; 2]> {
    let entries = limits
        .all
        .iter()
        .enumerate()
        .map(|(index, it)| (it, layout.meter(index, permit.tier), it.key(permit)));
    entries.map(|entry| charge(entry, amount(entry.0))).collect()
}

fn charge((limit, (meter, tier), key): Entry<'_>, cost: u32) -> Charge<'_> {
    Charge { limit: &limit.name, tier, key, rule: meter.rule(), cost, ahead: 0, stamp: 0 }
}

/// A cloned builder makes a separate limiter, which finds out for itself whether the store is down.
impl Clone for Remote {
    fn clone(&self) -> Self {
        Self::new(self.store.clone(), self.name.clone())
    }
}
