//! The script on a real server, at times that the tests choose.

mod hostile;
mod mirror;
#[path = "../../../tests/fleet/server.rs"]
mod server;
mod stored_form;

use proptest::test_runner::{Config, RngSeed, TestRunner};
use tower_weir_core::{KeyId, Rate};
use tower_weir_limiter::algorithm::{Rule, Shape};
use tower_weir_limiter::store::{Action, Charge, Reply, Request};

use self::server::Server;
use super::{SOURCE, command};
use crate::failure::Failure;
use crate::job::{Job, Jobs};
use crate::names::Names;
use crate::wire::Reader;

/// A day in 2027, in microseconds.
const TODAY: u64 = 1_800_000_000_000_000;

const TAKE: Action = Action::Take { queued: false };

struct Harness {
    connection: redis::Connection,
    hash: String,
    _server: Server,
}

impl Harness {
    fn start() -> Self {
        let server = Server::start();
        let mut connection = server.connection();
        let source = [include_str!("fake_time.lua"), SOURCE].concat();
        let hash = redis::Script::new(&source).load(&mut connection).unwrap();
        Self { connection, hash, _server: server }
    }

    fn raw(&mut self, now: u64, jobs: &Jobs<'_>) -> Vec<u8> {
        command("EVALSHA", &self.hash, jobs).arg(now).query(&mut self.connection).unwrap()
    }

    fn run(&mut self, now: u64, job: &Job) -> Result<Reply, Failure> {
        let reply = self.raw(now, &[(job, 1)]);
        Ok(Reader::new(&reply)?.decision(job)?.next_reply(job)?.0)
    }

    /// An entry's `value`, or when it `expires`.
    fn field<T: redis::FromRedisValue>(&mut self, entry: &[u8], field: &str) -> Option<T> {
        redis::cmd("HGET").arg(entry).arg(field).query(&mut self.connection).unwrap()
    }

    fn plant(&mut self, entry: &[u8], value: &[u8]) {
        let mut command = redis::cmd("HSET");
        command.arg(entry).arg("value").arg(value).arg("expires").arg(u64::MAX);
        command.exec(&mut self.connection).unwrap();
    }
}

/// Runs `eighths` / 8 of `PROPTEST_CASES`, since every step is a trip to the server.
fn runner(eighths: u32) -> TestRunner {
    let mut config = Config { failure_persistence: None, ..Config::default() };
    config.cases = config.cases.div_ceil(8) * eighths;
    if config.rng_seed == RngSeed::Random {
        config.rng_seed = RngSeed::Fixed(5);
    }
    TestRunner::new(config)
}

fn job(name: &str, action: Action, charges: &[Charge<'_>]) -> Job {
    let request = Request::new(name, action, charges);
    Job::new(&Names::new("weir".into()), &request, &vec![0; charges.len()])
}

fn charge(shape: Shape, rate: Rate, cost: u32) -> Charge<'static> {
    Charge::new(KeyId::of("alice"), Rule { shape, rate, capacity: rate.count() }, cost)
}
