//! Four web servers, each a process of its own: this test program, run again.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};

use axum::Router;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tower_weir_burst_bucket::Key;
use tower_weir_rate_limit::RateLimitLayer;

use super::*;

const STORE: &str = "WEIR_TEST_REPLICA_OF";
const TEST: &str = "processes::four_server_processes_admit_exactly_the_shared_quota";

struct Replica(Child);

impl Drop for Replica {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn spawn(server: &Server) -> (Replica, u16) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([TEST, "--exact", "--ignored", "--nocapture"]).env(STORE, server.url());
    let mut replica = Replica(command.stdout(Stdio::piped()).spawn().unwrap());
    let mut lines = BufReader::new(replica.0.stdout.as_mut().unwrap()).lines();
    let port = lines.find_map(|line| line.unwrap().split_once("port ")?.1.parse().ok());
    (replica, port.unwrap())
}

async fn serve(url: String) {
    let store = strict(RedisStore::builder(url));
    let user = Key::header("user").unwrap();
    let bucket = BurstBucketLayer::inbound(Rate::per_day(1), 150).key(user.clone());
    let window = RateLimitLayer::inbound(Rate::per_hour(70)).key(user);
    let ok = || axum::routing::get(async || "ok");
    let app = Router::new()
        .route("/bucket", ok().layer(bucket.shared(store.clone(), "bucket").build().unwrap()))
        .route("/window", ok().layer(window.shared(store, "window").build().unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    println!("port {}", listener.local_addr().unwrap().port());
    // It ends by itself should the test be killed.
    _ = tokio::time::timeout(6 * PATIENCE, axum::serve(listener, app)).await;
}

/// Sends 25 requests on one connection, and counts those that pass.
async fn client(port: u16, path: &str, user: &str) -> usize {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    let head = format!("GET {path} HTTP/1.1\r\nhost: test\r\nuser: {user}\r\n");
    let requests = format!("{head}\r\n").repeat(24) + &head + "connection: close\r\n\r\n";
    stream.write_all(requests.as_bytes()).await.unwrap();
    let mut responses = String::new();
    stream.read_to_string(&mut responses).await.unwrap();
    let count = |status| responses.matches(status).count();
    assert_eq!(count("HTTP/1.1 200") + count("HTTP/1.1 429"), 25, "{responses}");
    count("HTTP/1.1 200")
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn four_server_processes_admit_exactly_the_shared_quota() {
    if let Ok(url) = std::env::var(STORE) {
        return serve(url).await;
    }
    let server = Server::start();
    let replicas = [(); 4].map(|()| spawn(&server));
    let load = async |(path, user)| {
        let clients = (0..16).map(|n| client(replicas[n % 4].1, path, user));
        join_all(clients).await.iter().sum::<usize>()
    };
    let loads = [("/bucket", "ann"), ("/bucket", "bob"), ("/window", "ann"), ("/window", "bob")];
    assert_eq!(join_all(loads.map(load)).await, [150, 150, 70, 70]);
}
