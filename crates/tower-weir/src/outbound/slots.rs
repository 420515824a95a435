//! Whether a layer limits its calls in flight. That changes the type of its response bodies.

use tower::Layer;
use tower_weir_concurrency_limit::{ConcurrencyLimit, ConcurrencyLimitLayer};
use tower_weir_http::Outbound;

/// Any number of calls may be in flight.
#[derive(Clone, Copy, Debug)]
pub struct Unbounded;

/// Each call holds a slot, in a [`SlotBody`](crate::SlotBody), until its response has ended.
#[derive(Clone, Copy, Debug)]
pub struct Bounded;

pub(crate) type SlotsLayer = ConcurrencyLimitLayer<Outbound>;

pub trait Slots {
    type Service<S: Clone>: Clone;

    /// `slots` is set just when `Self` is [`Bounded`].
    fn wrap<S: Clone>(slots: Option<&SlotsLayer>, inner: S) -> Self::Service<S>;
}

impl Slots for Unbounded {
    type Service<S: Clone> = S;

    fn wrap<S: Clone>(_: Option<&SlotsLayer>, inner: S) -> S {
        inner
    }
}

impl Slots for Bounded {
    type Service<S: Clone> = ConcurrencyLimit<S, Outbound>;

    fn wrap<S: Clone>(slots: Option<&SlotsLayer>, inner: S) -> Self::Service<S> {
        slots.expect("`max_in_flight` sets both").layer(inner)
    }
}
