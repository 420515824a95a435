//! One limit's rule and usage, with the algorithm's type erased so that limits can mix.

mod factory;
mod interface;
mod one_rate;
mod rate_per_key;

pub use self::factory::Factory;
#[cfg(feature = "calendar")]
pub(crate) use self::factory::meter;
pub(crate) use self::factory::{Keys, rule};
pub(crate) use self::interface::{Amendment, Meter};
