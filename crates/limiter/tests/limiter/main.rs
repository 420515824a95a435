//! Both limiter layers through their public API, on a paused clock.

mod backpressure;
mod handle;
mod inbound;
mod line;
mod memory_store;
mod model;
mod outbound;
mod readiness;
mod schedule;
mod settings;
mod several;
mod shared;
mod support;
