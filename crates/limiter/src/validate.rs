//! Whether a limiter can run under some settings.

use std::collections::{BTreeMap, BTreeSet};

use tower_weir_core::internal::{
    AnyHook, AnyKey, ModeSettings, Role, check_max_keys, check_rate, ensure, ensure_span,
    ensure_unchanged, within,
};
use tower_weir_core::{ClientIpConfig, ConfigError, KeyConfig};

use crate::algorithm::{Rule, Shape};
use crate::limiter::Limiter;
use crate::limits::{ActiveLimit, Scope};
use crate::meter::rule;
use crate::{BanConfig, LimitConfig, LimiterConfig, TierConfig};

/// Each one is a lock held at once, and a part of every script call to a store.
const MAX_LIMITS: usize = 16;
const MAX_TIERS: usize = u8::MAX as usize - 1;

pub(crate) const NOT_UNDER_BACKPRESSURE: &str =
    "left out under `backpressure`, where a service waits in `poll_ready`";
pub(crate) const NOT_SHARED: &str =
    "left out beside `shared`, as a store cannot keep it for all replicas";

/// Settings that have passed, in the form in which they are installed.
pub(crate) struct Validated {
    /// For each tier, the rule of each limit that sets it apart.
    pub(crate) tiers: BTreeMap<String, Vec<Option<Rule>>>,
    pub(crate) keys: Vec<Option<AnyKey>>,
    pub(crate) allow: Option<AnyHook>,
}

pub(crate) fn validate(limiter: &Limiter, next: &LimiterConfig) -> Result<Validated, ConfigError> {
    let Limiter { limits, mode, role, .. } = limiter;
    check(next, *role)?;
    same_layout(&limits.config.load(), next)?;
    if let Some(BanConfig { after, duration }) = next.ban {
        ensure(limits.key.is_some(), "ban", format_args!("set"), "on a layer that has a `key`")?;
        ensure(!limits.is_shared, "ban", format_args!("set"), NOT_SHARED)?;
        ensure(
            check_rate(after).is_ok(),
            "ban.after",
            after,
            "at least 1, within at most 100 years",
        )?;
        ensure_span("ban.duration", duration)?;
    }

    let configs = Vec::from_iter(next.limits().map(|(_, limit)| limit));
    let names = BTreeSet::from_iter(configs.iter().flat_map(|limit| limit.tiers.keys().cloned()));
    ensure(names.len() <= MAX_TIERS, "tiers", names.len(), format!("at most {MAX_TIERS} names"))?;
    let (allow, has_tiers) = (&next.allow[..], !names.is_empty());
    ModeSettings { allow, has_tiers, ..ModeSettings::default() }
        .check(*role, mode.chooses_tiers)?;
    let mut tiers = BTreeMap::new();
    for name in [String::new()].into_iter().chain(names) {
        let rules = limits.all.iter().zip(&configs).map(|(limit, config)| {
            let rule = config.tier(&name).map(|tier| rule_for(limit, tier)).transpose();
            rule.map_err(in_table("tiers", &name)).map_err(in_limit(&limit.name))
        });
        let rules = rules.collect::<Result<_, _>>()?;
        tiers.insert(name, rules);
    }

    let (mut keys, mut in_use) = (Vec::new(), Vec::new());
    for (limit, config) in limits.all.iter().zip(&configs) {
        let (config, built) = match &limit.scope {
            _ if limit.name.is_empty() => (&next.key, limits.key.as_ref()),
            Scope::Own(built, _) => (&config.key, Some(built)),
            _ => (&None, None),
        };
        let key = (mode.resolve_key)(None, config.as_ref()).map_err(in_limit(&limit.name))?;
        in_use.extend(key.as_ref().or(built).cloned());
        keys.push(key);
    }
    let allow = (!next.allow.is_empty()).then(|| (mode.allow_list)(&next.allow, &in_use));
    Ok(Validated { tiers, keys, allow: allow.transpose()? })
}

fn rule_for(
    limit: &ActiveLimit,
    TierConfig { rate, burst }: TierConfig,
) -> Result<Rule, ConfigError> {
    let shape = limit.meter.rule().shape;
    let holds = limit.is_calendar || shape == Shape::Bucket || !rate.is_monthly();
    ensure(holds, "rate", rate, "per month only on a limit that was built with a `calendar`")?;
    let rule = rule(shape, rate, burst)?;
    limit.meter.check(rule).map(|()| rule)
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
    for (name, limit) in config.limits() {
        ensure(!limit.tiers.contains_key(""), "tiers", "", "a name that is not empty")
            .map_err(in_limit(name))?;
    }
    ensure_span("max_pause", config.max_pause)
}

/// Rejects changes to what `build` laid out: which limits there are, their tables and their keys.
fn same_layout(was: &LimiterConfig, is: &LimiterConfig) -> Result<(), ConfigError> {
    ensure_unchanged("max_keys", was.max_keys, is.max_keys)?;
    ensure_unchanged("refuse_new_keys", was.refuse_new_keys, is.refuse_new_keys)?;
    ensure_unchanged("and", Vec::from_iter(was.and.keys()), Vec::from_iter(is.and.keys()))?;
    same_key(&was.key, &is.key)?;
    ensure_unchanged("headers", was.headers, is.headers)?;
    ensure_unchanged("fixed_rate", was.fixed_rate, is.fixed_rate)?;
    let mut both = was.limits().zip(is.limits());
    both.try_for_each(|((name, was), (_, is))| same_limit(&was, &is).map_err(in_limit(name)))
}

fn same_limit(was: &LimitConfig, is: &LimitConfig) -> Result<(), ConfigError> {
    ensure_unchanged("calendar", &was.calendar, &is.calendar)?;
    ensure_unchanged("global", was.global, is.global)?;
    ensure_unchanged("every_call", was.every_call, is.every_call)?;
    same_key(&was.key, &is.key)
}

/// Which proxies are trusted may change, since an address is the same key however it was found.
fn same_key(was: &Option<KeyConfig>, is: &Option<KeyConfig>) -> Result<(), ConfigError> {
    fn without_proxies(key: &KeyConfig) -> KeyConfig {
        match key {
            KeyConfig::ClientIp(ClientIpConfig { ipv6_prefix: None, .. }) => KeyConfig::Ip,
            &KeyConfig::ClientIp(ClientIpConfig { ipv6_prefix, .. }) => {
                KeyConfig::ClientIp(ClientIpConfig { ipv6_prefix, ..ClientIpConfig::default() })
            }
            KeyConfig::All(keys) => KeyConfig::All(keys.iter().map(without_proxies).collect()),
            KeyConfig::First(keys) => KeyConfig::First(keys.iter().map(without_proxies).collect()),
            other => other.clone(),
        }
    }
    let is_same = was.as_ref().map(without_proxies) == is.as_ref().map(without_proxies);
    if is_same { Ok(()) } else { ensure_unchanged("key", was, is) }
}

pub(crate) fn in_limit(name: &str) -> impl Fn(ConfigError) -> ConfigError {
    in_table("and", name)
}

/// The layer's own limit and the default tier have no name, and so no section.
fn in_table(table: &str, name: &str) -> impl Fn(ConfigError) -> ConfigError {
    let section = within(format!("{table}.{}", name.escape_debug()));
    move |error| if name.is_empty() { error } else { section(error) }
}
