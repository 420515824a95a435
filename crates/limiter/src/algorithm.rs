//! The arithmetic that a limiter crate supplies.

use tower_weir_core::internal::Nanos;
use tower_weir_core::{ConfigError, Quota, Rate};

/// Which promise a limit keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Shape {
    /// A token bucket: at most burst + rate × t over any time t.
    Bucket,
    /// A sliding window: at most the rate's count in any period, at once if they come so.
    Window,
    /// A sliding window whose calls are also spaced evenly.
    Metronome,
}

/// One limit's settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    /// The promise.
    pub shape: Shape,
    /// The sustained rate.
    pub rate: Rate,
    /// The highest cost that can ever pass: a bucket's burst, or else the rate's count.
    pub capacity: u32,
}

/// What an algorithm needs to remember about a charge in order to refund it.
pub type Stamp = u64;

/// A limiting algorithm: plain arithmetic on one key's state.
///
/// Callers hold the key's lock, and `now` never steps back between calls on one state.
pub trait Algorithm: Copy + Send + Sync + 'static {
    /// The promise that it keeps.
    const SHAPE: Shape;

    /// One key's usage. The default has used nothing.
    type State: Default + Send;

    /// The algorithm for a valid rate and a capacity above zero, unless they overflow together.
    fn new(rate: Rate, capacity: u32) -> Result<Self, ConfigError>;

    /// The same algorithm at another rate and capacity, with whatever other settings it has.
    fn with_rate(&self, rate: Rate, capacity: u32) -> Result<Self, ConfigError> {
        Self::new(rate, capacity)
    }

    /// How long until `cost` fits, if `ahead` units go first. Zero means now.
    ///
    /// It is exact when nothing is ahead, and never too long otherwise.
    fn wait(&self, state: &Self::State, now: Nanos, ahead: u64, cost: u32) -> Nanos;

    /// Records `cost`, whether or not it fits. `queued` says that a timer woke the call.
    fn charge(&self, state: &mut Self::State, now: Nanos, cost: u32, queued: bool) -> Stamp;

    /// Takes back `cost` of the charge that gave `stamp`, as far as that still weighs on the key.
    fn refund(&self, state: &mut Self::State, now: Nanos, cost: u32, stamp: Stamp);

    /// Where the key stands.
    fn quota(&self, state: &Self::State, now: Nanos) -> Quota;

    /// How much the key has used, in any unit. Zero means as good as the default state.
    fn weight(&self, state: &Self::State, now: Nanos) -> u64;

    /// Restates usage that was recorded under `previous`, neither forgiving nor inventing any.
    fn adopt(&self, previous: &Self, state: &mut Self::State, now: Nanos);
}

/// `dividend / divisor` rounded up, saturating.
#[inline]
pub fn div_ceil(dividend: u128, divisor: u64) -> u64 {
    match u64::try_from(dividend) {
        // The common case by far, and several times faster than dividing 128 bits.
        Ok(narrow) => narrow.div_ceil(divisor),
        Err(_) => u64::try_from(dividend.div_ceil(divisor.into())).unwrap_or(u64::MAX),
    }
}

/// `amount × to / from` rounded up, saturating.
pub fn rescale(amount: u128, from: u64, to: u64) -> u128 {
    let (from, to) = (u128::from(from), u128::from(to));
    (amount / from).saturating_mul(to).saturating_add((amount % from * to).div_ceil(from))
}
