//! From a builder's settings to a working limiter.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arc_swap::ArcSwap;
use tower_weir_core::ConfigError;
use tower_weir_core::internal::{
    AnyKey, Bound, Clock, Mode, ModeSettings, Mutex, Queue, Role, Settings, check_max_keys, ensure,
    ensure_span, within,
};

use crate::algorithm::Rule;
use crate::limit::LimitHooks;
use crate::limiter::Limiter;
use crate::limits::{ActiveLimit, Limits, Scope};
use crate::meter::Factory;
use crate::pace::Pacer;
use crate::remote::Remote;
use crate::{LimitConfig, LimiterConfig};

/// Each one is a lock held at once, and a part of every script call to a store.
const MAX_LIMITS: usize = 16;
const MAX_TIERS: usize = u8::MAX as usize - 1;
const NOT_UNDER_BACKPRESSURE: &str =
    "left out under `backpressure`, where a service waits in `poll_ready`";

/// What only code can say about a limiter.
#[derive(Clone, Debug)]
pub(crate) struct Extra {
    /// The algorithm of the layer's own limit.
    pub(crate) own: Factory,
    /// That of further limits which only the configuration names.
    pub(crate) further: Factory,
    pub(crate) limits: BTreeMap<String, LimitHooks>,
    pub(crate) remote: Option<Remote>,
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

    let named = config.limits().flat_map(|(_, limit)| limit.tiers.into_keys());
    let tiers = Box::<[_]>::from_iter(BTreeSet::from_iter(named.chain([String::new()])));
    ensure(
        tiers.len() <= MAX_TIERS + 1,
        "tiers",
        tiers.len() - 1,
        format!("at most {MAX_TIERS} names"),
    )?;

    let own_key = |(name, limit): (&str, LimitConfig)| {
        let in_code = extra.limits.get(name).and_then(|hooks| hooks.key.as_ref());
        let key = M::resolve_key(in_code, limit.key.as_ref()).map_err(in_limit(name))?;
        let holds = key.is_none() || !limit.global;
        ensure(holds, "global", true, "left out beside `key`").map_err(in_limit(name)).map(|()| key)
    };
    let own_keys: Vec<Option<AnyKey>> = config.limits().map(own_key).collect::<Result<_, _>>()?;
    let key = mode.configure(ModeSettings {
        key: M::resolve_key(key.as_ref(), config.key.as_ref())?.as_ref(),
        further_keys: &Vec::from_iter(own_keys.iter().flatten().cloned()),
        allow: &config.allow,
        headers: config.headers,
        has_tiers: tiers.len() > 1,
    })?;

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
        let usual = if name.is_empty() { extra.own } else { extra.further };
        let factory = extra.limits.get(name).map_or(usual, |hooks| hooks.factory);
        let rules = rules(factory, &limit, &tiers).map_err(in_limit(name))?;
        let bound = (!matches!(scope, Scope::Global)).then_some(bound);
        let mut by_tier =
            Box::<[_]>::from_iter(rules.iter().map(|&rule| Some(factory.meter(rule?, bound))));
        all.push(ActiveLimit {
            name: name.to_owned(),
            lane: lane_for(&scope, &all),
            lane_has_tiers: false,
            scope,
            every_call: limit.every_call,
            factory,
            default: by_tier[0].take().expect("every limit has the default tier"),
            by_tier,
        });
    }
    let tiered = Vec::from_iter(all.iter().filter(|it| it.meters().count() > 1).map(|it| it.lane));
    all.iter_mut().for_each(|limit| limit.lane_has_tiers = tiered.contains(&limit.lane));

    let is_paced = M::ROLE == Role::Outbound && !config.fixed_rate;
    let limits = Arc::new(Limits {
        pacer: is_paced
            .then(|| Pacer::new(all[0].default.rule(), config.max_pause, config.max_keys)),
        all: all.into(),
        tiers,
        key,
        holds: (M::ROLE == Role::Backpressure).then(Mutex::default),
        is_shared: extra.remote.is_some(),
        config: ArcSwap::from_pointee(config),
    });
    let clock = Clock::start();
    Ok(Limiter {
        clock,
        queue: Queue::new(limits.clone(), clock),
        limits,
        remote: extra.remote,
        reporter,
        role: M::ROLE,
        shows_quota: mode.shows_quota(),
        changing: Mutex::default(),
    })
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

/// Validates the settings that belong to no one limit.
pub(crate) fn check(config: &LimiterConfig, role: Role) -> Result<(), ConfigError> {
    let holds = role != Role::Backpressure || config.max_wait.is_none();
    ensure(holds, "max_wait", config.max_wait, NOT_UNDER_BACKPRESSURE)?;
    let allowed = "left out, as it is for `outbound` layers only";
    ensure(role == Role::Outbound || !config.fixed_rate, "fixed_rate", true, allowed)?;
    check_max_keys(config.max_keys)?;
    let allowed = "at least 1; to reject instead of waiting, set `max_wait` to zero";
    ensure(config.max_waiters > 0, "max_waiters", config.max_waiters, allowed)?;
    let further = config.and.len();
    ensure(further < MAX_LIMITS, "and", further, format!("fewer than {MAX_LIMITS} limits"))?;
    ensure(!config.and.contains_key(""), "and", "", "a name that is not empty")?;
    ensure_span("max_pause", config.max_pause)
}

/// A limit's validated rule for each of `tiers` that it sets apart.
pub(crate) fn rules(
    factory: Factory,
    limit: &LimitConfig,
    tiers: &[String],
) -> Result<Vec<Option<Rule>>, ConfigError> {
    ensure(!limit.tiers.contains_key(""), "tiers", "", "a name that is not empty")?;
    let rule = |name: &String| {
        let rule = limit.tier(name).map(|tier| factory.rule(tier.rate, tier.burst)).transpose();
        rule.map_err(in_table("tiers", name))
    };
    tiers.iter().map(rule).collect()
}

pub(crate) fn in_limit(name: &str) -> impl Fn(ConfigError) -> ConfigError {
    in_table("and", name)
}

/// The layer's own limit and the default tier have no name, and so no section.
fn in_table(table: &str, name: &str) -> impl Fn(ConfigError) -> ConfigError {
    let section = within(format!("{table}.{}", name.escape_debug()));
    move |error| if name.is_empty() { error } else { section(error) }
}
