//! The model of AWS's "Exponential Backoff and Jitter": clients race to update one row, and a write
//! fails if the row changed since it was read.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::task::JoinSet;
use tokio::time::sleep;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir_jitter_retry::{Jitter, JitterRetryLayer};

/// A millisecond of the study lasts a second here, so that the timer's rounding does not count.
const MILLISECOND: Duration = Duration::from_secs(1);

const RUNS: u64 = 5;

struct Row {
    version: AtomicU32,
    writes: AtomicU32,
    rng: Mutex<Xoshiro256PlusPlus>,
}

impl Row {
    /// The time of `count` one-way trips, each normal with mean 10 ms and deviation 2 ms.
    fn trips(&self, count: f64) -> Duration {
        let (u, v): (f64, f64) = self.rng.lock().unwrap().random();
        let normal = (-2.0 * (1.0 - u).ln()).sqrt() * (std::f64::consts::TAU * v).cos();
        MILLISECOND.mul_f64((10.0 * count + 2.0 * count.sqrt() * normal).abs())
    }

    async fn update(self: Arc<Self>) -> Result<(), &'static str> {
        sleep(self.trips(1.0)).await;
        let read = self.version.load(Relaxed);
        sleep(self.trips(2.0)).await;
        self.writes.fetch_add(1, Relaxed);
        let written = self.version.compare_exchange(read, read + 1, Relaxed, Relaxed);
        sleep(self.trips(1.0)).await;
        written.map(drop).map_err(|_| "the row has changed")
    }
}

/// `expected` holds the mean writes of 100 runs of aws-samples/aws-arch-backoff-simulator, with
/// 100 clients and with 190.
async fn assert_writes(jitter: Jitter, base: u32, expected: [u32; 2]) {
    for (clients, expected) in [100, 190].into_iter().zip(expected) {
        let mut writes = 0;
        for seed in 0..RUNS {
            let rng = Mutex::new(Xoshiro256PlusPlus::seed_from_u64(!seed));
            let row = Arc::new(Row { version: 0.into(), writes: 0.into(), rng });
            let builder = JitterRetryLayer::builder().attempts(u32::MAX).no_budget().seed(seed);
            let builder = builder.jitter(jitter).backoff(MILLISECOND * base, MILLISECOND * 2_000);
            let client = builder.build().unwrap().layer(service_fn(Row::update));
            let updates = (0..clients).map(|_| client.clone().oneshot(row.clone()));
            JoinSet::from_iter(updates).join_all().await;
            assert_eq!(row.version.load(Relaxed), clients);
            writes += row.writes.load(Relaxed);
        }
        let mean = f64::from(writes) / RUNS as f64;
        println!("{jitter:?} from {base} ms, {clients} clients: {mean} writes against {expected}");
        assert!((mean / f64::from(expected) - 1.0).abs() <= 0.05);
    }
}

#[tokio::test(start_paused = true)]
async fn no_backoff_costs_as_many_writes_as_in_the_study() {
    assert_writes(Jitter::None, 0, [2_425, 8_003]).await;
}

#[tokio::test(start_paused = true)]
async fn plain_doubling_costs_as_many_writes_as_in_the_study() {
    assert_writes(Jitter::None, 10, [1_851, 5_168]).await;
}

#[tokio::test(start_paused = true)]
async fn each_jitter_costs_as_many_writes_as_in_the_study() {
    assert_writes(Jitter::Equal, 10, [812, 1_761]).await;
    assert_writes(Jitter::Full, 10, [796, 1_770]).await;
    assert_writes(Jitter::Decorrelated, 5, [1_003, 2_445]).await;
}
