//! Callers of four kinds, each through an `OutboundLayer` over hyper.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::{Method, Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tower::ServiceExt;
use tower::util::BoxCloneService;
use tower_weir::{
    BurstBucketLayer, CircuitBreakerLayer, Error, JitterRetryLayer, Key, LimiterHandle,
    OutboundBuilder, OutboundLayer, Rate, RateLimitLayer, RedisStore,
};

use crate::ledger::{Ceiling, LEDGER};
use crate::ms;

pub(crate) const HOST_RATE: u32 = 60;
pub(crate) const HOST_BURST: u32 = 10;
pub(crate) const WORKER_RATE: u32 = 100;

/// A call that takes this long has been forgotten. Workers have no deadline to hide that.
const FORGOTTEN: Duration = Duration::from_secs(90);

static STOPPING: AtomicBool = AtomicBool::new(false);

type Stack = BoxCloneService<Request<String>, Response<Incoming>, Error>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Kind {
    /// A new user for every call, and state for each.
    Crowd,
    /// One user at a time, far over the limit and heedless of it.
    Flood,
    /// Waiters on a bucket that adapts to each replica's answers.
    Jobs,
    /// Waiters on a metronome that two stores share.
    Workers,
}

impl Kind {
    pub(crate) const ALL: [Self; 4] = [Self::Crowd, Self::Flood, Self::Jobs, Self::Workers];

    fn layer(self, redis: &str, scale: usize) -> OutboundBuilder {
        let keys = 1_000 * scale;
        let retry = JitterRetryLayer::outbound().backoff(ms(20), ms(200)).max_keys(keys);
        let breaker = CircuitBreakerLayer::outbound().window(ms(2_000)).open_for(ms(1_000));
        let layer = OutboundLayer::builder().breaker(breaker.max_keys(keys));
        let layer = layer.attempt_timeout(ms(500)).on_event(|event| LEDGER.hear(event));
        match self {
            Self::Crowd => layer
                .key(Key::header("user").unwrap())
                .retry(retry.deadline(ms(2_000)))
                .limit(BurstBucketLayer::outbound(Rate::per_minute(1), 3).max_keys(keys)),
            Self::Flood => layer.retry(retry.attempts(1)),
            Self::Jobs => layer
                .retry(retry.deadline(ms(3_000)))
                .limit(BurstBucketLayer::outbound(Rate::per_second(HOST_RATE), HOST_BURST)),
            Self::Workers => layer.key(Key::global()).retry(retry).limit(
                RateLimitLayer::outbound(Rate::per_second(WORKER_RATE))
                    .shared(RedisStore::new(redis).unwrap(), "workers"),
            ),
        }
    }

    /// How many callers each of its stacks has, and how long they rest between calls.
    fn callers(self, scale: usize) -> (usize, Duration) {
        match self {
            Self::Crowd => (10 * scale, ms(50)),
            Self::Flood => (6, ms(40)),
            Self::Jobs => (100 * scale, ms(200 * scale as u64)),
            Self::Workers => (50 * scale, ms(200 * scale as u64)),
        }
    }

    fn request(self, call: u64, replicas: [SocketAddr; 2]) -> Request<String> {
        let (path, may_post) = match self {
            Self::Crowd | Self::Flood => ("users", true),
            Self::Jobs => ("jobs", true),
            Self::Workers => ("work", false),
        };
        let posting = may_post && call.is_multiple_of(5);
        let request = Request::builder()
            .method(if posting { Method::POST } else { Method::GET })
            .uri(format!("http://{}/{path}", replicas[call as usize % 2]))
            .header("call", call);
        let flood = LEDGER.now() as u64 / 3;
        let request = match self {
            Self::Flood => request.header("user", format!("flood {flood}")).header("flood", flood),
            _ => request.header("user", call),
        };
        request.body(String::new()).unwrap()
    }

    fn note_departure(self, request: &Request<String>) {
        match self {
            Self::Jobs => LEDGER.admit(Ceiling::Host(request.uri().port_u16().unwrap()), None),
            Self::Workers => LEDGER.admit(Ceiling::Workers, None),
            Self::Crowd | Self::Flood => {}
        }
    }
}

pub(crate) struct Callers {
    tasks: JoinSet<()>,
    limiters: Vec<LimiterHandle>,
}

pub(crate) fn start(replicas: [SocketAddr; 2], redis: &str, scale: usize) -> Callers {
    let (mut tasks, mut limiters) = (JoinSet::new(), Vec::new());
    for kind in Kind::ALL.into_iter().chain([Kind::Workers]) {
        let layer = kind.layer(redis, scale).build().unwrap();
        limiters.extend(layer.handle().limit().cloned());
        let hyper = Client::builder(TokioExecutor::new()).build_http();
        let stack = Stack::new(layer.layer(hyper.map_request(move |request| {
            kind.note_departure(&request);
            request
        })));
        let (callers, rest) = kind.callers(scale);
        for _ in 0..callers {
            let stack = stack.clone();
            tasks.spawn(async move {
                while !STOPPING.load(Relaxed) {
                    let result = call(kind, stack.clone(), replicas).await;
                    LEDGER.end(kind, result);
                    sleep(rest).await;
                }
            });
        }
    }
    Callers { tasks, limiters }
}

async fn call(kind: Kind, stack: Stack, replicas: [SocketAddr; 2]) -> &'static str {
    let call = LEDGER.begin();
    let exchange = async {
        let response = match stack.oneshot(kind.request(call, replicas)).await {
            Ok(response) => response,
            Err(error) => return error.rejection().map_or("error", |why| why.reason().as_str()),
        };
        match (response.status().as_u16(), response.collect().await) {
            (_, Err(_)) => "error",
            (200, Ok(body)) => {
                assert_eq!(body.to_bytes(), call.to_string(), "a call got another's response");
                "ok"
            }
            (429, _) => "429",
            (500 | 503, _) => "5xx",
            (status, _) => panic!("nothing should answer {status}"),
        }
    };
    // One caller in eleven leaves: in line, while Redis decides, in flight or between attempts.
    if call.is_multiple_of(11) {
        return timeout(ms((1 << (call / 11 % 11)) - 1), exchange).await.unwrap_or("left");
    }
    timeout(FORGOTTEN, exchange).await.expect("a call never ended")
}

impl Callers {
    pub(crate) async fn finish(self) {
        STOPPING.store(true, Relaxed);
        self.tasks.join_all().await;
        let waiters: usize = self.limiters.iter().map(|limiter| limiter.snapshot().waiters).sum();
        assert_eq!(waiters, 0, "places in line were not given back");
    }
}
