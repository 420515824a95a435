use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use http::Extensions;
use reqwest::{Body, Client, Request, Response, ResponseBuilderExt};
use tower::{Service, ServiceExt, service_fn};

use super::{BoxFuture, exchanges};
use crate::outbound::body::{Read, ReadBody, Reading, is_worth_reading};
use crate::{Cost, DefaultReject, Error, OutboundLayer, Replay, ReplayBody, RetryOverride};

type Execution = BoxFuture<'static, Result<Response, Error>>;

/// A `reqwest::Client` beneath an [`OutboundLayer`].
///
/// Build requests with the client as usual, and pass them to [`execute`](Self::execute). To keep
/// writing `.send()`, use the `reqwest-middleware` feature instead.
#[derive(Clone)]
pub struct ReqwestClient(Arc<dyn Fn(Request, Extensions) -> Execution + Send + Sync>);

impl<P, C, D, F> OutboundLayer<P, C, DefaultReject, D, F> {
    /// Wraps a `reqwest::Client`. A body in memory can always be sent again, and a stream up to
    /// the replay cap.
    ///
    /// reqwest follows redirects beneath the layer. A request that was redirected has been sent, so
    /// if a later hop fails, it is repeated only if it is idempotent.
    pub fn reqwest(&self, client: Client) -> ReqwestClient
    where
        C: Cost<http::Request<ReplayBody<Body>>> + Send + Sync + 'static,
    {
        let parts = Arc::new((self.replaying(), client));
        ReqwestClient(Arc::new(move |request, extensions| {
            let parts = parts.clone();
            Box::pin(async move {
                let (layer, client) = &*parts;
                let transport = |request| -> BoxFuture<'_, _> {
                    Box::pin(async { client.execute(request).await.map_err(Error::new) })
                };
                send(layer, request, extensions, &transport).await
            })
        }))
    }
}

impl ReqwestClient {
    /// Sends `request`. reqwest's own error is `error.downcast_ref::<reqwest::Error>()`.
    pub fn execute(&self, request: Request) -> Execution {
        self.0(request, Extensions::new())
    }

    /// Sends `request` with retry settings of its own.
    pub fn execute_with(&self, request: Request, retry: RetryOverride) -> Execution {
        let mut extensions = Extensions::new();
        extensions.insert(retry);
        self.0(request, extensions)
    }
}

impl Service<Request> for ReqwestClient {
    type Response = Response;
    type Error = Error;
    type Future = Execution;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Execution {
        self.execute(request)
    }
}

impl fmt::Debug for ReqwestClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReqwestClient").finish_non_exhaustive()
    }
}

pub(super) type Layer<C> = OutboundLayer<Replay, C, DefaultReject, KeepsBody>;

/// Buffers as far as the layer is set to, and gives back reqwest's own body type.
pub(super) struct KeepsBody;

impl ReadBody<Body> for KeepsBody {
    type Body = Body;
    type Reading = BoxFuture<'static, Result<Read<Body>, Error>>;

    fn read(
        response: http::Response<Body>,
        cap: usize,
    ) -> Result<http::Response<Body>, Self::Reading> {
        if !is_worth_reading(&response, cap) {
            return Ok(response);
        }
        Err(Box::pin(async move {
            let (response, whole) = Reading::new(response, cap).await?;
            Ok((
                response.map(|body| whole.clone().map_or_else(|| Body::wrap(body), Body::from)),
                whole,
            ))
        }))
    }
}

type Transport<'a> = dyn Fn(Request) -> BoxFuture<'a, Result<Response, Error>> + Sync + 'a;

/// Sends `request` through `layer`, which also sees `extensions`, and each attempt by `transport`.
pub(super) async fn send<C>(
    layer: &Layer<C>,
    mut request: Request,
    extensions: Extensions,
    transport: &Transport<'_>,
) -> Result<Response, Error>
where
    C: Cost<http::Request<ReplayBody<Body>>>,
{
    // Only a stream goes through the layer. A body in memory stays in the request, where no cap
    // applies to it and reqwest can still repeat it after a 307.
    let stream = request.body_mut().take_if(|body| body.as_bytes().is_none());
    let is_stream = stream.is_some();
    let copy = || request.try_clone().expect("the stream was taken out");

    let mut outer = http::Request::try_from(copy()).map_err(Error::new)?;
    *outer.body_mut() = stream.unwrap_or_default();
    outer.extensions_mut().extend(extensions);

    let client = service_fn(|attempt: http::Request<ReplayBody<Body>>| -> BoxFuture<'_, _> {
        let (head, stream) = attempt.into_parts();
        let mut request = copy();
        *request.headers_mut() = head.headers;
        if is_stream {
            *request.body_mut() = Some(Body::wrap(stream));
        }
        let response = exchanges::observe(transport(request));
        Box::pin(async { response.await.map(into_http) })
    });
    let client = layer.layer_in_place(client, |response| response.map(Body::wrap));
    client.oneshot(outer).await.map(Response::from).map_err(exchanges::unmarked)
}

/// reqwest's own conversion loses the URL, which it looks for in an extension on the way back.
fn into_http(response: Response) -> http::Response<Body> {
    let mut with_url = http::Response::builder().url(response.url().clone());
    let mut response = http::Response::from(response);
    response
        .extensions_mut()
        .extend(with_url.extensions_mut().map(std::mem::take).unwrap_or_default());
    response
}
