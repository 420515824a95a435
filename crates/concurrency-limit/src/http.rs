//! The entries and options for HTTP and gRPC.

use std::sync::Arc;

use http::header::UPGRADE;
use http::{Method, Request, Response};
use tower_weir_core::Priority;
use tower_weir_http::internal::HttpMode;
use tower_weir_http::{
    AllowList, ClientIp, Inbound, Key, Outbound, ProblemJson, RequestHead, TextBody,
};

use crate::body::SlotBody;
use crate::builder::ConcurrencyBuilder;
use crate::config::ConcurrencyConfig;
use crate::layer::ConcurrencyLimitLayer;
use crate::permit::{HoldSlot, Permit, Slot};

impl ConcurrencyLimitLayer {
    /// For a server: at most `max_in_flight` calls for each key. The others get 429.
    ///
    /// A slot is held until the response body ends or is dropped, so streams count. A handler can
    /// keep it for a websocket: see [`Slot`].
    ///
    /// ```
    /// # use tower_weir_concurrency_limit::{ConcurrencyLimitLayer, Key};
    /// let each = ConcurrencyLimitLayer::inbound(10).key(Key::header("x-api-key")?).build()?;
    /// # Ok::<(), tower_weir_concurrency_limit::ConfigError>(())
    /// ```
    pub fn inbound(max_in_flight: u32) -> ConcurrencyBuilder<Inbound> {
        ConcurrencyBuilder::new(ConcurrencyConfig::new(max_in_flight))
    }

    /// For a client: at most `max_in_flight` calls to each host. The others wait.
    ///
    /// A slot is held until the response body ends or is dropped. So read or drop each body as it
    /// comes, and not after the last response.
    pub fn outbound(max_in_flight: u32) -> ConcurrencyBuilder<Outbound> {
        ConcurrencyBuilder::new(ConcurrencyConfig::new(max_in_flight))
    }

    /// For a server: finds its capacity, shares that fairly among keys, and answers the excess with
    /// 503. A slot is held until the response's head.
    ///
    /// ```
    /// # use tower_weir_concurrency_limit::{ConcurrencyLimitLayer, Key};
    /// let all = ConcurrencyLimitLayer::adaptive().key(Key::header("x-api-key")?).build()?;
    /// # Ok::<(), tower_weir_concurrency_limit::ConfigError>(())
    /// ```
    pub fn adaptive() -> ConcurrencyBuilder<Inbound> {
        ConcurrencyBuilder::new(ConcurrencyConfig::default()).adaptive()
    }
}

/// `Inbound` or `Outbound`. As it is this crate's own, the compiler knows that `Plain` is neither.
pub trait Http: HttpMode {}

impl Http for Inbound {}
impl Http for Outbound {}

impl<M: Http, R> ConcurrencyBuilder<M, R> {
    /// Gives each key its own slots or, under an adaptive limit, its fair share. The default is no
    /// key on a server, and the host on `outbound`.
    pub fn key(mut self, key: impl Into<Key>) -> Self {
        self.0.policy.key = Some(Arc::new(key.into()));
        self
    }

    /// Gives the keys in a tier another fixed limit. A key's calls count in whichever tier it moves to.
    pub fn tier(mut self, name: &str, max_in_flight: u32) -> Self {
        self.0.policy.config.tiers.insert(name.to_owned(), max_in_flight);
        self
    }

    /// Names each request's tier. With `None` or an unknown name it gets the layer's own limit.
    pub fn tier_by<F>(mut self, hook: F) -> Self
    where
        F: for<'a> Fn(&RequestHead<'a>) -> Option<&'a str> + Send + Sync + 'static,
    {
        self.0.policy.extra.takes_tiers = true;
        self.0.mode.hooks_mut().tier_by = Some(Arc::new(hook));
        self
    }

    /// Says which requests get a free slot first, in place of their [`Priority`] extension.
    pub fn priority(
        mut self,
        hook: impl Fn(&RequestHead<'_>) -> Priority + Send + Sync + 'static,
    ) -> Self {
        self.0.mode.hooks_mut().priority = Some(Arc::new(hook));
        self
    }

    /// Lets requests for which `hook` holds pass without a slot. Any one of several is enough.
    pub fn exempt(
        mut self,
        hook: impl Fn(&RequestHead<'_>) -> bool + Send + Sync + 'static,
    ) -> Self {
        self.0.mode.hooks_mut().exempt.push(Arc::new(hook));
        self
    }
}

impl<R> ConcurrencyBuilder<Inbound, R> {
    /// Counts by the peer's address. Behind a proxy, use [`key`](Self::key) with [`ClientIp::behind`].
    pub fn per_ip(self) -> Self {
        self.key(ClientIp::peer())
    }

    /// [Exempts](Self::exempt) the clients on `list`.
    pub fn allow(self, list: AllowList) -> Self {
        self.exempt(move |request| list.contains(request))
    }

    /// Gives rejections their status's name as a body.
    pub fn plain_text(self) -> ConcurrencyBuilder<Inbound, TextBody> {
        ConcurrencyBuilder(self.0.with_on_reject(TextBody))
    }

    /// Gives rejections an RFC 9457 JSON body.
    pub fn problem_json(self) -> ConcurrencyBuilder<Inbound, ProblemJson> {
        ConcurrencyBuilder(self.0.with_on_reject(ProblemJson))
    }
}

impl<In, Out> HoldSlot<Request<In>, Response<Out>> for Inbound {
    type Response = Response<SlotBody<Out>>;

    const HAS_BODY: bool = true;

    #[inline]
    fn lend(request: &mut Request<In>, share: impl FnOnce(Option<Slot>) -> Slot) {
        // Sharing allocates, so only the requests that can outlive their response get to.
        if request.method() == Method::CONNECT || request.headers().contains_key(UPGRADE) {
            let slot = share(request.extensions_mut().remove());
            request.extensions_mut().insert(slot);
        }
    }

    #[inline]
    fn attach(response: Response<Out>, permit: Option<Permit>) -> Self::Response {
        response.map(|body| SlotBody::new(body, permit))
    }
}

impl<In, Out> HoldSlot<Request<In>, Response<Out>> for Outbound {
    type Response = Response<SlotBody<Out>>;

    const HAS_BODY: bool = true;

    #[inline]
    fn attach(response: Response<Out>, permit: Option<Permit>) -> Self::Response {
        response.map(|body| SlotBody::new(body, permit))
    }
}
