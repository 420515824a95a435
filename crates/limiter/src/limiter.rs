//! The limiter as a policy: it grants permits, and hears how their calls ended.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tower_weir_core::internal::{
    Advertisement, AnyHook, AnyKey, Backlog, Call, CallContext, Clock, Gauge, Mutex, NEVER, Nanos,
    Queue, Reporter, Role, nanos,
};
use tower_weir_core::{
    ConfigError, EventKind, KeyConfig, KeyId, Outcome, OutcomeKind, Reason, Rejection,
};

use crate::callers::Callers;
use crate::limits::{ActiveLimit, Limits, Scope};
use crate::meter::Amendment;
use crate::permit::Permit;
use crate::query::{Decision, Query, QuotaStatus};
use crate::remote::Remote;
use crate::unsettled::{RECHECK, RETRY_AFTER, Unsettled};

/// Everything that the clones of one layer share.
pub(crate) struct Limiter {
    pub(crate) clock: Clock,
    pub(crate) limits: Arc<Limits>,
    pub(crate) callers: Callers,
    pub(crate) queue: Queue,
    pub(crate) remote: Option<Remote>,
    pub(crate) reporter: Reporter,
    pub(crate) role: Role,
    pub(crate) mode: ModeRules,
    pub(crate) shows_quota: bool,
    /// Held while the settings change, so that changes take turns.
    pub(crate) changing: Mutex<()>,
}

/// What the limiter needs of its mode in order to take up new settings.
pub(crate) struct ModeRules {
    pub(crate) chooses_tiers: bool,
    pub(crate) resolve_key: ResolveKey,
    pub(crate) allow_list: fn(&[String], &[AnyKey]) -> Result<AnyHook, ConfigError>,
}

type ResolveKey = fn(Option<&AnyKey>, Option<&KeyConfig>) -> Result<Option<AnyKey>, ConfigError>;

pub(crate) enum Admission {
    /// The permit is charged, or exempt.
    Admitted,
    Rejected(Rejection),
    /// The call must wait for its turn, or for the store.
    Queued(Call),
}

impl Limiter {
    /// A permit to charge, for a call that has no key of any kind.
    #[inline]
    pub(crate) fn permit(&self, cost: u32) -> Permit {
        Permit::new(KeyId::GLOBAL, cost, self.limits.all.len())
    }

    /// A look at the limits as of now.
    #[inline]
    pub(crate) fn query<'a>(&self, host: Option<&'a str>) -> Query<'a> {
        Query { now: self.clock.now(), want_quota: self.shows_quota, host, ..Query::default() }
    }

    /// What the queue needs to know of a call that arrives `now`.
    pub(crate) fn call(&self, key: KeyId, cost: u32, context: CallContext, now: Nanos) -> Call {
        // A server should not hold connections for a client that is over its limit.
        let unset = || match &self.limits.pacer {
            Some(pacer) => pacer.max_wait(key, now),
            None if self.role == Role::Inbound => 0,
            None => NEVER,
        };
        let max_wait = self.limits.config.load().max_wait.map_or_else(unset, nanos);
        Call::new(cost, context, max_wait, &self.clock, now)
    }

    /// Charges `permit` if the call can leave at once. `call` is needed only if it may not.
    #[inline]
    pub(crate) fn acquire(
        &self,
        permit: &mut Permit,
        host: Option<&str>,
        call: impl Fn(KeyId, Nanos) -> Call,
    ) -> Admission {
        let (key, now) = (permit.key, self.clock.now());
        self.reporter.sample(Gauge::Keys, now, || self.limits.keys());
        if let wait @ Some(_) = self.callers.banned_for(key, now) {
            return self.reject(permit, Reason::Banned, wait, 0, host);
        }
        let is_first = self.remote.is_none() && self.queue.is_empty();
        if is_first && self.limits.try_charge(permit, now, self.shows_quota) {
            return self.admit(permit, now);
        }
        let query = Query { now, want_quota: self.shows_quota, host, ..Query::default() };
        let call = || call(key, now);
        if let Some(remote) = &self.remote {
            // Only the store can admit a call, but one that is known not to fit need not ask.
            let known = remote.recall(&self.limits, permit, &query, &self.clock);
            return self.judge(permit, &known, call(), 0, &query);
        }
        let backlog = (!self.queue.is_empty()).then(|| self.backlog(permit, &call(), query.now));
        let (ahead, take) =
            backlog.as_ref().map_or((&[][..], true), |it| (&it.ahead, it.blocked.is_none()));
        let decision = self.limits.decide(permit, &Query { take, ahead, ..query });
        if take && decision.passes() {
            return self.admit(permit, query.now);
        }
        self.judge(permit, &decision, call(), backlog.map_or(0, |it| it.margin), &query)
    }

    pub(crate) fn backlog(&self, permit: &Permit, call: &Call, now: Nanos) -> Backlog {
        self.queue.backlog(call, &self.limits.lanes(permit), now)
    }

    /// What becomes of a call that cannot leave at once. It must leave `margin` before its deadline.
    pub(crate) fn judge(
        &self,
        permit: &mut Permit,
        decision: &Decision,
        call: Call,
        margin: Nanos,
        query: &Query<'_>,
    ) -> Admission {
        let turn = query.now.saturating_add(self.wait(permit, decision, query.now));
        let (reason, wait) = match decision.unsatisfiable {
            Some(reason) => (reason, None),
            None if decision.wait > 0 && turn > call.leave_by => {
                (Reason::OverLimit, Some(decision.wait))
            }
            None if decision.wait > 0
                && call.deadline != NEVER
                && turn.saturating_add(margin) >= call.deadline =>
            {
                (Reason::DeadlineExceeded, Some(decision.wait))
            }
            None if self.limits.observe_only() => {
                // It would have waited and then been charged, which later calls must feel. With no
                // `max_wait` that rejects none of them, and the debt would only grow until enforced.
                permit.exempt |= call.leave_by == NEVER;
                let cost = permit.cost;
                self.amend(Amendment::Force, permit, |limit| limit.cost(cost));
                return self.admit(permit, query.now);
            }
            None => return Admission::Queued(call),
        };
        self.reject(permit, reason, wait, decision.limit, query.host)
    }

    /// The wait that `decision` asks for, or a short one if calls in flight may give their cost back.
    pub(crate) fn wait(&self, permit: &Permit, decision: &Decision, now: Nanos) -> Nanos {
        let is_held = decision.wait > RECHECK && self.is_held(permit, decision.limit, now);
        if is_held { RECHECK } else { decision.wait }
    }

    fn is_held(&self, permit: &Permit, limit: usize, now: Nanos) -> bool {
        let limit = &self.limits.all[limit];
        self.limits.may_be_refunded(limit, limit.key(permit), now)
    }

    /// Counts a call that has been charged.
    #[inline(always)]
    pub(crate) fn admit(&self, permit: &mut Permit, now: Nanos) -> Admission {
        self.callers.admitted(permit, now);
        match permit.tier {
            0 => self.reporter.admitted(now),
            tier => self.limits.layout.load().tier(tier).reporters[0].admitted(now),
        }
        Admission::Admitted
    }

    /// Notes that a call whose response will settle its cost has begun, or has ended.
    #[inline]
    pub(crate) fn set_in_flight(&self, permit: &Permit, in_flight: bool) {
        if let Some(unsettled) = self.limits.unsettled.as_ref().filter(|_| !permit.exempt) {
            let (now, note) =
                (self.clock.now(), if in_flight { Unsettled::begin } else { Unsettled::end });
            self.limits.lanes(permit).iter().for_each(|lane| note(unsettled, lane.key, now));
        }
    }

    /// Reports a rejection by `limit` and makes it, unless the limiter only observes.
    pub(crate) fn reject(
        &self,
        permit: &mut Permit,
        reason: Reason,
        wait: Option<Nanos>,
        limit: usize,
        host: Option<&str>,
    ) -> Admission {
        let (config, now, mut wait) = (self.limits.config.load(), self.clock.now(), wait);
        let mut ban = None;
        if reason == Reason::OverLimit && self.is_held(permit, limit, now) {
            wait = wait.map(|it| if it == RECHECK { RETRY_AFTER } else { it.min(RETRY_AFTER) });
            // `Retry-After` is never earlier than the reset that the quota headers state.
            if let Some(QuotaStatus { quota, .. }) = &mut permit.status {
                quota.reset = quota.reset.min(Duration::from_nanos(RETRY_AFTER));
            }
        } else if reason == Reason::OverLimit
            && matches!(self.limits.all[limit].scope, Scope::Layer)
        {
            ban = config.ban.filter(|&ban| self.callers.strike(permit, ban, now));
            wait = wait.max(ban.map(|ban| nanos(ban.duration)));
        }
        self.callers.rejected(permit, now);
        permit.exempt = true;

        let layout = self.limits.layout.load();
        let reporter = &layout.tier(permit.tier).reporters[limit];
        let name = (limit > 0).then(|| self.limits.all[limit].name.as_str());
        let verdict =
            reporter.reject(reporter.rejection(reason, wait), config.observe_only, name, host);
        ban.iter().for_each(|ban| self.reporter.report(host, EventKind::Banned(ban.duration)));
        verdict.map_or_else(Admission::Rejected, |()| Admission::Admitted)
    }

    /// Hears how the call ended. One that a layer beneath rejected unsent costs nothing.
    #[inline]
    pub(crate) fn finish(&self, permit: &mut Permit, outcome: Outcome) {
        let was_rejected = outcome.kind == OutcomeKind::Inconclusive && outcome.unsent;
        match permit.trip.take() {
            Some(trip) if was_rejected => trip.forget(),
            Some(trip) => trip.finish(),
            None => {}
        }
        if was_rejected {
            let cost = permit.cost;
            self.amend(Amendment::Refund, permit, |limit| limit.cost(cost));
        }
    }

    /// Makes the call's cost `actual`, after the fact.
    #[inline]
    pub(crate) fn settle(&self, permit: &mut Permit, actual: u32) {
        let how = if actual < permit.cost { Amendment::Refund } else { Amendment::Force };
        if let difference @ 1.. = actual.abs_diff(permit.cost) {
            self.amend(how, permit, |limit| if limit.every_call { 0 } else { difference });
            if let Some(pacer) = self.limits.pacer.as_ref().filter(|_| how == Amendment::Force) {
                pacer.settle(permit.key, permit.route, difference, self.clock.now());
            }
        }
    }

    /// Lets the pacer learn from a response. Returns whether it will slow down for it.
    #[inline]
    pub(crate) fn learn(
        &self,
        permit: &Permit,
        outcome: Outcome,
        advertised: &Advertisement,
    ) -> bool {
        let Some(pacer) = &self.limits.pacer else { return false };
        let call = (permit.departure, permit.route);
        let learned = pacer.learn(permit.key, &self.clock, call, outcome, advertised);
        if let Some((update, host)) = &learned {
            let report = |event| self.reporter.report(host.as_deref(), event);
            if let Some(pause) = update.paused.map(Duration::from_nanos) {
                self.remote.iter().for_each(|remote| remote.pause(&self.limits, permit, pause));
                report(EventKind::Paused(pause));
            }
            if update.sooner {
                self.queue.wake(self.limits.lanes(permit));
            }
            update
                .lowered
                .into_iter()
                .for_each(|per_second| report(EventKind::RateLowered { per_second }));
            update
                .raised
                .into_iter()
                .for_each(|per_second| report(EventKind::RateRaised { per_second }));
        }
        learned.is_some_and(|(update, _)| update.paced) && !self.limits.observe_only()
    }

    fn amend(&self, how: Amendment, permit: &mut Permit, amount: impl Fn(&ActiveLimit) -> u32) {
        if permit.exempt {
            return;
        }
        self.remote.iter().for_each(|remote| remote.amend(&self.limits, how, permit, &amount));
        self.limits.amend(how, permit, self.clock.now(), &amount);
        if let Some(status) = &mut permit.status {
            let (quota, amount) =
                (&mut status.quota, amount(&self.limits.all[usize::from(status.limit)]));
            quota.remaining = match how {
                Amendment::Force => quota.remaining.saturating_sub(amount),
                _ => quota.remaining.saturating_add(amount).min(quota.limit),
            };
        }
        if how == Amendment::Refund && !self.queue.is_empty() {
            self.queue.wake(self.limits.lanes(permit));
        }
    }

    /// Keeps the gauge of waiters current.
    pub(crate) fn count_waiters(&self) {
        self.reporter.gauge(Gauge::Waiters, || self.queue.len());
    }
}

impl fmt::Debug for Limiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Limiter")
            .field("name", &self.reporter.name())
            .field("rate", &self.limits.config.load().rate)
            .finish_non_exhaustive()
    }
}
