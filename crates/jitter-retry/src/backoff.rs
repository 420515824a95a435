//! How long to sleep before a retry.

use std::time::Duration;

use rand::{Rng, RngExt};
use tower_weir_core::internal::{Nanos, nanos};

use crate::{Jitter, RetryConfig};

/// Where one call stands in its series of sleeps.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Backoff {
    doublings: u32,
    previous: Nanos,
}

impl Backoff {
    pub(crate) fn next(&mut self, config: &RetryConfig, rng: &mut impl Rng) -> Duration {
        let (base, cap) = (nanos(config.backoff_base), nanos(config.backoff_cap));
        let ceiling = base.saturating_mul(2u64.saturating_pow(self.doublings)).min(cap);
        let sleep = match config.jitter {
            Jitter::Full => rng.random_range(0..=ceiling),
            Jitter::Equal => rng.random_range(ceiling / 2..=ceiling),
            Jitter::Decorrelated => {
                rng.random_range(base..=self.previous.max(base).saturating_mul(3)).min(cap)
            }
            Jitter::None => ceiling,
        };
        *self = Self { doublings: self.doublings.saturating_add(1), previous: sleep };
        Duration::from_nanos(sleep)
    }
}

#[cfg(test)]
mod tests {
    use rand::SeedableRng;
    use rand::rngs::Xoshiro256PlusPlus;

    use super::*;

    #[test]
    fn growth_stops_at_the_cap_however_many_attempts_were_made() {
        let config = RetryConfig {
            backoff_base: Duration::from_secs(2),
            backoff_cap: Duration::from_secs(300),
            jitter: Jitter::None,
            ..RetryConfig::default()
        };
        let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
        for doublings in [8, 33, 63, 64, 1_000, u32::MAX] {
            let mut backoff = Backoff { doublings, previous: 0 };
            assert_eq!(backoff.next(&config, &mut rng), config.backoff_cap);
            assert_eq!(backoff.next(&config, &mut rng), config.backoff_cap);
        }
    }
}
