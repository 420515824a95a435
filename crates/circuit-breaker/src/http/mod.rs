//! The `inbound` and `outbound` modes.

mod body;
mod builder;

use std::marker::PhantomData;
use std::sync::Arc;

use http::{Request, Response};
use tower_weir_core::{GrpcKind, KeyId, Reason};
use tower_weir_http::{Inbound, Outbound, RequestHead, ResponseHead, grpc, refusal};

pub use self::body::WatchedBody;
pub use self::builder::OnError;
use crate::Verdict;
use crate::breaker::Breaker;
use crate::call::Call;
use crate::classify::of_refusal;
use crate::mode::{Mode, ReadRequest, ReadResponse};

/// The mode `M` after [`grpc_trailers`](crate::BreakerBuilder::grpc_trailers): every response body
/// becomes a [`WatchedBody`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Trailers<M>(PhantomData<M>);

pub trait HttpMode: Mode {}

type ResponseHook = dyn Fn(&ResponseHead<'_>) -> Verdict + Send + Sync;

/// The user's rules for responses, where they replace the usual ones.
#[derive(Clone, Default)]
pub(crate) struct Judges {
    response: Option<Arc<ResponseHook>>,
    grpc: Option<Arc<dyn Fn(u8) -> Verdict + Send + Sync>>,
    inbound: bool,
}

impl Judges {
    pub(crate) fn in_mode<M: Mode>(self) -> Self {
        Self { inbound: M::INBOUND, ..self }
    }

    /// The verdict on a response, or `None` if that is yet to come in its trailers.
    #[inline]
    fn head(&self, head: &ResponseHead<'_>) -> Option<Verdict> {
        if let Some(rejection) = refusal::marked(head.extensions) {
            return of_refusal(rejection).or(Some(Verdict::Failure));
        }
        let verdict = match &self.response {
            Some(judge) => judge(head),
            None if head.status.is_server_error() => Verdict::Failure,
            None => Verdict::Success,
        };
        if verdict != Verdict::Success || !grpc::is_grpc(head.headers) {
            return Some(verdict);
        }
        let early = grpc::status(head.headers).map(|code| self.grpc(code));
        early.or(grpc::is_web(head.headers).then_some(Verdict::Success))
    }

    fn grpc(&self, code: u8) -> Verdict {
        use grpc::{CANCELLED, DATA_LOSS, DEADLINE_EXCEEDED, INTERNAL, UNAVAILABLE, UNKNOWN};

        match (&self.grpc, code) {
            (Some(judge), _) => judge(code),
            // It is also the answer to a malformed message, with which any client could trip it.
            (_, INTERNAL) if self.inbound => Verdict::Ignore,
            (_, UNKNOWN | DEADLINE_EXCEEDED | INTERNAL | UNAVAILABLE | DATA_LOSS) => {
                Verdict::Failure
            }
            (_, CANCELLED) => Verdict::Ignore,
            _ => Verdict::Success,
        }
    }
}

impl std::fmt::Debug for Judges {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Judges").finish_non_exhaustive()
    }
}

/// Finishes the call by the response's head, unless its trailers will decide.
#[inline]
fn judge_head<B>(response: &Response<B>, call: &mut Call) {
    if let Some(verdict) = call.circuit().common.judges.head(&response.into()) {
        call.finish(verdict);
    }
}

impl Mode for Inbound {
    type Manner = Self;
    const INBOUND: bool = true;
}

impl Mode for Outbound {
    type Manner = Self;
    const OUTBOUND: bool = true;
}

impl<M: HttpMode> Mode for Trailers<M> {
    type Manner = M::Manner;
    const INBOUND: bool = M::INBOUND;
    const OUTBOUND: bool = M::OUTBOUND;
}

impl HttpMode for Inbound {}
impl HttpMode for Outbound {}
impl<M: HttpMode> HttpMode for Trailers<M> {}

impl<M: HttpMode, B> ReadRequest<Request<B>> for M {
    #[inline(always)]
    fn key(breaker: &Breaker, request: &Request<B>) -> Result<KeyId, Reason> {
        breaker.key.id(&RequestHead::from(request))
    }

    fn host(breaker: &Breaker, request: &Request<B>) -> Option<Box<str>> {
        breaker.host(request.uri())
    }

    #[inline]
    fn grpc_kind(request: &Request<B>) -> Option<GrpcKind> {
        if M::INBOUND { grpc::kind(request.headers()) } else { None }
    }
}

macro_rules! keeps_the_body_type {
    ($($mode:ty),*) => {$(
        impl<B: 'static> ReadResponse<Response<B>> for $mode {
            type Response = Response<B>;

            #[inline]
            fn judge(response: &mut Response<B>, call: &mut Call) {
                judge_head(response, call);
                if let Some(call) = call.hand_over() {
                    body::watch_in_place(response.body_mut(), call);
                }
            }

            #[inline]
            fn deliver(response: Response<B>, _: Option<&mut Call>) -> Response<B> {
                response
            }
        }
    )*};
}

keeps_the_body_type!(Inbound, Outbound);

impl<M: HttpMode, B> ReadResponse<Response<B>> for Trailers<M> {
    type Response = Response<WatchedBody<B>>;

    fn judge(response: &mut Response<B>, call: &mut Call) {
        judge_head(response, call);
    }

    fn deliver(response: Response<B>, call: Option<&mut Call>) -> Self::Response {
        response.map(|body| WatchedBody::new(body, call.and_then(Call::hand_over)))
    }
}
