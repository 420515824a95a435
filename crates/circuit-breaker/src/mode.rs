//! What differs between the ways in. These traits cannot be named outside the crate.

use tower_weir_core::{Backpressure, GrpcKind, KeyId, Plain, Reason};

use crate::Verdict;
use crate::breaker::Breaker;
use crate::call::Call;

pub trait Mode {
    /// The mode in whose manner it refuses.
    type Manner;
    /// Whether it guards a server's own handlers.
    const INBOUND: bool = false;
    /// Whether it guards calls to other hosts.
    const OUTBOUND: bool = false;
    /// Whether it reports not-ready instead of refusing.
    const BACKPRESSURE: bool = false;
}

#[diagnostic::on_unimplemented(
    message = "a breaker in mode `{Self}` cannot wrap a service from `{Req}`",
    note = "`inbound` and `outbound` take an `http::Request`; `builder` takes any request"
)]
pub trait ReadRequest<Req>: Mode {
    #[inline]
    fn key(_breaker: &Breaker, _request: &Req) -> Result<KeyId, Reason> {
        Ok(KeyId::GLOBAL)
    }

    /// What events call the request's circuit.
    fn host(_breaker: &Breaker, _request: &Req) -> Option<Box<str>> {
        None
    }

    #[inline]
    fn grpc_kind(_request: &Req) -> Option<GrpcKind> {
        None
    }
}

#[diagnostic::on_unimplemented(
    message = "a breaker in mode `{Self}` cannot wrap a service that returns `{Res}`",
    note = "`inbound` and `outbound` read an `http::Response`; `builder` takes any response"
)]
pub trait ReadResponse<Res>: Mode {
    type Response;

    /// Finishes a call whose response the classifier found no fault with, unless its body will.
    fn judge(response: &mut Res, call: &mut Call);

    /// The response for the caller. Its body takes over `call`, if that is unfinished.
    fn deliver(response: Res, call: Option<&mut Call>) -> Self::Response;
}

impl Mode for Plain {
    type Manner = Self;
}

impl Mode for Backpressure {
    type Manner = Self;
    const BACKPRESSURE: bool = true;
}

macro_rules! knows_no_protocol {
    ($($mode:ty),*) => {$(
        impl<Req> ReadRequest<Req> for $mode {}

        impl<Res> ReadResponse<Res> for $mode {
            type Response = Res;

            #[inline]
            fn judge(_: &mut Res, call: &mut Call) {
                call.finish(Verdict::Success);
            }

            #[inline]
            fn deliver(response: Res, _: Option<&mut Call>) -> Res {
                response
            }
        }
    )*};
}

knows_no_protocol!(Plain, Backpressure);
