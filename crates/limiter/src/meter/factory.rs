//! Making rules and meters from settings.

use std::sync::Arc;

use tower_weir_core::internal::{Bound, check_rate};
use tower_weir_core::{ConfigError, Rate};

use super::interface::{Meter, Parameters};
use super::one_rate::OneRate;
use super::rate_per_key::RatePerKey;
use crate::algorithm::{Algorithm, Rule, Shape};

/// What a meter counts by.
#[derive(Clone, Copy)]
pub(crate) enum Keys {
    None,
    AtOneRate(Bound),
    AtTheirOwnRates(Bound),
}

type Make = fn(Rule, Keys) -> Result<Arc<dyn Meter>, ConfigError>;

/// Makes meters for one algorithm.
#[derive(Clone, Copy, Debug)]
pub struct Factory {
    pub(crate) shape: Shape,
    pub(crate) make: Make,
}

impl Factory {
    /// The factory for `A`.
    pub const fn of<A: Algorithm>() -> Self {
        Self {
            shape: A::SHAPE,
            make: |rule, keys| Ok(meter(A::new(rule.rate, rule.capacity)?, rule, keys)),
        }
    }
}

/// A meter that runs `algorithm`, which was made for `rule`.
pub(crate) fn meter<A: Algorithm>(algorithm: A, rule: Rule, keys: Keys) -> Arc<dyn Meter> {
    let parameters = Parameters { algorithm, capacity: rule.capacity };
    match keys {
        Keys::None => Arc::new(OneRate::new(parameters, rule, None)),
        Keys::AtOneRate(bound) => Arc::new(OneRate::new(parameters, rule, Some(bound))),
        Keys::AtTheirOwnRates(bound) => Arc::new(RatePerKey::new(parameters, rule, bound)),
    }
}

/// Validates a rate and burst for a limit of this `shape`.
pub(crate) fn rule(shape: Shape, rate: Rate, burst: Option<u32>) -> Result<Rule, ConfigError> {
    check_rate(rate)?;
    let capacity = match (shape, burst) {
        (Shape::Bucket, Some(burst @ 1..)) => burst,
        (Shape::Bucket, Some(0)) => return Err(ConfigError::new("burst", 0, "at least 1")),
        (Shape::Bucket, None) => {
            let allowed = "given for a token bucket, as a count of at least 1";
            return Err(ConfigError::new("burst", format_args!("missing"), allowed));
        }
        (_, None) => rate.count(),
        (_, Some(burst)) => {
            let allowed = "left out: only `BurstBucketLayer` has a burst, and not on a calendar";
            return Err(ConfigError::new("burst", burst, allowed));
        }
    };
    Ok(Rule { shape, rate, capacity })
}
