//! Decides whose turn it is. It is told the time, and knows nothing of threads or timers.

use std::collections::BTreeSet;
use std::task::{Poll, Waker};

use smallvec::SmallVec;

use super::call::{Call, Denial, LaneId, Load, Supply};
use super::lanes::{Lanes, Status};
use crate::time::{NEVER, Nanos, TICK};

/// How long a call that was woken has to be polled before it is parked. Parking a call that is
/// merely slow costs it no more than a turn.
const POLL_WITHIN: Nanos = 2 * TICK;

/// How long a call may hold up others while it waits for its service or for a store.
const BUSY_FOR: Nanos = 100 * TICK;

/// Futures are often parked together, and finding them one turn at a time would take too long. So
/// for each one found, this many of the next calls are *probed*: woken to see if they are polled.
const PROBES: usize = 8;

/// What one poll is taken to cost. A call that answers a probe slowly is not probed again for this
/// long for each call in the queue, and then for twice that: probes must not swamp a slow runtime.
const POLL_TIME: Nanos = TICK / 20;

/// Two busy limits can send a call back and forth for ever. After this many moves it keeps its
/// place in one while it waits for the other, for as long again as it has waited already.
const FREE_MOVES: u8 = 2;

#[derive(Default)]
pub(super) struct Scheduler {
    pub(super) lanes: Lanes,
    /// When to examine a waiter again.
    alarms: Timers,
    /// When to park a waiter that has not been polled.
    timeouts: Timers,
    /// A waiter that had lost its turn and is being polled now. It goes before those that have only
    /// been offered one, or on a slow runtime each would lose its turn to the next for ever.
    resumed: Option<usize>,
    /// To be woken once the queue's lock is free.
    pub(super) woken: SmallVec<[Waker; 4]>,
}

impl Scheduler {
    pub(super) fn join(
        &mut self,
        call: Call,
        lanes: &[LaneId],
        bottleneck: usize,
        max_waiters: usize,
    ) -> Result<usize, Denial> {
        if self.lanes.len >= max_waiters {
            let displaced = self.lanes.pick_displaced(&call, lanes).ok_or(Denial::Full)?;
            self.deny(displaced, Denial::Full);
        }
        Ok(self.lanes.insert(call, lanes, bottleneck))
    }

    pub(super) fn leave(&mut self, waiter: usize) {
        self.lanes[waiter].waker = None;
        // Nobody hears the reason.
        self.deny(waiter, Denial::Full);
        self.lanes.remove(waiter);
    }

    /// Notes that the waiter is being polled. [`run`](Self::run) and [`turn`](Self::turn) follow.
    pub(super) fn resume(&mut self, index: usize, now: Nanos) {
        let slow = self.slow();
        let waiter = &mut self.lanes[index];
        waiter.waker = None;
        if now >= waiter.probed_at + slow {
            waiter.probe_gap = 0;
        }
        match waiter.status {
            Status::Stalled | Status::Parked => {
                self.resumed = Some(index);
                self.set_status(index, Status::Queued, NEVER);
            }
            Status::Queued => self.timeouts.set(index, NEVER),
            Status::Offered | Status::Denied(_) => {}
        }
    }

    pub(super) fn turn(&mut self, waiter: usize, waker: &Waker) -> Poll<Result<(), Denial>> {
        match self.lanes[waiter].status {
            Status::Offered => return Poll::Ready(Ok(())),
            Status::Denied(denial) => return Poll::Ready(Err(denial)),
            _ => self.lanes[waiter].waker = Some(waker.clone()),
        }
        Poll::Pending
    }

    /// Queues the waiter again, as the lane at `place` has no room `until` then.
    pub(super) fn requeue(&mut self, waiter: usize, place: usize, until: Nanos) {
        self.lanes[waiter].not_before = (place, until);
        self.set_status(waiter, Status::Queued, NEVER);
    }

    /// Passes on the turn of a waiter whose service is not ready.
    pub(super) fn stall(&mut self, waiter: usize, now: Nanos) {
        self.set_status(waiter, Status::Stalled, now + BUSY_FOR);
    }

    /// Lets a waiter keep its turn while it asks a store.
    pub(super) fn extend_turn(&mut self, waiter: usize, now: Nanos) {
        if self.lanes[waiter].status == Status::Offered {
            self.timeouts.set(waiter, now + BUSY_FOR);
        }
    }

    /// When there will next be something to do.
    pub(super) fn next_due(&self) -> Nanos {
        self.alarms.first().min(self.timeouts.first())
    }

    /// Examines every waiter whose alarm is due, or for whom something has changed.
    pub(super) fn run(&mut self, supply: &dyn Supply, now: Nanos) {
        while let Some(waiter) = self.alarms.pop_due(now) {
            self.lanes.changed.insert(self.lanes[waiter].rank);
        }
        while let Some(rank) = self.lanes.changed.pop_first() {
            self.examine(rank.waiter, supply, now);
        }
        self.resumed = None;
    }

    /// Parks the waiters that were woken and not polled in time, and probes those behind them.
    pub(super) fn park_overdue(&mut self, now: Nanos) {
        let mut silent = Vec::new();
        while let Some(waiter) = self.timeouts.pop_due(now) {
            silent.extend((self.lanes[waiter].status != Status::Stalled).then_some(waiter));
            self.lanes.set_status(waiter, Status::Parked);
        }
        let slow = self.slow();
        for next in self.lanes.next_after(&silent, PROBES) {
            let waiter = &mut self.lanes[next];
            if waiter.status == Status::Queued && now >= waiter.probed_at + waiter.probe_gap {
                (waiter.probed_at, waiter.probe_gap) = (now, slow.max(2 * waiter.probe_gap));
                self.expect_poll(next, now);
            }
        }
    }

    /// A call that answers a probe later than this was parked, and not just kept waiting.
    fn slow(&self) -> Nanos {
        BUSY_FOR.max(POLL_TIME * self.lanes.len as u64)
    }

    fn examine(&mut self, index: usize, supply: &dyn Supply, now: Nanos) {
        let waiter = &self.lanes[index];
        let (call, deferred_until) = (waiter.call, waiter.deferred_until);
        let is_queued = waiter.status == Status::Queued;
        if is_queued && now >= deferred_until {
            return self.lanes.defer(index, NEVER);
        }
        if is_queued && self.lanes.leads_its_flow(index) {
            return match self.lanes.bottleneck(index).callers.defers(&call, now) {
                Some(until) if deferred_until == NEVER => self.lanes.defer(index, until),
                _ => self.compete(index, supply, now),
            };
        }
        if now >= call.expiry() {
            // A parked call may still find room when it is polled, so it is only woken.
            if waiter.status == Status::Parked {
                return self.woken.extend(self.lanes[index].waker.take());
            }
            let denial = if now >= call.deadline { Denial::Deadline } else { Denial::MaxWait };
            return self.deny(index, denial(None));
        }
        self.lanes.block(index, 0);
        self.alarms.set(index, call.expiry().min(if is_queued { deferred_until } else { NEVER }));
    }

    /// Offers the first call of a flow its turn, denies it, or has it wait in a lane.
    fn compete(&mut self, index: usize, supply: &dyn Supply, now: Nanos) {
        let (waiter, wakes) = (&self.lanes[index], self.lanes.wakes(index));
        let (call, (told_place, told_until)) = (waiter.call, waiter.not_before);
        // The lane with the longest wait or, of equals, one in which an earlier call waits.
        let (mut wait, mut behind, mut place, mut is_certain) = (0, false, 0, true);
        for (at, lane) in self.lanes.lanes_of(index).enumerate() {
            let is_told = at == told_place && wakes == waiter.wakes_seen;
            let told = if is_told { told_until.saturating_sub(now) } else { 0 };
            let offered = if self.resumed == Some(index) { Load::default() } else { lane.offered };
            let here = supply.wait(lane.id, offered, call.cost, now).max(told);
            let is_behind = lane.blocked.first().is_some_and(|first| *first < waiter.rank);
            if (here, is_behind) > (wait, behind) {
                (wait, behind, place) = (here, is_behind, at);
                // Calls that have been offered a turn may yet leave it unused.
                is_certain = offered.calls == 0 && wait != NEVER && supply.is_predictable();
            }
        }

        let known = (is_certain && wait > 0).then_some(wait);
        let leaves = now.saturating_add(known.unwrap_or(0));
        let margin = self.lanes.bottleneck(index).callers.margin(&call);
        if call.deadline != NEVER && leaves.saturating_add(margin) >= call.deadline {
            return self.deny(index, Denial::Deadline(known));
        }
        if wait == 0 && !behind {
            self.lanes.set_status(index, Status::Offered);
            (self.lanes[index].wakes_seen, self.lanes[index].not_before) = (wakes, (0, 0));
            self.alarms.set(index, NEVER);
            return self.expect_poll(index, now);
        }
        if call.expiry() != NEVER && leaves >= call.expiry() {
            return self.deny(index, Denial::MaxWait(known));
        }

        let (waiter, waited) = (&mut self.lanes[index], now.saturating_sub(call.arrived));
        waiter.moves = waiter.moves.saturating_add((waiter.blocked_in & 1 << place == 0).into());
        let kept = if waiter.moves > FREE_MOVES && wait <= waited { waiter.blocked_in } else { 0 };
        // A call behind another is examined when that one leaves the lane.
        let pause = match (behind, kept & !(1 << place)) {
            (false, _) => wait,
            (true, 0) => NEVER,
            (true, _) => waited.max(TICK),
        };
        let alarm = now.saturating_add(pause).min(call.expiry()).min(waiter.deferred_until);
        self.lanes.block(index, kept | 1 << place);
        self.alarms.set(index, alarm);
    }

    fn expect_poll(&mut self, waiter: usize, now: Nanos) {
        self.timeouts.set(waiter, self.timeouts.get(waiter).min(now + POLL_WITHIN));
        self.woken.extend(self.lanes[waiter].waker.take());
    }

    fn deny(&mut self, waiter: usize, denial: Denial) {
        self.set_status(waiter, Status::Denied(denial), NEVER);
        self.alarms.set(waiter, NEVER);
        self.woken.extend(self.lanes[waiter].waker.take());
    }

    /// A denial is final, even if it reaches a waiter that is about to act on its turn.
    fn set_status(&mut self, waiter: usize, status: Status, timeout: Nanos) {
        if !matches!(self.lanes[waiter].status, Status::Denied(_)) {
            self.lanes.set_status(waiter, status);
            self.timeouts.set(waiter, timeout);
        }
    }
}

/// At most one moment for each waiter.
#[derive(Default)]
struct Timers {
    by_time: BTreeSet<(Nanos, usize)>,
    by_waiter: Vec<Nanos>,
}

impl Timers {
    fn get(&self, waiter: usize) -> Nanos {
        self.by_waiter.get(waiter).copied().unwrap_or(NEVER)
    }

    fn set(&mut self, waiter: usize, at: Nanos) {
        if self.get(waiter) != at {
            self.by_time.remove(&(self.get(waiter), waiter));
            self.by_time.extend((at != NEVER).then_some((at, waiter)));
            self.by_waiter.resize(self.by_waiter.len().max(waiter + 1), NEVER);
            self.by_waiter[waiter] = at;
        }
    }

    fn first(&self) -> Nanos {
        self.by_time.first().map_or(NEVER, |&(at, _)| at)
    }

    fn pop_due(&mut self, now: Nanos) -> Option<usize> {
        let &(_, waiter) = self.by_time.first().filter(|&&(at, _)| at <= now)?;
        self.set(waiter, NEVER);
        Some(waiter)
    }
}
