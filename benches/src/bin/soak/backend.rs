//! Two replicas of an axum server, which drop their connections and fail on demand.

use std::net::SocketAddr;
use std::sync::Mutex;

use axum::Router;
use axum::extract::Request;
use axum::routing::{any, get};
use http::{Method, StatusCode};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tower::util::MapRequestLayer;
use tower_weir::{BurstBucketLayer, CircuitBreakerLayer, Key, Rate, RateLimitLayer, RedisStore};

use crate::ledger::{Ceiling, LEDGER};
use crate::ms;

pub(crate) const USER_RATE: u32 = 20;
pub(crate) const USER_BURST: u32 = 10;

/// Below what a client's own bucket allows, so that the client has to learn it.
pub(crate) const JOB_RATE: u32 = 50;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Health {
    Sound,
    Failing,
    Hanging,
    HangingUp,
}

static HEALTH: Mutex<Health> = Mutex::new(Health::Sound);

pub(crate) fn set_health(health: Health) {
    *HEALTH.lock().unwrap() = health;
}

fn health() -> Health {
    *HEALTH.lock().unwrap()
}

pub(crate) struct Backend {
    pub(crate) addresses: [SocketAddr; 2],
    pub(crate) tasks: JoinSet<()>,
}

#[derive(Clone, Copy)]
struct Arrived(f64);

pub(crate) async fn start(redis: &str, scale: usize) -> Backend {
    let (mut addresses, mut tasks) = (Vec::new(), JoinSet::new());
    for replica in 0..2 {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        addresses.push(listener.local_addr().unwrap());
        tasks.spawn(serve(listener, app(replica, redis, scale)));
    }
    Backend { addresses: addresses.try_into().unwrap(), tasks }
}

fn app(replica: usize, redis: &str, scale: usize) -> Router {
    // The daily limit keeps every key in use, so the tables fill and have to evict.
    let per_user = BurstBucketLayer::inbound(Rate::per_second(USER_RATE), USER_BURST)
        .key(Key::header("user").unwrap())
        .and("daily", RateLimitLayer::limit(Rate::per_day(10_000)))
        .max_keys(2_000 * scale)
        .shared(RedisStore::new(redis).unwrap(), "users")
        .on_event(|event| LEDGER.hear(event));
    let jobs = RateLimitLayer::inbound(Rate::per_second(JOB_RATE)).max_wait(ms(50));
    let breaker = CircuitBreakerLayer::inbound().window(ms(2_000)).open_for(ms(1_000));
    let stamp = MapRequestLayer::new(|mut request: Request| {
        request.extensions_mut().insert(Arrived(LEDGER.now()));
        request
    });
    let note_user = MapRequestLayer::new(|request: Request| {
        if let Some(user) = number(&request, "flood") {
            let Arrived(since) = *request.extensions().get().unwrap();
            LEDGER.admit(Ceiling::User(user), Some(since));
        }
        request
    });
    let note_job = MapRequestLayer::new(move |request: Request| {
        LEDGER.admit(Ceiling::Replica(replica), None);
        request
    });
    let users = (stamp, per_user.build().unwrap(), breaker.build().unwrap(), note_user);
    Router::new()
        .route("/users", any(handle).layer(users))
        .route("/jobs", any(handle).layer((jobs.build().unwrap(), note_job)))
        .route("/work", get(handle))
}

fn number(request: &Request, header: &str) -> Option<u64> {
    request.headers().get(header)?.to_str().ok()?.parse().ok()
}

/// Answers with the call's number.
async fn handle(request: Request) -> Result<String, StatusCode> {
    let call = number(&request, "call").unwrap();
    if request.method() == Method::POST {
        LEDGER.post(call);
    }
    match health() {
        Health::Sound => sleep(ms(call % 8)).await,
        Health::Hanging => sleep(ms(5_000)).await,
        Health::Failing | Health::HangingUp => return Err(StatusCode::INTERNAL_SERVER_ERROR),
    }
    Ok(call.to_string())
}

async fn serve(listener: TcpListener, app: Router) {
    let mut connections = JoinSet::new();
    for accepted in 0.. {
        let (stream, _) = listener.accept().await.unwrap();
        while connections.try_join_next().is_some() {}
        if health() == Health::HangingUp {
            continue;
        }
        stream.set_nodelay(true).unwrap();
        let service = TowerToHyperService::new(app.clone());
        let connection = http1::Builder::new().serve_connection(TokioIo::new(stream), service);
        // Every connection is cut within two seconds, whatever it is doing.
        connections.spawn(timeout(ms(accepted * 619 % 2_000), connection));
    }
}
