//! How much of nginx's `limit_req` quota a client uses, and how often it is throttled, beside
//! governor. It starts its own nginx on loopback, takes 140 s (or as many seconds as its
//! argument says) and prints Markdown.
//!
//! `cargo run --release --manifest-path benches/Cargo.toml --bin quota`

use std::fmt::Write;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::num::NonZeroU32;
use std::process::{Child, Command};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use http::{Request, Response, StatusCode};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tempfile::TempDir;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout_at};
use tower::util::BoxCloneService;
use tower::{BoxError, Layer, ServiceExt, service_fn};
use tower_weir::{BurstBucketLayer, Rate, RateLimitLayer};

const WORKERS: u32 = 100;

#[derive(Clone, Copy)]
struct Row {
    /// nginx's `rate` a second, and its `burst`, with `nodelay`.
    server: (u32, u32),
    /// What nginx answers the excess with.
    status: u16,
    /// What each client is told: a rate a second, and a burst if it is a bucket.
    told: (u32, Option<u32>),
    /// The most that the path delays a request.
    jitter: Duration,
    /// Separate limiters, which know nothing of each other.
    clients: u32,
}

const PLAIN: Row =
    Row { server: (50, 0), status: 429, told: (50, None), jitter: Duration::ZERO, clients: 1 };
/// The rows that governor runs too.
const COMPARED: [Row; 6] = [
    Row { server: (5, 0), told: (5, None), jitter: Duration::from_millis(10), ..PLAIN },
    Row { server: (3, 5), told: (3, Some(5)), ..PLAIN },
    Row { server: (50, 10), told: (1_000, None), ..PLAIN },
    Row { server: (50, 0), told: (1_000, None), ..PLAIN },
    Row { server: (50, 10), clients: 4, ..PLAIN },
    Row { server: (50, 0), clients: 4, ..PLAIN },
];

/// Limits that the client is not told, with and without a burst, and under either status.
fn unknown() -> impl Iterator<Item = Row> {
    let servers = [3, 12, 40, 125, 500].into_iter().flat_map(|rate| [(rate, 0), (rate, 10)]);
    let row = |server, status| Row { server, status, told: (1_000, None), ..PLAIN };
    servers.flat_map(move |server| [429, 503].map(|status| row(server, status)))
}

fn duration() -> Duration {
    Duration::from_secs(std::env::args().nth(1).map_or(140, |it| it.parse().expect("seconds")))
}

type Http = BoxCloneService<Request<String>, Response<()>, BoxError>;
type Contender = fn(Row, Http) -> Http;

const CONTENDERS: [(&str, Contender); 2] = [("tower-weir", weir), ("governor", governor)];

fn weir(row: Row, path: Http) -> Http {
    let rate = Rate::per_second(row.told.0);
    let client = match row.told.1 {
        // A client that is crowded out for minutes would otherwise give up.
        None => RateLimitLayer::outbound(rate)
            .max_wait(Duration::from_secs(86_400))
            .build()
            .unwrap()
            .layer(path),
        Some(burst) => BurstBucketLayer::outbound(rate, burst).build().unwrap().layer(path),
    };
    BoxCloneService::new(client.map_err(BoxError::from))
}

fn governor(row: Row, path: Http) -> Http {
    let [rate, burst] = [row.told.0, row.told.1.unwrap_or(1)].map(|n| NonZeroU32::new(n).unwrap());
    let quota = governor::Quota::per_second(rate).allow_burst(burst);
    let limiter = Arc::new(governor::RateLimiter::direct(quota));
    BoxCloneService::new(service_fn(move |request| {
        let (limiter, path) = (limiter.clone(), path.clone());
        async move {
            limiter.until_ready().await;
            path.oneshot(request).await
        }
    }))
}

/// hyper's client, behind a random delay.
fn path(jitter: Duration) -> Http {
    let client = Client::builder(TokioExecutor::new()).build_http();
    BoxCloneService::new(service_fn(move |request| {
        let client = client.clone();
        async move {
            if !jitter.is_zero() {
                sleep(jitter.mul_f64(rand::random())).await;
            }
            let (head, body) = client.request(request).await?.into_parts();
            body.collect().await?;
            Ok(Response::from_parts(head, ()))
        }
    }))
}

/// Calls without a break until `end`, and returns which answers were throttles.
async fn work(client: Http, server: SocketAddr, end: Instant) -> Vec<bool> {
    let mut throttled = Vec::new();
    let request = Request::get(format!("http://{server}/")).body(String::new()).unwrap();
    while let Ok(response) = timeout_at(end, client.clone().oneshot(request.clone())).await {
        let status = response.expect("nginx answers").status();
        assert!(matches!(status.as_u16(), 200 | 429 | 503), "{status}");
        throttled.push(status != StatusCode::OK);
    }
    throttled
}

/// The cells for throttles, quota used, and what the poorest client got of an equal share.
#[tokio::main(flavor = "current_thread")]
async fn measure(row: Row, contender: Contender, server: SocketAddr) -> String {
    let end = Instant::now() + duration();
    let workers = |_| {
        let client = contender(row, path(row.jitter));
        JoinSet::from_iter((0..WORKERS / row.clients).map(|_| work(client.clone(), server, end)))
    };
    let (mut sent, mut accepted, mut poorest) = (0.0, 0.0, f64::MAX);
    for client in Vec::from_iter((0..row.clients).map(workers)) {
        let answers = client.join_all().await.concat();
        let own = answers.iter().filter(|throttled| !**throttled).count() as f64;
        (sent, accepted, poorest) = (sent + answers.len() as f64, accepted + own, poorest.min(own));
    }
    let quota = f64::from(row.server.0) * duration().as_secs_f64() + f64::from(row.server.1);
    let [throttled, used, share] =
        [1.0 - accepted / sent, accepted / quota, poorest * f64::from(row.clients) / quota]
            .map(|ratio| format!("{:.1}%", ratio * 100.0));
    format!("{throttled} | {used} | {}", if row.clients > 1 { &share } else { "" })
}

struct Nginx {
    process: Child,
    _files: TempDir,
}

impl Nginx {
    /// Gives each limit a port and a zone of its own.
    fn start(limits: &[Row]) -> (Self, Vec<SocketAddr>) {
        let free = Vec::from_iter(limits.iter().map(|_| TcpListener::bind("127.0.0.1:0").unwrap()));
        let addresses = Vec::from_iter(free.into_iter().map(|port| port.local_addr().unwrap()));
        let mut http = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        for (zone, (&Row { server: (rate, burst), status, .. }, address)) in
            limits.iter().zip(&addresses).enumerate()
        {
            let burst = if burst > 0 { format!("burst={burst} nodelay") } else { String::new() };
            // `return` would answer before the limit is checked.
            let _ = write!(
                http,
                "limit_req_zone $server_port zone=z{zone}:64k rate={rate}r/s;
                server {{ listen {address}; limit_req_status {status};
                location / {{ limit_req zone=z{zone} {burst}; empty_gif; }} }}"
            );
        }
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; error_log stderr crit;
            events {{ worker_connections 4000; }}
            http {{ access_log off; keepalive_requests 1000000; {http} }}"
        );
        let files = TempDir::new().unwrap();
        std::fs::write(files.path().join("nginx.conf"), config).unwrap();
        let process = Command::new("nginx")
            .env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin")
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(files.path())
            .spawn()
            .expect("nginx is installed");

        let mut nginx = Self { process, _files: files };
        while addresses.iter().any(|address| TcpStream::connect(address).is_err()) {
            assert_eq!(nginx.process.try_wait().unwrap(), None, "nginx has stopped");
            thread::sleep(Duration::from_millis(10));
        }
        (nginx, addresses)
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

fn describe(Row { server, status, told, jitter, clients }: Row) -> String {
    let rate = |rate, burst| match burst {
        0 => format!("{rate}/s"),
        _ => format!("{rate}/s, burst {burst}"),
    };
    let (server, told) = (rate(server.0, server.1), rate(told.0, told.1.unwrap_or(0)));
    format!("{server}, {status} | {jitter:?} | {clients} × {told}")
}

fn main() {
    let compared = COMPARED.into_iter().flat_map(|row| CONTENDERS.map(|it| (row, it)));
    let runs = Vec::from_iter(compared.chain(unknown().map(|row| (row, CONTENDERS[0]))));
    let (_nginx, servers) = Nginx::start(&Vec::from_iter(runs.iter().map(|(row, _)| *row)));
    let start = |((row, (name, contender)), server)| {
        thread::spawn(move || {
            format!("| {} | {name} | {} |", describe(row), measure(row, contender, server))
        })
    };
    let threads = Vec::from_iter(runs.into_iter().zip(servers).map(start));

    println!(
        "| nginx | Jitter | Clients are told | Limiter | Throttled | Quota used | Least share |"
    );
    println!("|---|---|---|---|---|---|---|");
    for thread in threads {
        println!("{}", thread.join().unwrap());
    }
}
