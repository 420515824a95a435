//! Handing over responses whose bodies are yet to say how the call ends.

use http::Response;
use tower_weir_core::internal::{
    AnyKey, GrpcKind, Mode, ModeSettings, ReadRequest, ReadResponse, Role,
};
use tower_weir_core::{ConfigError, KeyConfig, KeyId, Outcome, Reason, Rejection};
use tower_weir_http::internal::{Hooks, HttpMode, grpc};
use tower_weir_http::{Inbound, Outbound};

use super::body::{WatchedBody, is_client_body, watch_in_place};
use crate::BreakerPermit;
use crate::future::Deliver;

/// The mode `M` after [`grpc_trailers`](crate::BreakerBuilder::grpc_trailers): every response body
/// becomes a [`WatchedBody`].
#[derive(Clone, Debug, Default)]
pub struct Trailers<M>(pub(super) M);

/// An HTTP mode. The trait is local so that `builder` can have methods of the same names.
pub trait Http: HttpMode {}

impl Http for Inbound {}
impl Http for Outbound {}
impl<M: Http> Http for Trailers<M> {}

/// gRPC-Web puts a late status into the body's own framing, which is not read.
#[inline]
fn has_status_to_come<B>(response: &Response<B>) -> bool {
    let headers = response.headers();
    grpc::kind(headers) == Some(GrpcKind::Native) && !headers.contains_key(grpc::STATUS)
}

macro_rules! keeps_the_body_type {
    ($($mode:ty),*) => {$(
        impl<B: 'static> Deliver<Response<B>> for $mode {
            type Response = Response<B>;

            #[inline]
            fn ends_in_body(response: &Response<B>) -> bool {
                has_status_to_come(response) || is_client_body(response.body())
            }

            #[inline]
            fn deliver(&self, mut response: Response<B>, permit: Option<&mut BreakerPermit>) -> Response<B> {
                if let Some(permit) = permit.and_then(BreakerPermit::hand_over) {
                    let rule = has_status_to_come(&response).then(|| &self.hooks().grpc);
                    watch_in_place(response.body_mut(), permit, rule);
                }
                response
            }
        }
    )*};
}

keeps_the_body_type!(Inbound, Outbound);

impl<M: Http + ReadResponse<Response<B>>, B> Deliver<Response<B>> for Trailers<M> {
    type Response = Response<WatchedBody<B>>;

    fn ends_in_body(response: &Response<B>) -> bool {
        has_status_to_come(response)
    }

    fn deliver(&self, response: Response<B>, permit: Option<&mut BreakerPermit>) -> Self::Response {
        let permit = permit.and_then(BreakerPermit::hand_over);
        response.map(|body| WatchedBody::new(body, permit, Some(&self.hooks().grpc)))
    }
}

// In everything else that a breaker asks, it is the mode within.

impl<M: Mode> Mode for Trailers<M> {
    const ROLE: Role = M::ROLE;

    type Base = M::Base;

    fn resolve_key(
        in_code: Option<&AnyKey>,
        in_config: Option<&KeyConfig>,
    ) -> Result<Option<AnyKey>, ConfigError> {
        M::resolve_key(in_code, in_config)
    }

    fn configure(&mut self, settings: ModeSettings<'_>) -> Result<Option<AnyKey>, ConfigError> {
        self.0.configure(settings)
    }
}

impl<M: HttpMode> HttpMode for Trailers<M> {
    fn hooks(&self) -> &Hooks {
        self.0.hooks()
    }

    fn hooks_mut(&mut self) -> &mut Hooks {
        self.0.hooks_mut()
    }
}

impl<M: ReadRequest<Req>, Req> ReadRequest<Req> for Trailers<M> {
    fn key(&self, request: &Req) -> Result<KeyId, Reason> {
        self.0.key(request)
    }

    fn host(request: &Req) -> Option<&str> {
        M::host(request)
    }

    fn grpc_kind(request: &Req) -> Option<GrpcKind> {
        M::grpc_kind(request)
    }
}

impl<M: ReadResponse<Res>, Res> ReadResponse<Res> for Trailers<M> {
    fn rejection(response: &Res) -> Option<&Rejection> {
        M::rejection(response)
    }

    fn outcome(&self, response: &Res) -> Outcome {
        self.0.outcome(response)
    }

    fn outcome_of_error<E: 'static>(error: &E) -> Outcome {
        M::outcome_of_error(error)
    }
}
