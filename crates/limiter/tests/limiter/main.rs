//! Both limiter layers through their public API, on a paused clock.

mod backpressure;
mod fairness;
mod handle;
mod inbound;
mod memory_store;
mod model;
mod outbound;
mod overload;
mod parked;
mod parked_model;
mod priorities;
mod readiness;
mod schedule;
mod settings;
mod several;
mod shared;
mod support;
mod waiting;
