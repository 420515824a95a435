//! Seeded random arrivals at a pool of workers, on tokio's paused clock. The benchmark and the
//! manual's picture run this too.
//!
//! The pool serves calls in the order of their arrival, and finishes them even if the caller has left.

#![allow(dead_code, reason = "each of its users needs only a part")]

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::convert::Infallible;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tower::{Service, ServiceExt};
use tower_weir::{ConcurrencyLimitLayer, Key, Priority};

/// How service times vary around their mean.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Times {
    Exponential,
    Constant,
    /// Nine calls in ten take one time, and the tenth a hundred times that.
    Mixed,
}

/// The pool from some second on.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stage {
    pub(crate) from: u64,
    pub(crate) workers: usize,
    pub(crate) mean_ms: f64,
    /// Multiplies the rate of every stream.
    pub(crate) load: f64,
}

/// Calls of one kind.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stream {
    /// Calls a second, as a share of the first stage's capacity.
    pub(crate) share: f64,
    /// It takes turns among this many keys, which no other stream has.
    pub(crate) keys: u64,
    pub(crate) priority: Priority,
    pub(crate) work: Work,
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Work {
    /// It holds a worker for this many times the usual.
    Pooled(f64),
    /// It takes this many milliseconds and no worker, as a health check or a long poll does.
    Waiting(u64),
    /// It holds a worker and then fails.
    Failing,
}

impl Stream {
    pub(crate) fn new(share: f64) -> Self {
        Self { share, keys: 1, priority: Priority::Normal, work: Work::Pooled(1.0) }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Scenario {
    pub(crate) stages: Vec<Stage>,
    pub(crate) times: Times,
    pub(crate) streams: Vec<Stream>,
    pub(crate) replicas: usize,
    /// Whether calls beyond the workers slow each other down, as threads do, instead of queueing.
    pub(crate) contends: bool,
    /// When callers leave.
    pub(crate) timeout: Duration,
    pub(crate) seconds: u64,
}

impl Scenario {
    /// A minute at `load` times the capacity. Callers wait a second, or ten mean times if that is more
    /// than two seconds.
    pub(crate) fn new(workers: usize, mean_ms: f64, load: f64) -> Self {
        Self {
            stages: vec![Stage { from: 0, workers, mean_ms, load }],
            times: Times::Exponential,
            streams: vec![Stream::new(1.0)],
            replicas: 1,
            contends: false,
            timeout: Duration::from_secs_f64(if mean_ms > 200.0 { mean_ms / 100.0 } else { 1.0 }),
            seconds: 60,
        }
    }

    /// Changes the pool or the load at second `from`.
    pub(crate) fn then(mut self, from: u64, change: impl FnOnce(&mut Stage)) -> Self {
        let mut stage = Stage { from, ..self.stage(u64::MAX) };
        change(&mut stage);
        self.stages.push(stage);
        self
    }

    fn stage(&self, ms: u64) -> Stage {
        *self.stages.iter().rfind(|stage| stage.from * 1_000 <= ms).expect("one starts at zero")
    }

    /// Calls a second.
    pub(crate) fn capacity(&self, second: u64) -> f64 {
        let stage = self.stage(second * 1_000);
        stage.workers as f64 * 1_000.0 / stage.mean_ms
    }

    /// Runs it with each replica behind what `protect` gives it.
    pub(crate) fn run<S, B>(&self, seed: u64, protect: impl Fn(Pool) -> S) -> Report
    where
        S: Service<Request<()>, Response = Response<B>, Future: Send> + Clone + Send + 'static,
    {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        Report { calls: runtime.block_on(self.drive(seed, protect)), scenario: self.clone() }
    }

    /// Runs it behind the adaptive layer at its defaults.
    pub(crate) fn adaptive(&self, seed: u64) -> Report {
        let layer = || ConcurrencyLimitLayer::adaptive().key(Key::extension::<u64>()).build();
        self.run(seed, |pool| tower::Layer::layer(&layer().unwrap(), pool))
    }

    async fn drive<S, B>(&self, seed: u64, protect: impl Fn(Pool) -> S) -> Vec<Call>
    where
        S: Service<Request<()>, Response = Response<B>, Future: Send> + Clone + Send + 'static,
    {
        let (start, mut random) = (Instant::now(), SmallRng::seed_from_u64(seed));
        let pool = Pool(Arc::new(Mutex::new(Workers {
            scenario: self.clone(),
            start,
            free_at: [].into(),
            contending: Vec::new(),
        })));
        let sharing = self.contends.then(|| tokio::spawn(pool.clone().share_time()));
        let replicas = Vec::from_iter((0..self.replicas).map(|_| protect(pool.clone())));
        let shares: f64 = self.streams.iter().map(|stream| stream.share).sum();
        let capacity = self.stages[0].workers as f64 * 1_000.0 / self.stages[0].mean_ms;
        let (calls, mut at) = (Arc::new(Mutex::new(Vec::new())), 0.0);
        while at < self.seconds as f64 {
            let mut pick = random.random::<f64>() * shares;
            let passes = |stream: &Stream| {
                pick -= stream.share;
                pick < 0.0
            };
            let index = self.streams.iter().position(passes).unwrap_or(0);
            let Stream { keys, priority, work, .. } = self.streams[index];
            let job = Job { work, size: self.times.draw(&mut random), rounding: random.random() };
            let key = (index as u64) << 32 | random.random_range(0..keys);
            let request = Request::builder().extension(job).extension(key).extension(priority);
            let call = replicas[random.random_range(0..self.replicas)]
                .clone()
                .oneshot(request.body(()).unwrap());
            let patience = if let Work::Waiting(_) = work { Duration::MAX } else { self.timeout };
            let calls = calls.clone();
            tokio::spawn(async move {
                let arrived = Instant::now();
                let fate = match timeout(patience, call).await {
                    Ok(Ok(response)) if response.status() != 503 => Fate::Served,
                    Ok(_) => Fate::Rejected,
                    Err(_) => Fate::TimedOut,
                };
                let (second, took) = ((arrived - start).as_secs(), arrived.elapsed());
                calls.lock().unwrap().push(Call { second, stream: index, fate, took, job });
            });
            let rate = capacity * shares * self.stage((at * 1e3) as u64).load;
            at += exponential(&mut random) / rate;
            sleep_until(start + Duration::from_secs_f64(at)).await;
        }
        sleep(self.timeout.min(Duration::from_secs(3_600))).await;
        sharing.iter().for_each(|task| task.abort());
        sleep(Duration::from_secs(3_600)).await;
        std::mem::take(&mut calls.lock().unwrap())
    }
}

fn exponential(random: &mut impl RngExt) -> f64 {
    -(1.0 - random.random::<f64>()).ln()
}

impl Times {
    fn draw(self, random: &mut impl RngExt) -> f64 {
        match self {
            Self::Exponential => exponential(random),
            Self::Constant => 1.0,
            Self::Mixed => (if random.random_bool(0.1) { 100.0 } else { 1.0 }) / 10.9,
        }
    }
}

#[derive(Clone, Copy, Debug)]
struct Job {
    work: Work,
    /// Its service time, as a multiple of the mean.
    size: f64,
    /// The paused clock counts whole milliseconds, and rounding at random keeps the mean.
    rounding: f64,
}

impl Job {
    fn millis(self, stage: Stage) -> u64 {
        match self.work {
            Work::Pooled(factor) => (factor * self.size * stage.mean_ms + self.rounding) as u64,
            Work::Failing => Self { work: Work::Pooled(1.0), ..self }.millis(stage),
            Work::Waiting(millis) => millis,
        }
    }
}

/// The backend.
#[derive(Clone)]
pub(crate) struct Pool(Arc<Mutex<Workers>>);

struct Workers {
    scenario: Scenario,
    start: Instant,
    /// When each worker is next free, in milliseconds.
    free_at: BinaryHeap<Reverse<u64>>,
    /// The work that each contending call has left, in milliseconds, and a sender that is dropped with it.
    contending: Vec<(f64, oneshot::Sender<()>)>,
}

impl Workers {
    /// When `job` will be done.
    fn schedule(&mut self, job: Job) -> Instant {
        let now = self.start.elapsed().as_millis() as u64;
        if let Work::Waiting(millis) = job.work {
            return self.start + Duration::from_millis(now + millis);
        }
        let earliest = self.free_at.peek().map_or(now, |free| free.0.max(now));
        let stage = self.scenario.stage(earliest);
        while self.free_at.len() > stage.workers {
            self.free_at.pop();
        }
        self.free_at.extend((self.free_at.len()..stage.workers).map(|_| Reverse(earliest)));
        let done = self.free_at.pop().expect("it has workers").0.max(now) + job.millis(stage);
        self.free_at.push(Reverse(done));
        self.start + Duration::from_millis(done)
    }
}

impl Pool {
    /// Divides each millisecond of the workers' time equally among the contending calls.
    async fn share_time(self) {
        loop {
            sleep(Duration::from_millis(1)).await;
            let Workers { scenario, start, contending, .. } = &mut *self.0.lock().unwrap();
            let workers = scenario.stage(start.elapsed().as_millis() as u64).workers;
            let each = (workers as f64 / contending.len() as f64).min(1.0);
            contending.retain_mut(|(left, _)| {
                *left -= each;
                *left > each / 2.0
            });
        }
    }
}

impl Service<Request<()>> for Pool {
    type Response = Response<()>;
    type Error = Infallible;
    type Future = BoxFuture<'static, Result<Response<()>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<()>) -> Self::Future {
        let job = *request.extensions().get::<Job>().expect("every request has one");
        let mut workers = self.0.lock().unwrap();
        let done = if workers.scenario.contends {
            let (stage, (done, is_done)) = (
                workers.scenario.stage(workers.start.elapsed().as_millis() as u64),
                oneshot::channel(),
            );
            workers.contending.push((job.millis(stage) as f64, done));
            is_done.map(drop).left_future()
        } else {
            sleep_until(workers.schedule(job)).right_future()
        };
        let status = if let Work::Failing = job.work { 500 } else { 200 };
        Box::pin(async move {
            done.await;
            Ok(Response::builder().status(status).body(()).unwrap())
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fate {
    /// The backend's answer came in time.
    Served,
    Rejected,
    TimedOut,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Call {
    /// The second in which it arrived.
    pub(crate) second: u64,
    pub(crate) stream: usize,
    pub(crate) fate: Fate,
    pub(crate) took: Duration,
    job: Job,
}

#[derive(Clone)]
pub(crate) struct Report {
    pub(crate) scenario: Scenario,
    pub(crate) calls: Vec<Call>,
}

impl Report {
    pub(crate) fn filter(&self, keep: impl Fn(&Call) -> bool) -> Self {
        Self {
            scenario: self.scenario.clone(),
            calls: self.calls.iter().copied().filter(keep).collect(),
        }
    }

    /// The pool's answers that came in time to calls of these seconds, in percent of its capacity.
    pub(crate) fn goodput(&self, seconds: Range<u64>) -> f64 {
        let counts = |call: &&Call| {
            let is_pooled = !matches!(call.job.work, Work::Waiting(_));
            is_pooled && call.fate == Fate::Served && seconds.contains(&call.second)
        };
        let served = self.calls.iter().filter(counts).count() as f64;
        100.0 * served / seconds.map(|second| self.scenario.capacity(second)).sum::<f64>()
    }

    /// The percentage of calls that met `fate`.
    pub(crate) fn percent(&self, fate: Fate) -> f64 {
        100.0 * self.calls.iter().filter(|call| call.fate == fate).count() as f64
            / self.calls.len() as f64
    }

    /// The 99th percentile of the served calls' latency, as a multiple of that of their service times.
    pub(crate) fn p99_ratio(&self) -> f64 {
        let p99 = |millis: &dyn Fn(&Call) -> u64| {
            let served = self.calls.iter().filter(|call| call.fate == Fate::Served);
            let mut all = Vec::from_iter(served.map(millis));
            all.sort_unstable();
            all.get(all.len() * 99 / 100).map_or(f64::NAN, |&millis| millis as f64)
        };
        let unloaded = p99(&|call| call.job.millis(self.scenario.stage(call.second * 1_000)));
        p99(&|call| call.took.as_millis() as u64) / unloaded
    }
}
