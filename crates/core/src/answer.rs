//! How a refusal becomes the result of a call.

use std::fmt;

use crate::{BoxError, Error, Rejection};

/// Turns a refusal into the service's own result. Closures implement it; so may your structs.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot answer for a service that returns `Result<{Res}, {E}>`",
    note = "an `on_reject` hook takes a `Rejection` and returns the inner service's own `Result`"
)]
pub trait OnReject<Res, E> {
    /// The result that the caller gets.
    fn on_reject(&self, rejection: Rejection) -> Result<Res, E>;
}

impl<F: Fn(Rejection) -> Result<Res, E>, Res, E> OnReject<Res, E> for F {
    fn on_reject(&self, rejection: Rejection) -> Result<Res, E> {
        self(rejection)
    }
}

/// Refuses in the mode's usual way: with an [`Error`], or on `inbound` with an empty response.
#[derive(Clone, Copy, Debug, Default)]
pub struct Standard;

/// Refuses through an [`OnReject`] hook.
#[derive(Clone, Copy)]
pub struct Custom<H>(pub H);

impl<H> fmt::Debug for Custom<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Custom(..)")
    }
}

/// A mode whose [`Standard`] refusal is an [`Error`].
pub trait RefusesWithError {}

impl RefusesWithError for crate::Plain {}
impl RefusesWithError for crate::Backpressure {}

/// Decides the error type of a layer in mode `M` over a service that returns `Result<Res, E>`.
#[diagnostic::on_unimplemented(
    message = "this layer cannot refuse calls to a service that returns `Result<{Res}, {E}>`",
    note = "`builder` and `outbound` layers need an inner error that is `Into<BoxError>`",
    note = "`inbound` layers need an `http::Response` whose body is `Default`",
    note = "an `on_reject` hook must return the inner service's own `Result`"
)]
pub trait Answer<M, Res, E> {
    /// The error type of the layered service.
    type Error;

    /// The result of a refused call.
    fn refuse(&self, rejection: Rejection) -> Result<Res, Self::Error>;

    /// An error of the inner service, on its way out.
    fn pass(error: E) -> Self::Error;
}

impl<M: RefusesWithError, Res, E: Into<BoxError> + 'static> Answer<M, Res, E> for Standard {
    type Error = Error;

    #[inline]
    fn refuse(&self, rejection: Rejection) -> Result<Res, Error> {
        Err(rejection.into())
    }

    #[inline]
    fn pass(error: E) -> Error {
        Error::new(error)
    }
}

impl<M, Res, E, H: OnReject<Res, E>> Answer<M, Res, E> for Custom<H> {
    type Error = E;

    fn refuse(&self, rejection: Rejection) -> Result<Res, E> {
        self.0.on_reject(rejection)
    }

    fn pass(error: E) -> E {
        error
    }
}
