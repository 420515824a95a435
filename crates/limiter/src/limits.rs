//! A limiter's limits in this process. A call is charged to all of them or to none.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use arc_swap::ArcSwap;
use tower_weir_core::KeyId;
use tower_weir_core::internal::{
    AnyHook, AnyKey, LaneId, Load, Mutex, NEVER, Nanos, PerLane, Supply,
};

use crate::LimiterConfig;
use crate::algorithm::Shape;
use crate::holds::Holds;
use crate::layout::Layout;
use crate::meter::{Amendment, Meter};
use crate::pace::Pacer;
use crate::permit::Permit;
use crate::plan::Wanted;
use crate::query::{Decision, Query, Share};
use crate::unsettled::{RECHECK, Unsettled};

pub(crate) struct Limits {
    /// The layer's own limit, then the further ones by name.
    pub(crate) all: Box<[ActiveLimit]>,
    pub(crate) layout: ArcSwap<Layout>,
    /// The layer's key, if it has one.
    pub(crate) key: Option<AnyKey>,
    /// Follows what servers say, on `outbound`. It counts as part of the layer's own limit.
    pub(crate) pacer: Option<Pacer>,
    pub(crate) holds: Option<Mutex<Holds>>,
    /// Set if responses can change what their calls cost.
    pub(crate) unsettled: Option<Unsettled>,
    /// Whether a store decides. The meters here then only stand in during an outage.
    pub(crate) is_shared: bool,
    pub(crate) config: ArcSwap<LimiterConfig>,
    /// A copy of the setting, which spares an admitted call the load of `config`.
    pub(crate) observe_only: AtomicBool,
    /// Whether a layout has ever had a key or an allow list. If not, a call need not load it.
    pub(crate) layout_identifies: AtomicBool,
}

/// One limit at work.
pub(crate) struct ActiveLimit {
    pub(crate) name: String,
    pub(crate) scope: Scope,
    pub(crate) every_call: bool,
    /// Its lane's place among a call's lanes. Limits that count by the same key share one.
    pub(crate) lane: usize,
    pub(crate) is_calendar: bool,
    /// Its `rate_by` hook, and that hook's place in [`Permit::plans`].
    pub(crate) rate_by: Option<(AnyHook, usize)>,
    /// The default tier's meter, which most calls reach without loading the layout.
    pub(crate) meter: Arc<dyn Meter>,
}

/// Where a limit takes its key from.
pub(crate) enum Scope {
    Global,
    Layer,
    /// From this source, which is at this place in [`Permit::own_keys`].
    Own(AnyKey, usize),
}

impl ActiveLimit {
    /// The call's part in this limit, which is the one at `index`.
    #[inline]
    pub(crate) fn share(&self, index: usize, permit: &Permit, cost: u32, ahead: u64) -> Share {
        let plan = self.rate_by.as_ref().and_then(|(_, place)| permit.plans.get(*place));
        let plan = plan.map_or(Wanted::Latest, |plan| plan.map_or(Wanted::Fallback, Wanted::Own));
        Share { limit: index, key: self.key(permit), cost, ahead, plan }
    }

    #[inline]
    pub(crate) fn key(&self, permit: &Permit) -> KeyId {
        match self.scope {
            Scope::Global => KeyId::GLOBAL,
            Scope::Layer => permit.key,
            Scope::Own(_, place) => permit.own_keys.get(place).copied().unwrap_or(KeyId::GLOBAL),
        }
    }

    #[inline]
    pub(crate) fn cost(&self, cost: u32) -> u32 {
        if self.every_call { 1 } else { cost }
    }

    /// The units of this limit that go before the call.
    #[inline]
    pub(crate) fn ahead(&self, query: &Query<'_>) -> u64 {
        let queued = query.ahead.get(self.lane).map_or(0, |&load| self.units(load));
        queued + u64::from(query.held)
    }

    #[inline]
    fn units(&self, load: Load) -> u64 {
        if self.every_call { load.calls } else { load.units }
    }
}

impl Limits {
    #[inline]
    pub(crate) fn observe_only(&self) -> bool {
        self.observe_only.load(Relaxed)
    }

    /// Charges a call with none queued before it, if it fits and there is only one meter to ask.
    /// That is most calls, and this takes them under half the work of [`decide`](Self::decide).
    #[inline(always)]
    pub(crate) fn try_charge(&self, permit: &mut Permit, now: Nanos, want_quota: bool) -> bool {
        let ([limit], None, None, 0) = (&*self.all, &self.pacer, &self.holds, permit.tier) else {
            return false;
        };
        let (key, cost) = (limit.key(permit), limit.cost(permit.cost));
        let stamp =
            limit.meter.try_charge(key, cost, now, want_quota.then_some(&mut permit.status));
        stamp.map(|stamp| permit.stamps[0] = stamp).is_some()
    }

    /// Puts `query` to every limit, leaving alone the permits that ready services hold.
    #[inline(always)]
    pub(crate) fn decide(&self, permit: &mut Permit, query: &Query<'_>) -> Decision {
        let holds = self.holds.as_ref().map(Mutex::lock);
        self.decide_with(
            permit,
            &Query { held: holds.as_ref().map_or(0, |it| it.count()), ..*query },
        )
    }

    /// [`decide`](Self::decide), for a caller who has locked the holds.
    #[inline(always)]
    pub(crate) fn decide_with(&self, permit: &mut Permit, query: &Query<'_>) -> Decision {
        let mut decision = Decision::default();
        self.decide_from(0, permit, query, &mut decision);
        permit.status = decision.status;
        decision
    }

    /// Each meter asks the next while it holds its key's lock, so all decide as one.
    #[inline]
    fn decide_from(&self, index: usize, permit: &mut Permit, query: &Query<'_>, to: &mut Decision) {
        let limit = &self.all[index];
        let share = limit.share(index, permit, limit.cost(permit.cost), limit.ahead(query));
        permit.stamps[index] = self.with_meter(index, permit.tier, |meter| {
            if index + 1 < self.all.len() {
                meter.decide(
                    &share,
                    query,
                    to,
                    Some(&mut |to| self.decide_from(index + 1, permit, query, to)),
                )
            } else if self.pacer.is_some() {
                meter.decide(&share, query, to, Some(&mut |to| self.pace(permit, query, to)))
            } else {
                meter.decide(&share, query, to, None)
            }
        });
    }

    #[inline]
    fn with_meter<T>(&self, limit: usize, tier: u8, visit: impl FnOnce(&dyn Meter) -> T) -> T {
        let layout = (tier > 0).then(|| self.layout.load());
        visit(layout.as_ref().map_or(&*self.all[limit].meter, |it| it.meter(limit, tier).0))
    }

    /// Whether calls in flight may give back some of what `key` has used of `limit`.
    pub(crate) fn may_be_refunded(&self, limit: &ActiveLimit, key: KeyId, now: Nanos) -> bool {
        !limit.every_call && self.unsettled.as_ref().is_some_and(|calls| calls.any(key, now))
    }

    /// Asks the pacer alone.
    pub(crate) fn pace(&self, permit: &mut Permit, query: &Query<'_>, decision: &mut Decision) {
        if let Some(pacer) = &self.pacer {
            let ahead = self.all[0].ahead(query);
            let share = Share { ahead, ..Share::of(0, permit.key, permit.cost) };
            let rule = match self.all[0].share(0, permit, 0, 0).plan {
                Wanted::Own(plan) => plan.rule(Shape::Metronome),
                _ => (permit.tier > 0).then(|| self.with_meter(0, permit.tier, |it| it.rule())),
            };
            permit.departure = pacer.decide(&share, permit.route, rule, query, decision);
        }
    }

    /// Changes each limit's usage by the `amount` given for it.
    pub(crate) fn amend(
        &self,
        how: Amendment,
        permit: &mut Permit,
        now: Nanos,
        amount: impl Fn(&ActiveLimit) -> u32,
    ) {
        for (index, limit) in self.all.iter().enumerate() {
            if let amount @ 1.. = amount(limit) {
                let (share, stamp) = (limit.share(index, permit, amount, 0), permit.stamps[index]);
                permit.stamps[index] = self
                    .with_meter(index, permit.tier, |meter| meter.amend(how, &share, now, stamp));
            }
        }
    }

    /// The queue's lanes that a call needs room in.
    pub(crate) fn lanes(&self, permit: &Permit) -> PerLane<LaneId> {
        let (mut lanes, layout) = (PerLane::new(), self.layout.load());
        let meters = self.all.iter().zip(&layout.tier(permit.tier).meters);
        let is_apart =
            |lane| meters.clone().any(|(limit, meter)| limit.lane == lane && meter.is_some());
        for limit in &self.all {
            if limit.lane == lanes.len() {
                let tier = if is_apart(limit.lane) { permit.tier } else { 0 };
                let pacer = self.pacer.as_ref().filter(|_| limit.lane == 0);
                let resource = pacer.map_or(0, |pacer| pacer.resource(permit.key, permit.route));
                lanes.push(LaneId {
                    limit: limit.lane as u8,
                    tier,
                    resource,
                    key: limit.key(permit),
                });
            }
        }
        lanes
    }

    /// The sources of [`Permit::own_keys`].
    pub(crate) fn own_keys(&self) -> impl Iterator<Item = &AnyKey> {
        self.all[1..].iter().filter_map(|limit| match &limit.scope {
            Scope::Own(source, _) => Some(source),
            _ => None,
        })
    }

    /// The keys held, over all limits and tiers.
    pub(crate) fn keys(&self) -> usize {
        let layout = self.layout.load();
        (0..self.all.len())
            .flat_map(|limit| layout.meters(limit))
            .filter_map(|(meter, _)| meter.keys())
            .sum()
    }
}

impl Supply for Limits {
    fn wait(&self, lane: LaneId, ahead: Load, cost: u32, now: Nanos) -> Nanos {
        if self.observe_only() {
            return 0;
        }
        // Only the store knows, and one call of a lane asks it at a time.
        if self.is_shared && ahead.calls > 0 {
            return NEVER;
        }
        let (query, mut decision) = (Query { now, ..Query::default() }, Decision::default());
        let share = |limit, cost, ahead| Share { ahead, ..Share::of(limit, lane.key, cost) };
        for (index, limit) in self.all.iter().enumerate() {
            if limit.lane == usize::from(lane.limit) && !self.is_shared {
                let share = share(index, limit.cost(cost), limit.units(ahead));
                self.with_meter(index, lane.tier, |meter| {
                    meter.decide(&share, &query, &mut decision, None)
                });
            }
        }
        if decision.wait > RECHECK && self.may_be_refunded(&self.all[decision.limit], lane.key, now)
        {
            decision.wait = RECHECK;
        }
        if let Some(pacer) = self.pacer.as_ref().filter(|_| lane.limit == 0) {
            pacer.wait(&share(0, cost, ahead.units), lane.resource, now, &mut decision);
        }
        // A call that can never pass gets its turn at once, and finds that out.
        if decision.unsatisfiable.is_some() { 0 } else { decision.wait }
    }
}
