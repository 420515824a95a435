//! What a limiter reads from requests and writes to responses, which depends on its mode.

use std::fmt;
use std::hash::Hash;

use tower_weir_core::answer::RefusesWithError;
use tower_weir_core::{Backpressure, GrpcKind, KeyId, Plain, Quota, Reason, Rejection};

use crate::claim::{Caller, Claim};
use crate::limiter::Limiter;

/// Says what a request costs. Closures implement it; so may your structs.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot price a request of type `{Req}`",
    note = "a `cost` hook takes a reference to the service's request and returns a `u32`"
)]
pub trait Cost<Req> {
    /// The units to charge.
    fn cost(&self, request: &Req) -> u32;
}

impl<F: Fn(&Req) -> u32, Req> Cost<Req> for F {
    fn cost(&self, request: &Req) -> u32 {
        self(request)
    }
}

/// Every request costs one.
#[derive(Clone, Copy, Debug, Default)]
pub struct UnitCost;

impl<Req> Cost<Req> for UnitCost {
    fn cost(&self, _: &Req) -> u32 {
        1
    }
}

/// Finds the key of a request of any type. Closures implement it; so may your structs.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot find the key of a request of type `{Req}`",
    note = "a `key` hook takes a reference to the service's request and returns something `Hash`"
)]
pub trait KeyOf<Req> {
    /// [`KeyId::of`] the key.
    fn key_of(&self, request: &Req) -> KeyId;
}

impl<F: Fn(&Req) -> K, K: Hash, Req> KeyOf<Req> for F {
    fn key_of(&self, request: &Req) -> KeyId {
        KeyId::of(&self(request))
    }
}

/// The mode of a limiter from `builder` that has a quota for each key.
#[derive(Clone, Copy)]
pub struct Keyed<K>(pub(crate) K);

impl<K> RefusesWithError for Keyed<K> {}

impl<K> fmt::Debug for Keyed<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Keyed(..)")
    }
}

/// A mode, as a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Plain,
    Keyed,
    Backpressure,
    #[cfg(feature = "http")]
    Inbound,
    #[cfg(feature = "http")]
    Outbound,
}

impl Entry {
    pub(crate) fn waits_by_default(self) -> bool {
        #[cfg(feature = "http")]
        return self != Self::Inbound;
        #[cfg(not(feature = "http"))]
        true
    }
}

/// Any mode of a limiter.
pub trait Mode {
    const ENTRY: Entry;
}

impl Mode for Plain {
    const ENTRY: Entry = Entry::Plain;
}

impl<K> Mode for Keyed<K> {
    const ENTRY: Entry = Entry::Keyed;
}

impl Mode for Backpressure {
    const ENTRY: Entry = Entry::Backpressure;
}

/// A mode in which a call waits in its future: all but backpressure.
pub trait Queues: Mode {}

impl Queues for Plain {}
impl<K> Queues for Keyed<K> {}

/// A mode that can serve these requests and responses.
#[diagnostic::on_unimplemented(
    message = "a limiter in mode `{Self}` cannot wrap a service from `{Req}` to `{Res}`",
    note = "`inbound` and `outbound` need `http::Request` and `http::Response`; `builder` takes any"
)]
pub trait Serves<Req, Res> {
    /// Whether answers may state the caller's quota.
    const STATES_QUOTA: bool = false;

    /// Whose request it is, or `None` if it is exempt.
    fn identify(&self, limiter: &Limiter, request: &Req) -> Result<Option<Caller>, Reason>;

    /// Adds the keys of the further limits.
    fn aim(limiter: &Limiter, _: &Req, claim: &mut Claim) -> Result<(), Reason> {
        limiter.aim(claim);
        Ok(())
    }

    /// The upstream's name, for events.
    fn host(_: &Req) -> Option<&str> {
        None
    }

    /// The kind of gRPC answer that a refusal must be, if any.
    fn grpc_kind(_: &Req) -> Option<GrpcKind> {
        None
    }

    fn admitted(_: &Limiter, _: &mut Req, _: Option<&Quota>) {}

    fn answered(_: &Limiter, _: &mut Res, _: &mut Claim) {}

    fn refused(_: &Limiter, _: &mut Res, _: impl Fn() -> Rejection, _: &mut Claim) {}
}

impl<Req, Res> Serves<Req, Res> for Plain {
    #[inline]
    fn identify(&self, _: &Limiter, _: &Req) -> Result<Option<Caller>, Reason> {
        Ok(Some(Caller::ANYONE))
    }
}

impl<K: KeyOf<Req>, Req, Res> Serves<Req, Res> for Keyed<K> {
    #[inline]
    fn identify(&self, _: &Limiter, request: &Req) -> Result<Option<Caller>, Reason> {
        Ok(Some(Caller { key: self.0.key_of(request), tier: 0 }))
    }
}
