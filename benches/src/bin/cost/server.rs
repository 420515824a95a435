//! An axum route on one thread, under wrk on loopback.

use std::net::SocketAddr;
use std::process::Command;
use std::time::Duration;

use axum::Router;
use axum::response::Response;
use axum::routing::get;
use http::HeaderValue;
use tower::util::MapResponseLayer;
use tower_governor::GovernorLayer;
use tower_governor::governor::GovernorConfigBuilder;
use tower_weir::{BurstBucketLayer, Rate};

use crate::harness::median;

const ROUNDS: usize = 7;

pub fn print() {
    let route = || Router::new().route("/", get(async || "ok"));
    let ours = |period, burst| {
        route()
            .layer(BurstBucketLayer::inbound(Rate::new(1, period), burst).per_ip().build().unwrap())
    };
    let peer = |period, burst| {
        let config = GovernorConfigBuilder::default()
            .period(period)
            .burst_size(burst)
            .use_headers()
            .finish();
        route().layer(GovernorLayer::new(config.unwrap()))
    };
    let (quick, never) = (Duration::from_nanos(100), Duration::from_secs(600));
    let servers = [
        ("No limiter", route(), false),
        (
            "Floor: a layer that only adds three fixed headers",
            route().layer(MapResponseLayer::new(fixed_headers)),
            false,
        ),
        ("Per IP with headers", ours(quick, 100), false),
        ("tower_governor with headers", peer(quick, 100), false),
        ("Refusing everything", ours(never, 1), true),
        ("tower_governor refusing everything", peer(never, 1), true),
    ];

    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
    let serve = |(name, router, refuses): (&'static str, Router, bool)| {
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let service = router.into_make_service_with_connect_info::<SocketAddr>();
        runtime.spawn(axum::serve(listener, service).into_future());
        (name, address, refuses)
    };
    let servers = servers.map(serve);
    let rounds = Vec::from_iter(
        (0..ROUNDS).map(|_| servers.map(|(_, address, refuses)| wrk(address, refuses))),
    );

    println!("| Server | Requests/s | Of no limiter |\n|---|---|---|");
    for (index, (name, ..)) in servers.iter().enumerate() {
        let rate = median(rounds.iter().map(|round| round[index]));
        let share = median(rounds.iter().map(|round| 100.0 * round[index] / round[0]));
        println!("| {name} | {rate:.0} | {share:.0}% |");
    }
}

fn fixed_headers(mut response: Response) -> Response {
    for name in crate::floors::QUOTA_HEADERS {
        response.headers_mut().insert(name, const { HeaderValue::from_static("20") });
    }
    response
}

/// Requests a second, over one second on 64 connections.
fn wrk(address: SocketAddr, refuses: bool) -> f64 {
    let output =
        Command::new("wrk").args(["-t1", "-c64", "-d1s", &format!("http://{address}/")]).output();
    let report =
        String::from_utf8(output.expect("this section needs wrk on the PATH").stdout).unwrap();
    assert_eq!(report.contains("Non-2xx"), refuses, "{report}");
    report.lines().find_map(|line| line.strip_prefix("Requests/sec:")?.trim().parse().ok()).unwrap()
}
