//! How an `outbound` limiter follows a server, simulated on a paused clock.

mod advertised;
mod grid;
mod nonsense;
mod own_server;
mod pauses;
mod refusals;
mod run;
mod script;
mod server;
