//! Events as `tracing` lines.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tracing::Level;

use crate::time::{Clock, SECOND};
use crate::{Event, EventKind};

/// Lets each kind of event that traffic can repeat through once a second.
pub(super) struct Log {
    clock: Clock,
    refused: Throttle,
    waited: Throttle,
    lowered: Throttle,
    raised: Throttle,
    paused: Throttle,
    retried: Throttle,
    gave_up: Throttle,
}

#[derive(Default)]
struct Throttle {
    quiet_until: AtomicU64,
    skipped: AtomicU64,
}

impl Throttle {
    /// If a line is due, how many events went unlogged since the last one.
    fn pass(&self, clock: &Clock) -> Option<u64> {
        let now = clock.now();
        let due = |quiet_until| (now >= quiet_until).then_some(now + SECOND);
        if self.quiet_until.fetch_update(Relaxed, Relaxed, due).is_ok() {
            return Some(self.skipped.swap(0, Relaxed));
        }
        self.skipped.fetch_add(1, Relaxed);
        None
    }
}

/// Whether a subscriber wants even the gravest of our lines.
#[inline]
pub(super) fn is_on() -> bool {
    tracing::level_filters::LevelFilter::current() >= Level::WARN
}

impl Log {
    #[inline]
    pub(super) fn write(&self, event: &Event<'_>) {
        if is_on() {
            self.write_line(event);
        }
    }

    fn write_line(&self, event: &Event<'_>) {
        // Text goes into fields as `&str` or through `Debug`, both of which subscribers escape.
        macro_rules! line {
            ($level:ident, once a second by $throttle:ident, $($rest:tt)*) => {
                if tracing::enabled!(target: "tower_weir", Level::$level)
                    && let Some(skipped) = self.$throttle.pass(&self.clock)
                {
                    line!($level, skipped, $($rest)*);
                }
            };
            ($level:ident, $($rest:tt)*) => {
                tracing::event!(
                    target: "tower_weir",
                    Level::$level,
                    layer = event.layer.as_str(),
                    name = event.name,
                    host = event.host,
                    $($rest)*
                )
            };
        }
        match event.kind {
            EventKind::Refused(rejection) | EventKind::WouldRefuse(rejection) => {
                let enforced = matches!(event.kind, EventKind::Refused(_));
                line!(
                    INFO, once a second by refused,
                    reason = rejection.reason().as_str(),
                    retry_after = rejection.retry_after().map(tracing::field::debug),
                    "{}", if enforced { "refused" } else { "would refuse" }
                );
            }
            EventKind::Waited(wait) => line!(DEBUG, once a second by waited, ?wait, "waited"),
            EventKind::RateLowered { per_second } => {
                line!(INFO, once a second by lowered, per_second, "rate lowered");
            }
            EventKind::RateRaised { per_second } => {
                line!(DEBUG, once a second by raised, per_second, "rate raised");
            }
            EventKind::Paused(wait) => line!(INFO, once a second by paused, ?wait, "paused"),
            EventKind::StateChanged { from, to } => {
                line!(WARN, from = from.as_str(), to = to.as_str(), "circuit changed state");
            }
            EventKind::Retried { attempt, cause, delay } => line!(
                INFO, once a second by retried,
                attempt, cause = cause.to_string(), ?delay, "retrying"
            ),
            EventKind::GaveUp { attempts, why } => {
                line!(WARN, once a second by gave_up, attempts, why = why.as_str(), "gave up");
            }
            EventKind::StoreLost(error) => line!(WARN, error = error.to_string(), "store lost"),
            EventKind::StoreBack => line!(INFO, "store back"),
        }
    }
}

impl Default for Log {
    fn default() -> Self {
        Self {
            clock: Clock::start(),
            refused: Throttle::default(),
            waited: Throttle::default(),
            lowered: Throttle::default(),
            raised: Throttle::default(),
            paused: Throttle::default(),
            retried: Throttle::default(),
            gave_up: Throttle::default(),
        }
    }
}

/// A cloned builder makes a separate layer, which has its own allowance of lines.
impl Clone for Log {
    fn clone(&self) -> Self {
        Self::default()
    }
}
