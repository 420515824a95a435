//! The retry layer through its public interface, on a paused clock.

mod backoff;
mod budget;
mod contention;
mod contract;
mod deadline;
#[cfg(feature = "http")]
mod grpc;
mod model;
#[cfg(feature = "http")]
mod outbound;
#[cfg(feature = "http")]
mod paced;
#[cfg(feature = "http")]
mod replay;
mod results;
mod settings;
mod support;
#[cfg(feature = "http")]
mod upstream;
