//! Log lines about a server that is wired wrongly. Each is written once.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::HeaderMap;
use tracing::Level;
use tracing::level_filters::LevelFilter;

/// Bounds the search for a forwarding header, which is only there to give advice.
const MAX_FIELDS: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Advice {
    no_peer: AtomicBool,
    untrusted_proxy: AtomicBool,
}

impl Advice {
    #[cold]
    pub(super) fn no_peer(&self) {
        if tracing::enabled!(target: "tower_weir", Level::ERROR) && first(&self.no_peer) {
            tracing::error!(
                target: "tower_weir",
                "a limit is per client address, but the server supplies none, so requests get 500. \
                 With axum, serve `app.into_make_service_with_connect_info::<SocketAddr>()`. \
                 With tonic, turn on tower-weir's `tonic` feature. \
                 With hyper, call `request.extensions_mut().insert(peer)` with the `SocketAddr`. \
                 On a Unix socket, use `ClientIp::hops(1)` and have the proxy send X-Forwarded-For"
            );
        }
    }

    #[inline]
    pub(super) fn check_for_proxy(&self, headers: &HeaderMap) {
        if LevelFilter::current() >= Level::WARN && !self.untrusted_proxy.load(Relaxed) {
            self.look_for_proxy(headers);
        }
    }

    fn look_for_proxy(&self, headers: &HeaderMap) {
        // Comparing names is cheaper than hashing three of them.
        let forwarding =
            |name: &&str| matches!(*name, "x-forwarded-for" | "forwarded" | "x-real-ip");
        if let Some(header) =
            headers.keys().take(MAX_FIELDS).map(|name| name.as_str()).find(forwarding)
            && first(&self.untrusted_proxy)
        {
            tracing::warn!(
                target: "tower_weir",
                header,
                "a forwarding header was ignored, as no proxy is trusted. If this server is behind \
                 one, all its clients share a quota: use `.key(ClientIp::behind([\"10.0.0.0/8\"])?)` \
                 with the proxy's network"
            );
        }
    }
}

fn first(done: &AtomicBool) -> bool {
    !done.load(Relaxed) && !done.swap(true, Relaxed)
}
