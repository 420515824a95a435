//! A limiter's limits in this process. A call is charged to all of them or to none.

use arc_swap::ArcSwap;
use tower_weir_core::KeyId;
use tower_weir_core::internal::{AnyKey, LaneId, Load, Mutex, NEVER, Nanos, PerLane, Supply};

use crate::LimiterConfig;
use crate::holds::Holds;
use crate::meter::{Amendment, Factory, Meter};
use crate::pace::Pacer;
use crate::permit::Permit;
use crate::query::{Decision, Query, Share};

pub(crate) struct Limits {
    /// The layer's own limit, then the further ones by name.
    pub(crate) all: Box<[ActiveLimit]>,
    /// Tier names by index. The default tier is first, and has none.
    pub(crate) tiers: Box<[String]>,
    /// The layer's key, if it has one.
    pub(crate) key: Option<AnyKey>,
    /// Follows what servers say, on `outbound`. It counts as part of the layer's own limit.
    pub(crate) pacer: Option<Pacer>,
    pub(crate) holds: Option<Mutex<Holds>>,
    /// Whether a store decides. The meters here then only stand in during an outage.
    pub(crate) is_shared: bool,
    pub(crate) config: ArcSwap<LimiterConfig>,
}

/// One limit at work.
pub(crate) struct ActiveLimit {
    pub(crate) name: String,
    pub(crate) scope: Scope,
    pub(crate) every_call: bool,
    /// Its lane's place among a call's lanes. Limits that count by the same key share one.
    pub(crate) lane: usize,
    /// Whether any limit in that lane sets tiers apart.
    pub(crate) lane_has_tiers: bool,
    pub(crate) factory: Factory,
    pub(crate) default: Box<dyn Meter>,
    /// By tier. The default meter serves those that have none.
    pub(crate) by_tier: Box<[Option<Box<dyn Meter>>]>,
}

/// Where a limit takes its key from.
pub(crate) enum Scope {
    Global,
    Layer,
    /// From this source, which is at this place in [`Permit::own_keys`].
    Own(AnyKey, usize),
}

impl ActiveLimit {
    /// The meter that counts a tier's calls, and the tier that it belongs to.
    #[inline]
    pub(crate) fn meter(&self, tier: u8) -> (&dyn Meter, u8) {
        match self.by_tier.get(usize::from(tier)) {
            Some(Some(meter)) => (meter.as_ref(), tier),
            _ => (self.default.as_ref(), 0),
        }
    }

    pub(crate) fn meters(&self) -> impl Iterator<Item = (&dyn Meter, u8)> {
        let tiers = self.by_tier.iter().zip(0..);
        let tiers = tiers.filter_map(|(meter, tier)| Some((meter.as_deref()?, tier)));
        [self.meter(0)].into_iter().chain(tiers)
    }

    #[inline]
    pub(crate) fn key(&self, permit: &Permit) -> KeyId {
        match self.scope {
            Scope::Global => KeyId::GLOBAL,
            Scope::Layer => permit.key,
            Scope::Own(_, place) => permit.own_keys[place],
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
    /// Puts `query` to every limit, leaving alone the permits that ready services hold.
    #[inline]
    pub(crate) fn decide(&self, permit: &mut Permit, query: &Query<'_>) -> Decision {
        let holds = self.holds.as_ref().map(Mutex::lock);
        self.decide_with(
            permit,
            &Query { held: holds.as_ref().map_or(0, |it| it.count()), ..*query },
        )
    }

    /// [`decide`](Self::decide), for a caller who has locked the holds.
    #[inline]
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
        let (key, cost, meter) =
            (limit.key(permit), limit.cost(permit.cost), limit.meter(permit.tier).0);
        let share = Share { limit: index, key, cost, ahead: limit.ahead(query) };
        permit.stamps[index] = if index + 1 < self.all.len() {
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
        };
    }

    /// Asks the pacer alone.
    pub(crate) fn pace(&self, permit: &mut Permit, query: &Query<'_>, decision: &mut Decision) {
        if let Some(pacer) = &self.pacer {
            let ahead = self.all[0].ahead(query);
            let share = Share { limit: 0, key: permit.key, cost: permit.cost, ahead };
            permit.departure = pacer.decide(&share, query, decision);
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
                let (meter, key) = (limit.meter(permit.tier).0, limit.key(permit));
                permit.stamps[index] = meter.amend(how, key, now, amount, permit.stamps[index]);
            }
        }
    }

    /// The queue's lanes that a call needs room in.
    pub(crate) fn lanes(&self, permit: &Permit) -> PerLane<LaneId> {
        let mut lanes = PerLane::new();
        for limit in &self.all {
            if limit.lane == lanes.len() {
                let tier = if limit.lane_has_tiers { permit.tier } else { 0 };
                lanes.push(LaneId { limit: limit.lane as u8, tier, key: limit.key(permit) });
            }
        }
        lanes
    }

    /// The sources of [`Permit::own_keys`].
    #[inline]
    pub(crate) fn own_keys(&self) -> impl Iterator<Item = &AnyKey> {
        self.all[1..].iter().filter_map(|limit| match &limit.scope {
            Scope::Own(source, _) => Some(source),
            _ => None,
        })
    }

    pub(crate) fn tier_index(&self, name: &str) -> u8 {
        self.tiers.binary_search_by(|tier| tier.as_str().cmp(name)).map_or(0, |index| index as u8)
    }

    /// The keys held, over all limits and tiers.
    pub(crate) fn keys(&self) -> usize {
        self.all.iter().flat_map(ActiveLimit::meters).filter_map(|(meter, _)| meter.keys()).sum()
    }
}

impl Supply for Limits {
    fn wait(&self, lane: LaneId, ahead: Load, cost: u32, now: Nanos) -> Nanos {
        if self.config.load().observe_only {
            return 0;
        }
        // Only the store knows, and one call of a lane asks it at a time.
        if self.is_shared && ahead.calls > 0 {
            return NEVER;
        }
        let (query, mut decision) = (Query { now, ..Query::default() }, Decision::default());
        let share = |cost, ahead| Share { limit: 0, key: lane.key, cost, ahead };
        for limit in
            self.all.iter().filter(|it| it.lane == usize::from(lane.limit) && !self.is_shared)
        {
            let share = share(limit.cost(cost), limit.units(ahead));
            limit.meter(lane.tier).0.decide(&share, &query, &mut decision, None);
        }
        if let Some(pacer) = self.pacer.as_ref().filter(|_| lane.limit == 0) {
            pacer.decide(&share(cost, ahead.units), &query, &mut decision);
        }
        // A call that can never pass gets its turn at once, and finds that out.
        if decision.unsatisfiable.is_some() { 0 } else { decision.wait }
    }
}
