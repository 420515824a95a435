//! Detects a queue in tokio's scheduler, and keeps it short.
//!
//! A handler that holds its thread is the only call in flight there, however many requests wait:
//! their tasks have not been run yet, so no layer has seen them. A timer's task waits in the same
//! queue, and how late it is tells how long that queue is. Under overload, calls are rejected from
//! when it is too late until it has run, which empties the queue.

use std::time::Duration;

use tokio::time::Instant;

const PERIOD: Duration = Duration::from_millis(10);

/// The lag that is tolerated. It rises above the least if rejecting would otherwise take more than
/// one part in `WORK_PER_REJECTING` of the thread's time.
const LEAST: Duration = Duration::from_millis(25);
const MOST: Duration = Duration::from_millis(250);
const WORK_PER_REJECTING: u32 = 9;

/// Overload begins when the timer has been late for [`MOST`] without a break, and this many calls
/// have gone ahead of it at once. One slow handler, or a stall of the process, is neither.
const BACKLOG: u32 = 32;

/// Overload ends after a stretch this long in which under a fifth of the calls were rejected.
const STRETCH: Duration = Duration::from_secs(1);

pub(super) struct Lag {
    /// When the timer's task should next run.
    pub(super) due: Instant,
    tolerated: Duration,
    late_since: Option<Instant>,
    /// Since the task last ran: the calls, and the time that rejecting them took.
    calls: u32,
    rejecting: Duration,
    /// When the last call came, if it was rejected.
    rejected_at: Option<Instant>,
    overload: Option<Stretch>,
}

struct Stretch {
    end: Instant,
    calls: u32,
    rejected: u32,
}

impl Stretch {
    fn starting(now: Instant) -> Self {
        Self { end: now + STRETCH, calls: 0, rejected: 0 }
    }
}

impl Lag {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            due: now,
            tolerated: LEAST,
            late_since: None,
            calls: 0,
            rejecting: Duration::ZERO,
            rejected_at: None,
            overload: None,
        }
    }

    /// The task has run. Returns whether calls should be checked until it runs again.
    pub(super) fn tick(&mut self, now: Instant) -> bool {
        let is_late = now > self.due + LEAST;
        let work = (self.rejecting * WORK_PER_REJECTING).saturating_sub(PERIOD).clamp(LEAST, MOST);
        let overload = match self.overload.take() {
            Some(it) if now >= it.end => {
                (it.rejected > it.calls / 5).then(|| Stretch::starting(now))
            }
            going_on => going_on,
        };
        *self = Self {
            tolerated: (self.tolerated * 3 + work) / 4,
            late_since: self.late_since.or(Some(now)).filter(|_| is_late),
            overload,
            ..Self::new(now + PERIOD)
        };
        is_late || self.overload.is_some()
    }

    /// Whether to serve a call that may meet `tolerance` times the usual lag.
    pub(super) fn admits(&mut self, tolerance: f64, now: Instant) -> bool {
        let lag = now.saturating_duration_since(self.due);
        self.calls += 1;
        let stands = self.late_since.is_some_and(|since| now >= since + MOST);
        if stands && lag > LEAST && self.calls >= BACKLOG {
            self.overload.get_or_insert_with(|| Stretch::starting(now));
        }
        let Some(stretch) = &mut self.overload else { return true };
        let admits = lag <= self.tolerated.mul_f64(tolerance);
        stretch.calls += 1;
        stretch.rejected += u32::from(!admits);
        // A longer gap went to other work.
        let gap = self.rejected_at.map(|at| now - at).filter(|&gap| gap < PERIOD / 10);
        self.rejecting += gap.unwrap_or_default();
        self.rejected_at = (!admits).then_some(now);
        admits
    }
}
