//! What the controller measures.

use tower_weir_core::internal::Nanos;

/// The mean and the standard deviation of some latencies, in nanoseconds.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Latency {
    pub(super) mean: f64,
    pub(super) spread: f64,
}

impl Latency {
    /// Moves towards `other` by the fraction `gain`.
    pub(super) fn follow(&mut self, other: Self, gain: f64) {
        self.mean += gain * (other.mean - self.mean);
        self.spread += gain * (other.spread - self.spread);
    }

    /// How many times longer queues get, and how many more samples a mean needs, than if latencies
    /// were exponential: the factor in Kingman's formula. At least 1.
    pub(super) fn burstiness(self) -> f64 {
        (1.0 + (self.spread / self.mean.max(1.0)).powi(2)).max(2.0) / 2.0
    }
}

/// Running moments of latency.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Moments {
    pub(super) count: f64,
    pub(super) mean: f64,
    mean_square: f64,
}

impl Moments {
    /// Adds a sample. Beyond about `memory` samples, older ones fade.
    pub(super) fn add(&mut self, latency: f64, memory: f64) {
        self.count = (self.count + 1.0).min(memory);
        let gain = self.count.recip();
        self.mean += gain * (latency - self.mean);
        self.mean_square += gain * (latency * latency - self.mean_square);
    }

    /// The mean latency of the calls that are in flight at any one moment, among which slow calls
    /// weigh more. A change of limit takes this long to show.
    pub(super) fn span(self) -> f64 {
        self.mean_square / self.mean.max(1.0)
    }
}

/// The calls that end in one stretch of time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Window {
    start: Nanos,
    end: Nanos,
    /// Calls in flight, integrated over time.
    occupancy: f64,
    latencies: Moments,
    timeouts: u32,
}

impl Window {
    /// An empty window, which ignores whatever ends before `start`.
    pub(super) fn new(start: Nanos) -> Self {
        Self { start, end: start, occupancy: 0.0, latencies: Moments::default(), timeouts: 0 }
    }

    /// Adds a call that ended `now`, as one of `in_flight`.
    pub(super) fn add(&mut self, now: Nanos, latency: f64, timed_out: bool, in_flight: u32) {
        if now > self.start {
            self.occupancy += now.saturating_sub(self.end) as f64 * f64::from(in_flight);
            self.end = self.end.max(now);
            self.latencies.add(latency, f64::INFINITY);
            self.timeouts += u32::from(timed_out);
        }
    }

    /// Whether it has that many samples, and is that long.
    pub(super) fn covers(&self, samples: f64, length: f64) -> bool {
        self.latencies.count >= samples && self.length() >= length
    }

    fn length(&self) -> f64 {
        (self.end - self.start) as f64
    }

    pub(super) fn latency(&self) -> Latency {
        let Moments { mean, mean_square, .. } = self.latencies;
        Latency { mean: mean.max(1.0), spread: (mean_square - mean * mean).max(0.0).sqrt() }
    }

    /// The relative error of a rate that is counted from this many calls.
    pub(super) fn error(&self) -> f64 {
        self.latencies.count.sqrt().recip()
    }

    pub(super) fn share_timed_out(&self) -> f64 {
        f64::from(self.timeouts) / self.latencies.count
    }

    /// The mean number of calls in flight.
    pub(super) fn in_flight(&self) -> f64 {
        self.occupancy / self.length()
    }

    /// Calls per nanosecond, as counted. It is right even while a backlog grows.
    pub(super) fn completions(&self) -> f64 {
        self.latencies.count / self.length()
    }

    /// Calls per nanosecond, by Little's law. It is right even if calls end in batches.
    pub(super) fn throughput(&self) -> f64 {
        self.in_flight() / self.latency().mean
    }
}
