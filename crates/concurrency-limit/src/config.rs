//! A concurrency limit's plain settings, as data.

use std::collections::BTreeMap;
use std::time::Duration;

use tower_weir_core::internal::{Role, check_max_keys, ensure, ensure_unchanged};
use tower_weir_core::{ConfigError, KeyConfig};

/// Every plain setting of a `ConcurrencyLimitLayer`. Each field is the builder method of its name.
///
/// With the `serde` feature it loads from a file or the environment, which must give
/// `max_in_flight`, `adaptive = true`, or both.
///
/// ```toml
/// max_in_flight = 10
/// key = { header = "x-api-key" }
/// tiers = { pro = 100 }
/// ```
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize, serde::Serialize))]
#[cfg_attr(feature = "serde", serde(default, deny_unknown_fields))]
#[non_exhaustive]
pub struct ConcurrencyConfig {
    /// The most calls in flight for each key or, if the limit is adaptive, for all keys together.
    pub max_in_flight: Option<u32>,
    /// Whether the layer finds the limit by itself.
    pub adaptive: bool,
    /// Another `max_in_flight` for some callers, by the name that `tier_by` gives them.
    pub tiers: BTreeMap<String, u32>,
    /// The longest wait. Unset, it is zero for a fixed `inbound` limit and unlimited elsewhere.
    #[cfg_attr(feature = "serde", serde(with = "tower_weir_core::internal::duration_text"))]
    pub max_wait: Option<Duration>,
    /// The most calls that may wait at once.
    pub max_waiters: usize,
    /// The most keys that may have calls in flight under a fixed limit.
    pub max_keys: usize,
    /// Whether to report rejections instead of making them.
    pub observe_only: bool,
    /// What calls are counted by, unless the code gives a `key`.
    pub key: Option<KeyConfig>,
    /// Networks whose clients are exempt, on `inbound`.
    pub allow: Vec<String>,
}

/// It is not valid until `max_in_flight` or `adaptive` is set.
impl Default for ConcurrencyConfig {
    fn default() -> Self {
        Self {
            max_in_flight: None,
            adaptive: false,
            tiers: BTreeMap::new(),
            max_wait: None,
            max_waiters: 100_000,
            max_keys: 1_000_000,
            observe_only: false,
            key: None,
            allow: Vec::new(),
        }
    }
}

impl ConcurrencyConfig {
    /// The defaults, with a fixed limit.
    pub fn new(max_in_flight: u32) -> Self {
        Self { max_in_flight: Some(max_in_flight), ..Self::default() }
    }

    pub(crate) fn check(&self, role: Role) -> Result<(), ConfigError> {
        let holds = self.adaptive || self.max_in_flight.is_some();
        ensure(holds, "max_in_flight", format_args!("missing"), "set, unless `adaptive` is")?;
        ensure(self.max_in_flight != Some(0), "max_in_flight", 0, "at least 1")?;
        for tier in &self.tiers {
            let holds = !tier.0.is_empty() && *tier.1 > 0;
            ensure(holds, "tiers", tier, "a name that is not empty, with a limit of at least 1")?;
        }
        let allowed = "at least 1; to reject instead of waiting, set `max_wait` to zero";
        ensure(self.max_waiters > 0, "max_waiters", self.max_waiters, allowed)?;
        check_max_keys(self.max_keys)?;
        if !self.adaptive {
            return Ok(());
        }
        let allowed = "left out on `outbound`, as one limit would be found for all hosts";
        ensure(role != Role::Outbound, "adaptive", true, allowed)?;
        let allowed =
            "left out beside `adaptive`, where keys share alike and `Priority` ranks calls";
        ensure(self.tiers.is_empty(), "tiers", format_args!("set"), allowed)?;
        let allowed = "left out beside `adaptive`, which learns only by limiting";
        ensure(!self.observe_only, "observe_only", true, allowed)?;
        let allowed = "above zero beside `adaptive`, which raises its limit when calls wait";
        ensure(self.max_wait != Some(Duration::ZERO), "max_wait", Duration::ZERO, allowed)
    }

    /// Fails if `next` changes what the layer was built with.
    pub(crate) fn check_change(&self, next: &Self) -> Result<(), ConfigError> {
        ensure_unchanged("adaptive", self.adaptive, next.adaptive)?;
        ensure_unchanged("max_keys", self.max_keys, next.max_keys)?;
        ensure_unchanged("key", &self.key, &next.key)?;
        ensure_unchanged("allow", &self.allow, &next.allow)
    }
}
