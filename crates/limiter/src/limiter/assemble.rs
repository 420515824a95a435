//! From a builder's settings to a working limiter.

use std::collections::{BTreeMap, BTreeSet};

use tower_weir_core::ConfigError;
use tower_weir_core::report::Reporter;
use tower_weir_core::sync::Mutex;
use tower_weir_core::table::{Bound, check_max_keys};
use tower_weir_core::time::Clock;

use super::{Account, Limiter, Live, Scope};
use crate::algorithm::Rule;
use crate::limit::LimitHooks;
use crate::line::Lines;
use crate::meter::Recipe;
use crate::mode::Entry;
use crate::remote::Remote;
use crate::{LimitConfig, LimiterConfig};

/// Each one is a lock held at once, and a part of every script call to a store.
const MOST_LIMITS: usize = 16;
const MOST_TIERS: usize = u8::MAX as usize - 1;
const NOT_UNDER_BACKPRESSURE: &str =
    "left out under `backpressure`, where a service waits in `poll_ready`";

/// Everything that a builder collects, but for the hooks that are part of its type.
#[derive(Clone, Debug)]
pub(crate) struct Blueprint {
    pub(crate) config: LimiterConfig,
    pub(crate) reporter: Reporter,
    pub(crate) own: Recipe,
    /// For further limits that only the configuration names.
    pub(crate) further: Recipe,
    pub(crate) limits: BTreeMap<String, LimitHooks>,
    pub(crate) remote: Option<Remote>,
    /// The first mistake that a setter saw, kept for `build` to return.
    pub(crate) mistake: Option<ConfigError>,
    #[cfg(feature = "http")]
    pub(crate) http: crate::http::Hooks,
}

impl Blueprint {
    pub(crate) fn assemble(self, entry: Entry) -> Result<Limiter, ConfigError> {
        self.mistake.clone().map_or(Ok(()), Err)?;
        let config = &self.config;
        check(config, entry)?;
        if let Some(lost) = self.limits.keys().find(|name| !config.and.contains_key(*name)) {
            let allowed = "added after `config`, which replaces every limit that it does not name";
            return Err(ConfigError::new("and", lost, allowed));
        }
        let holds = entry != Entry::Backpressure || self.remote.is_none();
        ConfigError::ensure(holds, "shared", format_args!("set"), NOT_UNDER_BACKPRESSURE)?;

        let named = config.limits().flat_map(|(_, limit)| limit.tiers.into_keys());
        let tiers: BTreeSet<String> = named.chain([String::new()]).collect();
        let allowed = format!("at most {MOST_TIERS} names");
        ConfigError::ensure(tiers.len() <= MOST_TIERS + 1, "tiers", tiers.len() - 1, allowed)?;
        let tiers: Box<[String]> = tiers.into_iter().collect();

        #[cfg(feature = "http")]
        let http = crate::http::Policy::new(&self, entry, tiers.len() > 1)?;
        let keyed = match entry {
            Entry::Plain | Entry::Backpressure => false,
            Entry::Keyed => true,
            #[cfg(feature = "http")]
            Entry::Inbound | Entry::Outbound => !http.key.is_global(),
        };
        #[cfg(not(feature = "http"))]
        ConfigError::ensure(tiers.len() == 1, "tiers", &tiers[1..], "used with feature `http`")?;

        let mut limits = Vec::new();
        for (name, limit) in config.limits() {
            let account = self.account(name, &limit, &tiers, entry, keyed, &limits);
            limits.push(account.map_err(|error| in_limit(error, name))?);
        }
        for index in 0..limits.len() {
            let source = limits[index].source;
            limits[index].lines_by_tier =
                limits.iter().any(|other| other.source == source && other.meters().count() > 1);
        }

        let mut limiter = Limiter {
            clock: Clock::start(),
            limits: limits.into(),
            tiers,
            remote: self.remote,
            reserved: (entry == Entry::Backpressure).then(Mutex::default),
            #[cfg(feature = "http")]
            http,
            live: Live::default(),
            lines: Lines::default(),
            reporter: self.reporter,
            simple: false,
            entry,
            config: Mutex::new(self.config.clone()),
        };
        let beside = limiter.remote.is_some() || limiter.reserved.is_some() || limiter.is_paced();
        limiter.simple = limiter.limits.len() == 1 && !beside;
        limiter.tune(&self.config);
        Ok(limiter)
    }

    pub(crate) fn bound(&self) -> Bound {
        Bound { max_keys: self.config.max_keys, reject_new_keys: self.config.refuse_new_keys }
    }

    #[cfg_attr(not(feature = "http"), expect(unused_variables))]
    fn account(
        &self,
        name: &str,
        config: &LimitConfig,
        tiers: &[String],
        entry: Entry,
        keyed: bool,
        earlier: &[Account],
    ) -> Result<Account, ConfigError> {
        let hooks = self.limits.get(name);
        let unhooked = if name.is_empty() { self.own } else { self.further };
        let recipe = hooks.map_or(unhooked, |hooks| hooks.recipe);

        let scope = if keyed && !config.global { Scope::Layer } else { Scope::Global };
        #[cfg(feature = "http")]
        let scope = crate::http::own_key(hooks, config, entry)?.map_or(scope, Scope::Own);
        let shares_lines = |other: &Account| {
            matches!(
                (&other.scope, &scope),
                (Scope::Global, Scope::Global) | (Scope::Layer, Scope::Layer)
            )
        };
        let source = earlier.iter().position(shares_lines).unwrap_or(earlier.len()) as u8;

        let bound = (!matches!(scope, Scope::Global)).then(|| self.bound());
        let rules = rules(recipe, config, tiers)?.into_iter();
        let mut by_tier: Box<[_]> = rules.map(|rule| Some(recipe.meter(rule?, bound))).collect();
        Ok(Account {
            name: name.to_owned(),
            scope,
            every_call: config.every_call,
            source,
            lines_by_tier: false,
            recipe,
            default: by_tier[0].take().expect("every limit has the default tier"),
            by_tier,
        })
    }
}

/// Validates the settings that belong to no one limit.
pub(super) fn check(config: &LimiterConfig, entry: Entry) -> Result<(), ConfigError> {
    let holds = entry != Entry::Backpressure || config.max_wait.is_none();
    ConfigError::ensure(holds, "max_wait", config.max_wait, NOT_UNDER_BACKPRESSURE)?;
    check_max_keys(config.max_keys)?;
    let allowed = "at least 1; to refuse instead of waiting, set `max_wait` to zero";
    ConfigError::ensure(config.max_waiters > 0, "max_waiters", config.max_waiters, allowed)?;
    let further = config.and.len();
    let allowed = format!("fewer than {MOST_LIMITS} limits");
    ConfigError::ensure(further < MOST_LIMITS, "and", further, allowed)?;
    ConfigError::ensure(!config.and.contains_key(""), "and", "", "a name that is not empty")?;
    #[cfg(feature = "http")]
    ConfigError::ensure_span("max_pause", config.max_pause)?;
    Ok(())
}

/// A limit's validated rule for each of `tiers` that it sets apart.
pub(super) fn rules(
    recipe: Recipe,
    limit: &LimitConfig,
    tiers: &[String],
) -> Result<Vec<Option<Rule>>, ConfigError> {
    ConfigError::ensure(!limit.tiers.contains_key(""), "tiers", "", "a name that is not empty")?;
    let rule = |name: &String| {
        let rule = limit.tier(name).map(|tier| recipe.rule(tier.rate, tier.burst)).transpose();
        rule.map_err(|error| within(error, "tiers", name))
    };
    tiers.iter().map(rule).collect()
}

pub(super) fn in_limit(error: ConfigError, name: &str) -> ConfigError {
    within(error, "and", name)
}

fn within(error: ConfigError, table: &str, name: &str) -> ConfigError {
    if name.is_empty() { error } else { error.within(name.escape_debug()).within(table) }
}
