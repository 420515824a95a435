//! What a client's error says about the request: did the server get it, and could it work again?

#[cfg(feature = "hyper")]
mod clients;

use std::any::Any;
use std::error::Error as StdError;
use std::{io, iter};

use tower_weir_core::{BoxError, Error};

type AnyError = dyn StdError + 'static;

/// What became of a request that ended in an error.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    /// The server did not act on it, so any method may be sent again.
    NeverSent,
    /// The server may have acted on it. This is the verdict on timeouts and on unknown errors.
    PossiblyProcessed,
    /// The same request would fail in the same way.
    Permanent,
}

impl Fate {
    /// Reads `error` and everything behind it.
    pub fn of(error: &AnyError) -> Self {
        #[cfg(feature = "hyper")]
        if let Some(fate) = chain(error).find_map(clients::fate) {
            return fate;
        }
        // Only an attempt to connect can be refused.
        match chain(error).filter_map(io_kind).last() {
            Some(io::ErrorKind::ConnectionRefused) => Self::NeverSent,
            _ => Self::PossiblyProcessed,
        }
    }
}

/// A service's error as a trait object, if its type is one that this crate knows.
///
/// A layer with `on_reject` keeps the inner error type, of which it asks nothing.
pub fn as_error<E: 'static>(error: &E) -> Option<&(dyn StdError + Send + Sync + 'static)> {
    fn known<E: StdError + Send + Sync + 'static>(
        error: &dyn Any,
    ) -> Option<&(dyn StdError + Send + Sync + 'static)> {
        Some(error.downcast_ref::<E>()?)
    }
    let views = [
        known::<Error>,
        known::<io::Error>,
        #[cfg(feature = "hyper")]
        known::<hyper::Error>,
        #[cfg(feature = "hyper")]
        known::<hyper_util::client::legacy::Error>,
        #[cfg(feature = "reqwest")]
        known::<reqwest::Error>,
        #[cfg(feature = "tonic")]
        known::<tonic::transport::Error>,
    ];
    let boxed = (error as &dyn Any).downcast_ref::<BoxError>().map(|boxed| &**boxed);
    boxed.or_else(|| views.iter().find_map(|view| view(error)))
}

/// `error` and its causes, including the one that `io::Error::source` skips.
fn chain(error: &AnyError) -> impl Iterator<Item = &AnyError> {
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as &AnyError),
        None => error.source(),
    })
}

fn io_kind(error: &AnyError) -> Option<io::ErrorKind> {
    error.downcast_ref().map(io::Error::kind)
}
