use std::fmt;

use http::Extensions;
use reqwest::{Body, Request, Response};
use reqwest_middleware::{Error as MiddlewareError, Middleware, Next};
use tower_weir_core::internal::Mutex;

use super::BoxFuture;
use super::reqwest::{Layer, send};
use crate::{Cost, DefaultReject, Error, OutboundLayer, ReplayBody, UnitCost};

/// An [`OutboundLayer`] as a reqwest-middleware.
///
/// The layer sees what `with_extension` adds, such as a [`RetryOverride`](crate::RetryOverride).
/// Errors of reqwest and of later middleware come back as they were. A rejection or an attempt
/// timeout is an `Error::Middleware` that downcasts to this crate's [`Error`].
pub struct ReqwestMiddleware<C = UnitCost>(Layer<C>);

impl<P, C, D, F> OutboundLayer<P, C, DefaultReject, D, F> {
    /// For `reqwest_middleware::ClientBuilder::with`. Middleware added later runs on each attempt.
    ///
    /// What [`reqwest`](Self::reqwest) says about bodies and redirects holds here too.
    pub fn reqwest_middleware(&self) -> ReqwestMiddleware<C> {
        ReqwestMiddleware(self.replaying())
    }
}

#[async_trait::async_trait]
impl<C> Middleware for ReqwestMiddleware<C>
where
    C: Cost<http::Request<ReplayBody<Body>>> + Send + Sync + 'static,
{
    async fn handle(
        &self,
        request: Request,
        extensions: &mut Extensions,
        next: Next<'_>,
    ) -> Result<Response, MiddlewareError> {
        let for_the_layer = extensions.clone();
        // An attempt works on a copy, so one that is dropped half way takes nothing with it.
        let (shared, next) = (&Mutex::new(extensions), &next);
        let transport = move |request| -> BoxFuture<'_, _> {
            let mut own = Extensions::clone(&shared.lock());
            Box::pin(async move {
                let result = next.clone().run(request, &mut own).await;
                **shared.lock() = own;
                result.map_err(lower)
            })
        };
        send(&self.0, request, for_the_layer, &transport).await.map_err(raise)
    }
}

/// The wrapper's `source()` skips reqwest's error, which retry needs to see.
fn lower(error: MiddlewareError) -> Error {
    match error {
        MiddlewareError::Reqwest(error) => Error::new(error),
        other => Error::new(other),
    }
}

fn raise(error: Error) -> MiddlewareError {
    let error = match error.into_inner().downcast::<reqwest::Error>() {
        Ok(error) => return MiddlewareError::Reqwest(*error),
        Err(other) => other.downcast::<MiddlewareError>(),
    };
    error.map_or_else(|ours| MiddlewareError::middleware(Error::from(ours)), |theirs| *theirs)
}

impl<C> Clone for ReqwestMiddleware<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<C> fmt::Debug for ReqwestMiddleware<C> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ReqwestMiddleware").field(&self.0).finish()
    }
}
