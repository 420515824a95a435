//! One key's own rate and burst, in the 16 bytes that its state and its calls carry.

use std::num::NonZero;
use std::time::Duration;

use tower_weir_core::Rate;
use tower_weir_core::internal::{LONGEST, Nanos, nanos};

use crate::algorithm::{Rule, Shape};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Plan {
    period: NonZero<Nanos>,
    /// Zero if the plan admits nothing.
    count: u32,
    /// Zero if the hook gave none.
    burst: u32,
}

/// The plan that a call wants from a limit with `rate_by`. Other limits ignore it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Wanted {
    /// That of the key's latest call, as there is no request to ask the hook about.
    #[default]
    Latest,
    /// That of the call's tier or of the limit, as the hook gave none.
    Fallback,
    Own(Plan),
}

impl Plan {
    /// A rate that `build` would turn down admits nothing.
    #[inline]
    pub(crate) fn new(rate: Rate, burst: Option<u32>) -> Self {
        let period = NonZero::new(nanos(rate.period())).filter(|_| rate.period() <= LONGEST);
        let count = if period.is_some() && burst != Some(0) { rate.count() } else { 0 };
        Self { period: period.unwrap_or(NonZero::<Nanos>::MIN), count, burst: burst.unwrap_or(0) }
    }

    pub(crate) fn of(rule: Rule) -> Self {
        Self::new(rule.rate, (rule.shape == Shape::Bucket).then_some(rule.capacity))
    }

    #[inline]
    pub(crate) fn rule(self, shape: Shape) -> Option<Rule> {
        let rate = Rate::new(self.count, Duration::from_nanos(self.period.get()));
        let capacity = if shape == Shape::Bucket { self.burst } else { self.count };
        (self.count > 0).then_some(Rule { shape, rate, capacity })
    }

    /// The same, with this burst if it has none.
    #[inline]
    pub(crate) fn or_burst(self, burst: impl FnOnce() -> u32) -> Self {
        if self.burst == 0 { Self { burst: burst(), ..self } } else { self }
    }
}
