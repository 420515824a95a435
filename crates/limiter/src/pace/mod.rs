//! Finds and holds a server's real limit, beneath the configured ceiling if there is one.
//!
//! Three things can hold a call back: a pause that the server states, a `quota` that it advertises,
//! and the pace that the `controller` infers from its throttles. `background` takes that pace back
//! when slowing does not help. `docs/pacing.md` has the model.

mod background;
mod controller;
mod departure;
mod host;
mod pacer;
mod quota;
mod quotas;

pub(crate) use self::departure::Departure;
pub(crate) use self::pacer::Pacer;
