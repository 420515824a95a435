//! The rules layer through its public API, on a paused clock.

mod limiting;
mod matching;
mod mistakes;
mod model;
mod reloading;
mod support;
