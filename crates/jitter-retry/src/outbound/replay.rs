use std::sync::Arc;

use http::Request;
use http_body::Body;
use tower_weir_core::DefaultReject;
use tower_weir_core::internal::Parts;
use tower_weir_http::internal::{HttpMode, Rewind};
use tower_weir_http::{Outbound, ReplayBody};

use crate::JitterRetryLayer;
use crate::protocol::Resend;

/// The policy of a layer after [`replay`](crate::RetryBuilder::replay).
#[derive(Clone, Copy, Debug)]
pub struct Replay {
    pub(super) cap: usize,
}

/// `layer`'s own state under `.replay`, with the cap that was set or else 1 MiB.
pub fn replaying<P>(layer: &JitterRetryLayer<Outbound, P>) -> JitterRetryLayer<Outbound, Replay> {
    let (policy, mode) = (layer.0.policy.clone(), layer.0.mode.clone());
    let hook = Replay { cap: mode.hooks().replay_cap.unwrap_or(1 << 20) };
    JitterRetryLayer(Arc::new(Parts { policy, mode, hook, on_reject: DefaultReject }))
}

impl<B: Body> Resend<Request<B>> for Replay {
    type Request = Request<ReplayBody<B>>;

    fn keep(&self, request: Request<B>) -> Self::Request {
        request.map(|body| ReplayBody::new(body, self.cap))
    }

    fn copy(original: &Self::Request) -> Self::Request {
        let mut copy = Request::new(original.body().fork());
        *copy.method_mut() = original.method().clone();
        *copy.uri_mut() = original.uri().clone();
        *copy.version_mut() = original.version();
        *copy.headers_mut() = original.headers().clone();
        *copy.extensions_mut() = original.extensions().clone();
        copy
    }

    fn can_resend(original: &Self::Request) -> bool {
        original.body().is_replayable()
    }

    fn reclaim(original: &mut Self::Request) -> bool {
        original.body_mut().reclaim()
    }
}
