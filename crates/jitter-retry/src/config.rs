use std::time::Duration;

use tower_weir_core::internal::{
    LONGEST, check_max_keys, check_rate, ensure, ensure_span, ensure_unchanged,
};
#[cfg(feature = "serde")]
use tower_weir_core::internal::{any_case, duration_text};
use tower_weir_core::{ConfigError, KeyConfig, Rate};

/// The settings of a [`JitterRetryLayer`](crate::JitterRetryLayer) that a file can hold.
///
/// The builder's methods of the same names say more about each.
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize, serde::Serialize))]
#[cfg_attr(feature = "serde", serde(default, deny_unknown_fields))]
pub struct RetryConfig {
    /// The most attempts at one call, counting the first. Unset, it is 3, and up to 16 throttled
    /// attempts that an `outbound` limiter beneath has slowed down for are not counted.
    pub attempts: Option<u32>,
    /// The ceiling of the first sleep. 100 ms by default.
    #[cfg_attr(feature = "serde", serde(with = "duration_text"))]
    pub backoff_base: Duration,
    /// The ceiling of every sleep. 10 s by default.
    #[cfg_attr(feature = "serde", serde(with = "duration_text"))]
    pub backoff_cap: Duration,
    /// How a sleep is drawn.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "any_case::deserialize"))]
    pub jitter: Jitter,
    /// Whether retries need budget. On by default.
    pub budget: bool,
    /// The retries that each call earns. 0.2 by default.
    pub budget_ratio: f64,
    /// The retries that are allowed on top of those earned. 10 in 10 s by default.
    pub budget_floor: Rate,
    /// The longest that a call may take, with all its attempts and sleeps. Unset by default.
    #[cfg_attr(feature = "serde", serde(with = "duration_text"))]
    pub deadline: Option<Duration>,
    /// Makes the sleeps repeatable. Unset by default, and fixed once built.
    pub seed: Option<u64>,
    /// `outbound` only: the longest wait that a server may ask for. 60 s by default.
    #[cfg_attr(feature = "serde", serde(with = "duration_text"))]
    pub max_retry_after: Duration,
    /// `outbound` only: which requests may be repeated although the server may have acted on them.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "any_case::deserialize"))]
    pub repeat: Repeat,
    /// `outbound` only: what each budget belongs to. The host if unset, and fixed once built.
    pub key: Option<KeyConfig>,
    /// `outbound` only: the most budgets kept. 10,000 by default, and fixed once built.
    pub max_keys: usize,
}

/// Which requests may be sent again although the server may have acted on them.
///
/// A request that provably never reached the server is always safe to send again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize, serde::Serialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum Repeat {
    /// GET, HEAD, OPTIONS, TRACE, PUT, DELETE, and any request that carries an `Idempotency-Key`
    /// or opts in.
    #[default]
    Idempotent,
    /// Those, and any request that the server throttled, as with a 429.
    /// Choose it for an API that checks its quota before it does anything.
    AlsoRefused,
    /// Every request. Choose it for an API whose every call is harmless to repeat.
    Everything,
}

/// How the sleep before retry k (from 0) is drawn. Its *ceiling* is min(cap, base × 2^k).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize, serde::Serialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum Jitter {
    /// Uniform between zero and the ceiling. It spreads clients best.
    #[default]
    Full,
    /// Uniform between half of the ceiling and all of it.
    Equal,
    /// Uniform between the base and three times the previous sleep, and at most the cap.
    Decorrelated,
    /// Exactly the ceiling. Clients that fail together come back together.
    None,
}

impl Default for RetryConfig {
    fn default() -> Self {
        Self {
            attempts: None,
            backoff_base: Duration::from_millis(100),
            backoff_cap: Duration::from_secs(10),
            jitter: Jitter::Full,
            budget: true,
            budget_ratio: 0.2,
            budget_floor: Rate::new(10, Duration::from_secs(10)),
            deadline: None,
            seed: None,
            max_retry_after: Duration::from_secs(60),
            repeat: Repeat::Idempotent,
            key: None,
            max_keys: 10_000,
        }
    }
}

impl RetryConfig {
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        let Self { backoff_base: base, backoff_cap: cap, budget_ratio: ratio, .. } = *self;
        ensure(self.attempts != Some(0), "attempts", 0, "at least 1, the first call")?;
        for (setting, span) in [("backoff_cap", cap), ("max_retry_after", self.max_retry_after)] {
            ensure(span <= LONGEST, setting, span, "at most 100 years")?;
        }
        ensure(base <= cap, "backoff_base", base, format!("at most the cap, {cap:?}"))?;
        let holds = ratio == 0.0 && ratio.is_sign_positive() || (0.001..=100.0).contains(&ratio);
        ensure(holds, "budget_ratio", ratio, "0, or between 0.001 and 100")?;
        ensure(
            check_rate(self.budget_floor).is_ok(),
            "budget_floor",
            self.budget_floor,
            "at least 1, over a period above zero and at most 100 years",
        )?;
        if let Some(deadline) = self.deadline {
            ensure_span("deadline", deadline)?;
        }
        check_max_keys(self.max_keys)
    }

    /// Fails unless a layer that runs on `self` can change to `next`.
    pub(crate) fn validate_change(&self, next: &Self) -> Result<(), ConfigError> {
        next.validate()?;
        ensure_unchanged("key", &self.key, &next.key)?;
        ensure_unchanged("seed", &self.seed, &next.seed)?;
        ensure_unchanged("max_keys", &self.max_keys, &next.max_keys)
    }
}
