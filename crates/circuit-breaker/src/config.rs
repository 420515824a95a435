//! The settings as users write them, and as the state machine reads them.

use std::time::Duration;

use tower_weir_core::ConfigError;
use tower_weir_core::table::check_max_keys;
use tower_weir_core::time::{Nanos, nanos};

const USUAL_FAILURE_RATIO: f64 = 0.4;

/// A little under a second, so that an outer timeout of one second counts however it rounds.
const USUAL_HUNG_AFTER: Duration = Duration::from_millis(900);

/// Every plain setting of a breaker. The builder's methods of the same names say more.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Deserialize, serde::Serialize),
    serde(default, deny_unknown_fields)
)]
pub struct BreakerConfig {
    /// The share of failed calls that trips it. `None` is 0.4, unless `consecutive_failures` is set.
    pub failure_ratio: Option<f64>,
    /// How many calls the window must hold before a ratio trips it. Default: 10.
    pub min_calls: u32,
    /// How long a call is remembered. Default: 10 s.
    #[cfg_attr(feature = "serde", serde(with = "tower_weir_core::duration_text"))]
    pub window: Duration,
    /// How many failures in a row trip it. Default: none.
    pub consecutive_failures: Option<u32>,
    /// How long a call takes to be slow. Default: no call is slow.
    #[cfg_attr(feature = "serde", serde(with = "tower_weir_core::duration_text"))]
    pub slow_after: Option<Duration>,
    /// The share of slow calls that trips it. Default: 0.5.
    pub slow_ratio: f64,
    /// How long a call must have waited for its caller's leaving to be a failure. `None` is
    /// `slow_after` or else 0.9 s, and on `inbound` never.
    #[cfg_attr(feature = "serde", serde(with = "tower_weir_core::duration_text"))]
    pub hung_after: Option<Duration>,
    /// How long it stays open before it admits probes. Default: 5 s.
    #[cfg_attr(feature = "serde", serde(with = "tower_weir_core::duration_text"))]
    pub open_for: Duration,
    /// Doubles the open period whenever the probes fail, up to this. Default: no growth.
    #[cfg_attr(feature = "serde", serde(with = "tower_weir_core::duration_text"))]
    pub max_open_for: Option<Duration>,
    /// The largest share by which an open period is shortened at random. Default: 0.
    pub open_jitter: f64,
    /// How many calls it admits while half-open. Default: 5.
    pub probes: u32,
    /// The share of the probes that must succeed. Default: 1.
    pub probe_ratio: f64,
    /// How long unanswered probes keep their slots. Default: 10 s.
    #[cfg_attr(feature = "serde", serde(with = "tower_weir_core::duration_text"))]
    pub probe_timeout: Duration,
    /// Report what would be refused, and refuse nothing. Default: off.
    pub observe_only: bool,
    /// Which requests share a circuit, on `inbound` and `outbound`. It cannot change while running.
    /// `None` is one circuit on `inbound`, and one per host on `outbound`.
    #[cfg(feature = "http")]
    pub key: Option<tower_weir_http::KeyConfig>,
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
            #[cfg(feature = "http")]
            key: None,
            max_keys: 10_000,
        }
    }
}

/// Settings that are known to be valid, in integers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Rules {
    pub(crate) failure_ratio: Option<Ratio>,
    pub(crate) min_calls: u32,
    pub(crate) window: Nanos,
    pub(crate) consecutive_failures: Option<u32>,
    pub(crate) slow_after: Option<Nanos>,
    pub(crate) slow_ratio: Ratio,
    pub(crate) hung_after: Nanos,
    /// Whether a call that its caller dropped can be a failure at all.
    pub(crate) leaving_counts: bool,
    pub(crate) open_for: Nanos,
    pub(crate) max_open_for: Nanos,
    pub(crate) open_jitter: Ratio,
    pub(crate) probes: u32,
    pub(crate) probe_ratio: Ratio,
    pub(crate) probe_timeout: Nanos,
    pub(crate) observe_only: bool,
}

impl Rules {
    /// The one place where settings are validated.
    pub(crate) fn new(config: &BreakerConfig, inbound: bool) -> Result<Self, ConfigError> {
        check_max_keys(config.max_keys)?;
        let open_for = span("open_for", config.open_for)?;
        let longest = config.max_open_for.unwrap_or(config.open_for);
        let allowed = format!("at least `open_for`, which is {:?}", config.open_for);
        ConfigError::ensure(longest >= config.open_for, "max_open_for", longest, allowed)?;
        let jitter = config.open_jitter;
        ConfigError::ensure((0.0..=1.0).contains(&jitter), "open_jitter", jitter, "from 0 to 1")?;

        let streak = config.consecutive_failures;
        let failure_ratio =
            config.failure_ratio.or(streak.is_none().then_some(USUAL_FAILURE_RATIO));
        let hung_after = config.hung_after.or(config.slow_after).unwrap_or(USUAL_HUNG_AFTER);
        Ok(Self {
            failure_ratio: failure_ratio.map(|value| share("failure_ratio", value)).transpose()?,
            min_calls: count("min_calls", config.min_calls)?,
            window: span("window", config.window)?,
            consecutive_failures: streak.map(|n| count("consecutive_failures", n)).transpose()?,
            slow_after: config.slow_after.map(|value| span("slow_after", value)).transpose()?,
            slow_ratio: share("slow_ratio", config.slow_ratio)?,
            hung_after: span("hung_after", hung_after)?,
            leaving_counts: !inbound || config.hung_after.is_some(),
            open_for,
            max_open_for: span("max_open_for", longest)?,
            open_jitter: Ratio::new(jitter),
            probes: count("probes", config.probes)?,
            probe_ratio: share("probe_ratio", config.probe_ratio)?,
            probe_timeout: span("probe_timeout", config.probe_timeout)?,
            observe_only: config.observe_only,
        })
    }
}

fn count(setting: &'static str, value: u32) -> Result<u32, ConfigError> {
    ConfigError::ensure(value > 0, setting, value, "at least 1").map(|()| value)
}

fn span(setting: &'static str, value: Duration) -> Result<Nanos, ConfigError> {
    ConfigError::ensure_span(setting, value).map(|()| nanos(value))
}

fn share(setting: &'static str, value: f64) -> Result<Ratio, ConfigError> {
    ConfigError::ensure(value > 0.0 && value <= 1.0, setting, value, "above 0 and at most 1")?;
    Ok(Ratio::new(value).max(Ratio(1)))
}

/// A share in billionths, rounded down so that 2 of 3 reach `2.0 / 3.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ratio(u32);

impl Ratio {
    const WHOLE: u32 = 1_000_000_000;

    fn new(value: f64) -> Self {
        Self((value * f64::from(Self::WHOLE)) as u32)
    }

    /// The least part of `whole` that reaches this share.
    pub(crate) fn of(self, whole: u64) -> u64 {
        (u128::from(whole) * u128::from(self.0)).div_ceil(Self::WHOLE.into()) as u64
    }
}
