use tower_weir_limiter::family::{LimiterLayer, Recipe};
#[cfg(feature = "http")]
use tower_weir_limiter::{Inbound, Outbound};
use tower_weir_limiter::{Limit, LimiterBuilder, LimiterConfig, Plain, Rate, Standard, UnitCost};

use crate::{Metronome, Window};

const METRONOME: Recipe = Recipe::of::<Metronome>();
const WINDOW: Recipe = Recipe::of::<Window>();

/// A hard ceiling: no stretch of one period ever holds more than N calls, or N units of cost.
///
/// From [`builder`](Self::builder) and `outbound` it also spaces calls evenly, and idle time earns
/// no credit. From `inbound`, N calls may come at once, then none until the window has slid.
///
/// A key remembers at most 17 moments. With more in one period it rounds towards refusing, by
/// less than a sixteenth of the period.
///
/// `M` is the mode, `C` the [`Cost`](crate::Cost) hook and `R` the way that it refuses.
pub struct RateLimitLayer<M = Plain, C = UnitCost, R = Standard>(LimiterLayer<M, C, R>);

tower_weir_limiter::limiter_layer!(RateLimitLayer, RateLimit);

impl RateLimitLayer {
    /// For any service. Calls leave evenly spaced, first come first served.
    pub fn builder(rate: Rate) -> LimiterBuilder<Self> {
        Self::builder_from(LimiterConfig::new(rate, None))
    }

    /// For an HTTP or gRPC server: a sliding window. A call over the limit is answered at once.
    #[cfg(feature = "http")]
    pub fn inbound(rate: Rate) -> LimiterBuilder<Self, Inbound> {
        Self::inbound_from(LimiterConfig::new(rate, None))
    }

    /// For an HTTP or gRPC client. Calls leave evenly spaced, per host, and slow down when the
    /// server asks.
    #[cfg(feature = "http")]
    pub fn outbound(rate: Rate) -> LimiterBuilder<Self, Outbound> {
        Self::outbound_from(LimiterConfig::new(rate, None))
    }

    /// [`builder`](Self::builder), starting from loaded settings.
    pub fn builder_from(config: LimiterConfig) -> LimiterBuilder<Self> {
        LimiterBuilder::new(Plain, config, METRONOME, WINDOW)
    }

    /// [`inbound`](Self::inbound), starting from loaded settings.
    #[cfg(feature = "http")]
    pub fn inbound_from(config: LimiterConfig) -> LimiterBuilder<Self, Inbound> {
        LimiterBuilder::new(Inbound, config, WINDOW, WINDOW)
    }

    /// [`outbound`](Self::outbound), starting from loaded settings.
    #[cfg(feature = "http")]
    pub fn outbound_from(config: LimiterConfig) -> LimiterBuilder<Self, Outbound> {
        LimiterBuilder::new(Outbound, config, METRONOME, WINDOW)
    }

    /// A sliding window to add to either limiter with [`and`](LimiterBuilder::and), such as a
    /// daily quota. It sets a ceiling and does not space calls.
    pub fn limit(rate: Rate) -> Limit {
        Limit::new(WINDOW, rate, None)
    }
}
