//! What limiters in the HTTP modes ask of each request.

mod builder;
mod inbound;
mod outbound;

use std::fmt;
use std::sync::Arc;

use tower_weir_core::{ConfigError, KeyId, Reason};
use tower_weir_http::{ClientIp, Key, KeyConfig, QuotaHeaders, RequestHead, ResponseHead, refusal};

pub use self::builder::Used;
use crate::LimitConfig;
use crate::claim::{Caller, Claim};
use crate::limit::LimitHooks;
use crate::limiter::{Blueprint, Limiter, Scope};
use crate::mode::{Entry, Queues};
use crate::pace::Gate;

/// `Inbound` or `Outbound`.
pub trait HttpMode: Queues {}

type TierBy = dyn for<'a> Fn(&RequestHead<'a>) -> Option<&'a str> + Send + Sync;
type Exempt = dyn Fn(&RequestHead<'_>) -> bool + Send + Sync;
type Settle = dyn Fn(&ResponseHead<'_>, u32) -> u32 + Send + Sync;

/// What only code can say. These see no body, so they need no type parameter on the layer.
#[derive(Clone, Default)]
pub(crate) struct Hooks {
    key: Option<Key>,
    tier_by: Option<Arc<TierBy>>,
    exempt: Vec<Arc<Exempt>>,
    settle: Option<Arc<Settle>>,
    expose_quota: bool,
}

impl fmt::Debug for Hooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Hooks").field("key", &self.key).finish_non_exhaustive()
    }
}

pub(crate) struct Policy {
    pub(crate) key: Key,
    pub(crate) wants_quota: bool,
    pub(crate) gate: Option<Gate>,
    headers: QuotaHeaders,
    hooks: Hooks,
}

impl Policy {
    pub(crate) fn new(plan: &Blueprint, entry: Entry, tiered: bool) -> Result<Self, ConfigError> {
        let (config, mut hooks) = (&plan.config, plan.http.clone());
        let (inbound, outbound) = (entry == Entry::Inbound, entry == Entry::Outbound);
        let only = |entry: &str| format!("left out, as it is for `{entry}` layers only");
        let usual_headers = config.headers == QuotaHeaders::default();
        ConfigError::ensure(inbound || usual_headers, "headers", config.headers, only("inbound"))?;
        ConfigError::ensure(
            inbound || config.allow.is_empty(),
            "allow",
            &config.allow,
            only("inbound"),
        )?;
        ConfigError::ensure(outbound || !config.fixed_rate, "fixed_rate", true, only("outbound"))?;
        let allowed = "chosen from with `tier_by`, on an `inbound` or `outbound` layer";
        ConfigError::ensure(
            !tiered || hooks.tier_by.is_some(),
            "tiers",
            format_args!("set"),
            allowed,
        )?;

        let usual_key = if outbound { Key::host() } else { Key::global() };
        let key = one_key(hooks.key.as_ref(), config.key.as_ref(), entry)?.unwrap_or(usual_key);
        if !config.allow.is_empty() {
            let list = client_ip(plan, &key).within(&config.allow)?;
            hooks.exempt.push(Arc::new(move |request| list.contains(request)));
        }

        let ceiling = plan.own.rule(config.rate, config.burst)?;
        let listens = outbound && !config.fixed_rate;
        let headers = if inbound { config.headers } else { QuotaHeaders::None };
        Ok(Self {
            key,
            wants_quota: headers != QuotaHeaders::None || hooks.expose_quota,
            gate: listens.then(|| Gate::new(ceiling, config.max_pause, config.max_keys)),
            headers,
            hooks,
        })
    }
}

/// How the first key that reads an address finds it. Behind a proxy, the peer's is not the client's.
fn client_ip(plan: &Blueprint, key: &Key) -> ClientIp {
    // A further limit's faults are reported when that limit is assembled.
    let further =
        plan.config.and.iter().filter_map(|(name, limit)| {
            own_key(plan.limits.get(name), limit, Entry::Inbound).ok()?
        });
    let mut keys = [key.clone()].into_iter().chain(further);
    keys.find_map(|key| key.client_ip().cloned()).unwrap_or_else(ClientIp::peer)
}

/// A further limit's own key, if it has one.
pub(crate) fn own_key(
    hooks: Option<&LimitHooks>,
    config: &LimitConfig,
    entry: Entry,
) -> Result<Option<Key>, ConfigError> {
    let key = one_key(hooks.and_then(|hooks| hooks.key.as_ref()), config.key.as_ref(), entry)?;
    ConfigError::ensure(key.is_none() || !config.global, "global", true, "left out beside `key`")?;
    Ok(key)
}

fn one_key(
    in_code: Option<&Key>,
    in_config: Option<&KeyConfig>,
    entry: Entry,
) -> Result<Option<Key>, ConfigError> {
    let key = Key::chosen(in_code, in_config)?;
    let holds = key.is_none() || matches!(entry, Entry::Inbound | Entry::Outbound);
    let allowed = "left out, as it reads HTTP requests: use `inbound` or `outbound`";
    ConfigError::ensure(holds, "key", format_args!("set"), allowed).map(|()| key)
}

impl Limiter {
    #[inline(always)]
    fn identify(&self, request: &RequestHead<'_>) -> Result<Option<Caller>, Reason> {
        let Policy { key, hooks, .. } = &self.http;
        if hooks.exempt.iter().any(|exempt| exempt(request)) {
            return Ok(None);
        }
        let tier = hooks.tier_by.as_ref().and_then(|tier_by| tier_by(request));
        let tier = tier.map_or(0, |name| self.tier_index(name));
        Ok(Some(Caller { key: key.id(request)?, tier }))
    }

    /// [`aim`](Self::aim), where a further limit may find a key of its own in the request.
    fn aim_by(&self, request: &RequestHead<'_>, claim: &mut Claim) -> Result<(), Reason> {
        for limit in &self.limits[1..] {
            claim.add_key(match &limit.scope {
                Scope::Layer => claim.key(0),
                Scope::Global => KeyId::GLOBAL,
                Scope::Own(own) => own.id(request)?,
            });
        }
        Ok(())
    }

    /// Corrects the charge by the response. Returns whether a server or handler really gave it.
    #[inline]
    fn settle_by(&self, response: &ResponseHead<'_>, claim: &mut Claim) -> bool {
        if let Some(rejection) = refusal::marked(response.extensions) {
            self.refund_if_unsent(claim, rejection);
            return false;
        }
        if let Some(settle) = &self.http.hooks.settle {
            self.settle(claim, settle(response, claim.cost));
        }
        true
    }

    /// The key of a limit, or `None` if it has none.
    pub(crate) fn key_of(&self, limit: usize) -> Option<&Key> {
        match &self.limits[limit].scope {
            Scope::Layer => Some(&self.http.key).filter(|key| !key.is_global()),
            Scope::Global => None,
            Scope::Own(own) => Some(own),
        }
    }
}
