use std::convert::Infallible;
use std::future::{Ready, ready};
use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use http::{Request, Response, StatusCode};
use tokio::task::JoinHandle;
use tokio::time::Instant;
use tower::{Layer, Service, ServiceExt};
pub(crate) use tower_weir_burst_bucket::BurstBucketLayer;
use tower_weir_limiter::{Error, Event, EventKind, Reason};
pub(crate) use tower_weir_rate_limit::RateLimitLayer;

pub(crate) fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Records each request, and the millisecond at which it arrived.
#[derive(Clone)]
pub(crate) struct Backend {
    start: Instant,
    calls: Arc<Mutex<Vec<(u32, u64)>>>,
}

impl Backend {
    pub(crate) fn new() -> Self {
        Self { start: Instant::now(), calls: Arc::default() }
    }

    pub(crate) fn calls(&self) -> Vec<(u32, u64)> {
        self.calls.lock().unwrap().clone()
    }

    pub(crate) fn times(&self) -> Vec<u64> {
        self.calls().into_iter().map(|(_, at)| at).collect()
    }

    pub(crate) fn order(&self) -> Vec<u32> {
        self.calls().into_iter().map(|(request, _)| request).collect()
    }
}

impl Service<u32> for Backend {
    type Response = u32;
    type Error = Infallible;
    type Future = Ready<Result<u32, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: u32) -> Self::Future {
        self.calls.lock().unwrap().push((request, self.start.elapsed().as_millis() as u64));
        ready(Ok(request))
    }
}

pub(crate) trait Limited:
    Service<u32, Response = u32, Error = Error, Future: Send> + Clone + Send + 'static
{
}

impl<S> Limited for S where
    S: Service<u32, Response = u32, Error = Error, Future: Send> + Clone + Send + 'static
{
}

pub(crate) type Call = JoinHandle<Result<u32, Error>>;

pub(crate) fn over_backend<L: Layer<Backend>>(layer: &L) -> (L::Service, Backend) {
    let backend = Backend::new();
    (layer.layer(backend.clone()), backend)
}

/// Starts a task for each request, and lets them all take their places without moving the clock.
pub(crate) async fn offer(
    service: &impl Limited,
    requests: impl IntoIterator<Item = u32>,
) -> Vec<Call> {
    let calls =
        Vec::from_iter(requests.into_iter().map(|n| tokio::spawn(service.clone().oneshot(n))));
    settle(calls.len()).await;
    calls
}

pub(crate) async fn settle(tasks: usize) {
    for _ in 0..tasks / 16 + 4 {
        tokio::task::yield_now().await;
    }
}

/// Why each call was refused, if it was.
pub(crate) async fn finish(calls: Vec<Call>) -> Vec<Option<Reason>> {
    let mut outcomes = Vec::new();
    for call in calls {
        outcomes.push(call.await.unwrap().err().map(|error| error.rejection().unwrap().reason()));
    }
    outcomes
}

pub(crate) async fn run(
    service: &impl Limited,
    requests: impl IntoIterator<Item = u32>,
) -> Vec<Option<Reason>> {
    finish(offer(service, requests).await).await
}

/// Events, each as a short line.
#[derive(Clone, Default)]
pub(crate) struct Journal(Arc<Mutex<Vec<String>>>);

impl Journal {
    pub(crate) fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }
}

impl tower_weir_limiter::Listener for Journal {
    fn on_event(&self, event: &Event<'_>) {
        let what = match event.kind {
            EventKind::Refused(rejection) => format!("refused {}", rejection.reason().as_str()),
            EventKind::WouldRefuse(rejection) => format!("would {}", rejection.reason().as_str()),
            EventKind::Waited(wait) => format!("waited {wait:?}"),
            EventKind::Paused(wait) => format!("paused {wait:?}"),
            EventKind::RateLowered { .. } => "lowered".into(),
            other => format!("{other:?}"),
        };
        self.0
            .lock()
            .unwrap()
            .push(event.host.map_or(what.clone(), |host| format!("{host} {what}")));
    }
}

/// A request from `203.0.113.<client>`.
pub(crate) fn from(client: u8) -> http::request::Builder {
    Request::builder().extension(SocketAddr::from(([203, 0, 113, client], 4711)))
}

/// A request from the `n`th of many addresses.
pub(crate) fn from_nth(n: u32) -> http::request::Builder {
    let ip = std::net::Ipv4Addr::from_bits(0x0a00_0000 + n);
    Request::builder().extension(SocketAddr::from((ip, 4711)))
}

/// A response's `Retry-After`, in seconds.
pub(crate) fn retry_after<B>(response: &Response<B>) -> Option<u64> {
    Some(response.headers().get("retry-after")?.to_str().unwrap().parse().unwrap())
}

/// The rejection that a response stands for.
pub(crate) fn rejection<B>(response: &Response<B>) -> &tower_weir_limiter::Rejection {
    response.extensions().get().expect("the request was admitted")
}

/// Answers with the status in the request's `want` header, after the milliseconds in `slow`.
pub(crate) async fn handler(request: Request<()>) -> Result<Response<String>, Infallible> {
    let number =
        |name| request.headers().get(name).map(|n| n.to_str().unwrap().parse::<u16>().unwrap());
    if let Some(millis) = number("slow") {
        tokio::time::sleep(ms(millis.into())).await;
    }
    let mut response = Response::new(String::new());
    *response.status_mut() = StatusCode::from_u16(number("want").unwrap_or(200)).unwrap();
    if let Some(used) = number("used") {
        response.extensions_mut().insert(tower_weir_limiter::Used(used.into()));
    }
    Ok(response)
}

pub(crate) trait Server:
    Service<Request<()>, Response = Response<String>, Error = Infallible> + Clone
{
    async fn send(&self, request: http::request::Builder) -> Response<String> {
        self.clone().oneshot(request.body(()).unwrap()).await.unwrap()
    }

    /// How many of `count` requests, sent in turn, are not refused.
    async fn admits(&self, count: usize, request: impl Fn() -> http::request::Builder) -> usize {
        let mut admitted = 0;
        for _ in 0..count {
            admitted += usize::from(self.send(request()).await.status() != 429);
        }
        admitted
    }
}

impl<S> Server for S where
    S: Service<Request<()>, Response = Response<String>, Error = Infallible> + Clone
{
}

/// A response's limit, remaining and reset.
pub(crate) fn quota_headers<B>(response: &Response<B>) -> [&str; 3] {
    ["x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"]
        .map(|name| response.headers().get(name).map_or("", |value| value.to_str().unwrap()))
}
