//! The breaker as its users see it, on a paused clock.

#![cfg(not(shuttle))]

mod control;
#[cfg(feature = "http")]
mod forgetting;
#[cfg(feature = "http")]
mod grpc;
#[cfg(feature = "http")]
mod http_modes;
mod leaving;
mod model;
mod probing;
mod readiness;
mod settings;
mod support;
mod tripping;
