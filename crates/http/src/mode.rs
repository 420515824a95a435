//! The `inbound` and `outbound` modes, for every layer.

use std::any::Any;
use std::sync::Arc;

use http::{Request, Response};
use tower_weir_core::internal::{
    Advertisement, AnyHook, AnyKey, GrpcKind, KeySource, Mode, ModeSettings, ReadRequest,
    ReadResponse, Reject, RejectsWithError, Role, is_tighter, opaque_debug,
};
use tower_weir_core::{
    ConfigError, DefaultReject, KeyConfig, KeyId, Outcome, Priority, Quota, QuotaHeaders, Rate,
    Reason, Rejection, Settlement,
};

use crate::classify::as_error;
use crate::hints::Hints;
use crate::key::host_label;
use crate::key::naming::KeyIds;
use crate::outcome::GrpcRule;
use crate::quota_headers::write_quota;
use crate::{
    AllowList, Attempt, ClientIp, Key, ProblemJson, RequestHead, ResponseHead, TextBody, grpc,
    outcome, rejection,
};

/// The mode of a layer from `inbound`: it answers rejections itself and keeps the inner error type.
#[derive(Clone, Debug, Default)]
pub struct Inbound(Hooks);

/// The mode of a layer from `outbound`: it keeps state per host and reads the server's answers.
#[derive(Clone, Debug, Default)]
pub struct Outbound(Hooks);

/// A response extension: a limiter has slowed down for this response, so retry may repeat the
/// request without spending its budget.
#[derive(Clone, Copy, Debug, Default)]
pub struct Paced;

type OnRequest<T> = Arc<dyn Fn(&RequestHead<'_>) -> T + Send + Sync>;
type OnResponse<T> = Arc<dyn Fn(&ResponseHead<'_>) -> T + Send + Sync>;
type TierBy = Arc<dyn for<'a> Fn(&RequestHead<'a>) -> Option<&'a str> + Send + Sync>;
type RetryIf = Arc<dyn Fn(&Attempt<'_>) -> bool + Send + Sync>;
type Settle = Arc<dyn Fn(&ResponseHead<'_>, u32) -> u32 + Send + Sync>;

/// The type of a `rate_by` hook, inside an [`AnyHook`].
pub type RateBy = Box<dyn Fn(&RequestHead<'_>) -> Option<(Rate, Option<u32>)> + Send + Sync>;

/// What a builder tells its mode. These see no body, so they add no type parameter to the layer.
#[derive(Clone, Default)]
pub struct Hooks {
    pub exempt: Vec<OnRequest<bool>>,
    pub tier_by: Option<TierBy>,
    pub priority: Option<OnRequest<Priority>>,
    pub label: Option<OnRequest<Option<String>>>,
    pub settle: Option<Settle>,
    pub settle_later: bool,
    pub classify: Option<OnResponse<Outcome>>,
    pub grpc: GrpcRule,
    pub retry_if: Option<RetryIf>,
    /// For the adapters, which replay bodies whether or not they were asked to.
    pub replay_cap: Option<usize>,
    pub expose_quota: bool,
    key: Key,
    headers: QuotaHeaders,
}

opaque_debug!(Hooks);

/// `Inbound` or `Outbound`, or a wrapper around one.
pub trait HttpMode: Mode {
    fn hooks(&self) -> &Hooks;

    fn hooks_mut(&mut self) -> &mut Hooks;
}

impl Hooks {
    fn configure(&mut self, role: Role, settings: ModeSettings<'_>) -> Result<(), ConfigError> {
        settings.check(role, self.tier_by.is_some())?;
        let usual = if role == Role::Outbound { Key::host } else { Key::global };
        self.key = settings.key.map_or_else(usual, |key| as_key(key).clone());
        self.grpc.is_inbound = role == Role::Inbound;
        self.headers = if role == Role::Inbound { settings.headers } else { QuotaHeaders::None };
        if !settings.allow.is_empty() {
            let list = allow_list(settings.allow, [&self.key].into_iter())?;
            self.exempt.push(Arc::new(move |request| list.contains(request)));
        }
        Ok(())
    }

    #[inline]
    fn outcome(&self, head: &ResponseHead<'_>) -> Outcome {
        match (&self.classify, head.extensions.get()) {
            (None, Some(&stated)) => stated,
            (None, None) => outcome::of_response(head, &self.grpc),
            // A hook on the head leaves the last word on a success to its gRPC status.
            (Some(classify), _) => match (classify(head), grpc::status(head.headers)) {
                (Outcome::SUCCESS, Some(code)) => self.grpc.outcome(code),
                (outcome, _) => outcome,
            },
        }
    }
}

/// Behind a proxy the peer is not the client, so this finds it as the first key that can does.
fn allow_list<'a>(
    networks: &[String],
    mut keys: impl Iterator<Item = &'a Key>,
) -> Result<AllowList, ConfigError> {
    keys.find_map(Key::client_ip).cloned().unwrap_or_else(ClientIp::peer).within(networks)
}

#[inline]
fn as_key(key: &AnyKey) -> &Key {
    (key.as_ref() as &dyn Any).downcast_ref().expect("the HTTP modes are given only `Key`s")
}

macro_rules! http_mode {
    ($($mode:ident),*) => {$(
        impl HttpMode for $mode {
            #[inline]
            fn hooks(&self) -> &Hooks {
                &self.0
            }

            fn hooks_mut(&mut self) -> &mut Hooks {
                &mut self.0
            }
        }

        impl Mode for $mode {
            const ROLE: Role = Role::$mode;

            type Base = Self;

            fn resolve_key(
                in_code: Option<&AnyKey>,
                in_config: Option<&KeyConfig>,
            ) -> Result<Option<AnyKey>, ConfigError> {
                match (in_code, in_config) {
                    (Some(_), Some(config)) => {
                        Err(ConfigError::new("key", config, "left out, as the code sets the key too"))
                    }
                    (None, Some(config)) => Ok(Some(Arc::new(Key::try_from(config)?.in_role(Self::ROLE)))),
                    (key, None) => Ok(key.map(|key| Arc::new(as_key(key).clone().in_role(Self::ROLE)) as _)),
                }
            }

            fn allow_list(networks: &[String], keys: &[AnyKey]) -> Result<AnyHook, ConfigError> {
                Ok(Arc::new(allow_list(networks, keys.iter().map(as_key))?))
            }

            fn chooses_tiers(&self) -> bool {
                self.0.tier_by.is_some()
            }

            fn settles(&self) -> bool {
                self.0.settle.is_some()
            }

            fn configure(&mut self, settings: ModeSettings<'_>) -> Result<Option<AnyKey>, ConfigError> {
                self.0.configure(Self::ROLE, settings)?;
                Ok((!self.0.key.is_global()).then(|| Arc::new(self.0.key.clone()) as _))
            }

            fn shows_quota(&self) -> bool {
                self.0.headers != QuotaHeaders::None || self.0.expose_quota
            }
        }

        impl<B> ReadRequest<Request<B>> for $mode {
            #[inline(always)]
            fn key(&self, request: &Request<B>) -> Result<KeyId, Reason> {
                self.0.key.id(&request.into())
            }

            fn key_by(key: &AnyKey, request: &Request<B>) -> Result<KeyId, Reason> {
                as_key(key).id(&request.into())
            }

            #[inline]
            fn is_exempt(&self, request: &Request<B>) -> bool {
                self.0.exempt.iter().any(|exempt| exempt(&request.into()))
            }

            fn is_allowed(list: &AnyHook, request: &Request<B>) -> bool {
                list.downcast_ref().is_some_and(|list: &AllowList| list.contains(&request.into()))
            }

            fn rate_by(hook: &AnyHook, request: &Request<B>) -> Option<(Rate, Option<u32>)> {
                hook.downcast_ref::<RateBy>()?(&request.into())
            }

            fn label(&self, request: &Request<B>) -> Option<String> {
                self.0.label.as_ref()?(&request.into())
            }

            #[inline]
            fn tier<'a>(&self, request: &'a Request<B>) -> Option<&'a str> {
                self.0.tier_by.as_ref()?(&request.into())
            }

            fn priority(&self, request: &Request<B>) -> Option<Priority> {
                let hooked = self.0.priority.as_ref().map(|priority| priority(&request.into()));
                hooked.or_else(|| request.extensions().get().copied())
            }

            #[inline]
            fn route(request: &Request<B>) -> u32 {
                if Self::ROLE == Role::Outbound { route(request.uri().path()) } else { 0 }
            }

            #[inline]
            fn host(request: &Request<B>) -> Option<&str> {
                if Self::ROLE == Role::Outbound { host_label(request.uri()) } else { None }
            }

            #[inline]
            fn grpc_kind(request: &Request<B>) -> Option<GrpcKind> {
                if Self::ROLE == Role::Inbound { grpc::kind_of_answer(&request.into()) } else { None }
            }

            #[inline]
            fn expose_quota(&self, request: &mut Request<B>, quota: &Quota) {
                if self.0.expose_quota
                    && request.extensions().get().is_none_or(|outer| is_tighter(quota, outer))
                {
                    request.extensions_mut().insert(*quota);
                }
            }
        }

        impl<B> ReadResponse<Response<B>> for $mode {
            #[inline]
            fn rejection(response: &Response<B>) -> Option<&Rejection> {
                response.extensions().get()
            }

            #[inline]
            fn outcome(&self, response: &Response<B>) -> Outcome {
                self.0.outcome(&response.into())
            }

            fn outcome_of_error<E: 'static>(error: &E) -> Outcome {
                outcome::of_error(as_error(error))
            }

            #[inline]
            fn settle(&self, response: &Response<B>, charged: u32) -> u32 {
                self.0.settle.as_ref().map_or(charged, |settle| settle(&grpc::for_hooks(response.into()), charged))
            }

            #[inline]
            fn advertised(response: &Response<B>) -> Advertisement {
                let Hints { quotas, resource, .. } = Hints::read(&response.into());
                Advertisement { quotas, resource: resource.map(|name| KeyId::of(name.as_bytes())) }
            }

            #[inline]
            fn offer_settlement(&self, response: &mut Response<B>, offer: impl FnOnce() -> Settlement) {
                if self.0.settle_later {
                    response.extensions_mut().insert(offer());
                }
            }

            fn mark_paced(response: &mut Response<B>) {
                response.extensions_mut().insert(Paced);
            }

            #[inline]
            fn state_quota(&self, response: &mut Response<B>, name: &str, quota: &Quota) {
                write_quota(self.0.headers, response.headers_mut(), name, quota);
            }

            fn state_wait(response: &mut Response<B>, rejection: &Rejection) {
                // A success is a fallback, after which nobody needs to come back.
                if Self::ROLE == Role::Inbound && response.status().as_u16() >= 400 {
                    rejection::add_retry_after(response.headers_mut(), rejection);
                }
            }
        }
    )*};
}

http_mode!(Inbound, Outbound);

impl RejectsWithError for Outbound {}

macro_rules! rejects_with {
    ($($on_reject:ty => $response:path, $($body:path),*;)*) => {$(
        impl<B: $($body +)*, E> Reject<Inbound, Response<B>, E> for $on_reject {
            type Error = E;

            #[inline]
            fn reject(&self, rejection: Rejection) -> Result<Response<B>, E> {
                Ok($response(rejection))
            }

            fn pass(error: E) -> E {
                error
            }
        }
    )*};
}

rejects_with! {
    DefaultReject => rejection::by_default, Default, Any;
    TextBody => rejection::text, Default, From<String>;
    ProblemJson => rejection::problem_json, Default, From<String>;
}

/// A hash of the path's first segment, after any `/api/v3` or the like.
fn route(path: &str) -> u32 {
    let is_prefix = |part: &&str| matches!(part.as_bytes(), [] | b"api" | [b'v', b'0'..=b'9', ..]);
    let segment = path.split('/').find(|part| !is_prefix(part)).unwrap_or_default();
    segment.bytes().fold(0, |hash, byte| hash.wrapping_mul(31).wrapping_add(byte.into()))
}
