//! Rules as plain data.

use std::collections::BTreeMap;

use tower_weir_concurrency_limit::ConcurrencyConfig;
use tower_weir_core::KeyConfig;
use tower_weir_limiter::LimiterConfig;

/// A rules file. With the `serde` feature it loads from any format.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize, serde::Serialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
#[non_exhaustive]
pub struct RulesConfig {
    /// The key of rules that give none. Unset, each of those has one quota for all its requests.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub key: Option<KeyConfig>,
    /// The first that matches a request applies to it. A request that none matches is not limited.
    // Required, so that a file caught empty while it is being saved does not lift every limit.
    pub rules: Vec<RuleConfig>,
}

/// Some requests, and what they are allowed. A condition that is left out holds for every request.
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize, serde::Serialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
#[non_exhaustive]
pub struct RuleConfig {
    /// Names the rule in rejections, events and metrics. A reload keeps its usage by this.
    pub name: String,
    /// Any one of these methods. `GET` includes `HEAD`.
    #[cfg_attr(feature = "serde", serde(default, with = "crate::shorthand::one_or_more"))]
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Vec::is_empty"))]
    pub method: Vec<String>,
    /// Any one of these patterns, in axum's syntax: `/users/{id}`, `/files/{*rest}`.
    #[cfg_attr(feature = "serde", serde(default, with = "crate::shorthand::one_or_more"))]
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Vec::is_empty"))]
    pub path: Vec<String>,
    /// Any one of these names: `api.example`, or `*.example` for every name beneath it.
    #[cfg_attr(feature = "serde", serde(default, with = "crate::shorthand::one_or_more"))]
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Vec::is_empty"))]
    pub host: Vec<String>,
    /// All of these headers, each with this exact value, or with any for `*`.
    #[cfg_attr(feature = "serde", serde(default, skip_serializing_if = "BTreeMap::is_empty"))]
    pub header: BTreeMap<String, String>,
    /// What the rule's limits count by, unless one has a key of its own.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub key: Option<KeyConfig>,
    /// The limit on its rate.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub limit: Option<RuleLimit>,
    /// What each request takes from `limit`. Unset, it is one.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub cost: Option<u32>,
    /// The limit on its requests in flight.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub concurrency: Option<ConcurrencyConfig>,
    /// Whether its requests pass uncounted.
    #[cfg_attr(feature = "serde", serde(default))]
    pub exempt: bool,
    /// A dry run: the rule reports what it would reject, and later rules still apply.
    #[cfg_attr(feature = "serde", serde(default))]
    pub observe_only: bool,
}

/// The quota that a rule's requests are charged to.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize), serde(untagged))]
pub enum RuleLimit {
    /// One of its own: a token bucket if there is a `burst`, and otherwise a sliding window.
    Own(Box<LimiterConfig>),
    /// That of the rule with this name.
    Shared(String),
}

impl RulesConfig {
    /// These rules, in order.
    pub fn new(rules: impl IntoIterator<Item = RuleConfig>) -> Self {
        Self { key: None, rules: rules.into_iter().collect() }
    }
}

impl RuleConfig {
    /// A rule that matches every request. It needs a limit, or to be exempt.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    pub(crate) fn own_limit(&self) -> Option<&LimiterConfig> {
        if let Some(RuleLimit::Own(limit)) = &self.limit { Some(limit) } else { None }
    }
}

impl From<LimiterConfig> for RuleLimit {
    fn from(config: LimiterConfig) -> Self {
        Self::Own(Box::new(config))
    }
}

#[cfg(feature = "serde")]
impl<'de> serde::Deserialize<'de> for RuleLimit {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let expecting = "a limit such as { rate = \"5/min\" }, or the name of a rule that has one";
        let limit = crate::shorthand::table_or_name(deserializer, expecting)?;
        Ok(limit.map_or_else(Self::Shared, Self::Own))
    }
}
