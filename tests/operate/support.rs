//! Small scenes, which between them make the layers say everything that they can.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::{Request, Response};
use tokio::time::{Instant, sleep};
use tower::util::BoxCloneService;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::store::{self, Pending, Reply, Store, StoreError, WhenDown};
use tower_weir::*;

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn get(host: &str) -> Request<()> {
    Request::get(format!("http://{host}/")).body(()).unwrap()
}

pub(crate) fn answering(status: u16) -> BoxCloneService<Request<()>, Response<()>, http::Error> {
    service_fn(move |_| async move { Response::builder().status(status).body(()) }).boxed_clone()
}

pub(crate) fn failing(text: &'static str) -> BoxCloneService<(), (), &'static str> {
    service_fn(move |()| async move { Err(text) }).boxed_clone()
}

pub(crate) trait Audience: Fn(&Event<'_>) + Clone + Send + Sync + 'static {}

impl<F: Fn(&Event<'_>) + Clone + Send + Sync + 'static> Audience for F {}

pub(crate) fn nobody(_: &Event<'_>) {}

/// One call waits 500 ms, and the next finds the daily limit spent.
pub(crate) async fn waiting_then_refused(audience: impl Audience) {
    let limit = RateLimitLayer::builder(Rate::per_second(2))
        .and("daily", RateLimitLayer::limit(Rate::per_day(2)))
        .max_wait(ms(1_000));
    let limit = limit.name("jobs").on_event(audience).build().unwrap().handle();
    limit.acquire(1).await.unwrap();
    limit.acquire(1).await.unwrap();
    limit.acquire(1).await.unwrap_err();
}

/// The second call is over a limit that only observes.
pub(crate) fn observing(audience: impl Audience) {
    let limit = BurstBucketLayer::builder(Rate::per_second(1), 1).observe_only();
    let limit = limit.on_event(audience).build().unwrap().handle();
    (0..2).for_each(|_| limit.try_acquire(1).unwrap());
}

/// Two attempts open the breaker, which refuses the third. Later one probe closes it.
pub(crate) async fn outage(audience: impl Audience) {
    let client = OutboundLayer::builder()
        .retry(JitterRetryLayer::outbound().jitter(Jitter::None).backoff(ms(1_000), ms(2_000)))
        .breaker(CircuitBreakerLayer::outbound().consecutive_failures(2).probes(1));
    let client = client.name("billing").on_event(audience).build().unwrap();
    client.layer(answering(503)).oneshot(get("user:secret@pay.test")).await.unwrap_err();
    sleep(ms(5_000)).await;
    client.layer(answering(200)).oneshot(get("pay.test")).await.unwrap();
}

/// A server refuses everything in its third second, and asks for 2 s of quiet.
pub(crate) async fn pushback(audience: impl Audience) {
    let start = Instant::now();
    let server = service_fn(move |_| async move {
        match start.elapsed().as_secs() {
            2 => Response::builder().status(429).header("retry-after", 2).body(()),
            _ => Response::builder().body(()),
        }
    });
    let limit = RateLimitLayer::outbound(Rate::per_second(10)).name("search");
    let client = limit.on_event(audience).build().unwrap().layer(server);
    while start.elapsed() < ms(120_000) {
        client.clone().oneshot(get("find.test")).await.unwrap();
    }
}

/// A store that admits everything, or fails with `error` while it is down.
#[derive(Clone)]
pub(crate) struct Flaky {
    pub(crate) down: Arc<AtomicBool>,
    error: &'static str,
}

impl Flaky {
    pub(crate) fn down(error: &'static str) -> Self {
        Self { down: Arc::new(AtomicBool::new(true)), error }
    }
}

impl Store for Flaky {
    fn run(&self, _: store::Request<'_>) -> Pending {
        let error = StoreError::new(self.error, WhenDown::AllowAll);
        let outcome = if self.down.load(Relaxed) { Err(error) } else { Ok(Reply::default()) };
        Box::pin(async { outcome })
    }
}

/// Three calls find the store down, and three more find it back.
pub(crate) async fn store_outage(audience: impl Audience) {
    let store = Flaky::down("no route");
    let limit = BurstBucketLayer::builder(Rate::per_second(9), 9).shared(store.clone(), "api");
    let limit = limit.name("fleet").on_event(audience).build().unwrap().handle();
    for _ in 0..2 {
        for _ in 0..3 {
            limit.acquire(1).await.unwrap();
        }
        store.down.store(false, Relaxed);
        sleep(ms(1_000)).await;
    }
}
