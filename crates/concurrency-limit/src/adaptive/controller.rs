//! Finds how many calls a backend should have in flight.
//!
//! By Little's law a backend is just full at *capacity × baseline* calls, where capacity is its
//! throughput when busy and the baseline is its latency when nothing queues. Further calls only
//! wait. While it keeps up, the limit is *open*: it follows demand. Once a backlog has built up and
//! throughput has not risen with it, the limit alternates between *holding* a little above that
//! product, which measures capacity, and briefly *draining* below it, which measures the baseline.
//! It opens again when calls stop queueing for it.

use tower_weir_core::internal::Nanos;

use super::window::{Latency, Moments, Window};

/// The least that an open limit is. Chance alone queues this many calls at a healthy backend.
const OPEN_LIMIT: f64 = 32.0;

/// The least that any limit is, so that one slow call does not stop all others.
const MIN_LIMIT: f64 = 2.0;

/// A backlog of this many times the backend's usual calls in flight may be overload.
const BACKLOG: f64 = 4.0;

/// The samples in a rough measurement and in a good one, whose error is a tenth of their spread.
const ROUGH: f64 = 32.0;
const GOOD: f64 = 100.0;

/// Holding lets calls queue in the backend for these shares of the baseline's mean and spread. A
/// wait that is small beside the spread is hard to measure, and does not show in the tail.
const ALLOWANCE: Latency = Latency { mean: 0.08, spread: 0.35 };

/// Draining leaves this share of the backend busy, once in this many windows.
const DRAIN_TO: f64 = 0.8;
const HOLD_FOR: u32 = 8;

/// How a call ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum End {
    Answered,
    Failed,
    /// Its caller stopped waiting. The backend may still be working on it.
    #[default]
    Cancelled,
}

/// The calls that the layer has at one moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Demand {
    pub(super) in_flight: u32,
    pub(super) queued: u32,
    /// Under 1 while calls are being rejected, and over 2 when none has been for long.
    pub(super) slack: f64,
}

#[derive(Clone, Copy, Debug)]
enum Phase {
    /// `throughput` is the one at which the baseline was measured.
    Open {
        throughput: f64,
    },
    /// A drain that has no baseline to go by cuts the limit until throughput falls.
    Search {
        since: Nanos,
        cut: f64,
        latency_before: f64,
    },
    Drain,
    /// `boost` multiplies the allowance. It doubles for as long as no queue shows.
    Hold {
        windows_left: u32,
        boost: f64,
    },
}

#[derive(Debug)]
pub(super) struct Controller {
    limit: f64,
    phase: Phase,
    window: Window,
    /// Calls per nanosecond.
    capacity: f64,
    baseline: Latency,
    recent: Moments,
    last_end: Nanos,
    /// Rises while more than four calls in five time out.
    timeouts: u32,
}

impl Controller {
    pub(super) fn new() -> Self {
        Self {
            limit: OPEN_LIMIT,
            phase: Phase::Open { throughput: 0.0 },
            window: Window::new(0),
            capacity: 0.0,
            baseline: Latency::default(),
            recent: Moments::default(),
            last_end: 0,
            timeouts: 0,
        }
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit.round() as u32
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open { .. })
    }

    /// How long the calls in flight take.
    pub(super) fn span(&self) -> Nanos {
        self.recent.span() as Nanos
    }

    /// How many calls the backend serves at once.
    pub(super) fn workers(&self) -> f64 {
        self.capacity * self.baseline.mean
    }

    /// The longest queue that is of use: a chance burst, and a span's worth of calls.
    pub(super) fn max_queue(&self) -> f64 {
        self.burst() + self.capacity * self.recent.span()
    }

    /// How long a call may wait: twice as long as the longest queue takes to serve.
    pub(super) fn max_wait(&self) -> Nanos {
        (2.0 * self.max_queue() / self.capacity) as Nanos
    }

    /// Notes a call that found no free slot. If no call has ended for long, nothing says that the
    /// backend is full: these calls may simply be slower than the last.
    pub(super) fn blocked(&mut self, now: Nanos) {
        if self.is_open() && now.saturating_sub(self.last_end) as f64 >= BACKLOG * self.recent.mean
        {
            self.limit += 2.0;
        }
    }

    /// Notes a call that ran from `start` to `now`, and is still counted in `demand`.
    pub(super) fn ended(&mut self, start: Nanos, now: Nanos, end: End, demand: Demand) {
        let latency = now.saturating_sub(start) as f64;
        let is_slow = latency > self.recent.mean;
        self.last_end = now;
        if end == End::Answered {
            self.timeouts = self.timeouts.saturating_sub(4);
        } else if is_slow || end == End::Cancelled {
            self.timed_out(start, now, demand);
        }
        // A quick failure says nothing about how long the work takes.
        if end != End::Answered && !is_slow {
            return;
        }
        if end == End::Answered {
            self.recent.add(latency, GOOD);
        }
        self.window.add(now, latency, end != End::Answered, demand.in_flight);
        if demand.queued > 0 && self.is_open() && end == End::Answered {
            self.limit += 1.0;
        }

        let (span, good) = (self.recent.span(), GOOD.max(self.burst() * 2.0));
        let covers = |samples, spans| self.window.covers(samples, spans * span);
        match self.phase {
            Phase::Open { throughput } if covers(ROUGH, 0.5) => self.watch(throughput, now, demand),
            Phase::Search { .. } | Phase::Drain if demand.in_flight > self.limit() => {
                self.window = Window::new(now + self.span());
            }
            Phase::Search { cut, latency_before, .. } if covers(ROUGH, 1.0) => {
                self.searched(cut, latency_before, now);
            }
            Phase::Drain if covers(good, 1.0) || covers(ROUGH, 8.0) => self.drained(now),
            Phase::Hold { windows_left, boost } if covers(good, 1.5) => {
                self.held(windows_left, boost, demand.slack, now);
            }
            _ => {}
        }
    }

    /// Timeouts cap the latency that is seen, and hide work that the backend still has. So when
    /// nearly every call times out, the limit falls whatever was measured.
    fn timed_out(&mut self, start: Nanos, now: Nanos, demand: Demand) {
        let is_stale = matches!(self.phase, Phase::Search { since, .. } if start < since);
        self.timeouts += u32::from(!is_stale);
        if self.timeouts >= self.limit().clamp(4, 16) {
            if let Phase::Hold { .. } = self.phase {
                self.capacity /= 2.0;
            }
            self.search(self.limit.min(demand.in_flight.into()) / 2.0, 0.5, now);
            self.timeouts = 0;
        }
    }

    fn watch(&mut self, mut throughput: f64, now: Nanos, demand: Demand) {
        let (latency, completions) = (self.window.latency(), self.window.completions());
        let (in_flight, rise) = (self.window.in_flight(), latency.mean - self.baseline.mean);
        self.capacity = self.capacity.midpoint(completions);
        let backlog = BACKLOG * self.workers() + self.burst();
        if completions > (1.2 + 3.0 * self.window.error()) * throughput {
            // The backend had room to spare, so what was measured before was other traffic.
            (throughput, self.capacity, self.baseline) = (completions, completions, latency);
        } else if rise < latency.spread / 2.0 {
            self.baseline.follow(latency, if rise < -latency.spread / 2.0 { 0.5 } else { 0.125 });
            throughput += (completions - throughput) / 4.0;
        } else if rise > self.baseline.mean
            && f64::from(demand.in_flight + demand.queued) > backlog
            // Otherwise the window began before this traffic did.
            && in_flight > OPEN_LIMIT.max(f64::from(demand.in_flight) / 2.0)
        {
            // Calls may only have become slower. Then a mild first cut delays them, and rejects none.
            return self.search(in_flight, 0.6, now);
        }
        self.enter(
            Phase::Open { throughput },
            self.limit.min(OPEN_LIMIT.max(BACKLOG * in_flight)),
            now,
        );
    }

    fn search(&mut self, from: f64, cut: f64, now: Nanos) {
        let latency_before = self.recent.mean.max(self.window.latency().mean);
        let phase = Phase::Search { since: now, cut, latency_before };
        self.enter(phase, from * cut, now + self.span());
    }

    fn searched(&mut self, cut: f64, latency_before: f64, now: Nanos) {
        if self.window.throughput() > 2.0 * self.capacity && self.window.share_timed_out() < 0.2 {
            // The backend had hung before its capacity was ever seen.
            return self.enter(Phase::Open { throughput: 0.0 }, OPEN_LIMIT, now);
        }
        // Throughput stays if the backend still has a queue, and falls by the cut if it had none.
        let still_queues = self.window.throughput() > (cut + (1.0 - cut) / 3.0) * self.capacity;
        // Calls that have timed out take a share of it unseen. Then go on for as long as cuts help.
        let helps = self.window.share_timed_out() > 0.2
            && self.window.latency().mean < 0.9 * latency_before;
        self.measure_baseline(1.0);
        if (still_queues || helps) && self.limit > MIN_LIMIT {
            self.search(self.window.in_flight(), 0.5, now);
        } else {
            self.hold(2, 1.0, now + self.span());
        }
    }

    fn drained(&mut self, now: Nanos) {
        let still_queues = self.window.throughput() > 0.97 * self.capacity;
        // Replicas that share a backend take each other's queue for its baseline. That error is
        // small each time, so the baseline rises slowly unless the change is too large to be one.
        let rise = self.window.latency().mean - self.baseline.mean;
        self.measure_baseline(match rise / self.allowance() {
            ..0.0 => 0.5,
            ..1.0 => 0.25,
            _ => 1.0,
        });
        if still_queues && self.limit > MIN_LIMIT {
            self.search(self.window.in_flight(), 0.6, now);
        } else {
            self.hold(HOLD_FOR, 1.0, now + self.span());
        }
    }

    fn measure_baseline(&mut self, gain: f64) {
        self.baseline.follow(self.window.latency(), gain);
        let throughput = self.window.throughput().min(self.window.completions());
        self.capacity = self.capacity.max(self.capacity.midpoint(throughput));
    }

    fn hold(&mut self, windows_left: u32, boost: f64, from: Nanos) {
        let allowance = (boost * self.allowance()).min(self.baseline.mean.max(self.allowance()));
        let limit = self.capacity * (self.baseline.mean + allowance);
        self.enter(Phase::Hold { windows_left, boost }, limit, from);
    }

    fn held(&mut self, windows_left: u32, boost: f64, slack: f64, now: Nanos) {
        let throughput = self.window.throughput();
        if slack > 2.0 || (slack >= 1.0 && self.window.in_flight() < self.limit / 2.0) {
            return self.enter(Phase::Open { throughput }, self.limit.max(OPEN_LIMIT), now);
        }
        let queueing = (self.window.latency().mean - self.baseline.mean) / self.allowance();
        let (has_room, is_slow) = (queueing < 0.3, queueing > 3.0);
        let has_changed = is_slow || (has_room && throughput > self.capacity);
        self.capacity = if has_changed { throughput } else { self.capacity.midpoint(throughput) };
        // A queue is gone one window after the limit falls. If latency stays high, drain sooner.
        let windows_left =
            windows_left.saturating_sub(if queueing > 1.6 { HOLD_FOR / 2 } else { 1 });
        // A drain costs throughput, so there is none while no call is being rejected.
        let is_due = windows_left == 0 && slack < 1.0;
        if is_slow || (is_due && !has_room) {
            self.enter(Phase::Drain, DRAIN_TO * self.workers(), now + self.span());
        } else {
            self.hold(windows_left, if has_room { 2.0 * boost } else { 1.0 }, now);
        }
    }

    /// Sets the limit, and measures from `from` on.
    fn enter(&mut self, phase: Phase, limit: f64, from: Nanos) {
        (self.phase, self.limit, self.window) = (phase, limit.max(MIN_LIMIT), Window::new(from));
    }

    fn allowance(&self) -> f64 {
        ALLOWANCE.mean * self.baseline.mean + ALLOWANCE.spread * self.baseline.spread
    }

    /// How many calls chance alone may queue at 90% load.
    fn burst(&self) -> f64 {
        40.0 * self.baseline.burstiness()
    }
}
