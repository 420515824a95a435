//! A rate-limited server with an outage, which counts what it answers.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use axum::Router;
use axum::middleware::map_response;
use axum::response::Response;
use http::StatusCode;
use tokio::net::TcpListener;
use tokio::time::Instant;
use tower_weir::{BoxError, BurstBucketLayer, Rate};

pub(crate) const RATE: Rate = Rate::per_second(20);
pub(crate) const BURST: u32 = 5;
pub(crate) const OUTAGE: Range<Duration> = Duration::from_secs(4)..Duration::from_secs(6);

pub(crate) struct Server {
    pub(crate) url: String,
    pub(crate) seen: Arc<Seen>,
}

#[derive(Default)]
pub(crate) struct Seen {
    pub(crate) requests: AtomicU32,
    pub(crate) refused: AtomicU32,
    pub(crate) unavailable: AtomicU32,
}

impl Server {
    pub(crate) async fn start() -> Result<Self, BoxError> {
        let (started, seen) = (Instant::now(), Arc::<Seen>::default());
        let take_order = async move || match OUTAGE.contains(&started.elapsed()) {
            true => StatusCode::SERVICE_UNAVAILABLE,
            false => StatusCode::OK,
        };
        let counts = seen.clone();
        let count = move |response: Response| {
            counts.requests.fetch_add(1, Relaxed);
            counts.refused.fetch_add((response.status() == 429).into(), Relaxed);
            counts.unavailable.fetch_add((response.status() == 503).into(), Relaxed);
            async { response }
        };
        let app = Router::new()
            .fallback(take_order)
            .layer(BurstBucketLayer::inbound(RATE, BURST).build()?)
            .layer(map_response(count));

        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let url = format!("http://{}/", listener.local_addr()?);
        tokio::spawn(axum::serve(listener, app).into_future());
        Ok(Self { url, seen })
    }
}
