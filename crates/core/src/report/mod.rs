//! Where a layer's events go: its listeners, `tracing` and `metrics`.

#[cfg(feature = "tracing")]
mod log;
#[cfg(feature = "metrics")]
mod measure;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use crate::striped::{Lease, Striped};
use crate::{Event, EventKind, LayerKind, Listener, Reason, Rejection};

#[cfg(any(feature = "metrics", feature = "tracing"))]
const REASONS: usize = Reason::DeadlineExceeded as usize + 1;
#[cfg(any(feature = "metrics", feature = "tracing"))]
const GIVE_UPS: usize = crate::GiveUp::Refused as usize + 1;

/// A level that a layer keeps up to date.
#[derive(Clone, Copy, Debug)]
pub enum Gauge {
    /// Calls in a limiter's line.
    Waiters,
    /// Keys in a limiter's tables.
    Keys,
    /// Circuits of a breaker that are not closed.
    OpenCircuits,
}

/// A layer's name. It is leased, so that threads refusing a flood share no reference count.
#[derive(Clone)]
pub struct Name(Lease<Arc<str>>);

impl Name {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Name {}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

/// A layer's name and audience. Builders fill it in; call it only outside locks.
pub struct Reporter {
    layer: LayerKind,
    name: Option<Striped<Arc<str>>>,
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
        self.name = Some(Striped::new(name.into()));
    }

    /// Adds a listener after those already there.
    pub fn add_listener(&mut self, listener: impl Listener) {
        self.listeners.push(Arc::new(listener));
    }

    /// The layer's name.
    pub fn name(&self) -> &str {
        self.name.as_deref().map_or(self.layer.as_str(), |name| name)
    }

    /// The name that the layer was given, for a [`Rejection`] to carry.
    #[inline]
    pub fn lease_name(&self) -> Option<Name> {
        self.name.as_ref().map(|name| Name(name.lease()))
    }

    /// A refusal by this layer. It is not reported yet.
    #[inline]
    pub fn rejection(&self, reason: Reason, retry_after: Option<Duration>) -> Rejection {
        Rejection::new(self.layer, reason, retry_after).with_name(self.lease_name())
    }

    /// Whether [`report`](Self::report) could reach anyone. If not, an event need not be built.
    #[inline]
    pub fn has_audience(&self) -> bool {
        #[cfg(feature = "tracing")]
        if log::is_on() {
            return true;
        }
        cfg!(feature = "metrics") || !self.listeners.is_empty()
    }

    /// Tells everyone who listens.
    #[inline]
    pub fn report(&self, host: Option<&str>, kind: EventKind<'_>) {
        self.report_on(None, host, kind);
    }

    /// [`report`](Self::report), naming the further limit concerned.
    #[inline]
    pub fn report_on(&self, limit: Option<&str>, host: Option<&str>, kind: EventKind<'_>) {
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
}

/// A cloned builder makes a separate layer, with its own allowance of lines and its own levels.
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
