//! What someone on call sees and changes: events, logs, metrics, snapshots and configuration.

mod admin;
mod applying;
mod defaults;
mod environment;
mod events;
mod files;
mod logs;
mod measures;
mod mistakes;
mod snapshots;
mod support;
