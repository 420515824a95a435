//! The token bucket's arithmetic.

mod arithmetic;
mod model;
mod recorded;
