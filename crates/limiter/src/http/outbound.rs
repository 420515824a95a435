//! Limiting a client: every answer may teach the pace something.

use std::time::Duration;

use http::{Request, Response};
use tower_weir_core::time::nanos;
use tower_weir_core::{EventKind, Reason};
use tower_weir_http::hints::Hints;
use tower_weir_http::{Outbound, Paced, ResponseHead, host_label};

use super::HttpMode;
use crate::claim::{Caller, Claim};
use crate::limiter::Limiter;
use crate::mode::{Entry, Mode, Queues, Serves};
use crate::pace::{Feedback, Lesson};

impl Mode for Outbound {
    const ENTRY: Entry = Entry::Outbound;
}

impl Queues for Outbound {}
impl HttpMode for Outbound {}

impl<In, Out> Serves<Request<In>, Response<Out>> for Outbound {
    #[inline(always)]
    fn identify(&self, limiter: &Limiter, request: &Request<In>) -> Result<Option<Caller>, Reason> {
        limiter.identify(&request.into())
    }

    fn aim(limiter: &Limiter, request: &Request<In>, claim: &mut Claim) -> Result<(), Reason> {
        limiter.aim_by(&request.into(), claim)
    }

    #[inline]
    fn host(request: &Request<In>) -> Option<&str> {
        host_label(request.uri())
    }

    #[inline]
    fn answered(limiter: &Limiter, response: &mut Response<Out>, claim: &mut Claim) {
        let head = ResponseHead::from(&*response);
        if claim.is_exempt() {
            return;
        }
        let from_server = limiter.settle_by(&head, claim);
        let Some(gate) = limiter.http.gate.as_ref().filter(|_| from_server) else { return };

        let feedback = feedback(&Hints::read(&head));
        if let Some((lesson, host)) =
            gate.learn(claim.key(0), &limiter.clock, claim.departure(), &feedback)
        {
            announce(limiter, claim, &lesson, host.as_deref());
        }
        if feedback.refused && !limiter.live.observe_only() {
            response.extensions_mut().insert(Paced);
        }
    }
}

#[inline]
fn feedback(hints: &Hints) -> Feedback {
    let quota = hints.quota.as_ref();
    Feedback {
        refused: hints.refused,
        wait: hints.wait.map(nanos),
        remaining: quota.map(|quota| quota.remaining),
        reset: quota.and_then(|quota| quota.reset).map(nanos),
        limit: quota.and_then(|quota| quota.limit),
        window: quota.and_then(|quota| quota.window).map(nanos),
    }
}

fn announce(limiter: &Limiter, claim: &Claim, lesson: &Lesson, host: Option<&str>) {
    let report = |event| limiter.reporter.report(host, event);
    if let Some(pause) = lesson.paused.map(Duration::from_nanos) {
        if let Some(remote) = &limiter.remote {
            remote.pause(limiter, claim, pause);
        }
        report(EventKind::Paused(pause));
    }
    if let Some(per_second) = lesson.lowered {
        report(EventKind::RateLowered { per_second });
    }
    if lesson.sooner {
        limiter.lines.nudge(limiter.line_for(claim, 0));
    }
    if let Some(per_second) = lesson.raised {
        report(EventKind::RateRaised { per_second });
    }
}
