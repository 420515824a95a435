//! A pace, and the two points that it is measured between.

use tower_weir_core::Rate;
use tower_weir_core::internal::{Nanos, SECOND, nanos};

const PICOS_PER_NANO: u128 = 1_000;

/// The time that one unit of cost takes, so a greater gap is a slower pace.
///
/// It counts picoseconds, because units may be bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Gap(u64);

impl Gap {
    /// The pace of `units` in `span`.
    pub(super) fn new(span: Nanos, units: u64) -> Self {
        Self(saturate(u128::from(span) * PICOS_PER_NANO / u128::from(units.max(1))).max(1))
    }

    pub(super) fn of(rate: Rate) -> Self {
        Self::new(nanos(rate.period()), rate.count().into())
    }

    /// How long `units` take.
    pub(super) fn times(self, units: u64) -> Nanos {
        saturate(u128::from(self.0) * u128::from(units) / PICOS_PER_NANO)
    }

    /// How many units fit into `span`.
    pub(super) fn units_in(self, span: Nanos) -> u64 {
        saturate(u128::from(span) * PICOS_PER_NANO / u128::from(self.0.max(1)))
    }

    /// This pace in thousandths of `ceiling`, which it does not exceed.
    pub(super) fn share_of(self, ceiling: Rate) -> u64 {
        (u128::from(Self::of(ceiling).0) * 1_000 / u128::from(self.0.max(1))).min(1_000) as u64
    }

    pub(super) fn slower(self, permille: u64) -> Self {
        Self(saturate((u128::from(self.0) * (1_000 + u128::from(permille))).div_ceil(1_000)))
    }

    pub(super) fn faster(self, permille: u64) -> Self {
        Self(saturate(u128::from(self.0) * 1_000 / (1_000 + u128::from(permille))))
    }

    pub(super) fn per_second(self) -> f64 {
        (u128::from(SECOND) * PICOS_PER_NANO) as f64 / self.0 as f64
    }
}

fn saturate(wide: u128) -> u64 {
    wide.try_into().unwrap_or(u64::MAX)
}

/// A moment in the stream of departures. Answers come in any order, so everything is measured
/// by when calls left.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mark {
    pub(super) at: Nanos,
    /// The units that had left before it.
    pub(super) sent: u64,
}
