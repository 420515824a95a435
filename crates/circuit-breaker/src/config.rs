//! The settings as users write them.

use std::time::Duration;

use tower_weir_core::KeyConfig;
#[cfg(feature = "serde")]
use tower_weir_core::internal::duration_text;

/// The settings of a breaker that a file can hold. The builder's methods of the same names say more.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Deserialize, serde::Serialize),
    serde(default, deny_unknown_fields)
)]
pub struct BreakerConfig {
    /// The share of failed calls that trips it. Without this or `consecutive_failures`, it trips only
    /// when nearly everything fails.
    pub failure_ratio: Option<f64>,
    /// How many calls the window must hold before a ratio trips it. Default: 10.
    pub min_calls: u32,
    /// How long a call is remembered. Default: 10 s.
    #[cfg_attr(feature = "serde", serde(with = "duration_text"))]
    pub window: Duration,
    /// How many failures in a row trip it. Default: none.
    pub consecutive_failures: Option<u32>,
    /// How long a call takes to be slow. Default: no call is slow.
    #[cfg_attr(feature = "serde", serde(with = "duration_text"))]
    pub slow_after: Option<Duration>,
    /// The share of slow calls that trips it. Default: 0.5.
    pub slow_ratio: f64,
    /// How long a call must have waited for its caller's leaving to be a failure. `None` is
    /// `slow_after` or else at least 0.9 s, and on `inbound` never.
    #[cfg_attr(feature = "serde", serde(with = "duration_text"))]
    pub hung_after: Option<Duration>,
    /// How long it stays open before it admits probes. Default: 5 s.
    #[cfg_attr(feature = "serde", serde(with = "duration_text"))]
    pub open_for: Duration,
    /// Doubles the open period whenever the probes fail, up to this. Default: no growth.
    #[cfg_attr(feature = "serde", serde(with = "duration_text"))]
    pub max_open_for: Option<Duration>,
    /// The largest share by which an open period is shortened at random. Default: 0.
    pub open_jitter: f64,
    /// How many calls it admits while half-open. Default: 5.
    pub probes: u32,
    /// The share of the probes that must succeed, under a trip rule. Default: 1.
    pub probe_ratio: f64,
    /// How long unanswered probes keep their slots. Default: 10 s.
    #[cfg_attr(feature = "serde", serde(with = "duration_text"))]
    pub probe_timeout: Duration,
    /// Report what would be rejected, and reject nothing. Default: off.
    pub observe_only: bool,
    /// Which requests share a circuit, on `inbound` and `outbound`. It cannot change while running.
    /// `None` is one circuit per route on `inbound`, and one per host on `outbound`.
    pub key: Option<KeyConfig>,
    /// The most circuits to keep. It cannot change while running. Default: 10,000.
    pub max_keys: usize,
}

impl Default for BreakerConfig {
    fn default() -> Self {
        Self {
            failure_ratio: None,
            min_calls: 10,
            window: Duration::from_secs(10),
            consecutive_failures: None,
            slow_after: None,
            slow_ratio: 0.5,
            hung_after: None,
            open_for: Duration::from_secs(5),
            max_open_for: None,
            open_jitter: 0.0,
            probes: 5,
            probe_ratio: 1.0,
            probe_timeout: Duration::from_secs(10),
            observe_only: false,
            key: None,
            max_keys: 10_000,
        }
    }
}
