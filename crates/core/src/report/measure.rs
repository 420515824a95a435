//! Events as `metrics` instruments. Labels are fixed words and names from the settings: never a key
//! or a host, so their number is bounded.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use metrics::{Counter, Histogram, Label, Unit};

use super::batched::BatchedCounter;
use crate::event::{GIVE_UPS, Gauge};
use crate::name::Names;
use crate::rejection::REASONS;
use crate::sync::Mutex;
use crate::time::{Nanos, SECOND};
use crate::{EventKind, LayerKind, Reason};

/// A metric's name and help text.
struct Metric(&'static str, &'static str);

const ADMITTED: Metric = Metric("weir_admitted_total", "Calls that fitted the limiter's limits");
const BANS: Metric = Metric("weir_bans_total", "Keys locked out for being rejected too often");
const REFUSED: Metric = Metric("weir_refused_total", "Calls that the layer rejected");
const WOULD_REFUSE: Metric =
    Metric("weir_would_refuse_total", "Calls that an observing layer would have rejected");
const WAIT: Metric = Metric("weir_wait_seconds", "Time in the queue, of the calls that waited");
const RATE_CHANGES: Metric =
    Metric("weir_rate_changes_total", "Changes of pace that servers' answers caused");
const PAUSE: Metric = Metric("weir_pause_seconds", "Pauses that servers asked for");
const TRANSITIONS: Metric = Metric("weir_circuit_transitions_total", "Circuits' changes of state");
const RETRIES: Metric = Metric("weir_retries_total", "Attempts scheduled after a first one");
const RETRY_DELAY: Metric = Metric("weir_retry_delay_seconds", "Sleeps before retries");
const GAVE_UP: Metric =
    Metric("weir_gave_up_total", "Calls that ended in a failure that was worth repeating");
const STORE_DOWN: Metric = Metric("weir_store_down", "Limiters that cannot reach their store");
const WAITERS: Metric = Metric("weir_waiters", "Calls in the queue");
const KEYS: Metric = Metric("weir_keys", "Keys in the limiter's tables");
const OPEN_CIRCUITS: Metric = Metric("weir_open_circuits", "Circuits that are open or half-open");
const CONCURRENCY_LIMIT: Metric =
    Metric("weir_concurrency_limit", "Calls that an adaptive limit lets be in flight");

/// Each is looked up once, at first use and so after the application has installed its recorder.
#[derive(Default)]
pub(super) struct Instruments {
    admitted: OnceLock<BatchedCounter>,
    bans: OnceLock<Counter>,
    refused: [OnceLock<Counter>; REASONS],
    would_refuse: [OnceLock<Counter>; REASONS],
    wait: OnceLock<Histogram>,
    lowered: OnceLock<Counter>,
    raised: OnceLock<Counter>,
    pause: OnceLock<Histogram>,
    transitions: [OnceLock<Counter>; 3],
    retries: OnceLock<Counter>,
    retry_delay: OnceLock<Histogram>,
    gave_up: [OnceLock<Counter>; GIVE_UPS],
    store_down: Share,
    waiters: Share,
    keys: Share,
    open_circuits: Share,
    limit: Share,
    next_sample: AtomicU64,
}

/// Who reports.
#[derive(Clone, Copy)]
pub(super) struct Source<'a>(pub(super) LayerKind, pub(super) Option<&'a Names>);

type Word = Option<(&'static str, &'static str)>;

impl Source<'_> {
    fn labels(self, word: Word) -> Vec<Label> {
        let (kind, Names { layer, rule, limit, tier }) =
            (self.0.as_str(), self.1.cloned().unwrap_or_default());
        let names = [
            ("name", layer.or(Some(kind.into()))),
            ("rule", rule),
            ("limit", limit),
            ("tier", tier),
        ];
        let names = names.into_iter().filter_map(|(key, name)| Some(Label::new(key, name?)));
        let word = word.map(|(key, word)| Label::new(key, word));
        [Label::new("layer", kind)].into_iter().chain(names).chain(word).collect()
    }

    fn counter(self, Metric(metric, help): Metric, word: Word) -> Counter {
        metrics::describe_counter!(metric, help);
        metrics::counter!(metric, self.labels(word))
    }
}

/// Makes a series exist at zero. The handle is not kept, as the recorder may not be installed yet.
pub(super) fn announce(source: Source<'_>, rejected_for: Option<Reason>, observe_only: bool) {
    let rejected = if observe_only { WOULD_REFUSE } else { REFUSED };
    let metric = if rejected_for.is_some() { rejected } else { ADMITTED };
    source.counter(metric, rejected_for.map(|why| ("reason", why.as_str()))).increment(0);
}

impl Instruments {
    #[inline]
    pub(super) fn admitted(&self, source: Source<'_>, now: Nanos) {
        self.admitted
            .get_or_init(|| BatchedCounter::new(source.counter(ADMITTED, None)))
            .increment(now);
    }

    pub(super) fn record(&self, source: Source<'_>, kind: EventKind<'_>) {
        let count = |slot: &OnceLock<Counter>, metric, word| {
            slot.get_or_init(|| source.counter(metric, word)).increment(1);
        };
        let time = |slot: &OnceLock<Histogram>, Metric(metric, help), span: Duration| {
            let register = || {
                metrics::describe_histogram!(metric, Unit::Seconds, help);
                metrics::histogram!(metric, source.labels(None))
            };
            slot.get_or_init(register).record(span);
        };
        match kind {
            EventKind::Refused(rejection) => {
                let why = rejection.reason();
                count(&self.refused[why as usize], REFUSED, Some(("reason", why.as_str())));
            }
            EventKind::WouldRefuse(rejection) => {
                let why = rejection.reason();
                let slot = &self.would_refuse[why as usize];
                count(slot, WOULD_REFUSE, Some(("reason", why.as_str())));
            }
            EventKind::Banned(_) => count(&self.bans, BANS, None),
            EventKind::Waited(wait) => time(&self.wait, WAIT, wait),
            EventKind::RateLowered { .. } => {
                count(&self.lowered, RATE_CHANGES, Some(("direction", "lowered")));
            }
            EventKind::RateRaised { .. } => {
                count(&self.raised, RATE_CHANGES, Some(("direction", "raised")));
            }
            EventKind::Paused(pause) => time(&self.pause, PAUSE, pause),
            EventKind::StateChanged { to, .. } => {
                count(&self.transitions[to as usize], TRANSITIONS, Some(("to", to.as_str())));
            }
            EventKind::Retried { delay, .. } => {
                count(&self.retries, RETRIES, None);
                time(&self.retry_delay, RETRY_DELAY, delay);
            }
            EventKind::GaveUp { why, .. } => {
                count(&self.gave_up[why as usize], GAVE_UP, Some(("why", why.as_str())));
            }
            EventKind::StoreLost(_) => self.store_down.set(source, STORE_DOWN, || 1),
            EventKind::StoreBack => self.store_down.set(source, STORE_DOWN, || 0),
        }
    }

    #[inline]
    pub(super) fn is_sample_due(&self, now: Nanos) -> bool {
        let is_due = now >= self.next_sample.load(Relaxed);
        if is_due {
            self.next_sample.store(now + SECOND, Relaxed);
        }
        is_due
    }

    pub(super) fn set(&self, source: Source<'_>, gauge: Gauge, value: impl FnOnce() -> usize) {
        match gauge {
            Gauge::Waiters => self.waiters.set(source, WAITERS, value),
            Gauge::Keys => self.keys.set(source, KEYS, value),
            Gauge::OpenCircuits => self.open_circuits.set(source, OPEN_CIRCUITS, value),
            Gauge::ConcurrencyLimit => self.limit.set(source, CONCURRENCY_LIMIT, value),
        }
    }
}

/// One layer's part in a gauge. Layers of one name add up, and a dropped one takes its part back.
#[derive(Default)]
struct Share {
    gauge: OnceLock<metrics::Gauge>,
    published: Mutex<f64>,
}

impl Share {
    fn set(&self, source: Source<'_>, metric: Metric, value: impl FnOnce() -> usize) {
        let gauge = self.gauge.get_or_init(|| {
            metrics::describe_gauge!(metric.0, metric.1);
            metrics::gauge!(metric.0, source.labels(None))
        });
        // Read under the lock, or of two racing threads the staler could have the last word.
        let mut published = self.published.lock();
        let value = value() as f64;
        let change = value - std::mem::replace(&mut *published, value);
        drop(published);
        gauge.increment(change);
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        if let Some(gauge) = self.gauge.get() {
            gauge.decrement(*self.published.lock());
        }
    }
}
