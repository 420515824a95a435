use std::sync::Arc;

use http::Request;
use http_body::Body;
use tower_weir_core::Standard;
use tower_weir_http::{Outbound, ReplayBody};

use crate::JitterRetryLayer;
use crate::policy::Resend;
use crate::state::TypedHooks;

/// The policy of a layer after [`replay`](crate::RetryBuilder::replay).
#[derive(Clone, Copy, Debug)]
pub struct Replay {
    pub(super) cap: usize,
}

impl<P> JitterRetryLayer<Outbound, P> {
    /// The same state under `.replay`, with the cap that was set or else 1 MiB.
    #[doc(hidden)]
    pub fn replaying(&self) -> JitterRetryLayer<Outbound, Replay> {
        let state = self.state.clone();
        let policy = Replay { cap: state.hooks.replay_cap };
        let hooks = Arc::new(TypedHooks { policy, answer: Standard });
        JitterRetryLayer { state, hooks, mode: self.mode }
    }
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
