//! What is known of the backend, and how to tell from afar that it has fallen behind.

use super::window::{Latency, Window};

/// The calls that chance alone may queue at 90% load, if latencies are exponential.
const BURST: f64 = 40.0;

/// A backlog of this many times the backend's usual calls in flight may be overload.
pub(super) const BACKLOG: f64 = 4.0;

/// Calls may queue in the backend for these shares of the baseline's mean and spread. A wait that is
/// small beside the spread is hard to measure, and does not show in the tail.
const ALLOWANCE: Latency = Latency { mean: 0.08, spread: 0.35 };

#[derive(Debug, Default)]
pub(super) struct Backend {
    /// Calls per nanosecond, when it is busy.
    pub(super) capacity: f64,
    /// Its latency when nothing queues.
    pub(super) baseline: Latency,
}

impl Backend {
    /// How many calls it serves at once.
    pub(super) fn workers(&self) -> f64 {
        self.capacity * self.baseline.mean
    }

    /// How long calls may queue in it.
    pub(super) fn allowance(&self) -> f64 {
        ALLOWANCE.mean * self.baseline.mean + ALLOWANCE.spread * self.baseline.spread
    }

    /// How long the calls of `window` queued in it, in allowances.
    pub(super) fn queueing(&self, window: &Window) -> f64 {
        (window.latency().mean - self.baseline.mean) / self.allowance()
    }

    /// How many calls chance alone may queue.
    pub(super) fn burst(&self) -> f64 {
        BURST * self.baseline.burstiness()
    }

    /// Learns from a window in which it probably had a queue. If it had none, capacity falls little.
    pub(super) fn measure_capacity(&mut self, window: &Window) {
        self.baseline = window.latency();
        self.capacity = self.capacity.midpoint(window.throughput().max(0.85 * self.capacity));
    }

    /// Learns from the few calls of the first window with no queue. A baseline that is too high
    /// costs some latency, and one too low costs throughput, so the last one keeps a say.
    pub(super) fn measure_roughly(&mut self, window: &Window) {
        let latency = window.latency().mean;
        self.baseline.mean = self.baseline.mean.clamp(latency, 2.0 * latency);
        self.measure_baseline(window, 0.85);
    }

    /// Learns from a window in which it should have had no queue.
    pub(super) fn measure_baseline(&mut self, window: &Window, gain: f64) {
        self.baseline.follow(window.latency(), gain);
        let throughput = window.throughput().min(window.completions());
        self.capacity = self.capacity.max(self.capacity.midpoint(throughput));
    }
}

/// The traffic at which the baseline was last measured, while nothing limits it.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Usual {
    throughput: f64,
    in_flight: f64,
}

impl Usual {
    pub(super) fn of(window: &Window) -> Self {
        Self { throughput: window.completions(), in_flight: window.in_flight() }
    }

    /// Learns from a window, after which `calls` are in flight or queued. Returns whether they are a
    /// backlog: more calls have brought more latency, and no more throughput.
    pub(super) fn watch(&mut self, backend: &mut Backend, window: &Window, calls: u32) -> bool {
        let (now, latency) = (Self::of(window), window.latency());
        let rise = latency.mean - backend.baseline.mean;
        backend.capacity = backend.capacity.midpoint(now.throughput);
        if now.throughput > (1.2 + 3.0 * window.error()) * self.throughput {
            // The backend had room to spare, so what was measured before was other traffic.
            (*self, *backend) = (now, Backend { capacity: now.throughput, baseline: latency });
            return false;
        }
        // A queue adds to the mean and not to the spread. A change in the mix of calls adds to both.
        if rise < latency.spread / 2.0 {
            backend.baseline.follow(latency, 0.125);
            self.throughput += (now.throughput - self.throughput) / 4.0;
            self.in_flight += (now.in_flight - self.in_flight) / 8.0;
            return false;
        }
        rise > backend.baseline.mean
            && now.in_flight / now.throughput > 1.7 * self.in_flight / self.throughput
            && f64::from(calls) > BACKLOG * backend.workers() + backend.burst()
    }
}
