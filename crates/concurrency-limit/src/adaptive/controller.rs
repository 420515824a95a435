//! Finds how many calls a backend should have in flight.
//!
//! By Little's law a backend is just full at *capacity × baseline* calls, where capacity is its
//! throughput when busy and the baseline is its latency when nothing queues. Further calls only
//! wait. While it keeps up, the limit is *open*: it follows demand. Once a backlog has built up, a
//! *search* cuts the limit until throughput falls, which shows the baseline. From then on the limit
//! alternates between *holding* a little above the product, which measures capacity, and briefly
//! *draining* below it, which measures the baseline. It opens again when no call is rejected.

use tower_weir_core::internal::Nanos;

use super::backend::{BACKLOG, Backend, Usual};
use super::window::{Moments, Window};

/// The least that an open limit is.
pub(super) const OPEN_LIMIT: f64 = 32.0;

/// The least that any limit is, so that one slow call does not stop all others.
const MIN_LIMIT: f64 = 2.0;

/// The samples in a rough measurement, and in a good one, whose error is a tenth of their spread.
const ROUGH: f64 = 32.0;
const GOOD: f64 = 100.0;

/// A search's first cut is mild, as calls may only have become slower. Later ones halve the limit.
const FIRST_CUT: f64 = 0.6;

/// Draining leaves this share of the backend busy, once in this many windows.
const DRAIN_TO: f64 = 0.8;
const HOLD_FOR: u32 = 8;

/// Holding aims at one allowance of queueing. Under the first of these the backend has room. Over the
/// second the baseline is probably too low. Over the third the backend has changed.
const HAS_ROOM: f64 = 0.3;
const SLOW: f64 = 1.8;
const VERY_SLOW: f64 = 3.0;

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
    Open(Usual),
    Search(Search),
    Hold(Hold),
    Drain,
}

#[derive(Clone, Copy, Debug)]
struct Search {
    /// When the limit was last cut, to what share of the calls in flight, and their latency then.
    since: Nanos,
    cut: f64,
    latency_before: f64,
}

#[derive(Clone, Copy, Debug)]
struct Hold {
    windows_left: u32,
    /// Multiplies the allowance. It doubles for as long as the backend has room.
    boost: f64,
}

impl Hold {
    const NEW: Self = Self { windows_left: HOLD_FOR, boost: 1.0 };
}

#[derive(Debug)]
pub(super) struct Controller {
    limit: f64,
    phase: Phase,
    window: Window,
    backend: Backend,
    /// The latencies of the last answers.
    recent: Moments,
    last_end: Nanos,
    /// Rises while more than four calls in five time out.
    timeouts: u32,
    /// How long calls have taken to time out, during a search.
    timeout: Nanos,
}

impl Controller {
    pub(super) fn new() -> Self {
        Self {
            limit: OPEN_LIMIT,
            phase: Phase::Open(Usual::default()),
            window: Window::new(0),
            backend: Backend::default(),
            recent: Moments::default(),
            last_end: 0,
            timeouts: 0,
            timeout: 0,
        }
    }

    pub(super) fn limit(&self) -> u32 {
        self.limit.round() as u32
    }

    pub(super) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open(_))
    }

    /// How long the calls in flight take.
    pub(super) fn span(&self) -> Nanos {
        self.recent.span() as Nanos
    }

    /// Until then a call that has not ended is no long poll, but one that is about to time out.
    pub(super) fn timeout(&self) -> Nanos {
        self.timeout
    }

    /// How many calls the backend serves at once.
    pub(super) fn workers(&self) -> f64 {
        self.backend.workers()
    }

    /// The longest queue that is of use: a chance burst, and a span's worth of calls.
    pub(super) fn max_queue(&self) -> f64 {
        self.backend.burst() + self.backend.capacity * self.recent.span()
    }

    /// How long a call may wait: twice as long as the longest queue takes to serve.
    pub(super) fn max_wait(&self) -> Nanos {
        (2.0 * self.max_queue() / self.backend.capacity) as Nanos
    }

    /// Notes a call that found no free slot. If no call has ended for long, nothing says that the
    /// backend is full: these calls may simply be slower than the last.
    pub(super) fn blocked(&mut self, now: Nanos) {
        let silence = now.saturating_sub(self.last_end) as f64;
        if self.is_open() && silence >= BACKLOG * self.recent.mean {
            // One slot for this call, and one for a call that came before the silence showed.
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
            self.recent.add(latency, GOOD);
            if self.is_open() && demand.queued > 0 {
                self.limit += 1.0;
            }
        } else if is_slow || end == End::Cancelled {
            self.timed_out(start, now, demand);
        }
        // A quick failure says nothing about how long the work takes.
        if end == End::Answered || is_slow {
            self.window.add(now, latency, end != End::Answered, demand.in_flight);
            self.review(now, demand);
        }
    }

    /// Timeouts cap the latency that is seen, and hide work that the backend still has. So when
    /// nearly every call times out, the limit falls to a quarter whatever was measured.
    fn timed_out(&mut self, start: Nanos, now: Nanos, demand: Demand) {
        let is_stale = matches!(self.phase, Phase::Search(search) if start < search.since);
        self.timeouts += u32::from(!is_stale);
        if self.timeouts >= self.limit().clamp(4, 16) {
            if let Phase::Hold(_) = self.phase {
                self.backend.capacity /= 2.0;
            }
            self.search(self.limit.min(demand.in_flight.into()) / 2.0, 0.5, now);
            (self.timeouts, self.timeout) = (0, self.timeout.max(now.saturating_sub(start)));
        }
    }

    /// Ends the window, if it has enough samples and is enough spans long.
    fn review(&mut self, now: Nanos, demand: Demand) {
        let covers = |samples, spans| self.window.covers(samples, spans * self.recent.span());
        let good = || GOOD.max(2.0 * self.backend.burst());
        match self.phase {
            Phase::Open(usual) if covers(ROUGH, 0.5) => self.watched(usual, demand, now),
            Phase::Search(_) | Phase::Drain if demand.in_flight > self.limit() => {
                self.window = Window::new(now + self.span());
            }
            Phase::Search(search) if covers(ROUGH, 1.0) => self.searched(search, now),
            Phase::Drain if covers(good(), 1.0) || covers(ROUGH, 8.0) => self.drained(now),
            Phase::Hold(hold) if covers(good(), 1.5) => self.held(hold, demand.slack, now),
            _ => {}
        }
    }

    fn watched(&mut self, mut usual: Usual, demand: Demand, now: Nanos) {
        let in_flight = self.window.in_flight();
        if usual.watch(&mut self.backend, &self.window, demand.in_flight + demand.queued)
            // Otherwise the window began before this traffic did.
            && in_flight > OPEN_LIMIT.max(f64::from(demand.in_flight) / 2.0)
        {
            return self.search(in_flight, FIRST_CUT, now);
        }
        self.enter(Phase::Open(usual), self.limit.min(OPEN_LIMIT.max(BACKLOG * in_flight)), now);
    }

    fn search(&mut self, from: f64, cut: f64, now: Nanos) {
        let latency_before = self.recent.mean.max(self.window.latency().mean);
        let search = Search { since: now, cut, latency_before };
        self.enter(Phase::Search(search), from * cut, now + self.span());
    }

    fn searched(&mut self, Search { cut, latency_before, .. }: Search, now: Nanos) {
        let times_out = self.window.share_timed_out() > 0.2;
        if self.backend.capacity == 0.0 && !times_out {
            // The backend hung before its capacity was ever seen, and is back.
            return self.enter(Phase::Open(Usual::default()), OPEN_LIMIT, now);
        }
        // Throughput stays if the backend still has a queue, and falls by the cut if it had none.
        let throughput = self.window.throughput();
        let still_queues = throughput > (cut + (1.0 - cut) / 3.0) * self.backend.capacity;
        // Calls that have timed out take a share of it unseen. Then go on for as long as cuts help.
        let helps = times_out && self.window.latency().mean < 0.9 * latency_before;
        if (still_queues || helps) && self.limit > MIN_LIMIT {
            self.backend.measure_capacity(&self.window);
            self.search(self.window.in_flight(), 0.5, now);
        } else if throughput < cut * self.backend.capacity || self.window.covers(2.0 * ROUGH, 0.0) {
            // To stop too soon would leave a long queue in the backend, so doubt takes more samples.
            self.backend.measure_roughly(&self.window);
            self.hold(Hold::NEW, now + self.span());
        }
    }

    fn drained(&mut self, now: Nanos) {
        let still_queues = self.window.throughput() > 0.97 * self.backend.capacity;
        // Noise, or the queue of another replica, adds under one allowance. More is a real change.
        let gain = if self.backend.queueing(&self.window) < 1.0 { 0.5 } else { 1.0 };
        self.backend.measure_baseline(&self.window, gain);
        if still_queues && self.limit > MIN_LIMIT {
            self.search(self.window.in_flight(), FIRST_CUT, now);
        } else {
            self.hold(Hold::NEW, now + self.span());
        }
    }

    fn hold(&mut self, hold: Hold, from: Nanos) {
        let (baseline, allowance) = (self.backend.baseline.mean, self.backend.allowance());
        let boosted = (hold.boost * allowance).min(baseline.max(allowance));
        self.enter(Phase::Hold(hold), self.backend.capacity * (baseline + boosted), from);
    }

    fn held(&mut self, Hold { windows_left, boost }: Hold, slack: f64, now: Nanos) {
        if slack > 2.0 || (slack >= 1.0 && self.window.in_flight() < self.limit / 2.0) {
            return self.enter(
                Phase::Open(Usual::of(&self.window)),
                self.limit.max(OPEN_LIMIT),
                now,
            );
        }
        let (queueing, throughput) =
            (self.backend.queueing(&self.window), self.window.throughput());
        let (has_room, capacity) = (queueing < HAS_ROOM, &mut self.backend.capacity);
        let has_changed = queueing > VERY_SLOW || (has_room && throughput > *capacity);
        *capacity = if has_changed { throughput } else { capacity.midpoint(throughput) };
        if boost == 1.0 && (SLOW..VERY_SLOW).contains(&queueing) {
            // A baseline that is too low would shrink the limit in every window until the next drain.
            self.backend.baseline.follow(self.window.latency(), 0.125);
        }
        let windows_left = windows_left.saturating_sub(1);
        // A drain costs throughput, so there is none while no call is being rejected.
        if queueing > VERY_SLOW || (windows_left == 0 && slack < 1.0 && !has_room) {
            self.enter(Phase::Drain, DRAIN_TO * self.workers(), now + self.span());
        } else {
            self.hold(Hold { windows_left, boost: if has_room { 2.0 * boost } else { 1.0 } }, now);
        }
    }

    /// Sets the limit, and measures from `from` on.
    fn enter(&mut self, phase: Phase, limit: f64, from: Nanos) {
        if !matches!(phase, Phase::Search(_)) {
            self.timeout = 0;
        }
        (self.phase, self.limit, self.window) = (phase, limit.max(MIN_LIMIT), Window::new(from));
    }
}
