//! axum on one thread under wrk, with a handler that holds the thread. The queue is then in tokio's
//! scheduler, and one call is in flight at a time.

use std::fs;
use std::hint::black_box;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use axum::Router;
use axum::routing::get;
use tower_weir::ConcurrencyLimitLayer;

const WARM_UP: Duration = Duration::from_secs(4);
const MEASURED: Duration = Duration::from_secs(8);

/// wrk's percentiles include the quick rejections, so these further connections time the 200s alone.
const OBSERVERS: usize = 32;

pub fn print() {
    println!("\n| Handler, connections | Goodput | p99 of successes, ms | With no layer, ms |");
    println!("|---|---|---|---|");
    for (steps, connections) in [(6_000_000, 512), (15_000_000, 256)] {
        let [ours, bare] = [true, false].map(|with_layer| run(steps, connections, with_layer));
        let (millis, goodput) = (1e3 / bare.0, 100.0 * ours.0 / bare.0);
        println!("| {millis:.1} ms, {connections} | {goodput:.0}% | {} | {} |", ours.1, bare.1);
    }
}

/// Successes for each second of the server's CPU time, so that other programs do not count, and
/// their 99th percentile in milliseconds. It reads that time from Linux's `/proc`.
fn run(steps: u64, connections: u32, with_layer: bool) -> (f64, u128) {
    let served = Arc::new(AtomicU64::new(0));
    let count = served.clone();
    let handler = move || {
        (0..steps).for_each(|step| _ = black_box(step));
        count.fetch_add(1, Relaxed);
        async {}
    };
    let mut router = Router::new().route("/", get(handler));
    if with_layer {
        router = router.layer(ConcurrencyLimitLayer::adaptive().build().unwrap());
    }
    let mut runtime = tokio::runtime::Builder::new_multi_thread();
    let runtime = runtime.worker_threads(1).enable_all().build().unwrap();
    let listener = runtime.block_on(async {
        let socket = tokio::net::TcpSocket::new_v4()?;
        socket.bind(([127, 0, 0, 1], 0).into())?;
        socket.listen(1_024)
    });
    let listener = listener.unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(axum::serve(listener, router).into_future());

    let worker = runtime.block_on(runtime.spawn(async { fs::read_link("/proc/thread-self") }));
    let statistics = format!("/proc/{}/schedstat", worker.unwrap().unwrap().display());
    let cpu_seconds = || {
        let line = fs::read_to_string(&statistics).unwrap();
        line.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9
    };

    let from = Instant::now() + WARM_UP;
    let observers = [(); OBSERVERS].map(|()| thread::spawn(move || observe(address, from)));
    let mut wrk = Command::new("wrk")
        .args([
            "-t1",
            &format!("-c{connections}"),
            &format!("-d{}s", (WARM_UP + MEASURED).as_secs()),
        ])
        .arg(format!("http://{address}/"))
        .stdout(Stdio::null())
        .spawn()
        .expect("this section needs wrk on the PATH");
    thread::sleep(from - Instant::now());
    served.store(0, Relaxed);
    let cpu_before = cpu_seconds();
    thread::sleep(MEASURED);
    let rate = served.load(Relaxed) as f64 / (cpu_seconds() - cpu_before);
    assert!(wrk.wait().unwrap().success());
    let mut latencies = observers.map(|observer| observer.join().unwrap()).concat();
    latencies.sort();
    (rate, latencies[latencies.len() * 99 / 100].as_millis())
}

/// Calls as one of wrk's connections does, and returns the latencies of the successes after `from`.
fn observe(address: SocketAddr, from: Instant) -> Vec<Duration> {
    let mut stream = TcpStream::connect(address).unwrap();
    let mut lines = BufReader::new(stream.try_clone().unwrap()).lines().map(Result::unwrap);
    let mut latencies = Vec::new();
    while Instant::now() < from + MEASURED {
        let sent = Instant::now();
        stream.write_all(b"GET / HTTP/1.1\r\nhost: localhost\r\n\r\n").unwrap();
        // No answer has a body.
        let head = Vec::from_iter(lines.by_ref().take_while(|line| !line.is_empty()));
        if sent >= from && head[0].contains(" 200 ") {
            latencies.push(sent.elapsed());
        }
    }
    latencies
}
