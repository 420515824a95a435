//! Who waits where. This keeps the books; the scheduler decides.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::ops::{Index, IndexMut};
use std::task::Waker;

use slab::Slab;

use super::call::{Backlog, Call, Denial, LaneId, Load, PerLane};
use super::callers::Callers;
use crate::Priority;
use crate::time::{NEVER, Nanos};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Status {
    Queued,
    /// It has the turn. Its cost is set aside in each of its lanes.
    Offered,
    /// It had the turn, but its service was not ready. It holds up its own flow and no other.
    Stalled,
    /// It holds up nobody, and is queued again when it is next polled.
    Parked,
    /// It has left its flow, and is yet to hear why.
    Denied(Denial),
}

/// The lowest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    priority: Reverse<Priority>,
    rank: u8,
    /// The number of its arrival or, while it is deferred, that number's complement.
    order: u64,
    pub(super) waiter: usize,
}

pub(super) struct Waiter {
    pub(super) call: Call,
    pub(super) status: Status,
    pub(super) rank: Rank,
    flow: usize,
    /// The lane that was expected to hold it up longest, by its place among the flow's lanes.
    bottleneck: usize,
    /// The lanes that it waits in, one bit for each.
    pub(super) blocked_in: u16,
    /// How often it has been sent to another lane.
    pub(super) moves: u8,
    /// A lane and a time that the policy gave. They hold until one of its lanes is woken.
    pub(super) not_before: (usize, Nanos),
    pub(super) wakes_seen: u64,
    pub(super) deferred_until: Nanos,
    pub(super) probed_at: Nanos,
    pub(super) probe_gap: Nanos,
    pub(super) waker: Option<Waker>,
}

#[derive(Debug)]
pub(super) struct Lane {
    pub(super) id: LaneId,
    /// The first calls of the flows that this lane holds up.
    pub(super) blocked: BTreeSet<Rank>,
    pub(super) offered: Load,
    pub(super) callers: Callers,
    /// The calls whose bottleneck it is.
    load: ByPriority,
    wakes: u64,
    flows: usize,
}

type FlowId = (usize, PerLane<usize>);

struct Flow {
    id: FlowId,
    /// Its calls that are queued or stalled.
    queued: BTreeSet<Rank>,
    load: ByPriority,
    /// All its calls, whatever their status.
    members: usize,
}

#[derive(Debug, Default)]
struct ByPriority([Load; 3]);

impl ByPriority {
    /// The load of the priorities from `lowest` up.
    fn from(&self, lowest: usize) -> Load {
        self.0[lowest..].iter().copied().fold(Load::default(), Load::plus)
    }
}

#[derive(Default)]
pub(super) struct Lanes {
    waiters: Slab<Waiter>,
    flows: Slab<Flow>,
    lanes: Slab<Lane>,
    flow_ids: HashMap<FlowId, usize>,
    lane_ids: HashMap<LaneId, usize>,
    /// The waiters for whom something has changed, in the order in which to examine them.
    pub(super) changed: BTreeSet<Rank>,
    arrivals: u64,
    /// The waiters that have not been denied.
    pub(super) len: usize,
}

impl Lanes {
    /// Adds a call, as queued.
    pub(super) fn insert(&mut self, call: Call, lanes: &[LaneId], bottleneck: usize) -> usize {
        let id = (call.service, lanes.iter().map(|&id| self.intern(id)).collect());
        let flow = *self.flow_ids.entry(id).or_insert_with_key(|id| {
            id.1.iter().for_each(|&lane| self.lanes[lane].flows += 1);
            let (queued, load) = Default::default();
            self.flows.insert(Flow { id: id.clone(), queued, load, members: 0 })
        });
        self.flows[flow].members += 1;
        self.len += 1;
        self.arrivals += 1;
        let waiter = self.waiters.vacant_key();
        self.waiters.insert(Waiter {
            call,
            status: Status::Parked,
            rank: Rank {
                priority: Reverse(call.priority),
                rank: call.rank,
                order: self.arrivals,
                waiter,
            },
            flow,
            bottleneck,
            blocked_in: 0,
            moves: 0,
            not_before: (0, 0),
            wakes_seen: 0,
            deferred_until: NEVER,
            probed_at: 0,
            probe_gap: 0,
            waker: None,
        });
        self.set_status(waiter, Status::Queued);
        waiter
    }

    fn intern(&mut self, id: LaneId) -> usize {
        *self.lane_ids.entry(id).or_insert_with(|| {
            let (blocked, offered, callers, load) = Default::default();
            self.lanes.insert(Lane { id, blocked, offered, callers, load, wakes: 0, flows: 0 })
        })
    }

    /// Forgets a waiter that has been denied.
    pub(super) fn remove(&mut self, waiter: usize) {
        self.waiters.remove(waiter);
    }

    /// The only way to change a status, as each one is counted in different places.
    pub(super) fn set_status(&mut self, waiter: usize, status: Status) {
        self.block(waiter, 0);
        self.count(waiter, false);
        self[waiter].status = status;
        self.count(waiter, true);
        if let Status::Denied(_) = status {
            self.leave_flow(self[waiter].flow);
        }
    }

    fn count(&mut self, waiter: usize, add: bool) {
        let Waiter { call, status, rank, flow, bottleneck, .. } = self.waiters[waiter];
        let flow = &mut self.flows[flow];
        let adjust = |load: &mut Load| {
            *load = (if add { Load::plus } else { Load::minus })(*load, Load::of(call.cost));
        };
        self.changed.remove(&rank);
        match status {
            Status::Queued | Status::Stalled => {
                adjust(&mut flow.load.0[call.priority as usize]);
                adjust(&mut self.lanes[flow.id.1[bottleneck]].load.0[call.priority as usize]);
                if add {
                    flow.queued.insert(rank);
                    self.changed.insert(rank);
                } else {
                    flow.queued.remove(&rank);
                    self.changed.extend(flow.queued.first());
                }
            }
            Status::Offered => {
                for &lane in &flow.id.1 {
                    adjust(&mut self.lanes[lane].offered);
                    self.changed.extend(self.lanes[lane].blocked.first());
                }
            }
            Status::Parked | Status::Denied(_) => {}
        }
    }

    fn leave_flow(&mut self, flow: usize) {
        self.len -= 1;
        self.flows[flow].members -= 1;
        if self.flows[flow].members == 0 {
            let id = self.flows.remove(flow).id;
            self.flow_ids.remove(&id);
            for lane in id.1 {
                self.lanes[lane].flows -= 1;
                if self.lanes[lane].flows == 0 {
                    self.lane_ids.remove(&self.lanes.remove(lane).id);
                }
            }
        }
    }

    /// Makes `waiter` wait in the lanes whose bits are set, and in no other.
    pub(super) fn block(&mut self, waiter: usize, lanes: u16) {
        let Waiter { rank, flow, blocked_in, .. } = self.waiters[waiter];
        self.waiters[waiter].blocked_in = lanes;
        for (place, &lane) in self.flows[flow].id.1.iter().enumerate() {
            let blocked = &mut self.lanes[lane].blocked;
            if lanes & 1 << place != 0 {
                blocked.insert(rank);
            } else if blocked_in & 1 << place != 0 {
                blocked.remove(&rank);
                self.changed.extend(blocked.first());
            }
        }
    }

    /// Ranks a queued waiter behind every newer one `until` then, or with [`NEVER`] by arrival again.
    pub(super) fn defer(&mut self, waiter: usize, until: Nanos) {
        self.set_status(waiter, Status::Parked);
        self[waiter].rank.order = !self[waiter].rank.order;
        self[waiter].deferred_until = until;
        self.set_status(waiter, Status::Queued);
    }

    /// Has the first call of one lane, or of every lane, examined afresh.
    pub(super) fn wake(&mut self, only: Option<LaneId>) {
        let mut wake = |&lane: &usize| {
            self.lanes[lane].wakes += 1;
            self.changed.extend(self.lanes[lane].blocked.first());
        };
        match only {
            Some(id) => self.lane_ids.get(&id).into_iter().for_each(&mut wake),
            None => self.lane_ids.values().for_each(&mut wake),
        }
    }

    pub(super) fn lanes_of(&self, waiter: usize) -> impl Iterator<Item = &Lane> {
        self.flows[self[waiter].flow].id.1.iter().map(|&lane| &self.lanes[lane])
    }

    pub(super) fn bottleneck(&self, waiter: usize) -> &Lane {
        &self.lanes[self.flows[self[waiter].flow].id.1[self[waiter].bottleneck]]
    }

    pub(super) fn callers(&mut self, id: LaneId) -> Option<&mut Callers> {
        self.lane_ids.get(&id).map(|&lane| &mut self.lanes[lane].callers)
    }

    /// How often the waiter's lanes have been woken.
    pub(super) fn wakes(&self, waiter: usize) -> u64 {
        self.lanes_of(waiter).map(|lane| lane.wakes).sum()
    }

    pub(super) fn leads_its_flow(&self, waiter: usize) -> bool {
        self.flows[self[waiter].flow].queued.first() == Some(&self[waiter].rank)
    }

    /// For each of `waiters`, the next `each` calls in its flow and in each of its lanes.
    pub(super) fn next_after(&self, waiters: &[usize], each: usize) -> Vec<usize> {
        let (mut flows, mut lanes) = (HashMap::new(), HashMap::new());
        for flow in waiters.iter().map(|&waiter| self[waiter].flow) {
            *flows.entry(flow).or_insert(0) += each;
            self.flows[flow].id.1.iter().for_each(|&lane| *lanes.entry(lane).or_insert(0) += each);
        }
        let in_flows = flows.into_iter().map(|(flow, count)| (&self.flows[flow].queued, count));
        let in_lanes = lanes.into_iter().map(|(lane, count)| (&self.lanes[lane].blocked, count));
        let next = in_flows.chain(in_lanes).flat_map(|(ranks, count)| ranks.iter().take(count));
        BTreeSet::from_iter(next).into_iter().map(|rank| rank.waiter).collect()
    }

    fn flow_of(&self, call: &Call, lanes: &[LaneId]) -> Option<&Flow> {
        let lanes = lanes.iter().map(|id| self.lane_ids.get(id).copied()).collect::<Option<_>>()?;
        self.flow_ids.get(&(call.service, lanes)).map(|&flow| &self.flows[flow])
    }

    /// Calls that another limit holds back are left out, so an estimate from this is never too long.
    pub(super) fn backlog(&self, call: &Call, lanes: &[LaneId], now: Nanos) -> Backlog {
        let (mut backlog, flow) = (Backlog::default(), self.flow_of(call, lanes));
        backlog.ahead.resize(lanes.len(), Load::default());
        for (place, id) in lanes.iter().enumerate() {
            let Some(lane) = self.lane_ids.get(id).map(|&lane| &self.lanes[lane]) else { continue };
            backlog.ahead[place] = lane.offered;
            backlog.margin = backlog.margin.max(lane.callers.margin(call));
            if lane.blocked.first().is_some_and(|first| first.priority.0 >= call.priority) {
                backlog.blocked.get_or_insert(place);
                let lowest =
                    call.priority as usize + usize::from(lane.callers.serves_newest_first(now));
                let own = flow.map_or_else(Load::default, |flow| flow.load.from(lowest));
                let waiting = std::cmp::max_by_key(lane.load.from(lowest), own, |load| load.units);
                backlog.ahead[place] = lane.offered.plus(waiting);
            }
        }
        backlog
    }

    /// A waiter who should give its room in a full queue to `call`: the last of a flow that has more
    /// room than the call's own, or as much and a lower priority.
    pub(super) fn pick_displaced(&mut self, call: &Call, lanes: &[LaneId]) -> Option<usize> {
        const SAMPLES: u64 = 16;

        // The larger a flow, the likelier that a waiter picked at random belongs to it.
        self.arrivals += SAMPLES;
        let room = self.waiters.capacity() as u64;
        let pick = |n: u64| (n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32).checked_rem(room);
        let picked = (self.arrivals - SAMPLES..self.arrivals)
            .filter_map(|n| self.waiters.get(pick(n)? as usize))
            .filter(|waiter| matches!(waiter.status, Status::Queued | Status::Parked))
            .map(|waiter| (&self.flows[waiter.flow], Some(&waiter.rank)));
        let own = self.flow_of(call, lanes);
        let own_size = own.map_or(0, |flow| flow.members);
        let candidates = picked.chain(own.map(|flow| (flow, None)));
        candidates
            .filter_map(|(flow, picked)| Some((flow.members, flow.queued.last().or(picked)?)))
            .filter(|&(size, last)| {
                size > own_size + 1 || (size >= own_size && last.priority.0 < call.priority)
            })
            .max()
            .map(|(_, last)| last.waiter)
    }

    /// Whether it is empty, and has room for more than `waiters`.
    pub(super) fn has_spare_room_for(&self, waiters: usize) -> bool {
        self.waiters.is_empty() && self.waiters.capacity() > waiters
    }
}

impl Index<usize> for Lanes {
    type Output = Waiter;

    fn index(&self, waiter: usize) -> &Waiter {
        &self.waiters[waiter]
    }
}

impl IndexMut<usize> for Lanes {
    fn index_mut(&mut self, waiter: usize) -> &mut Waiter {
        &mut self.waiters[waiter]
    }
}
