//! The client stack as a whole: on a paused clock against mocks, and over loopback sockets against
//! real clients.

mod batch;
mod config;
mod connecting;
mod goodput;
#[cfg(feature = "http2")]
mod http2;
mod hyper_client;
mod in_flight;
mod mock;
mod outage;
mod own_server;
#[cfg(feature = "reqwest")]
mod reqwest_client;
#[cfg(feature = "http2")]
mod sent_once;
mod sockets;
mod stack;
#[cfg(feature = "tls")]
mod tls;
#[cfg(feature = "tonic")]
mod tonic_channel;
mod trouble;
mod verdicts;
mod waiting;
