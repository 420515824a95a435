//! A backend in trouble, and callers who do not wait for each other, through `OutboundLayer`.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::response::Builder;
use http::{Request, Response};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tower::util::BoxCloneSyncService;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_weir::{JitterRetryLayer, OutboundBuilder, OutboundLayer};

use crate::script::{ms, status};

pub(crate) fn defaults(seed: u64) -> OutboundBuilder {
    OutboundLayer::builder().retry(JitterRetryLayer::outbound().seed(seed)).limit(
        tower_weir::BurstBucketLayer::outbound(tower_weir::Rate::per_second(u32::MAX), u32::MAX),
    )
}

type Inner = BoxCloneSyncService<Request<()>, Response<()>, Infallible>;
pub(crate) type Client = BoxCloneSyncService<Request<()>, bool, Infallible>;

/// Answers in 20 ms, as a script says that gets the time and the request.
#[derive(Clone)]
pub(crate) struct Backend {
    service: Inner,
    log: Arc<Mutex<Vec<(Duration, u16)>>>,
}

impl Backend {
    pub(crate) fn new(
        script: impl FnMut(Duration, &Request<()>) -> Builder + Send + 'static,
    ) -> Self {
        let (start, script) = (Instant::now(), Arc::new(Mutex::new(script)));
        let log = Arc::<Mutex<Vec<_>>>::default();
        let requests = log.clone();
        let service = service_fn(move |request: Request<()>| {
            let response = script.lock().unwrap()(start.elapsed(), &request).body(()).unwrap();
            requests.lock().unwrap().push((start.elapsed(), response.status().as_u16()));
            async move {
                sleep(ms(20)).await;
                Ok(response)
            }
        });
        Self { service: BoxCloneSyncService::new(service), log }
    }

    /// Serves `capacity` calls a second, with a tenth of that in hand. It answers the rest with
    /// `code`, each of which costs it `toll` of a call.
    pub(crate) fn limited(capacity: u32, toll: f64, code: u16) -> Self {
        let (call, slack) = (Duration::from_secs(1) / capacity, ms(100));
        let mut busy_until = Duration::ZERO;
        Self::new(move |now, _| {
            let serves = busy_until <= now + slack;
            let work = if serves { call } else { call.mul_f64(toll) };
            busy_until = (busy_until.max(now) + work).min(now + 2 * slack + call);
            status(if serves { 200 } else { code })
        })
    }

    /// Answers `code` to the `share` of calls that are for a bad shard, however often they come.
    pub(crate) fn failing(share: f64, code: u16) -> Self {
        Self::new(move |_, request| {
            status(if request.extensions().get::<f64>().unwrap() < &share { code } else { 200 })
        })
    }

    /// Answers `code` to a `share` of requests at random.
    pub(crate) fn flaky(share: f64, code: u16, seed: u64) -> Self {
        let mut random = SmallRng::seed_from_u64(!seed);
        Self::new(move |_, _| status(if random.random_bool(share) { code } else { 200 }))
    }

    /// A client whose calls say whether they succeeded.
    pub(crate) fn client(&self, builder: OutboundBuilder) -> Client {
        self.through(&builder.build().unwrap())
    }

    pub(crate) fn through<L, E>(&self, layer: &L) -> Client
    where
        L: Layer<Inner, Service: Clone + Send + Sync + 'static>,
        L::Service: Service<Request<()>, Response = Response<()>, Error = E, Future: Send>,
        E: 'static,
    {
        let service = layer.layer(self.service.clone());
        BoxCloneSyncService::new(service_fn(move |request| {
            let call = service.clone().oneshot(request);
            async move { Ok(call.await.is_ok_and(|response| response.status() == 200)) }
        }))
    }

    /// When the requests arrived whose status `matches`.
    pub(crate) fn arrivals(&self, matches: impl Fn(u16) -> bool) -> Vec<Duration> {
        self.log.lock().unwrap().iter().filter(|it| matches(it.1)).map(|it| it.0).collect()
    }
}

pub(crate) fn get(path: &str) -> Request<()> {
    Request::get(format!("http://api{path}")).body(()).unwrap()
}

/// Makes `calls` calls at once, and returns how many succeeded.
pub(crate) async fn batch(client: &Client, path: &str, calls: usize) -> usize {
    let calls = JoinSet::from_iter((0..calls).map(|_| client.clone().oneshot(get(path))));
    calls.join_all().await.into_iter().filter(|it| *it == Ok(true)).count()
}

/// One call of `offer`: the shard that it was for, whether it succeeded, and how long it took.
pub(crate) type Call = (f64, bool, Duration);

/// Makes `per_second` calls a second for `span`, at random moments and through random `clients`.
pub(crate) async fn offer(
    clients: &[Client],
    per_second: f64,
    span: Duration,
    seed: u64,
) -> Vec<Call> {
    let (mut random, mut calls) = (SmallRng::seed_from_u64(seed), JoinSet::new());
    let (mut at, end) = (Instant::now(), Instant::now() + span);
    while at < end {
        sleep_until(at).await;
        let (mut request, shard, start) = (get("/"), random.random::<f64>(), Instant::now());
        request.extensions_mut().insert(shard);
        let call = clients[random.random_range(0..clients.len())].clone().oneshot(request);
        calls.spawn(async move { (shard, call.await == Ok(true), start.elapsed()) });
        at += Duration::from_secs_f64(-(1.0 - random.random::<f64>()).ln() / per_second);
    }
    calls.join_all().await
}
