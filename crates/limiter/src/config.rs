//! A limiter's settings, as data.

use std::collections::BTreeMap;
use std::time::Duration;

#[cfg(feature = "serde")]
use tower_weir_core::internal::{any_case, duration_text};
use tower_weir_core::{KeyConfig, QuotaHeaders, Rate};

/// The settings of either limiter layer that a file can hold. Each field is the builder method of its name.
///
/// With the `serde` feature it loads from a file or the environment, where only `rate` (and a
/// bucket's `burst`) is required.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize, serde::Serialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
#[non_exhaustive]
pub struct LimiterConfig {
    /// The sustained rate.
    pub rate: Rate,
    /// The size of a `BurstBucketLayer`'s bucket. A `RateLimitLayer` has none.
    pub burst: Option<u32>,
    /// Makes a daily or monthly rate follow this calendar. A monthly one follows UTC without it.
    pub calendar: Option<Calendar>,
    /// Other rates for some callers, by the name that `tier_by` gives them.
    #[cfg_attr(feature = "serde", serde(default))]
    pub tiers: BTreeMap<String, TierConfig>,
    /// Further limits on the same calls, by name.
    #[cfg_attr(feature = "serde", serde(default))]
    pub and: BTreeMap<String, LimitConfig>,
    /// The longest wait. Unset, it is zero on `inbound` and unlimited elsewhere.
    #[cfg_attr(feature = "serde", serde(default, with = "duration_text"))]
    pub max_wait: Option<Duration>,
    /// The most calls that may wait at once.
    #[cfg_attr(feature = "serde", serde(default = "defaults::max_waiters"))]
    pub max_waiters: usize,
    /// The most keys that each limit and tier holds.
    #[cfg_attr(feature = "serde", serde(default = "defaults::max_keys"))]
    pub max_keys: usize,
    /// Whether a full table rejects new keys.
    #[cfg_attr(feature = "serde", serde(default))]
    pub refuse_new_keys: bool,
    /// Whether to report rejections instead of making them.
    #[cfg_attr(feature = "serde", serde(default))]
    pub observe_only: bool,
    /// When to lock out a key that keeps being rejected.
    pub ban: Option<BanConfig>,
    /// What calls are counted by, unless the code gives a `key`.
    pub key: Option<KeyConfig>,
    /// Networks whose clients are exempt, on `inbound`. A client's address is found as the first
    /// key that reads one finds it, and is otherwise the peer's.
    #[cfg_attr(feature = "serde", serde(default))]
    pub allow: Vec<String>,
    /// The quota headers of `inbound` responses.
    #[cfg_attr(feature = "serde", serde(default, deserialize_with = "any_case::deserialize"))]
    pub headers: QuotaHeaders,
    /// Whether an `outbound` limiter keeps its rate whatever the server says.
    #[cfg_attr(feature = "serde", serde(default))]
    pub fixed_rate: bool,
    /// The longest pause that a server can impose on an `outbound` limiter.
    #[cfg_attr(feature = "serde", serde(default = "defaults::max_pause", with = "duration_text"))]
    pub max_pause: Duration,
}

/// The rate of one tier, or what a `rate_by` hook gives one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize, serde::Serialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
pub struct TierConfig {
    /// The sustained rate.
    pub rate: Rate,
    /// The size of the bucket, if the limit is one.
    pub burst: Option<u32>,
}

impl From<Rate> for TierConfig {
    fn from(rate: Rate) -> Self {
        Self { rate, burst: None }
    }
}

impl<B: Into<Option<u32>>> From<(Rate, B)> for TierConfig {
    fn from((rate, burst): (Rate, B)) -> Self {
        Self { rate, burst: burst.into() }
    }
}

/// When a key is locked out, as by [`ban`](crate::LimiterBuilder::ban).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize, serde::Serialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
pub struct BanConfig {
    /// So many rejections within one period begin a ban.
    pub after: Rate,
    /// How long it lasts.
    #[cfg_attr(feature = "serde", serde(with = "duration_text"))]
    pub duration: Duration,
}

/// Where the days and months of a calendar quota begin. Using one needs the feature `calendar`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize, serde::Serialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
#[non_exhaustive]
pub struct Calendar {
    /// The time zone's IANA name. Unset, it is UTC.
    pub zone: Option<String>,
    /// The day on which each month begins. Unset, it is the first.
    pub billing_day: Option<u8>,
}

impl Calendar {
    /// Days that begin at midnight in UTC.
    pub fn utc() -> Self {
        Self::default()
    }

    /// Days that begin at midnight in a zone of the system's database, such as `Europe/Berlin`.
    pub fn in_zone(name: impl Into<String>) -> Self {
        Self { zone: Some(name.into()), billing_day: None }
    }

    /// Begins each month on this day, or on its last if it has fewer.
    #[must_use]
    pub fn billing_day(self, day: u8) -> Self {
        Self { billing_day: Some(day), ..self }
    }
}

/// The settings of a further [`Limit`](crate::Limit).
///
/// One that only a file names is of the layer's own kind: a bucket, or else a sliding window.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize, serde::Serialize))]
#[cfg_attr(feature = "serde", serde(deny_unknown_fields))]
#[non_exhaustive]
pub struct LimitConfig {
    /// The sustained rate.
    pub rate: Rate,
    /// The size of the bucket, if the limit is one.
    pub burst: Option<u32>,
    /// Makes a daily or monthly rate follow this calendar. A monthly one follows UTC without it.
    pub calendar: Option<Calendar>,
    /// Other rates for some callers.
    #[cfg_attr(feature = "serde", serde(default))]
    pub tiers: BTreeMap<String, TierConfig>,
    /// Whether it counts all calls together, whatever their key.
    #[cfg_attr(feature = "serde", serde(default))]
    pub global: bool,
    /// Whether each call counts as one, whatever its cost.
    #[cfg_attr(feature = "serde", serde(default))]
    pub every_call: bool,
    /// What calls are counted by, if not by the layer's key.
    pub key: Option<KeyConfig>,
}

impl LimiterConfig {
    /// The defaults, at this rate and burst.
    pub fn new(rate: Rate, burst: Option<u32>) -> Self {
        Self {
            rate,
            burst,
            calendar: None,
            ban: None,
            tiers: BTreeMap::new(),
            and: BTreeMap::new(),
            max_wait: None,
            max_waiters: defaults::max_waiters(),
            max_keys: defaults::max_keys(),
            refuse_new_keys: false,
            observe_only: false,
            key: None,
            allow: Vec::new(),
            headers: QuotaHeaders::default(),
            fixed_rate: false,
            max_pause: defaults::max_pause(),
        }
    }

    /// The layer's own limit, which has no name, and then the further ones.
    pub(crate) fn limits(&self) -> impl Iterator<Item = (&str, LimitConfig)> {
        let own = LimitConfig {
            tiers: self.tiers.clone(),
            calendar: self.calendar.clone(),
            ..LimitConfig::new(self.rate, self.burst)
        };
        let further = self.and.iter().map(|(name, limit)| (name.as_str(), limit.clone()));
        [("", own)].into_iter().chain(further)
    }
}

impl LimitConfig {
    /// The defaults, at this rate and burst.
    pub fn new(rate: Rate, burst: Option<u32>) -> Self {
        Self {
            rate,
            burst,
            calendar: None,
            tiers: BTreeMap::new(),
            global: false,
            every_call: false,
            key: None,
        }
    }

    /// The settings for a tier, if this limit sets it apart. The default tier has no name.
    pub(crate) fn tier(&self, name: &str) -> Option<TierConfig> {
        match name {
            "" => Some(TierConfig { rate: self.rate, burst: self.burst }),
            name => self.tiers.get(name).copied(),
        }
    }
}

mod defaults {
    pub(super) fn max_waiters() -> usize {
        100_000
    }

    pub(super) fn max_keys() -> usize {
        1_000_000
    }

    pub(super) fn max_pause() -> std::time::Duration {
        std::time::Duration::from_secs(60)
    }
}
