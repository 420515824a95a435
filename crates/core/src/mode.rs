//! Modes: how a layer reads requests and responses. Every layer uses the same ones.
//!
//! The defaults in these traits know no protocol. `Inbound` and `Outbound`, in the http crate,
//! replace them.

use std::any::Any;
use std::hash::Hash;
use std::sync::Arc;

use crate::advertised::Advertisement;
use crate::config_error::ensure;
use crate::key_name::{AnyKey, HashedKeys};
use crate::quota::{Quota, QuotaHeaders};
use crate::rejection::GrpcKind;
use crate::{
    ConfigError, KeyConfig, KeyId, Outcome, Priority, Rate, Reason, Rejection, Settlement,
    opaque_debug,
};

/// The mode of a layer from `builder`: it wraps any service and knows nothing of its protocol.
#[derive(Clone, Copy, Debug, Default)]
pub struct Plain;

/// The mode of a layer after `.backpressure()`: it reports not-ready instead of queueing or
/// rejecting, so that `LoadShed` and `Balance` steer around it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backpressure;

/// The mode of a layer from `builder` that has a `key` hook `K`, a `priority` hook `P`, or both.
#[derive(Clone, Copy)]
pub struct Keyed<K, P = ()> {
    key: Option<K>,
    priority: P,
}

opaque_debug!(Keyed<K, P>);

/// Finds the key of a request of any type. Closures implement it; so may your structs.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot find the key of a request of type `{Req}`",
    note = "a `key` hook takes a reference to the service's request and returns something `Hash`"
)]
pub trait KeyOf<Req> {
    /// [`KeyId::of`] the key.
    fn key_of(&self, request: &Req) -> KeyId;
}

/// Finds the priority of a request of any type. Closures implement it; so may your structs.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot find the priority of a request of type `{Req}`",
    note = "a `priority` hook takes a reference to the service's request and returns a `Priority`"
)]
pub trait PriorityOf<Req> {
    /// The priority, or `None` to keep the one that an outer layer found.
    fn priority_of(&self, request: &Req) -> Option<Priority>;
}

impl<F: Fn(&Req) -> K, K: Hash, Req> KeyOf<Req> for F {
    fn key_of(&self, request: &Req) -> KeyId {
        KeyId::of(&self(request))
    }
}

impl<Req> KeyOf<Req> for () {
    fn key_of(&self, _: &Req) -> KeyId {
        KeyId::GLOBAL
    }
}

impl<F: Fn(&Req) -> Priority, Req> PriorityOf<Req> for F {
    fn priority_of(&self, request: &Req) -> Option<Priority> {
        Some(self(request))
    }
}

impl<Req> PriorityOf<Req> for () {
    fn priority_of(&self, _: &Req) -> Option<Priority> {
        None
    }
}

/// Which side of a protocol a layer is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Plain,
    Backpressure,
    Inbound,
    Outbound,
}

/// The settings that only a mode can act on.
#[derive(Clone, Copy, Debug, Default)]
pub struct ModeSettings<'a> {
    /// The layer's key, from [`Mode::resolve_key`].
    pub key: Option<&'a AnyKey>,
    /// Networks to exempt for good. A layer that can change them uses [`Mode::allow_list`] instead.
    pub allow: &'a [String],
    pub headers: QuotaHeaders,
    pub has_tiers: bool,
}

impl ModeSettings<'_> {
    /// Fails if one of them would have no effect in `role`.
    pub fn check(&self, role: Role, chooses_tiers: bool) -> Result<(), ConfigError> {
        let (inbound, usual) = (role == Role::Inbound, self.headers == QuotaHeaders::default());
        ensure(inbound || usual, "headers", self.headers, INBOUND_ONLY)?;
        ensure(inbound || self.allow.is_empty(), "allow", self.allow, INBOUND_ONLY)?;
        let allowed = "chosen from with `tier_by`, on an `inbound` or `outbound` layer";
        ensure(chooses_tiers || !self.has_tiers, "tiers", format_args!("set"), allowed)
    }
}

const INBOUND_ONLY: &str = "left out, as it is for `inbound` layers only";

/// Something that reads requests, as policies hold it. Only the mode that it was made for can apply it.
pub type AnyHook = Arc<dyn Any + Send + Sync>;

pub trait Mode {
    const ROLE: Role = Role::Plain;

    /// The mode whose way of rejecting this one shares.
    type Base;

    /// The key that was given in code or in a configuration, if any.
    fn resolve_key(
        in_code: Option<&AnyKey>,
        in_config: Option<&KeyConfig>,
    ) -> Result<Option<AnyKey>, ConfigError> {
        let allowed = "left out, as it reads HTTP requests: use `inbound` or `outbound`";
        let holds = in_code.is_none() && in_config.is_none();
        ensure(holds, "key", format_args!("set"), allowed).map(|()| None)
    }

    /// A hook that exempts clients in `networks`. It finds their addresses as the first of `keys` that
    /// reads one does.
    fn allow_list(networks: &[String], _keys: &[AnyKey]) -> Result<AnyHook, ConfigError> {
        Err(ConfigError::new("allow", networks, INBOUND_ONLY))
    }

    /// Whether the layer has a hook that names requests' tiers.
    fn chooses_tiers(&self) -> bool {
        false
    }

    /// Whether responses can change what their calls cost.
    fn settles(&self) -> bool {
        false
    }

    /// Takes up `settings`. Returns the key that requests are counted by, if they have one.
    fn configure(&mut self, settings: ModeSettings<'_>) -> Result<Option<AnyKey>, ConfigError> {
        settings.check(Self::ROLE, false).map(|()| None)
    }

    /// Whether requests or responses get to see the caller's [`Quota`].
    fn shows_quota(&self) -> bool {
        false
    }
}

#[diagnostic::on_unimplemented(
    message = "a layer in mode `{Self}` cannot wrap a service from `{Req}`",
    note = "`inbound` and `outbound` take an `http::Request`; `builder` takes any request"
)]
pub trait ReadRequest<Req>: Mode {
    #[inline]
    fn key(&self, _: &Req) -> Result<KeyId, Reason> {
        Ok(KeyId::GLOBAL)
    }

    /// The request's key by another source, from [`Mode::resolve_key`].
    fn key_by(_: &AnyKey, _: &Req) -> Result<KeyId, Reason> {
        Ok(KeyId::GLOBAL)
    }

    /// Whether it passes uncounted.
    #[inline]
    fn is_exempt(&self, _: &Req) -> bool {
        false
    }

    /// Whether a hook from [`Mode::allow_list`] exempts it.
    fn is_allowed(_: &AnyHook, _: &Req) -> bool {
        false
    }

    /// The rate and burst that a `rate_by` hook gives it.
    fn rate_by(_: &AnyHook, _: &Req) -> Option<(Rate, Option<u32>)> {
        None
    }

    /// What snapshots may call its key.
    fn label(&self, _: &Req) -> Option<String> {
        None
    }

    #[inline]
    fn tier<'a>(&self, _: &'a Req) -> Option<&'a str> {
        None
    }

    #[inline]
    fn priority(&self, _: &Req) -> Option<Priority> {
        None
    }

    /// Tells apart requests that may count against different quotas of one upstream.
    #[inline]
    fn route(_: &Req) -> u32 {
        0
    }

    /// The upstream's name, for events.
    #[inline]
    fn host(_: &Req) -> Option<&str> {
        None
    }

    /// The kind of gRPC that a rejection must be answered in, if any.
    #[inline]
    fn grpc_kind(_: &Req) -> Option<GrpcKind> {
        None
    }

    /// Shows an admitted request's handler its quota.
    #[inline]
    fn expose_quota(&self, _: &mut Req, _: &Quota) {}
}

#[diagnostic::on_unimplemented(
    message = "a layer in mode `{Self}` cannot wrap a service that returns `{Res}`",
    note = "`inbound` and `outbound` read an `http::Response`; `builder` takes any response"
)]
pub trait ReadResponse<Res>: Mode {
    /// The rejection that a response stands for, if a layer beneath made it.
    #[inline]
    fn rejection(_: &Res) -> Option<&Rejection> {
        None
    }

    /// The outcome of a response from the backend itself.
    #[inline]
    fn outcome(&self, _: &Res) -> Outcome {
        Outcome::SUCCESS
    }

    /// The outcome of an error that is no rejection.
    #[inline]
    fn outcome_of_error<E: 'static>(_: &E) -> Outcome {
        Outcome::TRANSIENT
    }

    /// What the call really cost.
    #[inline]
    fn settle(&self, _: &Res, charged: u32) -> u32 {
        charged
    }

    /// Lets the caller correct the cost again, if the layer is set to.
    #[inline]
    fn offer_settlement(&self, _: &mut Res, _: impl FnOnce() -> Settlement) {}

    /// The quotas that the backend says are left.
    #[inline]
    fn advertised(_: &Res) -> Advertisement {
        Advertisement::default()
    }

    /// Tells retry that a limiter has slowed down for this response.
    #[inline]
    fn mark_paced(_: &mut Res) {}

    /// Tells the client its quota under the limit `name`.
    #[inline]
    fn state_quota(&self, _: &mut Res, _name: &str, _: &Quota) {}

    /// Tells the client when to come back, in a response that an `on_reject` hook made.
    #[inline]
    fn state_wait(_: &mut Res, _: &Rejection) {}
}

impl Mode for Plain {
    type Base = Self;
}

impl Mode for Backpressure {
    const ROLE: Role = Role::Backpressure;
    type Base = Self;
}

impl<K, P> Mode for Keyed<K, P> {
    type Base = Self;

    fn configure(&mut self, settings: ModeSettings<'_>) -> Result<Option<AnyKey>, ConfigError> {
        settings.check(Self::ROLE, false)?;
        Ok(self.key.as_ref().map(|_| Arc::new(HashedKeys(None)) as _))
    }
}

impl<Req> ReadRequest<Req> for Plain {}
impl<Req> ReadRequest<Req> for Backpressure {}

impl<K: KeyOf<Req>, P: PriorityOf<Req>, Req> ReadRequest<Req> for Keyed<K, P> {
    #[inline]
    fn key(&self, request: &Req) -> Result<KeyId, Reason> {
        Ok(self.key.as_ref().map_or(KeyId::GLOBAL, |key| key.key_of(request)))
    }

    #[inline]
    fn priority(&self, request: &Req) -> Option<Priority> {
        self.priority.priority_of(request)
    }
}

impl<Res> ReadResponse<Res> for Plain {}
impl<Res> ReadResponse<Res> for Backpressure {}
impl<K, P, Res> ReadResponse<Res> for Keyed<K, P> {}

/// The modes of `builder`, which take typed hooks. `()` stands for a hook that is not set.
pub trait TakesHooks: Sized {
    type Key;
    type Priority;

    fn into_keyed(self) -> Keyed<Self::Key, Self::Priority>;

    fn with_key<K>(self, key: K) -> Keyed<K, Self::Priority> {
        Keyed { key: Some(key), priority: self.into_keyed().priority }
    }

    fn with_priority<P>(self, priority: P) -> Keyed<Self::Key, P> {
        Keyed { key: self.into_keyed().key, priority }
    }
}

impl TakesHooks for Plain {
    type Key = ();
    type Priority = ();

    fn into_keyed(self) -> Keyed<()> {
        Keyed { key: None, priority: () }
    }
}

impl<K, P> TakesHooks for Keyed<K, P> {
    type Key = K;
    type Priority = P;

    fn into_keyed(self) -> Self {
        self
    }
}
