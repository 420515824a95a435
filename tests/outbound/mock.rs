//! A server that needs no socket, for tests on a paused clock.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response};
use tokio::time::{Instant, sleep};
use tower::util::BoxCloneService;
use tower_weir::{BoxError, JitterRetryLayer, Outbound, RetryBuilder};

pub(crate) const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn no_backoff() -> RetryBuilder<Outbound> {
    JitterRetryLayer::outbound().backoff(Duration::ZERO, Duration::ZERO)
}

pub(crate) fn get(host: &str) -> Request<()> {
    Request::get(format!("http://{host}/")).body(()).unwrap()
}

pub(crate) fn status(code: u16) -> http::response::Builder {
    Response::builder().status(code)
}

/// The requests that a server got, and the milliseconds at which it got them.
#[derive(Clone, Default)]
pub(crate) struct Arrivals(Arc<Mutex<Vec<Arrival>>>);

type Arrival = (u64, Request<()>);

impl Arrivals {
    pub(crate) fn all(&self) -> Vec<Arrival> {
        self.0.lock().unwrap().clone()
    }

    pub(crate) fn at(&self, host: &str) -> Vec<u64> {
        let all = self.0.lock().unwrap();
        all.iter().filter(|(_, sent)| sent.uri().host() == Some(host)).map(|(at, _)| *at).collect()
    }
}

pub(crate) type Server = BoxCloneService<Request<()>, Response<()>, BoxError>;

/// `answer` gets the millisecond at which a request arrives, and is delivered `latency` later.
pub(crate) fn server(
    latency: Duration,
    answer: impl FnMut(u64) -> http::response::Builder + Send + 'static,
) -> (Server, Arrivals) {
    let (start, arrivals, answer) = (Instant::now(), Arrivals::default(), Mutex::new(answer));
    let shared = Arc::new((arrivals.clone(), answer));
    let service = tower::service_fn(move |request| {
        let (now, (arrivals, answer)) = (start.elapsed().as_millis() as u64, &*shared);
        arrivals.0.lock().unwrap().push((now, request));
        let response = answer.lock().unwrap()(now).body(());
        async move {
            sleep(latency).await;
            Ok(response?)
        }
    });
    (BoxCloneService::new(service), arrivals)
}
