//! Backends in trouble, and open-loop load on them. The goodput benchmark runs these too.

use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};
use tower::util::BoxCloneSyncService;
use tower::{BoxError, ServiceExt, service_fn};

pub(crate) type Http = BoxCloneSyncService<Request<()>, Response<()>, BoxError>;

/// Calls are made for this many seconds, and counted from the first.
const SECONDS: f64 = 90.0;

/// The seconds in which a backend with an `outage` is down.
const OUTAGE: Range<f64> = 15.0..75.0;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Case {
    /// Calls a second, at random moments.
    pub(crate) offered: f64,
    /// Requests a second that it serves, with a burst of a tenth of that. The rest get 503 at once.
    pub(crate) capacity: f64,
    /// The share of the requests that it serves which get 500.
    pub(crate) failing: f64,
    pub(crate) outage: bool,
    /// How many separate clients make the calls.
    pub(crate) clients: usize,
}

impl Case {
    pub(crate) const HEALTHY: Self =
        Self { offered: 200.0, capacity: 1e9, failing: 0.0, outage: false, clients: 1 };
}

#[derive(Debug)]
pub(crate) struct Figures {
    /// Successes, as a share of those of one request for each call, up to the capacity.
    pub(crate) goodput: f64,
    /// Requests, for each call that the backend has room for. In an outage, for each call then.
    pub(crate) load: f64,
    /// The seconds from the end of an outage to the start of the last call that failed.
    pub(crate) recovery: f64,
}

struct Backend {
    rng: Xoshiro256PlusPlus,
    /// When its burst is whole again.
    whole_at: f64,
    arrivals: Vec<f64>,
}

impl Backend {
    /// The status and latency in milliseconds of a request that arrives `now`.
    fn answer(&mut self, case: Case, now: f64) -> (u16, u64) {
        self.arrivals.push(now);
        if (case.outage && OUTAGE.contains(&now)) || self.whole_at > now + 0.1 {
            return (503, 2);
        }
        self.whole_at = self.whole_at.max(now) + 1.0 / case.capacity;
        (if self.rng.random_bool(case.failing) { 500 } else { 200 }, self.rng.random_range(10..50))
    }
}

/// Runs `case`, with each client made by `wrap`.
pub(crate) async fn run(case: Case, seed: u64, wrap: impl Fn(Http) -> Http) -> Figures {
    let (start, mut rng) = (Instant::now(), Xoshiro256PlusPlus::seed_from_u64(seed));
    let state =
        Backend { rng: SeedableRng::from_rng(&mut rng), whole_at: 0.0, arrivals: Vec::new() };
    let state = Arc::new(Mutex::new(state));
    let shared = state.clone();
    let backend = Http::new(service_fn(move |_| {
        let (status, latency) = shared.lock().unwrap().answer(case, start.elapsed().as_secs_f64());
        async move {
            sleep(Duration::from_millis(latency)).await;
            Ok(Response::builder().status(status).body(())?)
        }
    }));
    let clients = Vec::from_iter((0..case.clients).map(|_| wrap(backend.clone())));

    let (mut calls, mut at) = (JoinSet::new(), 0.0);
    while at < SECONDS {
        sleep_until(start + Duration::from_secs_f64(at)).await;
        let client = clients[rng.random_range(0..clients.len())].clone();
        let call = client.oneshot(Request::get("http://backend/").body(()).unwrap());
        calls.spawn(async move {
            let is_success = call.await.is_ok_and(|response| response.status() == 200);
            (at, is_success, start.elapsed().as_secs_f64())
        });
        at -= (1.0 - rng.random::<f64>()).ln() / case.offered;
    }
    let calls = calls.join_all().await;

    let (counted, up) = if case.outage {
        (OUTAGE, SECONDS - (OUTAGE.end - OUTAGE.start))
    } else {
        (0.0..SECONDS, SECONDS)
    };
    let room = (calls.len() as f64 / SECONDS).min(case.capacity);
    let successes = calls.iter().filter(|&&(_, is_success, ended)| is_success && ended <= SECONDS);
    let requests = state.lock().unwrap().arrivals.iter().filter(|at| counted.contains(at)).count();
    let failed = calls.iter().filter(|(_, is_success, _)| !is_success);
    Figures {
        goodput: successes.count() as f64 / (room * (1.0 - case.failing) * up),
        load: requests as f64 / (room * (counted.end - counted.start)),
        recovery: failed.map(|(began, ..)| began - OUTAGE.end).fold(0.0, f64::max),
    }
}
