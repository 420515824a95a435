use std::time::Duration;

/// Where one key stands against one limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Quota {
    /// The most that a key may hold: a bucket's burst, or the count of a rate.
    pub limit: u32,
    /// How much of it is left.
    pub remaining: u32,
    /// How long until `remaining` next grows. Zero when nothing is used.
    pub reset: Duration,
    /// How long it takes for all of `limit` to come back.
    pub window: Duration,
}

impl Quota {
    /// Whether this one runs out first or, with as much left, comes back later.
    #[doc(hidden)]
    #[inline]
    pub fn is_tighter_than(&self, other: &Self) -> bool {
        (self.remaining, other.reset) < (other.remaining, self.reset)
    }
}
