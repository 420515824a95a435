//! Events as `metrics` instruments. Labels are the layer, its name and fixed words: never a key
//! or a host, so their number is bounded.

use std::sync::OnceLock;

use metrics::{Counter, Histogram, Label, counter, gauge, histogram};

use super::Gauge;
use crate::{Event, EventKind, LayerKind, Reason};

const REASONS: usize = Reason::DeadlineExceeded as usize + 1;

/// Instruments that a flood can reach are looked up once, at first use and so after the
/// application has installed its recorder.
#[derive(Clone, Default)]
pub(super) struct Instruments {
    refused: [OnceLock<Counter>; REASONS],
    would_refuse: [OnceLock<Counter>; REASONS],
    waited: OnceLock<Histogram>,
    gauges: [OnceLock<metrics::Gauge>; 3],
}

fn labels(layer: LayerKind, name: &str, extra: Option<(&'static str, &'static str)>) -> Vec<Label> {
    let own = [Label::new("layer", layer.as_str()), Label::new("name", name.to_owned())];
    own.into_iter().chain(extra.map(|(key, value)| Label::new(key, value))).collect()
}

impl Instruments {
    pub(super) fn record(&self, event: &Event<'_>) {
        let plain = || labels(event.layer, event.name, None);
        let with = |key, value| labels(event.layer, event.name, Some((key, value)));
        let count_refusal = |counters: &[OnceLock<Counter>], metric: &'static str, why: Reason| {
            let register = || counter!(metric, with("reason", why.as_str()));
            counters[why as usize].get_or_init(register).increment(1);
        };
        match event.kind {
            EventKind::Refused(rejection) => {
                count_refusal(&self.refused, "weir_refused_total", rejection.reason());
            }
            EventKind::WouldRefuse(rejection) => {
                count_refusal(&self.would_refuse, "weir_would_refuse_total", rejection.reason());
            }
            EventKind::Waited(wait) => {
                self.waited.get_or_init(|| histogram!("weir_wait_seconds", plain())).record(wait);
            }
            EventKind::RateLowered { .. } => {
                counter!("weir_rate_changes_total", with("direction", "lowered")).increment(1);
            }
            EventKind::RateRaised { .. } => {
                counter!("weir_rate_changes_total", with("direction", "raised")).increment(1);
            }
            EventKind::Paused(wait) => histogram!("weir_pause_seconds", plain()).record(wait),
            EventKind::StateChanged { to, .. } => {
                counter!("weir_circuit_transitions_total", with("to", to.as_str())).increment(1);
            }
            EventKind::Retried { delay, .. } => {
                counter!("weir_retries_total", plain()).increment(1);
                histogram!("weir_retry_delay_seconds", plain()).record(delay);
            }
            EventKind::GaveUp { why, .. } => {
                counter!("weir_gave_up_total", with("why", why.as_str())).increment(1);
            }
            EventKind::StoreLost(_) => gauge!("weir_store_down", plain()).set(1.0),
            EventKind::StoreBack => gauge!("weir_store_down", plain()).set(0.0),
        }
    }

    pub(super) fn set(&self, layer: LayerKind, name: &str, which: Gauge, value: usize) {
        let metric = match which {
            Gauge::Waiters => "weir_waiters",
            Gauge::Keys => "weir_keys",
            Gauge::OpenCircuits => "weir_open_circuits",
        };
        let register = || gauge!(metric, labels(layer, name, None));
        self.gauges[which as usize].get_or_init(register).set(value as f64);
    }
}
