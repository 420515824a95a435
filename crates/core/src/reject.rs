//! How a rejection becomes the result of a call.

use crate::mode::{Backpressure, Keyed, Plain};
use crate::{BoxError, Error, Rejection, opaque_debug};

/// Turns a rejection into the service's own result. Closures implement it; so may your structs.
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

/// Rejects in the mode's usual way: with an [`Error`], or on `inbound` with an empty response.
#[derive(Clone, Copy, Debug, Default)]
pub struct DefaultReject;

/// Rejects through an [`OnReject`] hook.
#[derive(Clone, Copy)]
pub struct Custom<H>(pub H);

opaque_debug!(Custom<H>);

/// A mode whose [`DefaultReject`] rejection is an [`Error`].
pub trait RejectsWithError {}

impl RejectsWithError for Plain {}
impl RejectsWithError for Backpressure {}
impl<K, P> RejectsWithError for Keyed<K, P> {}

/// Decides the error type of a layer in mode `M` over a service that returns `Result<Res, E>`.
#[diagnostic::on_unimplemented(
    message = "this layer cannot refuse calls to a service that returns `Result<{Res}, {E}>`",
    note = "`builder` and `outbound` layers need an inner error that is `Into<BoxError>`",
    note = "`inbound` layers need an `http::Response` whose body is `Default`",
    note = "an `on_reject` hook must return the inner service's own `Result`"
)]
pub trait Reject<M, Res, E> {
    /// The error type of the layered service.
    type Error;

    /// The result of a rejected call.
    fn reject(&self, rejection: Rejection) -> Result<Res, Self::Error>;

    /// An error of the inner service, on its way out.
    fn pass(error: E) -> Self::Error;
}

impl<M: RejectsWithError, Res, E: Into<BoxError> + 'static> Reject<M, Res, E> for DefaultReject {
    type Error = Error;

    #[inline]
    fn reject(&self, rejection: Rejection) -> Result<Res, Error> {
        Err(rejection.into())
    }

    #[inline]
    fn pass(error: E) -> Error {
        Error::new(error)
    }
}

impl<M, Res, E, H: OnReject<Res, E>> Reject<M, Res, E> for Custom<H> {
    type Error = E;

    fn reject(&self, rejection: Rejection) -> Result<Res, E> {
        self.0.on_reject(rejection)
    }

    fn pass(error: E) -> E {
        error
    }
}
