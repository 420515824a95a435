//! Events as `tracing` lines.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tracing::Level;

use crate::event::GIVE_UPS;
use crate::rejection::REASONS;
use crate::time::{Clock, Nanos, SECOND};
use crate::{Event, EventKind};

/// Enough for a few circuits to open, probe and close at once without a line going missing.
const CHANGES_AT_ONCE: u64 = 10;

/// Lets each kind of event through once a second. Each cause is a kind of its own, so that a flood
/// of one cannot hide another. A store's loss and return are a second apart already.
pub(super) struct Log {
    clock: Clock,
    refused: [Throttle; REASONS],
    banned: Throttle,
    waited: Throttle,
    lowered: Throttle,
    raised: Throttle,
    paused: Throttle,
    changed: Throttle<CHANGES_AT_ONCE>,
    retried: Throttle,
    gave_up: [Throttle; GIVE_UPS],
}

/// A bucket of `BURST` lines that gains one a second.
#[derive(Default)]
struct Throttle<const BURST: u64 = 1> {
    full_at: AtomicU64,
    skipped: AtomicU64,
}

impl<const BURST: u64> Throttle<BURST> {
    /// If a line is due, how many events went unlogged since the last one.
    fn pass(&self, now: Nanos) -> Option<u64> {
        let take = |full_at: Nanos| {
            Some(full_at.max(now) + SECOND).filter(|&later| later <= now + BURST * SECOND)
        };
        if self.full_at.fetch_update(Relaxed, Relaxed, take).is_ok() {
            return Some(self.skipped.swap(0, Relaxed));
        }
        self.skipped.fetch_add(1, Relaxed);
        None
    }
}

impl Log {
    #[inline]
    pub(super) fn write(&self, event: &Event<'_>) {
        // The gravest of our lines is a warning.
        if tracing::level_filters::LevelFilter::current() >= Level::WARN {
            self.write_line(event);
        }
    }

    fn write_line(&self, event: &Event<'_>) {
        // Text goes into fields as `&str` or through `Debug`, both of which subscribers escape.
        macro_rules! line {
            ($level:ident, within $throttle:expr, $($rest:tt)*) => {
                if tracing::event_enabled!(target: "tower_weir", Level::$level)
                    && let Some(skipped) = $throttle.pass(self.clock.now())
                {
                    let skipped = (skipped > 0).then_some(skipped);
                    line!($level, skipped, $($rest)*);
                }
            };
            ($level:ident, $($rest:tt)*) => {
                tracing::event!(
                    target: "tower_weir",
                    Level::$level,
                    layer = event.layer.as_str(),
                    name = event.name,
                    rule = event.rule,
                    limit = event.limit,
                    tier = event.tier,
                    host = event.host,
                    $($rest)*
                )
            };
        }
        match event.kind {
            EventKind::Refused(rejection) | EventKind::WouldRefuse(rejection) => {
                let enforced = matches!(event.kind, EventKind::Refused(_));
                line!(
                    INFO, within self.refused[rejection.reason() as usize],
                    reason = rejection.reason().as_str(),
                    retry_after = rejection.retry_after().map(tracing::field::debug),
                    "{}", if enforced { "refused" } else { "would refuse" }
                );
            }
            EventKind::Banned(duration) => line!(INFO, within self.banned, ?duration, "banned"),
            EventKind::Waited(wait) => line!(DEBUG, within self.waited, ?wait, "waited"),
            EventKind::RateLowered { per_second } => {
                line!(INFO, within self.lowered, per_second, "rate lowered");
            }
            EventKind::RateRaised { per_second } => {
                line!(DEBUG, within self.raised, per_second, "rate raised");
            }
            EventKind::Paused(wait) => line!(INFO, within self.paused, ?wait, "paused"),
            EventKind::StateChanged { from, to } => line!(
                WARN, within self.changed,
                from = from.as_str(), to = to.as_str(), "circuit changed state"
            ),
            EventKind::Retried { attempt, cause, delay } => line!(
                INFO, within self.retried,
                attempt, cause = cause.to_string(), ?delay, "retrying"
            ),
            EventKind::GaveUp { attempts, why } => line!(
                WARN, within self.gave_up[why as usize],
                attempts, why = why.as_str(), "gave up"
            ),
            EventKind::StoreLost(error) => line!(WARN, error = error.to_string(), "store lost"),
            EventKind::StoreBack => line!(INFO, "store back"),
        }
    }
}

impl Default for Log {
    fn default() -> Self {
        Self {
            clock: Clock::start(),
            refused: Default::default(),
            banned: Throttle::default(),
            waited: Throttle::default(),
            lowered: Throttle::default(),
            raised: Throttle::default(),
            paused: Throttle::default(),
            changed: Throttle::default(),
            retried: Throttle::default(),
            gave_up: Default::default(),
        }
    }
}
