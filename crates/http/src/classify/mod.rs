//! What a client's error says about the request: did the server get it, and could it work again?

#[cfg(feature = "hyper")]
mod clients;

use std::any::Any;
use std::error::Error as StdError;
use std::{fmt, io};

use tower_weir_core::internal::causes;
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
    /// Reads `error` and its causes. The outermost that has a verdict decides.
    ///
    /// A cause proves that the request was never sent only through wrappers that are known to stand
    /// for that one request. Any other may come from a second request, made after the first took
    /// effect: a redirect that reqwest followed, or a service's call to its own database.
    pub fn of(error: &AnyError) -> Self {
        let mut links = causes(error).skip_while(|link| link.is::<Error>()).peekable();
        if links.peek().is_some_and(|link| link.is::<BrokenBody>()) {
            return Self::PossiblyProcessed;
        }
        let says_so_itself = links.peek().is_some_and(|link| {
            link.is::<Unsent>() || io_kind(*link) == Some(io::ErrorKind::ConnectionRefused)
        });
        if says_so_itself {
            return Self::NeverSent;
        }
        #[cfg(feature = "hyper")]
        {
            let mut same_request = true;
            for link in links {
                match clients::fate(link) {
                    Some(Self::NeverSent) if !same_request => break,
                    Some(fate) => return fate,
                    None => same_request &= clients::is_one_request(link),
                }
            }
        }
        Self::PossiblyProcessed
    }
}

/// An adapter's proof that a request was never sent, where the client's own error gives none.
#[derive(Debug)]
pub struct Unsent {
    /// The client's error.
    pub error: BoxError,
    /// How often the client tried by itself. Each try counts as an attempt.
    pub tries: u32,
}

impl Unsent {
    /// How many attempts `error` stands for.
    pub fn attempts_in(error: &AnyError) -> u32 {
        causes(error).find_map(|link| link.downcast_ref::<Self>()).map_or(1, |unsent| unsent.tries)
    }
}

impl fmt::Display for Unsent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.error.fmt(f)
    }
}

impl StdError for Unsent {
    fn source(&self) -> Option<&AnyError> {
        Some(&*self.error)
    }
}

/// An error in a response's body. The server has the request, whatever the cause seems to say.
#[derive(Debug)]
pub struct BrokenBody(pub BoxError);

impl fmt::Display for BrokenBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the response's body broke off")
    }
}

impl StdError for BrokenBody {
    fn source(&self) -> Option<&AnyError> {
        Some(&*self.0)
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

fn io_kind(error: &AnyError) -> Option<io::ErrorKind> {
    error.downcast_ref().map(io::Error::kind)
}
