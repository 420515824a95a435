//! How an `outbound` limiter follows a server, simulated on a paused clock.

mod advertised;
mod backend;
mod grid;
mod nonsense;
mod overload;
mod own_server;
mod pauses;
mod refusals;
mod run;
mod script;
mod server;
mod stack;
