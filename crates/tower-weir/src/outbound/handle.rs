use std::time::Duration;

use tower_weir_circuit_breaker::internal::set_attempt_timeout;
use tower_weir_circuit_breaker::{BreakerConfig, BreakerHandle, BreakerSnapshot};
use tower_weir_concurrency_limit::{ConcurrencyHandle, ConcurrencySnapshot};
use tower_weir_core::ConfigError;
use tower_weir_core::internal::{ShardedArc, nanos, within};
use tower_weir_jitter_retry::{RetryConfig, RetryHandle, RetrySnapshot};
use tower_weir_limiter::{LimiterConfig, LimiterHandle, LimiterSnapshot};

use super::attempt::{AttemptSettings, check_timeout};

/// The settings of an [`OutboundLayer`](crate::OutboundLayer) that a file can hold.
///
/// ```
/// # #[cfg(feature = "serde")] {
/// let config: tower_weir::OutboundConfig = toml::from_str(r#"
///     attempt_timeout = "3s"
///     limit = { rate = "3/s", burst = 5 }
///     retry = { attempts = 4, deadline = "30s" }
///     breaker = { open_for = "10s" }
/// "#)?;
/// let layer = tower_weir::OutboundLayer::builder().config(config.clone()).build()?;
/// assert_eq!(layer.handle().config(), config);
/// # }
/// # Ok::<(), tower_weir::BoxError>(())
/// ```
#[derive(Clone, Debug, Default, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Deserialize, serde::Serialize))]
#[cfg_attr(feature = "serde", serde(default, deny_unknown_fields))]
pub struct OutboundConfig {
    /// Retry's settings.
    pub retry: RetryConfig,
    /// The breaker's settings.
    pub breaker: BreakerConfig,
    /// The limiter's settings. Leaving them out never removes a limit that the code has set.
    pub limit: Option<LimiterConfig>,
    /// How long one attempt may wait for the head of its response.
    #[cfg_attr(feature = "serde", serde(with = "tower_weir_core::internal::duration_text"))]
    pub attempt_timeout: Option<Duration>,
}

/// Reads and changes a running [`OutboundLayer`](crate::OutboundLayer).
#[derive(Clone, Debug)]
pub struct OutboundHandle {
    pub(super) retry: RetryHandle,
    pub(super) breaker: BreakerHandle,
    pub(super) concurrency: Option<ConcurrencyHandle>,
    pub(super) limit: Option<LimiterHandle>,
    pub(super) attempt: ShardedArc<AttemptSettings>,
}

/// The state of each part of an [`OutboundLayer`](crate::OutboundLayer).
#[derive(Clone, Debug, PartialEq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct OutboundSnapshot {
    /// Retry's counts and budgets.
    pub retry: RetrySnapshot,
    /// The breaker's circuits.
    pub breaker: BreakerSnapshot,
    /// The limiter's quota, queue and pace, if a limit was set.
    pub limit: Option<LimiterSnapshot>,
    /// The calls in flight, if `max_in_flight` was set.
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub concurrency: Option<ConcurrencySnapshot>,
}

impl OutboundHandle {
    /// Retry's own handle.
    pub fn retry(&self) -> &RetryHandle {
        &self.retry
    }

    /// The breaker's own handle.
    pub fn breaker(&self) -> &BreakerHandle {
        &self.breaker
    }

    /// The limiter's own handle, if a limit was set.
    pub fn limit(&self) -> Option<&LimiterHandle> {
        self.limit.as_ref()
    }

    /// The handle that shows and changes `max_in_flight`, if that was set.
    pub fn concurrency(&self) -> Option<&ConcurrencyHandle> {
        self.concurrency.as_ref()
    }

    /// The state of each part.
    pub fn snapshot(&self) -> OutboundSnapshot {
        OutboundSnapshot {
            retry: self.retry.snapshot(),
            breaker: self.breaker.snapshot(),
            limit: self.limit.as_ref().map(LimiterHandle::snapshot),
            concurrency: self.concurrency.as_ref().map(ConcurrencyHandle::snapshot),
        }
    }

    /// The settings in force.
    pub fn config(&self) -> OutboundConfig {
        OutboundConfig {
            retry: self.retry.config(),
            breaker: self.breaker.config(),
            limit: self.limit.as_ref().map(LimiterHandle::config),
            attempt_timeout: self.attempt.timeout(),
        }
    }

    /// Changes the settings of all the parts, and keeps their budgets, circuits and usage.
    ///
    /// # Errors
    ///
    /// If any part cannot take its settings, or `config` has a limit and the layer was built
    /// without one. No part has changed then.
    pub fn apply(&self, config: &OutboundConfig) -> Result<(), ConfigError> {
        let limit = match (&self.limit, &config.limit) {
            (None, Some(limit)) => {
                let allowed = "left out, as the layer was built without a limiter";
                return Err(ConfigError::new("limit", limit.rate, allowed));
            }
            (handle, limit) => handle.as_ref().zip(limit.as_ref()),
        };
        // What a part accepts depends only on how it was built, so these verdicts cannot go stale.
        check_timeout(config.attempt_timeout)?;
        self.retry.check(&config.retry).map_err(within("retry"))?;
        limit.map_or(Ok(()), |(handle, limit)| handle.check(limit)).map_err(within("limit"))?;

        self.breaker.apply(&config.breaker).map_err(within("breaker"))?;
        self.retry.apply(&config.retry)?;
        limit.map_or(Ok(()), |(handle, limit)| handle.apply(limit))?;
        self.attempt.timeout.set(config.attempt_timeout.map(nanos));
        set_attempt_timeout(&self.breaker, config.attempt_timeout);
        Ok(())
    }
}
