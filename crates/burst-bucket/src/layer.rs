use tower_weir_limiter::internal::{Factory, LimiterLayer, builder, limit, limiter_layer};
use tower_weir_limiter::{
    DefaultReject, LayerKind, Limit, LimiterBuilder, LimiterConfig, Plain, Rate, UnitCost,
};
#[cfg(feature = "http")]
use tower_weir_limiter::{Inbound, Outbound};

use crate::Bucket;

const KIND: LayerKind = LayerKind::BurstBucket;
const BUCKET: Factory = Factory::of::<Bucket>();

/// A token bucket: it starts full, holds exactly `burst` tokens and refills at the rate.
///
/// Over any time t it admits at most burst + rate × t, so one period can hold more than the
/// rate's count. Where it must not, use `RateLimitLayer`.
///
/// No more than `burst` calls leave at once, and tokio's timer ticks once a millisecond. To reach
/// a high rate while calls wait, give a burst of at least two milliseconds' worth.
///
/// `M` is the mode, `C` the [`Cost`](crate::Cost) hook and `R` the way that it rejects.
pub struct BurstBucketLayer<M = Plain, C = UnitCost, R = DefaultReject>(LimiterLayer<M, C, R>);

limiter_layer!(BurstBucketLayer);

impl BurstBucketLayer {
    /// For any service. A call over the limit waits its turn.
    pub fn builder(rate: Rate, burst: u32) -> LimiterBuilder<Self> {
        Self::builder_from(LimiterConfig::new(rate, Some(burst)))
    }

    /// For an HTTP or gRPC server. A call over the limit is answered at once.
    #[cfg(feature = "http")]
    pub fn inbound(rate: Rate, burst: u32) -> LimiterBuilder<Self, Inbound> {
        Self::inbound_from(LimiterConfig::new(rate, Some(burst)))
    }

    /// For an HTTP or gRPC client. Calls wait, per host, and slow down when the server asks.
    #[cfg(feature = "http")]
    pub fn outbound(rate: Rate, burst: u32) -> LimiterBuilder<Self, Outbound> {
        Self::outbound_from(LimiterConfig::new(rate, Some(burst)))
    }

    /// [`builder`](Self::builder), starting from loaded settings.
    pub fn builder_from(config: LimiterConfig) -> LimiterBuilder<Self> {
        builder(KIND, config, BUCKET, BUCKET)
    }

    /// [`inbound`](Self::inbound), starting from loaded settings.
    #[cfg(feature = "http")]
    pub fn inbound_from(config: LimiterConfig) -> LimiterBuilder<Self, Inbound> {
        builder(KIND, config, BUCKET, BUCKET)
    }

    /// [`outbound`](Self::outbound), starting from loaded settings.
    #[cfg(feature = "http")]
    pub fn outbound_from(config: LimiterConfig) -> LimiterBuilder<Self, Outbound> {
        builder(KIND, config, BUCKET, BUCKET)
    }

    /// A bucket to add to either limiter with [`and`](LimiterBuilder::and).
    pub fn limit(rate: Rate, burst: u32) -> Limit {
        limit(BUCKET, rate, Some(burst))
    }
}
