//! The four layers stacked in every order and every mode, on a paused clock.

mod backend;
mod contract;
mod cooperation;
mod functions;
mod stack;
mod waiting;
