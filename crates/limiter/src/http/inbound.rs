//! Limiting a server: quota headers on every answer.

use http::{Request, Response};
use tower_weir_core::{GrpcKind, Quota, Reason, Rejection};
use tower_weir_http::{Inbound, ResponseHead, grpc, refusal};

use super::HttpMode;
use crate::claim::{Caller, Claim};
use crate::limiter::Limiter;
use crate::mode::{Entry, Mode, Queues, Serves};

impl Mode for Inbound {
    const ENTRY: Entry = Entry::Inbound;
}

impl Queues for Inbound {}
impl HttpMode for Inbound {}

impl<In, Out> Serves<Request<In>, Response<Out>> for Inbound {
    const STATES_QUOTA: bool = true;

    #[inline(always)]
    fn identify(&self, limiter: &Limiter, request: &Request<In>) -> Result<Option<Caller>, Reason> {
        limiter.identify(&request.into())
    }

    fn aim(limiter: &Limiter, request: &Request<In>, claim: &mut Claim) -> Result<(), Reason> {
        limiter.aim_by(&request.into(), claim)
    }

    #[inline]
    fn grpc_kind(request: &Request<In>) -> Option<GrpcKind> {
        grpc::kind(request.headers())
    }

    #[inline]
    fn admitted(limiter: &Limiter, request: &mut Request<In>, quota: Option<&Quota>) {
        if limiter.http.hooks.expose_quota
            && let Some(quota) = quota
            && request.extensions().get().is_none_or(|outer| quota.is_tighter_than(outer))
        {
            request.extensions_mut().insert(*quota);
        }
    }

    #[inline]
    fn answered(limiter: &Limiter, response: &mut Response<Out>, claim: &mut Claim) {
        if claim.is_exempt() {
            return;
        }
        limiter.settle_by(&ResponseHead::from(&*response), claim);
        // A trial must not show: clients that read quota headers would slow down.
        if !limiter.live.observe_only() {
            state_quota(limiter, response, claim);
        }
    }

    #[inline]
    fn refused(
        limiter: &Limiter,
        response: &mut Response<Out>,
        rejection: impl Fn() -> Rejection,
        claim: &mut Claim,
    ) {
        // Our own answers state the wait already. A hook's gets it, unless it is a fallback.
        if refusal::marked(response.extensions()).is_none() && response.status().as_u16() >= 400 {
            refusal::add_retry_after(response.headers_mut(), &rejection());
        }
        state_quota(limiter, response, claim);
    }
}

#[inline]
fn state_quota<B>(limiter: &Limiter, response: &mut Response<B>, claim: &mut Claim) {
    if let Some(standing) = claim.standing() {
        let name = match standing.limit {
            0 => limiter.reporter.name(),
            further => &limiter.limits[usize::from(further)].name,
        };
        limiter.http.headers.write(response.headers_mut(), name, &standing.quota);
    }
}
