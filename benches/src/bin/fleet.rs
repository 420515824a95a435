//! Decisions a second through a `shared` limiter, beside one script call per request.
//!
//! `cargo run --release --features redis --bin fleet [THREADS [LOAD]]` starts a server of its own, and
//! takes about 40 s. One thread, the default, leaves a second core to the server.

#[path = "../../../crates/redis/tests/fleet/server.rs"]
mod server;

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use http::{Request, Response};
use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{Client, IntoConnectionInfo, Script};
use server::Server;
use tokio::time::Instant;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_weir::{BurstBucketLayer, Key, Rate, RateLimitLayer, Reason, RedisStore, WhenDown};

const ROUNDS: usize = 5;
const ROUND: Duration = Duration::from_millis(500);

/// The least that a token bucket on the server's clock can do. It returns the wait.
const GCRA: &str = "
    local time = redis.call('TIME')
    local now, gap = time[1] * 1e6 + time[2], tonumber(ARGV[1])
    local full = math.max(tonumber(redis.call('GET', KEYS[1])) or 0, now) + gap
    local wait = full - now - gap * ARGV[2]
    if wait > 0 then return wait end
    redis.call('SET', KEYS[1], full, 'PX', math.ceil((full - now) / 1000))
    return 0";

#[derive(Clone, Copy)]
struct Load {
    name: &'static str,
    callers: u32,
    keys: u32,
    rate: Rate,
    burst: u32,
    store: Setup,
    /// What every measured call must come to.
    admitted: bool,
    warm_up: Duration,
}

#[derive(Clone, Copy)]
enum Setup {
    Bucket,
    /// `RateLimitLayer::inbound`, whose entries are logs.
    Window,
    /// A bucket whose calls are batched by slot, as for a cluster, though one server has them all.
    Sharded,
}

const MANY: Load = Load {
    name: "256 callers, 10,000 keys",
    callers: 256,
    keys: 10_000,
    rate: Rate::per_second(1),
    burst: 1_000_000_000,
    store: Setup::Bucket,
    admitted: true,
    warm_up: ROUND,
};

const LOADS: [Load; 6] = [
    MANY,
    Load { name: "256 callers, one hot key", keys: 1, ..MANY },
    Load {
        name: "256 callers, 10,000 rejected keys",
        rate: Rate::per_hour(1),
        burst: 1,
        admitted: false,
        // RejectionCache are remembered for longest once they have gone on for a second.
        warm_up: Duration::from_secs(2),
        ..MANY
    },
    Load { name: "One caller, 10,000 keys", callers: 1, ..MANY },
    Load { name: "256 callers, 10,000 keys, batched by slot", store: Setup::Sharded, ..MANY },
    Load { name: "256 callers, 10,000 keys, a window", store: Setup::Window, ..MANY },
];

/// Takes a key, and says whether its call was admitted.
trait Decider:
    Service<u32, Response = bool, Error = Infallible, Future: Send> + Clone + Send + 'static
{
}

impl<S> Decider for S where
    S: Service<u32, Response = bool, Error = Infallible, Future: Send> + Clone + Send + 'static
{
}

async fn connect(server: &Server) -> MultiplexedConnection {
    let info = server.url().into_connection_info().unwrap();
    let client = Client::open(info.set_tcp_settings(TcpSettings::default().set_nodelay(true)));
    client.unwrap().get_multiplexed_async_connection().await.unwrap()
}

async fn per_request(server: &Server, load: Load) -> impl Decider + use<> {
    let connection = connect(server).await;
    let script = Arc::new(Script::new(GCRA));
    let gap = load.rate.period().as_micros() as u64 / u64::from(load.rate.count());
    service_fn(move |key: u32| {
        let (mut connection, script) = (connection.clone(), script.clone());
        async move {
            let mut call = script.key(format!("gcra:{key}"));
            let wait: u64 =
                call.arg(gap).arg(load.burst).invoke_async(&mut connection).await.unwrap();
            Ok(wait == 0)
        }
    })
}

async fn store(server: &Server, load: Load) -> RedisStore {
    let builder = match load.store {
        Setup::Sharded => RedisStore::cluster_connection(connect(server).await),
        Setup::Bucket | Setup::Window => RedisStore::builder(server.url()),
    };
    // A call that Redis did not decide must stop the run rather than count.
    builder.deadline(ROUND).when_down(WhenDown::RefuseAll).build().unwrap()
}

fn bucket(store: RedisStore, load: Load) -> impl Decider + use<> {
    let layer = BurstBucketLayer::builder(load.rate, load.burst)
        .key(|key: &u32| *key)
        .max_wait(Duration::ZERO)
        .shared(store, "api")
        .on_reject(|rejection| {
            assert_eq!(rejection.reason(), Reason::OverLimit);
            Ok::<_, Infallible>(false)
        });
    layer.build().unwrap().layer(service_fn(|_: u32| ready(Ok::<_, Infallible>(true))))
}

fn window(store: RedisStore, load: Load) -> impl Decider + use<> {
    let layer = RateLimitLayer::inbound(Rate::per_minute(load.burst))
        .key(Key::extension::<u32>())
        .shared(store, "api");
    let handler = service_fn(|_| ready(Ok::<_, Infallible>(Response::new(()))));
    let service = layer.build().unwrap().layer(handler);
    service
        .map_request(|key: u32| Request::builder().extension(key).body(()).unwrap())
        .map_response(|response: Response<()>| response.status().is_success())
}

#[derive(Clone, Copy)]
struct Figures {
    decisions: f64,
    per_script_call: f64,
    server_micros: f64,
}

async fn measure(server: &Server, decider: &impl Decider, load: Load, warming: bool) -> Figures {
    server.run::<()>("CONFIG RESETSTAT");
    let (busy_before, stop) = (server_seconds(server), Arc::new(AtomicBool::new(false)));
    let start = Instant::now();
    let spawn = |caller: u32| {
        let (mut decider, stop) = (decider.clone(), stop.clone());
        tokio::spawn(async move {
            let (mut key, mut decisions) = (caller * load.keys / load.callers, 0u32);
            while !stop.load(Relaxed) {
                key = (key + 7_919) % load.keys;
                let Ok(ready) = decider.ready().await;
                let Ok(admitted) = ready.call(key).await;
                assert!(warming || admitted == load.admitted);
                decisions += 1;
                // A remembered rejection never yields, and the other callers must have their turns.
                tokio::task::consume_budget().await;
            }
            decisions
        })
    };
    let callers: Vec<_> = (0..load.callers).map(spawn).collect();
    tokio::time::sleep(if warming { load.warm_up } else { ROUND }).await;
    stop.store(true, Relaxed);
    let mut decisions = 0.0;
    for caller in callers {
        decisions += f64::from(caller.await.unwrap());
    }
    Figures {
        decisions: decisions / start.elapsed().as_secs_f64(),
        per_script_call: decisions / server.script_calls() as f64,
        server_micros: (server_seconds(server) - busy_before) * 1e6 / decisions,
    }
}

fn server_seconds(server: &Server) -> f64 {
    let info: redis::InfoDict = server.run("INFO cpu");
    ["used_cpu_sys", "used_cpu_user"].iter().map(|field| info.get::<f64>(field).unwrap()).sum()
}

/// The median round. Rounds alternate, except in a flood, whose memory would lapse in between.
async fn compare(server: &Server, ours: impl Decider, load: Load) -> [Figures; 2] {
    server.run::<()>("FLUSHALL");
    let theirs = per_request(server, load).await;
    let mut rounds = [Vec::new(), Vec::new()];
    let mut turns = [0, 1].repeat(1 + ROUNDS);
    if !load.admitted {
        turns.sort_unstable();
    }
    for turn in turns {
        let warming = rounds[turn].is_empty();
        rounds[turn].push(match turn {
            0 => measure(server, &theirs, load, warming).await,
            _ => measure(server, &ours, load, warming).await,
        });
    }
    rounds.map(|mut rounds| {
        rounds[1..].sort_by(|a, b| a.decisions.total_cmp(&b.decisions));
        rounds[1 + ROUNDS / 2]
    })
}

fn main() {
    let mut runtime = match std::env::args().nth(1).map_or(1, |n| n.parse().expect("THREADS")) {
        1 => tokio::runtime::Builder::new_current_thread(),
        threads => {
            let mut runtime = tokio::runtime::Builder::new_multi_thread();
            runtime.worker_threads(threads);
            runtime
        }
    };
    let (runtime, server) = (runtime.enable_all().build().unwrap(), Server::start());
    println!(
        "| Load | A call per request | tower-weir | Ratio | Decisions a call | Server µs a decision |"
    );
    println!("|---|---|---|---|---|---|");
    let filter = std::env::args().nth(2).unwrap_or_default();
    for load in LOADS.into_iter().filter(|load| load.name.contains(&filter)) {
        let [theirs, ours] = runtime.block_on(async {
            let store = store(&server, load).await;
            match load.store {
                Setup::Window => compare(&server, window(store, load), load).await,
                Setup::Bucket | Setup::Sharded => compare(&server, bucket(store, load), load).await,
            }
        });
        println!(
            "| {} | {:.0}/s | {:.0}/s | {:.2}× | {:.0} | {:.2} against {:.2} |",
            load.name,
            theirs.decisions,
            ours.decisions,
            ours.decisions / theirs.decisions,
            ours.per_script_call,
            ours.server_micros,
            theirs.server_micros,
        );
    }
}
