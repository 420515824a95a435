//! The sliding window and the metronome, against a log of every call.

mod examples;
mod model;
mod timers;
