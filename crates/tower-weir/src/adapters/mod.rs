//! [`OutboundLayer`](crate::OutboundLayer) around clients that do not take a clonable
//! `http::Request`.
//!
//! The adapters box their futures, as the clients that they wrap do, and so have plain names.

#[cfg(feature = "reqwest")]
mod exchanges;
#[cfg(feature = "reqwest")]
pub(crate) mod reqwest;
#[cfg(feature = "reqwest-middleware")]
pub(crate) mod reqwest_middleware;
#[cfg(feature = "tonic")]
pub(crate) mod tonic;

type BoxFuture<'a, T> = std::pin::Pin<Box<dyn Future<Output = T> + Send + 'a>>;
