//! The token bucket as one integer: the moment at which it will be full again (GCRA).
//!
//! Time is scaled by the rate's count, so one token lasts exactly `period` units and nothing is
//! ever rounded. 96 bits hold 584 years at any rate.

use std::time::Duration;

use tower_weir_core::internal::{LONGEST, Nanos, nanos};
use tower_weir_core::{ConfigError, Quota, Rate};
use tower_weir_limiter::algorithm::{Algorithm, Shape, Stamp, div_ceil, rescale};

/// The arithmetic of [`BurstBucketLayer`](crate::BurstBucketLayer), for stores to test against.
#[derive(Clone, Copy, Debug)]
pub struct Bucket {
    count: u32,
    burst: u32,
    period: Nanos,
    refill_time: Nanos,
}

/// When the bucket will be full, in scaled time. Packed so that a key takes 20 bytes, not 32.
#[derive(Clone, Copy, Debug, Default)]
#[repr(Rust, packed(4))]
pub struct FullAt {
    low: u64,
    high: u32,
}

impl FullAt {
    #[inline]
    fn get(self) -> u128 {
        u128::from(self.high) << 64 | u128::from(self.low)
    }
}

/// Saturates, which only a debt of centuries can cause.
impl From<u128> for FullAt {
    #[inline]
    fn from(scaled: u128) -> Self {
        match u32::try_from(scaled >> 64) {
            Ok(high) => Self { low: scaled as u64, high },
            Err(_) => Self { low: u64::MAX, high: u32::MAX },
        }
    }
}

impl Bucket {
    #[inline]
    fn scaled(&self, time: Nanos) -> u128 {
        u128::from(time) * u128::from(self.count)
    }

    #[inline]
    fn tokens(&self, tokens: u64) -> u128 {
        u128::from(tokens) * u128::from(self.period)
    }

    /// What is missing from a full bucket.
    #[inline]
    fn debt(&self, state: &FullAt, now: Nanos) -> u128 {
        state.get().saturating_sub(self.scaled(now))
    }

    /// How long it takes to refill `amount`.
    #[inline]
    fn time_for(&self, amount: u128) -> Nanos {
        div_ceil(amount, self.count.into())
    }
}

impl Algorithm for Bucket {
    const SHAPE: Shape = Shape::Bucket;

    type State = FullAt;

    fn new(rate: Rate, burst: u32) -> Result<Self, ConfigError> {
        let (count, period) = (rate.count(), nanos(rate.period()));
        let refill_time = div_ceil(u128::from(burst) * u128::from(period), count.into());
        if refill_time > nanos(LONGEST) {
            let allowed = format!("small enough to refill within 100 years at {rate}");
            return Err(ConfigError::new("burst", burst, allowed));
        }
        Ok(Self { count, burst, period, refill_time })
    }

    #[inline]
    fn wait(&self, state: &FullAt, now: Nanos, ahead: u64, cost: u32) -> Nanos {
        let wanted = self.tokens(ahead.saturating_add(cost.into()));
        let needed = self.debt(state, now) + wanted;
        match needed.saturating_sub(self.tokens(self.burst.into())) {
            0 => 0,
            short => self.time_for(short),
        }
    }

    /// The stamp is the moment by which this charge will have refilled.
    #[inline]
    fn charge(&self, state: &mut FullAt, now: Nanos, cost: u32, _queued: bool) -> Stamp {
        let debt = self.debt(state, now) + self.tokens(cost.into());
        *state = (self.scaled(now) + debt).into();
        now.saturating_add(self.time_for(debt))
    }

    fn refund(&self, state: &mut FullAt, now: Nanos, cost: u32, stamp: Stamp) {
        // Once the charge has refilled, the bucket may have been full and been drained by others.
        // Refunding it then would create a token.
        let not_yet_refilled = self.scaled(stamp.saturating_sub(now));
        *state = state.get().saturating_sub(self.tokens(cost.into()).min(not_yet_refilled)).into();
    }

    #[inline(always)]
    fn quota(&self, state: &FullAt, now: Nanos) -> Quota {
        let debt = self.debt(state, now);
        let used = div_ceil(debt, self.period).min(self.burst.into());
        let reset = self.time_for(debt - self.tokens(used.saturating_sub(1)));
        Quota {
            limit: self.burst,
            remaining: self.burst - used as u32,
            reset: Duration::from_nanos(reset),
            window: Duration::from_nanos(self.refill_time),
        }
    }

    #[inline]
    fn weight(&self, state: &FullAt, now: Nanos) -> u64 {
        self.time_for(self.debt(state, now))
    }

    fn adopt(&self, previous: &Self, state: &mut FullAt, now: Nanos) {
        let debt = rescale(previous.debt(state, now), previous.period, self.period);
        *state = self.scaled(now).saturating_add(debt).into();
    }
}
