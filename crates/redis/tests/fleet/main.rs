//! The store beneath real limiters, on servers that the tests start.

mod batching;
mod cluster;
mod connections;
mod outages;
mod processes;
mod quota;
mod rejections;
mod sentinel;
mod server;
mod settings;
mod stored_form;
#[cfg(feature = "tls")]
mod tls;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep};
use tower_weir_burst_bucket::{BurstBucketLayer, EventKind, LimiterHandle, Rate, Reason};
use tower_weir_redis::{RedisBuilder, RedisStore, WhenDown};

use self::server::Server;

/// Longer than a loaded machine stalls, so that only tests of the deadline ever meet it.
const PATIENCE: Duration = Duration::from_secs(20);

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// A store whose failures cannot pass for a quota's decisions.
fn strict(builder: RedisBuilder) -> RedisStore {
    builder.deadline(PATIENCE).when_down(WhenDown::RefuseAll).build().unwrap()
}

/// Another process's store, as far as Redis can tell.
fn replica(server: &Server) -> RedisStore {
    strict(RedisStore::builder(server.url()))
}

/// A keyed bucket that refills too slowly to matter, and never waits.
fn bucket(store: RedisStore, burst: u32) -> LimiterHandle {
    watched(store, burst).0
}

/// The same, with what it has reported about its store.
fn watched(store: RedisStore, burst: u32) -> (LimiterHandle, Reports) {
    let reports = Reports::default();
    let heard = reports.0.clone();
    let layer = BurstBucketLayer::builder(Rate::per_hour(1), burst)
        .key(|key: &String| key.clone())
        .max_wait(Duration::ZERO)
        .shared(store, "api")
        .on_event(move |event| match event.kind {
            EventKind::StoreLost(cause) => heard.lock().unwrap().push(Some(cause.to_string())),
            EventKind::StoreBack => heard.lock().unwrap().push(None),
            _ => {}
        });
    (layer.build().unwrap().handle(), reports)
}

#[derive(Default)]
struct Reports(Arc<Mutex<Vec<Option<String>>>>);

impl Reports {
    fn changes(&self) -> Vec<&'static str> {
        let reports = self.0.lock().unwrap();
        reports.iter().map(|cause| if cause.is_some() { "lost" } else { "back" }).collect()
    }

    fn first_cause(&self) -> String {
        self.0.lock().unwrap()[0].clone().unwrap()
    }
}

async fn take(limiter: &LimiterHandle, key: &str) -> Result<(), Reason> {
    limiter.key(key).acquire(1).await.map_err(|rejection| rejection.reason())
}

/// How many of so many concurrent calls pass. The quota must be what rejects the rest.
async fn admitted(limiter: &LimiterHandle, key: &str, calls: usize) -> usize {
    let outcomes = join_all((0..calls).map(|_| take(limiter, key))).await;
    assert!(outcomes.iter().all(|outcome| matches!(outcome, Ok(()) | Err(Reason::OverLimit))));
    outcomes.iter().flatten().count()
}

async fn remaining(limiter: &LimiterHandle, key: &str) -> u32 {
    limiter.key(key).quota().await.unwrap().remaining
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let start = Instant::now();
    while !holds().await {
        assert!(start.elapsed() < 2 * PATIENCE, "it never happened that {what}");
        sleep(ms(20)).await;
    }
}
