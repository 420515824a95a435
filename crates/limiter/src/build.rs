//! From a builder's settings to a working limiter.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::SystemTime;

use arc_swap::ArcSwap;
use tower_weir_core::ConfigError;
use tower_weir_core::internal::{
    AnyHook, AnyKey, Bound, Clock, HashedKeys, KeyType, Mode, ModeSettings, Mutex, Queue, Role,
    Settings, ensure,
};

use crate::algorithm::Shape;
use crate::callers::Callers;
use crate::limit::LimitHooks;
use crate::limiter::{Limiter, ModeRules};
use crate::limits::{ActiveLimit, Limits, Scope};
use crate::meter::{Factory, Keys, Meter, rule};
use crate::pace::Pacer;
use crate::reconfigure::install;
use crate::remote::Remote;
use crate::unsettled::Unsettled;
use crate::validate::{NOT_SHARED, NOT_UNDER_BACKPRESSURE, check, in_limit, validate};
use crate::{LimitConfig, LimiterConfig};

/// What only code can say about a limiter.
#[derive(Clone, Debug)]
pub(crate) struct Extra {
    /// The algorithm of the layer's own limit.
    pub(crate) own: Factory,
    /// That of further limits which only the configuration names.
    pub(crate) further: Factory,
    pub(crate) limits: BTreeMap<String, LimitHooks>,
    pub(crate) remote: Option<Remote>,
    /// The hook of the layer's own limit.
    pub(crate) rate_by: Option<AnyHook>,
    /// The type that a typed `key` hook returns.
    pub(crate) key_type: Option<KeyType>,
    pub(crate) wall_clock: Option<SystemTime>,
    /// The first mistake that a setter saw, kept for `build` to return.
    pub(crate) mistake: Option<ConfigError>,
}

pub(crate) fn build<M: Mode>(
    settings: Settings<LimiterConfig, Extra>,
    mode: &mut M,
) -> Result<Limiter, ConfigError> {
    let Settings { config, reporter, key, extra } = settings;
    extra.mistake.clone().map_or(Ok(()), Err)?;
    check(&config, M::ROLE)?;
    if let Some(lost) = extra.limits.keys().find(|name| !config.and.contains_key(*name)) {
        let allowed = "added after `config`, which replaces every limit that it does not name";
        return Err(ConfigError::new("and", lost, allowed));
    }
    let holds = M::ROLE != Role::Backpressure || extra.remote.is_none();
    ensure(holds, "shared", format_args!("set"), NOT_UNDER_BACKPRESSURE)?;

    let own_key = |(name, limit): (&str, LimitConfig)| {
        let in_code = extra.limits.get(name).and_then(|hooks| hooks.key.as_ref());
        let key = M::resolve_key(in_code, limit.key.as_ref()).map_err(in_limit(name))?;
        let holds = key.is_none() || !limit.global;
        ensure(holds, "global", true, "left out beside `key`").map_err(in_limit(name)).map(|()| key)
    };
    let own_keys: Vec<Option<AnyKey>> = config.limits().map(own_key).collect::<Result<_, _>>()?;
    let key = M::resolve_key(key.as_ref(), config.key.as_ref())?;
    let key = mode.configure(ModeSettings {
        key: key.as_ref(),
        headers: config.headers,
        ..ModeSettings::default()
    })?;
    let key = extra.key_type.map_or(key, |known| Some(Arc::new(HashedKeys(Some(known)))));

    let (clock, wall_clock) = (Clock::start(), extra.wall_clock.unwrap_or_else(SystemTime::now));
    let bound = Bound { max_keys: config.max_keys, reject_new_keys: config.refuse_new_keys };
    let mut all = Vec::<ActiveLimit>::new();
    for ((name, limit), own_key) in config.limits().zip(own_keys) {
        let scope = match own_key {
            Some(own) => {
                Scope::Own(own, all.iter().filter(|it| matches!(it.scope, Scope::Own(..))).count())
            }
            None if key.is_some() && !limit.global => Scope::Layer,
            None => Scope::Global,
        };
        let (factory, rate_by) = match extra.limits.get(name) {
            Some(hooks) => (hooks.factory, hooks.rate_by.clone()),
            None if name.is_empty() => (extra.own, extra.rate_by.clone()),
            None => (extra.further, None),
        };
        let is_calendar =
            limit.calendar.is_some() || (limit.rate.is_monthly() && limit.burst.is_none());
        let meter = || {
            let is_shared = extra.remote.is_some();
            ensure(!(is_shared && is_calendar), "calendar", limit.rate, NOT_SHARED)?;
            let keys = keys(&scope, bound, rate_by.is_some(), M::ROLE, is_shared)?;
            if is_calendar {
                return calendar_meter(&limit, keys, wall_clock);
            }
            (factory.make)(rule(factory.shape, limit.rate, limit.burst)?, keys)
        };
        all.push(ActiveLimit {
            name: name.to_owned(),
            meter: meter().map_err(in_limit(name))?,
            lane: lane_for(&scope, &all),
            scope,
            every_call: limit.every_call,
            is_calendar,
            rate_by: rate_by
                .map(|hook| (hook, all.iter().filter(|it| it.rate_by.is_some()).count())),
        });
    }

    let is_paced = M::ROLE == Role::Outbound && !config.fixed_rate;
    let callers = Callers::new(config.max_keys, key.is_some() && M::ROLE != Role::Outbound);
    let limits = Arc::new(Limits {
        pacer: is_paced.then(|| Pacer::new(all[0].meter.rule(), &config)),
        all: all.into(),
        layout: ArcSwap::default(),
        key,
        holds: (M::ROLE == Role::Backpressure).then(Mutex::default),
        unsettled: mode.settles().then(|| Unsettled::new(config.max_keys)),
        is_shared: extra.remote.is_some(),
        config: ArcSwap::from_pointee(config.clone()),
        observe_only: config.observe_only.into(),
        layout_identifies: false.into(),
    });
    let limiter = Limiter {
        clock,
        queue: Queue::new(limits.clone(), clock),
        limits,
        callers,
        remote: extra.remote,
        reporter,
        role: M::ROLE,
        mode: ModeRules {
            chooses_tiers: mode.chooses_tiers(),
            resolve_key: M::resolve_key,
            allow_list: M::allow_list,
        },
        shows_quota: mode.shows_quota(),
        changing: Mutex::default(),
    };
    install(&limiter, validate(&limiter, &config)?, config);
    Ok(limiter)
}

fn keys(
    scope: &Scope,
    bound: Bound,
    has_rate_by: bool,
    role: Role,
    is_shared: bool,
) -> Result<Keys, ConfigError> {
    let allowed = match (has_rate_by, scope, role) {
        (false, Scope::Global, _) => return Ok(Keys::None),
        (false, ..) => return Ok(Keys::AtOneRate(bound)),
        (_, _, Role::Plain | Role::Backpressure) => {
            "left out, as it reads HTTP requests: use `inbound` or `outbound`"
        }
        (_, Scope::Global, _) => "on a limit that has a `key`",
        _ if is_shared => NOT_SHARED,
        _ => return Ok(Keys::AtTheirOwnRates(bound)),
    };
    Err(ConfigError::new("rate_by", format_args!("set"), allowed))
}

#[cfg_attr(not(feature = "calendar"), expect(unused_variables))]
fn calendar_meter(
    limit: &LimitConfig,
    keys: Keys,
    now: SystemTime,
) -> Result<Arc<dyn Meter>, ConfigError> {
    let rule = rule(Shape::Window, limit.rate, limit.burst)?;
    #[cfg(feature = "calendar")]
    {
        let calendar = limit.calendar.clone().unwrap_or_default();
        Ok(crate::meter::meter(
            crate::calendar::CalendarQuota::on(&calendar, now, rule.rate)?,
            rule,
            keys,
        ))
    }
    #[cfg(not(feature = "calendar"))]
    Err(ConfigError::new(
        "rate",
        rule.rate,
        "used with the feature `calendar`, to follow a calendar",
    ))
}

/// The lane of an earlier limit that counts by the same key, or else a new one.
fn lane_for(scope: &Scope, earlier: &[ActiveLimit]) -> usize {
    let shares = |other: &&ActiveLimit| {
        matches!(
            (&other.scope, scope),
            (Scope::Global, Scope::Global) | (Scope::Layer, Scope::Layer)
        )
    };
    let next = || earlier.iter().map(|limit| limit.lane + 1).max().unwrap_or(0);
    earlier.iter().find(shares).map_or_else(next, |limit| limit.lane)
}
