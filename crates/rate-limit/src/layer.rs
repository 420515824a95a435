use tower_weir_limiter::internal::{Factory, LimiterLayer, builder, limit, limiter_layer};
use tower_weir_limiter::{
    DefaultReject, LayerKind, Limit, LimiterBuilder, LimiterConfig, Plain, Rate, UnitCost,
};
#[cfg(feature = "http")]
use tower_weir_limiter::{Inbound, Outbound};

use crate::{Metronome, Window};

const KIND: LayerKind = LayerKind::RateLimit;
const METRONOME: Factory = Factory::of::<Metronome>();
const WINDOW: Factory = Factory::of::<Window>();

/// A hard ceiling: no stretch of one period ever holds more than N calls, or N units of cost.
///
/// From [`builder`](Self::builder) and `outbound` it also spaces calls evenly, and idle time earns
/// no credit. From `inbound`, N calls may come at once, then none until the window has slid.
///
/// The window is exact for counts of up to 100. Above that, calls close together share a timestamp,
/// which overstates usage by less than 1%. A rate [per month](Rate::per_month), or one with a
/// [`calendar`](LimiterBuilder::calendar), starts afresh on fixed dates instead.
///
/// `M` is the mode, `C` the [`Cost`](crate::Cost) hook and `R` the way that it rejects.
pub struct RateLimitLayer<M = Plain, C = UnitCost, R = DefaultReject>(LimiterLayer<M, C, R>);

limiter_layer!(RateLimitLayer);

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
        builder(KIND, config, METRONOME, WINDOW)
    }

    /// [`inbound`](Self::inbound), starting from loaded settings.
    #[cfg(feature = "http")]
    pub fn inbound_from(config: LimiterConfig) -> LimiterBuilder<Self, Inbound> {
        builder(KIND, config, WINDOW, WINDOW)
    }

    /// [`outbound`](Self::outbound), starting from loaded settings.
    #[cfg(feature = "http")]
    pub fn outbound_from(config: LimiterConfig) -> LimiterBuilder<Self, Outbound> {
        builder(KIND, config, METRONOME, WINDOW)
    }

    /// A sliding window to add to either limiter with [`and`](LimiterBuilder::and), such as a
    /// daily quota. It sets a ceiling and does not space calls.
    pub fn limit(rate: Rate) -> Limit {
        limit(WINDOW, rate, None)
    }
}
