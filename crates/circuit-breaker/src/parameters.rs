//! The settings as the state machine reads them.

use std::time::Duration;

use tower_weir_core::ConfigError;
use tower_weir_core::internal::{Nanos, check_max_keys, ensure, ensure_span, nanos};

use crate::BreakerConfig;

/// A little under a second, so that an outer timeout of one second counts however it rounds.
const USUAL_HUNG_AFTER: Duration = Duration::from_millis(900);

/// Settings that are known to be valid, in integers.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Parameters {
    pub(crate) failure_ratio: Option<Ratio>,
    pub(crate) min_calls: u32,
    pub(crate) window: Nanos,
    pub(crate) consecutive_failures: Option<u32>,
    pub(crate) slow_after: Option<Nanos>,
    pub(crate) slow_ratio: Ratio,
    pub(crate) hung_after: Nanos,
    /// Whether `hung_after` is only a default, which gives way to what is known of the backend.
    pub(crate) hung_after_adapts: bool,
    /// Whether a call that its caller dropped can be a failure at all.
    pub(crate) leaving_counts: bool,
    pub(crate) open_for: Nanos,
    pub(crate) max_open_for: Nanos,
    pub(crate) open_jitter: Ratio,
    pub(crate) probes: u32,
    pub(crate) probe_ratio: Ratio,
    pub(crate) probe_timeout: Nanos,
    /// Whether any success shows that the trouble is over, as it does under the default rules.
    pub(crate) any_success_closes: bool,
    pub(crate) observe_only: bool,
}

impl Parameters {
    /// The one place where settings are validated.
    pub(crate) fn new(config: &BreakerConfig, inbound: bool) -> Result<Self, ConfigError> {
        check_max_keys(config.max_keys)?;
        let open_for = span("open_for", config.open_for)?;
        let longest = config.max_open_for.unwrap_or(config.open_for);
        let allowed = format!("at least `open_for`, which is {:?}", config.open_for);
        ensure(longest >= config.open_for, "max_open_for", longest, allowed)?;
        let jitter = config.open_jitter;
        ensure((0.0..=1.0).contains(&jitter), "open_jitter", jitter, "from 0 to 1")?;

        let streak = config.consecutive_failures;
        let (failure_ratio, slow_after) = (config.failure_ratio, config.slow_after);
        let hung_after = config.hung_after.or(slow_after);
        let has_own_rule = failure_ratio.is_some() || streak.is_some() || slow_after.is_some();
        Ok(Self {
            failure_ratio: failure_ratio.map(|value| share("failure_ratio", value)).transpose()?,
            min_calls: count("min_calls", config.min_calls)?,
            window: span("window", config.window)?,
            consecutive_failures: streak.map(|n| count("consecutive_failures", n)).transpose()?,
            slow_after: slow_after.map(|value| span("slow_after", value)).transpose()?,
            slow_ratio: share("slow_ratio", config.slow_ratio)?,
            hung_after: span("hung_after", hung_after.unwrap_or(USUAL_HUNG_AFTER))?,
            hung_after_adapts: hung_after.is_none(),
            leaving_counts: !inbound || config.hung_after.is_some(),
            open_for,
            max_open_for: span("max_open_for", longest)?,
            open_jitter: Ratio::new(jitter),
            probes: count("probes", config.probes)?,
            probe_ratio: share("probe_ratio", config.probe_ratio)?,
            probe_timeout: span("probe_timeout", config.probe_timeout)?,
            any_success_closes: !has_own_rule && config.probe_ratio == 1.0,
            observe_only: config.observe_only,
        })
    }
}

fn count(setting: &'static str, value: u32) -> Result<u32, ConfigError> {
    ensure(value > 0, setting, value, "at least 1").map(|()| value)
}

fn span(setting: &'static str, value: Duration) -> Result<Nanos, ConfigError> {
    ensure_span(setting, value).map(|()| nanos(value))
}

fn share(setting: &'static str, value: f64) -> Result<Ratio, ConfigError> {
    ensure(value > 0.0 && value <= 1.0, setting, value, "above 0 and at most 1")?;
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
