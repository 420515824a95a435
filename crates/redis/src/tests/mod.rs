//! The store's own timing, on a paused clock. A stand-in takes the place of the connection, so
//! what Redis does is left to the tests that start one.

mod batching;
mod failures;
mod rejections;

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use futures_util::future::BoxFuture;
use redis::{RedisError, RedisResult};
use tokio::time::{Instant, sleep};
use tower_weir_core::{KeyId, Rate};
use tower_weir_limiter::store::{Action, Charge, Pending, Request, Rule, Shape, Store};

use crate::job::Jobs;
use crate::servers::{Connection, Resources, Servers};
use crate::{RedisConfig, RedisStore};

const TAKE: Action = Action::Take { queued: false };
const RULE: Rule = Rule { shape: Shape::Bucket, rate: Rate::per_second(1), capacity: 1_000 };

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn charge(key: u32) -> Charge<'static> {
    Charge::new(KeyId::of(&key), RULE, 1)
}

/// A job as the server saw it.
#[derive(Clone, Debug, PartialEq)]
struct Seen {
    action: Action,
    calls: u8,
    cost: u32,
    pause: Option<(Vec<u8>, Duration)>,
}

#[derive(Default)]
struct Script {
    /// Each script call, and the millisecond at which it was made.
    calls: Vec<(u128, Vec<Seen>)>,
    /// The next script calls fail with these.
    errors: Vec<std::io::ErrorKind>,
    /// Every pause that a job asks about has a second to go.
    paused: bool,
    latency: Duration,
}

/// Finds every entry unused.
struct MockConnection(Instant, Mutex<Script>);

impl Connection for MockConnection {
    fn run<'a>(&'a self, jobs: &'a Jobs<'a>) -> BoxFuture<'a, RedisResult<Vec<u8>>> {
        let mut script = self.1.lock().unwrap();
        let (mut reply, mut seen) = (0f64.to_le_bytes().to_vec(), Vec::new());
        for &(job, calls) in jobs {
            let paused = script.paused && job.pause.is_some();
            reply.extend(job.parts.iter().map(|_| 0));
            reply.extend(job.pause.iter().flat_map(|_| (1e6 * f64::from(paused)).to_le_bytes()));
            reply.push(if job.is_take() && !paused { calls } else { 0 });
            let pause = job.pause.clone().map(|(_, entry)| (entry, job.hold));
            let cost = job.parts.iter().map(|part| part.params.cost).sum();
            seen.push(Seen { action: job.action, calls, cost, pause });
        }
        script.calls.push((self.0.elapsed().as_millis(), seen));
        let error = script.errors.pop().map(|kind| RedisError::from(std::io::Error::from(kind)));
        let latency = sleep(script.latency);
        Box::pin(async move {
            latency.await;
            error.map_or(Ok(reply), Err)
        })
    }
}

/// A store whose script calls take 10 ms.
struct Fixture {
    store: RedisStore,
    server: Arc<MockConnection>,
}

impl Fixture {
    fn new(is_cluster: bool) -> Self {
        let script = Script { latency: ms(10), ..Script::default() };
        let server = Arc::new(MockConnection(Instant::now(), Mutex::new(script)));
        let (config, mut resources) = (RedisConfig::default(), Resources::default());
        resources.connection = Some((server.clone(), is_cluster));
        let servers = Servers::new(&config, &resources).unwrap();
        Self { store: RedisStore::assemble(config, servers).unwrap(), server }
    }

    fn script(&self) -> MutexGuard<'_, Script> {
        self.server.1.lock().unwrap()
    }

    fn run(&self, action: Action, charges: &[Charge<'_>]) -> Pending {
        self.store.run(Request::new("api", action, charges))
    }

    /// When each script call since the last look was made, and how many jobs it had.
    fn batches(&self) -> Vec<(u128, usize)> {
        self.script().calls.drain(..).map(|(at, jobs)| (at, jobs.len())).collect()
    }

    /// The jobs since the last look.
    fn jobs(&self) -> Vec<Seen> {
        self.script().calls.drain(..).flat_map(|(_, jobs)| jobs).collect()
    }

    fn actions(&self) -> Vec<Action> {
        self.jobs().iter().map(|job| job.action).collect()
    }
}
