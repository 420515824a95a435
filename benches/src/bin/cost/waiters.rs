//! A very long line: what joining, standing in it and leaving cost.

use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tower_weir::{BurstBucketLayer, Rate};

use crate::flood::resident_bytes;

pub fn print() {
    println!(
        "| Waiters | ns to join | ns to leave | Bytes each | Wake-ups each | CPU in an idle second |"
    );
    println!("|---|---|---|---|---|---|");
    for waiters in [100_000, 1_000_000] {
        tokio::runtime::Builder::new_current_thread()
            .enable_time()
            .build()
            .unwrap()
            .block_on(line(waiters));
    }
}

/// Each waiter is a task, and the figures include tokio's cost for it.
async fn line(waiters: u32) {
    static POLLS: AtomicU64 = AtomicU64::new(0);
    let builder =
        BurstBucketLayer::builder(Rate::per_hour(1), 100_000).max_waiters(waiters as usize);
    let handle = builder.build().unwrap().handle();
    handle.try_acquire(100_000).unwrap();
    let each = |total: f64| total / f64::from(waiters);

    let (memory, start) = (resident_bytes(), Instant::now());
    POLLS.store(0, Relaxed);
    let tasks = Vec::from_iter((0..waiters).map(|_| {
        let mut acquire = handle.acquire(1);
        tokio::spawn(std::future::poll_fn(move |cx| {
            POLLS.fetch_add(1, Relaxed);
            Pin::new(&mut acquire).poll(cx)
        }))
    }));
    while POLLS.load(Relaxed) < waiters.into() {
        tokio::task::yield_now().await;
    }
    let (join, bytes) = (each(start.elapsed().as_nanos() as f64), each(resident_bytes() - memory));
    assert_eq!(handle.snapshot().waiters, waiters as usize);

    let busy = cpu_time();
    tokio::time::sleep(Duration::from_secs(1)).await;
    let idle = cpu_time() - busy;

    let start = Instant::now();
    handle.set_rate(crate::unkeyed::FAST).unwrap();
    for task in tasks {
        task.await.unwrap().unwrap();
    }
    let (leave, wakes) =
        (each(start.elapsed().as_nanos() as f64), each(POLLS.load(Relaxed) as f64) - 1.0);
    println!("| {waiters} | {join:.0} | {leave:.0} | {bytes:.0} | {wakes:.2} | {idle:.1?} |");
}

/// This thread's time on a CPU. The kernel brings the figure up to date when the thread sleeps.
fn cpu_time() -> Duration {
    std::thread::sleep(Duration::from_millis(1));
    let stat =
        std::fs::read_to_string("/proc/thread-self/schedstat").expect("this section needs Linux");
    Duration::from_nanos(stat.split(' ').next().unwrap().parse().unwrap())
}
