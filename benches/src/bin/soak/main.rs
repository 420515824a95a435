//! Real clients, two server replicas and Redis on loopback, with something failing every few seconds.
//!
//! `cargo run --release --features redis --bin soak [SECONDS [SCALE]]` runs for ten minutes unless
//! told otherwise. `SCALE` multiplies the keys and the waiters. The first check that fails ends
//! the run with a non-zero status. It reads `/proc`, so it needs Linux.

mod backend;
mod clients;
mod ledger;
#[path = "../../../../crates/redis/tests/fleet/server.rs"]
mod server;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;
use std::{fs, panic, thread};

use backend::Health;
use ledger::LEDGER;
use server::Server;
use tokio::runtime::{Builder, Runtime};

/// The runtime's threads. Each can be between a limiter's decision and the record of it.
const THREADS: usize = 2;

const CYCLE_SECONDS: u64 = 20;

/// tokio would swallow a task's panic.
static PANICKED: AtomicBool = AtomicBool::new(false);

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn main() {
    let argument = |index, default| {
        std::env::args().nth(index).map_or(default, |text| text.parse().expect("a whole number"))
    };
    let (cycles, scale) = (argument(1, 600) / CYCLE_SECONDS, argument(2, 1) as usize);
    assert!(cycles >= 6 && scale >= 1, "it takes at least 120 seconds, and a scale of 1");
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |panic| {
        PANICKED.store(true, Relaxed);
        report(panic);
    }));

    let mut redis = Server::start();
    let runtime = Builder::new_multi_thread().worker_threads(THREADS).enable_all().build().unwrap();
    let idle = Footprint::now(&runtime);
    let mut backend = runtime.block_on(backend::start(&redis.url(), scale));
    let callers =
        runtime.block_on(async { clients::start(backend.addresses, &redis.url(), scale) });

    let mut footprints = Vec::new();
    for cycle in 0..cycles {
        disturb(cycle, &mut redis);
        let footprint = Footprint::now(&runtime);
        println!("{:>4} s  {footprint:?}", (cycle + 1) * CYCLE_SECONDS);
        footprints.push(footprint);
    }

    runtime.block_on(callers.finish());
    runtime.block_on(backend.tasks.shutdown());
    pass(2);
    LEDGER.audit();
    LEDGER.close();
    let left = Footprint::now(&runtime);
    assert_eq!((left.tasks, left.descriptors), (0, idle.descriptors), "something is left open");
    Footprint::stays_flat(&footprints, scale);
    println!("Every check passed.");
}

/// One cycle: the backend fails and recovers, and then Redis does.
fn disturb(cycle: u64, redis: &mut Server) {
    pass(3);
    LEDGER.audit();
    backend::set_health([Health::Failing, Health::Hanging, Health::HangingUp][cycle as usize % 3]);
    pass(3);
    backend::set_health(Health::Sound);
    pass(3);

    let (keys, expiring) = keyspace(redis);
    assert!(keys > 0 && keys == expiring, "of {keys} keys in Redis, {expiring} expire");
    let freezing = cycle % 4 == 3;
    if freezing {
        redis.freeze()
    } else {
        redis.kill()
    }
    assert!(pass(2) < 20, "no limiter reported Redis lost");
    if freezing {
        redis.thaw()
    } else {
        redis.restart()
    }
    pass(3);

    let before = LEDGER.successes();
    assert!(pass(6) > 0, "a limiter did not return to Redis");
    let recovered = LEDGER.successes().iter().zip(before).all(|(&now, before)| now > before);
    assert!(recovered, "a client did not recover");
}

/// Lets time pass, and returns in how many tenths of a second every limiter had its store.
fn pass(seconds: u64) -> usize {
    let tick = |_: &u64| {
        thread::sleep(ms(100));
        assert!(!PANICKED.load(Relaxed), "a task panicked");
        LEDGER.note_stores()
    };
    (0..seconds * 10).filter(tick).count()
}

/// From one reading, as keys come and go.
fn keyspace(redis: &Server) -> (u64, u64) {
    let info: String = redis.run("INFO keyspace");
    let number = |label| info.split_once(label)?.1.split(',').next()?.parse().ok();
    (number("keys=").unwrap_or(0), number("expires=").unwrap_or(0))
}

#[derive(Clone, Copy, Debug)]
struct Footprint {
    resident_kb: usize,
    descriptors: usize,
    tasks: usize,
}

impl Footprint {
    fn now(runtime: &Runtime) -> Self {
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let resident = status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap();
        Self {
            resident_kb: resident.parse().unwrap(),
            descriptors: fs::read_dir("/proc/self/fd").unwrap().count(),
            tasks: runtime.metrics().num_alive_tasks(),
        }
    }

    /// In the first third the tables fill. The last may exceed the second by a tenth, and by as many
    /// connections as come and go.
    fn stays_flat(all: &[Self], scale: usize) {
        let (middle, last) = all[all.len() / 3..].split_at(all.len() / 3);
        let check = |what, read: fn(&Self) -> usize, slack| {
            let [middle, last] = [middle, last].map(|third| third.iter().map(read).max().unwrap());
            println!("{what}: at most {middle} in the second third, and {last} in the last");
            assert!(last <= middle + middle / 10 + slack, "{what} grew");
        };
        check("Resident kB", |footprint| footprint.resident_kb, 0);
        check("Descriptors", |footprint| footprint.descriptors, 40 * scale);
        check("Tasks", |footprint| footprint.tasks, 40 * scale);
    }
}
