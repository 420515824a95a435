//! `inbound` layers on real servers: axum, plain hyper and tonic, and behind nginx.

mod addresses;
mod answers;
mod breaker;
mod example;
#[cfg(feature = "tonic")]
mod grpc;
mod hosts;
mod mounting;
#[cfg(target_os = "linux")]
mod nginx;
mod support;
