//! Ownership of a slot. However a call ends, dropping its permit gives the slot back.

use std::sync::Arc;

use tower_weir_core::internal::{LocalArc, Mode, Trip, opaque_debug};
use tower_weir_core::{Keyed, Outcome, OutcomeKind, Plain};

use crate::adaptive::End;
use crate::limiter::{Limiter, Taken};

/// What a call holds. Its owner must [`release`](Self::release) it, and has the limiter for that.
#[derive(Debug, Default)]
pub(crate) struct Held {
    taken: Option<Taken>,
    /// What to report if it is released now.
    end: End,
    /// Set from leaving the queue until the result.
    pub(crate) trip: Option<Box<Trip>>,
    /// Holds the slot in place of `taken`, once a handler may keep it.
    shared: Option<Slot>,
}

impl Held {
    #[inline]
    pub(crate) fn new(taken: Option<Taken>) -> Self {
        Self { taken, ..Self::default() }
    }

    /// An adaptive limit measures the time to the result, and its slots end there.
    #[inline]
    pub(crate) fn is_adaptive(&self) -> bool {
        self.taken.is_some_and(|taken| taken.started.is_some())
    }

    /// Notes the call's result, and keeps the slot.
    #[inline]
    pub(crate) fn finish(&mut self, outcome: Outcome) {
        let is_answered = matches!(outcome.kind, OutcomeKind::Success | OutcomeKind::CallerError);
        self.end = if is_answered { End::Answered } else { End::Failed };
        match self.trip.take() {
            Some(trip) if outcome.unsent => trip.forget(),
            Some(trip) => trip.finish(),
            None => {}
        }
    }

    #[inline]
    pub(crate) fn release(&mut self, limiter: &Limiter) {
        // The queue must know that a caller gave up before it chooses who gets the slot.
        (self.trip, self.shared) = (None, None);
        if let Some(taken) = self.taken.take() {
            limiter.release(taken, self.end);
        }
    }

    /// A second owner of the slot, which holds `outer` too.
    pub(crate) fn share(&mut self, limiter: LocalArc<Limiter>, outer: Option<Slot>) -> Slot {
        let held = Self { taken: self.taken.take(), shared: outer, ..Self::default() };
        self.shared.insert(Permit { limiter, held }.into_slot()).clone()
    }
}

/// What a call holds, with the means to give it back when dropped.
#[derive(Debug)]
pub struct Permit {
    pub(crate) limiter: LocalArc<Limiter>,
    pub(crate) held: Held,
}

impl Permit {
    pub(crate) fn new(limiter: LocalArc<Limiter>, taken: Option<Taken>) -> Self {
        Self { limiter, held: Held::new(taken) }
    }

    pub(crate) fn into_slot(mut self) -> Slot {
        self.held.trip.take().into_iter().for_each(|trip| trip.forget());
        self.held.end = End::Answered;
        Slot { _permit: Arc::new(self) }
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        self.held.release(&self.limiter);
    }
}

/// One of a limit's slots. It is free again when this and all its clones have been dropped.
///
/// A handle gives these out. A fixed `inbound` layer also puts one in the extensions of a request
/// that has an `Upgrade` header or the method `CONNECT`, so that a websocket can go on counting.
#[derive(Clone)]
#[must_use = "the slot is free again as soon as this is dropped"]
pub struct Slot {
    _permit: Arc<Permit>,
}

opaque_debug!(Slot);

/// How long a mode's calls hold their slots.
#[diagnostic::on_unimplemented(
    message = "a concurrency limit in mode `{Self}` cannot wrap a service from `{Req}` to `{Res}`",
    note = "`inbound`, `outbound` and `adaptive` take `http::Request` and `http::Response`; `builder` takes any types"
)]
pub trait HoldSlot<Req, Res>: Mode {
    /// The response that the caller gets.
    type Response;

    /// Whether a response can hold a permit.
    const HAS_BODY: bool = false;

    /// Lets the handler keep the slot, if the request may outlive its response. `share` gets the
    /// slot that an outer layer has lent, and gives one that holds both.
    #[inline]
    fn lend(_: &mut Req, _share: impl FnOnce(Option<Slot>) -> Slot) {}

    /// Has the response hold `permit`, if there is more of it to come.
    fn attach(response: Res, permit: Option<Permit>) -> Self::Response;
}

impl<Req, Res> HoldSlot<Req, Res> for Plain {
    type Response = Res;

    #[inline]
    fn attach(response: Res, _: Option<Permit>) -> Res {
        response
    }
}

impl<K, P, Req, Res> HoldSlot<Req, Res> for Keyed<K, P> {
    type Response = Res;

    #[inline]
    fn attach(response: Res, _: Option<Permit>) -> Res {
        response
    }
}
