//! A server whose answers a test dictates, and a client that keeps it busy.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::response::Builder;
use http::{Request, Response};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::util::BoxCloneService;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{
    BurstBucketLayer, Error, EventKind, LimiterBuilder, LimiterHandle, Outbound, Rate,
    RateLimitLayer,
};
use tower_weir_limiter::internal::erase;

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn status(code: u16) -> Builder {
    Response::builder().status(code)
}

pub(crate) type Limiter = LimiterBuilder<(), Outbound>;

pub(crate) fn metronome(per_second: u32) -> Limiter {
    erase(RateLimitLayer::outbound(Rate::per_second(per_second)))
}

pub(crate) fn bucket(per_second: u32, burst: u32) -> Limiter {
    erase(BurstBucketLayer::outbound(Rate::per_second(per_second), burst))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Change {
    Lowered(f64),
    Raised(f64),
    Paused(Duration),
}

#[derive(Default)]
pub(crate) struct Record {
    /// The millisecond at which each request arrived, and its status.
    pub(crate) requests: Vec<(u64, u16)>,
    pub(crate) changes: Vec<Change>,
}

/// A limiter in front of the host `api`, which follows a script. Other hosts accept everything.
pub(crate) struct Stage {
    client: BoxCloneService<Request<()>, Response<()>, Error>,
    record: Arc<Mutex<Record>>,
    pub(crate) handle: LimiterHandle,
}

impl Stage {
    /// `script` gets the millisecond at which a request arrives. Answers take 10 ms.
    pub(crate) fn new(
        limiter: Limiter,
        script: impl FnMut(u64) -> Builder + Send + 'static,
    ) -> Self {
        let (start, script) = (Instant::now(), Arc::new(Mutex::new(script)));
        let record = Arc::<Mutex<Record>>::default();
        let (requests, changes) = (record.clone(), record.clone());
        let server = service_fn(move |request: Request<()>| {
            let mut response = Response::new(());
            if request.uri().host() == Some("api") {
                let now = start.elapsed().as_millis() as u64;
                response = script.lock().unwrap()(now).body(()).unwrap();
                requests.lock().unwrap().requests.push((now, response.status().as_u16()));
            }
            async move {
                sleep(ms(10)).await;
                Ok::<_, Infallible>(response)
            }
        });
        let limiter = limiter.on_event(move |event| {
            let change = match event.kind {
                EventKind::RateLowered { per_second } => Change::Lowered(per_second),
                EventKind::RateRaised { per_second } => Change::Raised(per_second),
                EventKind::Paused(pause) => Change::Paused(pause),
                _ => return,
            };
            assert_eq!(event.host, Some("api"));
            changes.lock().unwrap().changes.push(change);
        });
        let layer = limiter.build().unwrap();
        Self { client: BoxCloneService::new(layer.layer(server)), record, handle: layer.handle() }
    }

    /// Makes `calls` calls at once, and returns how long they took.
    pub(crate) async fn send(&self, host: &str, calls: usize) -> Duration {
        let (start, request) = (Instant::now(), get(host));
        let calls = (0..calls).map(|_| self.client.clone().oneshot(request.clone()));
        JoinSet::from_iter(calls).join_all().await.into_iter().for_each(|it| drop(it.unwrap()));
        start.elapsed()
    }

    /// Keeps 20 workers calling for `span`.
    pub(crate) async fn press(&self, span: Duration) {
        let mut workers = JoinSet::new();
        for _ in 0..20 {
            let (client, request) = (self.client.clone(), get("api"));
            workers.spawn(async move {
                loop {
                    client.clone().oneshot(request.clone()).await.unwrap();
                }
            });
        }
        sleep(span).await;
        workers.shutdown().await;
    }

    /// When the requests arrived that got `status`.
    pub(crate) fn answered(&self, status: u16) -> Vec<u64> {
        let requests = &self.record.lock().unwrap().requests;
        requests.iter().filter(|(_, got)| *got == status).map(|(at, _)| *at).collect()
    }

    pub(crate) fn changes(&self) -> Vec<Change> {
        self.record.lock().unwrap().changes.clone()
    }

    /// The snapshot's pace, if the host is slowed.
    pub(crate) fn pace(&self) -> Option<f64> {
        let slowed = self.handle.snapshot().slowed_hosts;
        assert!(slowed.iter().all(|slowed| slowed.host.as_deref() == Some("api")));
        slowed.first().map(|slowed| slowed.per_second)
    }
}

fn get(host: &str) -> Request<()> {
    Request::get(format!("http://{host}/")).body(()).unwrap()
}

/// Gives `answer` to the first request from the millisecond `at` on, and accepts all others.
pub(crate) fn once(at: u64, answer: Builder) -> impl FnMut(u64) -> Builder {
    let mut answer = Some(answer);
    move |now| answer.take_if(|_| now >= at).unwrap_or_default()
}
