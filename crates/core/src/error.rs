use std::any::Any;
use std::convert::Infallible;
use std::error::Error as StdError;
use std::{fmt, io, iter};

use crate::Rejection;

/// tower's name for any error.
pub type BoxError = Box<dyn StdError + Send + Sync>;

/// The error of every `builder` and `outbound` layer: a [`Rejection`], or the inner service's own.
///
/// It is flat: however many layers a call went through, one method call gets at the cause. It is
/// also transparent: its message and its `source` are those of the cause.
#[derive(Debug)]
pub struct Error(Cause);

#[derive(Debug)]
enum Cause {
    Rejected(Rejection),
    Inner(BoxError),
}

impl Error {
    /// Wraps an inner service's error, unless it is one of ours already, boxed or not.
    #[inline]
    pub fn new<E: Into<BoxError> + 'static>(error: E) -> Self {
        // Passing through a stack of our layers must not box the error again at each of them.
        let mut slot = Some(error);
        let ours =
            (&mut slot as &mut dyn Any).downcast_mut::<Option<Self>>().and_then(Option::take);
        ours.unwrap_or_else(|| slot.expect("only our own errors are taken").into().into())
    }

    /// The rejection, if a tower-weir layer rejected the call.
    #[inline]
    pub fn rejection(&self) -> Option<&Rejection> {
        match &self.0 {
            Cause::Rejected(rejection) => Some(rejection),
            Cause::Inner(_) => None,
        }
    }

    /// The inner service's own error, or the first error behind it, that is an `E`.
    pub fn downcast_ref<E: StdError + 'static>(&self) -> Option<&E> {
        causes(self.get_ref()).find_map(|error| error.downcast_ref())
    }

    /// The inner service's own error, or the boxed [`Rejection`].
    pub fn into_inner(self) -> BoxError {
        match self.0 {
            Cause::Rejected(rejection) => rejection.into(),
            Cause::Inner(inner) => inner,
        }
    }

    /// The inner service's own error, or the [`Rejection`].
    pub fn get_ref(&self) -> &(dyn StdError + Send + Sync + 'static) {
        match &self.0 {
            Cause::Rejected(rejection) => rejection,
            Cause::Inner(inner) => inner.as_ref(),
        }
    }
}

/// `error` and everything behind it, including the causes that the `source` of an [`Error`] and of
/// an `io::Error` skips.
pub fn causes<'a>(
    error: &'a (dyn StdError + 'static),
) -> impl Iterator<Item = &'a (dyn StdError + 'static)> {
    iter::successors(Some(error), |&error| match error.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => error.downcast_ref().map_or(error.source(), |ours: &Error| Some(ours.get_ref())),
    })
}

impl Rejection {
    /// Finds the rejection in an [`Error`], boxed or not, without consuming it.
    #[inline]
    pub fn within<E: 'static>(error: &E) -> Option<&Self> {
        let error: &dyn Any = error;
        if let Some(boxed) = error.downcast_ref::<BoxError>() {
            return boxed.downcast_ref().or_else(|| boxed.downcast_ref::<Error>()?.rejection());
        }
        error.downcast_ref().or_else(|| error.downcast_ref::<Error>()?.rejection())
    }
}

impl From<Rejection> for Error {
    #[inline]
    fn from(rejection: Rejection) -> Self {
        Self(Cause::Rejected(rejection))
    }
}

impl From<BoxError> for Error {
    fn from(error: BoxError) -> Self {
        match error.downcast::<Self>() {
            Ok(ours) => *ours,
            Err(other) => match other.downcast::<Rejection>() {
                Ok(rejection) => Self(Cause::Rejected(*rejection)),
                Err(inner) => Self(Cause::Inner(inner)),
            },
        }
    }
}

/// Never applies. axum asks for this conversion, and the unmet bound puts the fix into the
/// compiler's message. The `for` keeps the compiler from checking the bound here.
#[doc(hidden)]
impl From<Error> for Infallible
where
    for<'a> Infallible: HoldsRejections<'a>,
{
    fn from(error: Error) -> Self {
        Self::hold(error)
    }
}

#[diagnostic::on_unimplemented(
    message = "this layer fails with `tower_weir::Error`, and axum takes no errors",
    label = "this comes from `builder` or `outbound`",
    note = "on a server, start from `inbound(..)`, which answers a rejected request with 429 or 503",
    note = "or turn the error into a response, with `.on_reject(..)` or axum's `HandleErrorLayer`"
)]
pub trait HoldsRejections<'a> {
    fn hold(error: Error) -> Self;
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self.get_ref(), f)
    }
}

impl StdError for Error {
    fn source(&self) -> Option<&(dyn StdError + 'static)> {
        self.get_ref().source()
    }
}
