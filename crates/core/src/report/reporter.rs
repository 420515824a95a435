//! A layer's name and listeners.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "tracing")]
use super::log;
#[cfg(feature = "metrics")]
use super::measure;
use crate::event::{Event, EventKind, Gauge, Listener};
use crate::name::Name;
use crate::sharded_arc::ShardedArc;
use crate::time::Nanos;
use crate::{LayerKind, Reason, Rejection};

/// Builders fill this in. Listeners are users' code, so never report while holding a lock.
pub struct Reporter {
    layer: LayerKind,
    name: Option<ShardedArc<Arc<str>>>,
    listeners: Vec<Arc<dyn Listener>>,
    #[cfg(feature = "tracing")]
    log: log::Log,
    #[cfg(feature = "metrics")]
    instruments: measure::Instruments,
}

impl Reporter {
    /// An unnamed reporter with no listeners.
    pub fn new(layer: LayerKind) -> Self {
        Self {
            layer,
            name: None,
            listeners: Vec::new(),
            #[cfg(feature = "tracing")]
            log: log::Log::default(),
            #[cfg(feature = "metrics")]
            instruments: measure::Instruments::default(),
        }
    }

    /// Names the layer in events, rejections, logs and metrics.
    pub fn set_name(&mut self, name: impl Into<Arc<str>>) {
        self.name = Some(ShardedArc::new(name.into()));
    }

    /// Adds a listener after those already there.
    pub fn add_listener(&mut self, listener: impl Listener) {
        self.listeners.push(Arc::new(listener));
    }

    /// The layer's name.
    pub fn name(&self) -> &str {
        self.name.as_deref().map_or(self.layer.as_str(), |name| name)
    }

    /// A rejection by this layer. It is not reported yet.
    #[inline]
    pub fn rejection(&self, reason: Reason, retry_after: Option<Nanos>) -> Rejection {
        Rejection::new(self.layer, reason, retry_after.map(Duration::from_nanos))
            .with_name(self.name.as_ref().map(|name| Name(name.local())))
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
        let event = Event { layer: self.layer, name: self.name(), limit, host, kind };
        #[cfg(feature = "tracing")]
        self.log.write(&event);
        #[cfg(feature = "metrics")]
        self.instruments.record(&event);
        for listener in &self.listeners {
            listener.on_event(&event);
        }
    }

    /// Publishes a level. `value` is called only with the `metrics` feature, and under a lock.
    #[inline]
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    pub fn gauge(&self, gauge: Gauge, value: impl FnOnce() -> usize) {
        #[cfg(feature = "metrics")]
        self.instruments.set(self.layer, self.name(), gauge, value);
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
        Self { name: self.name.clone(), listeners: self.listeners.clone(), ..Self::new(self.layer) }
    }
}

impl fmt::Debug for Reporter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reporter").field("name", &self.name()).finish_non_exhaustive()
    }
}
