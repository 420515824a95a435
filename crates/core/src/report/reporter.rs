//! A layer's name and listeners.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "tracing")]
use super::log;
#[cfg(feature = "metrics")]
use super::measure;
use crate::event::{Event, EventKind, Gauge, Listener};
use crate::name::{Names, SharedNames};
use crate::sharded_arc::ShardedArc;
use crate::time::Nanos;
use crate::{LayerKind, Reason, Rejection};

/// Builders fill this in. Listeners are users' code, so never report while holding a lock.
pub struct Reporter {
    layer: LayerKind,
    names: Option<ShardedArc<Names>>,
    listeners: Vec<Arc<dyn Listener>>,
    #[cfg(feature = "tracing")]
    log: Arc<log::Log>,
    #[cfg(feature = "metrics")]
    instruments: measure::Instruments,
}

impl Reporter {
    /// An unnamed reporter with no listeners.
    pub fn new(layer: LayerKind) -> Self {
        Self {
            layer,
            names: None,
            listeners: Vec::new(),
            #[cfg(feature = "tracing")]
            log: Arc::default(),
            #[cfg(feature = "metrics")]
            instruments: measure::Instruments::default(),
        }
    }

    /// Names the layer in events, rejections, logs and metrics.
    pub fn set_name(&mut self, name: impl Into<Arc<str>>) {
        self.names = Some(ShardedArc::new(Names { layer: Some(name.into()), ..self.names() }));
    }

    /// Names the rule that the layer serves, in the same places.
    pub fn set_rule(&mut self, rule: impl Into<Arc<str>>) {
        self.names = Some(ShardedArc::new(Names { rule: Some(rule.into()), ..self.names() }));
    }

    /// A reporter for one limit and tier of this layer. An empty name is left out.
    pub fn for_part(&self, limit: &str, tier: &str) -> Self {
        let named = |name: &str| (!name.is_empty()).then(|| name.into());
        let names = Names { limit: named(limit), tier: named(tier), ..self.names() };
        Self {
            names: (names != Names::default()).then(|| ShardedArc::new(names)),
            #[cfg(feature = "tracing")]
            log: self.log.clone(),
            ..self.clone()
        }
    }

    fn names(&self) -> Names {
        self.names.as_deref().cloned().unwrap_or_default()
    }

    /// Adds a listener after those already there.
    pub fn add_listener(&mut self, listener: impl Listener) {
        self.listeners.push(Arc::new(listener));
    }

    /// The layer's name.
    pub fn name(&self) -> &str {
        self.names.as_ref().and_then(|it| it.layer.as_deref()).unwrap_or(self.layer.as_str())
    }

    /// A rejection by this layer. It is not reported yet.
    #[inline]
    pub fn rejection(&self, reason: Reason, retry_after: Option<Nanos>) -> Rejection {
        Rejection::new(self.layer, reason, retry_after.map(Duration::from_nanos))
            .with_names(self.names.as_ref().map(|names| SharedNames(names.local())))
    }

    /// Reports `rejection`, and returns it unless the layer only observes.
    #[inline]
    pub fn reject(
        &self,
        rejection: Rejection,
        observe_only: bool,
        limit: Option<&str>,
        host: Option<&str>,
    ) -> Result<(), Rejection> {
        let kind = if observe_only { EventKind::WouldRefuse } else { EventKind::Refused };
        self.report_on(limit, host, kind(&rejection));
        if observe_only { Ok(()) } else { Err(rejection) }
    }

    /// Tells everyone who listens.
    #[inline]
    pub fn report(&self, host: Option<&str>, kind: EventKind<'_>) {
        self.report_on(None, host, kind);
    }

    #[inline]
    fn report_on(&self, limit: Option<&str>, host: Option<&str>, kind: EventKind<'_>) {
        let names = self.names.as_deref();
        let (tier, rule) =
            names.map_or((None, None), |it| (it.tier.as_deref(), it.rule.as_deref()));
        let event = Event { layer: self.layer, name: self.name(), limit, tier, rule, host, kind };
        #[cfg(feature = "tracing")]
        self.log.write(&event);
        #[cfg(feature = "metrics")]
        self.instruments.record(self.source(), kind);
        for listener in &self.listeners {
            listener.on_event(&event);
        }
    }

    /// Counts an admitted call. That is no event: only the metrics hear of it.
    #[inline]
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub fn admitted(&self, now: Nanos) {
        #[cfg(feature = "metrics")]
        self.instruments.admitted(self.source(), now);
    }

    /// Makes the series of calls rejected for a reason, or else of admitted calls, exist at zero.
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub fn announce(&self, rejected_for: Option<Reason>, observe_only: bool) {
        #[cfg(feature = "metrics")]
        measure::announce(self.source(), rejected_for, observe_only);
    }

    #[cfg(feature = "metrics")]
    #[inline]
    fn source(&self) -> measure::Source<'_> {
        measure::Source(self.layer, self.names.as_deref())
    }

    /// Publishes a level. `value` is called only with the `metrics` feature, and under a lock.
    #[inline]
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub fn gauge(&self, gauge: Gauge, value: impl FnOnce() -> usize) {
        #[cfg(feature = "metrics")]
        self.instruments.set(self.source(), gauge, value);
    }

    /// [`gauge`](Self::gauge) at most once a second, for a level that every call may change.
    #[inline]
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub fn sample(&self, gauge: Gauge, now: Nanos, value: impl FnOnce() -> usize) {
        #[cfg(feature = "metrics")]
        if self.instruments.is_sample_due(now) {
            self.gauge(gauge, value);
        }
    }
}

/// A cloned builder makes a separate layer, with its own log throttles and gauges.
impl Clone for Reporter {
    fn clone(&self) -> Self {
        Self {
            names: self.names.clone(),
            listeners: self.listeners.clone(),
            ..Self::new(self.layer)
        }
    }
}

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reporter").field("name", &self.name()).finish_non_exhaustive()
    }
}
