//! Both limiter layers through their public API, on a paused clock.

mod backpressure;
mod bans;
mod calendar;
mod fairness;
mod handle;
mod inbound;
mod memory_store;
mod model;
mod naming;
mod outbound;
mod overload;
mod parked;
mod parked_model;
mod plans;
mod priorities;
mod readiness;
mod reloading;
mod schedule;
mod settings;
mod several;
mod shared;
mod support;
mod waiting;
mod who;
