//! What an adaptive limit must let through, and a queue in the scheduler.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::{advance, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir_concurrency_limit::{BoxError, ConcurrencyLimitLayer, Priority, Reason};

use crate::support::{Job, Overlap, backend, job, ms, reason};

#[tokio::test(start_paused = true)]
async fn a_crowd_that_the_backend_can_take_is_not_held_back() {
    let service =
        ConcurrencyLimitLayer::builder(u32::MAX).adaptive().build().unwrap().layer(backend());
    // Quick calls first, which must not be taken for what the backend can do.
    for _ in 0..20 {
        join_all([(); 10].map(|()| service.clone().oneshot(job(0, 1)).map(Result::unwrap))).await;
        sleep(ms(49)).await;
    }
    for (millis, at) in [(500, 1_000), (30_000, 1_500)] {
        let began =
            join_all((0..500).map(|_| service.clone().oneshot(job(0, millis)).map(Result::unwrap)));
        assert!(began.await.into_iter().all(|began| began <= at + 100));
    }
}

#[tokio::test(start_paused = true)]
async fn long_polls_give_up_their_slots() {
    let layer = ConcurrencyLimitLayer::builder(10).adaptive().build().unwrap();
    let service = layer.layer(backend());
    let _polls = [(); 10].map(|()| tokio::spawn(service.clone().oneshot(job(0, 3_600_000))));
    sleep(ms(1)).await;
    assert_eq!(layer.handle().snapshot().in_flight, 10);
    assert!(service.oneshot(job(0, 1)).await.unwrap() < 200);
}

#[tokio::test(start_paused = true)]
async fn the_limit_stays_under_its_ceiling() {
    let overlap = Overlap::default();
    let service = ConcurrencyLimitLayer::builder(5).adaptive().build().unwrap().layer(service_fn(
        async |()| {
            let _entered = overlap.enter();
            sleep(ms(10)).await;
            Ok::<_, BoxError>(())
        },
    ));
    let results = join_all((0..200).map(|_| service.clone().oneshot(()))).await;
    let rejected = Vec::from_iter(results.into_iter().filter(Result::is_err).map(reason));
    assert_eq!(overlap.most(), 5);
    assert!(
        (100..195).contains(&rejected.len()) && rejected.iter().all(|&it| it == Reason::Overloaded)
    );
}

#[tokio::test(start_paused = true)]
async fn a_short_max_wait_is_waited_out() {
    let layer = ConcurrencyLimitLayer::builder(1).adaptive().max_wait(ms(10)).build().unwrap();
    let service = layer.layer(backend());
    let [_, second] = [(); 2].map(|()| tokio::spawn(service.clone().oneshot(job(0, 5))));
    assert_eq!(second.await.unwrap().unwrap(), 5);
}

/// Moves the paused clock and does not yield, as a handler that holds its thread does.
fn burn(millis: u64) {
    _ = advance(ms(millis)).now_or_never();
}

/// Makes `rounds` of `calls` with no pause, in which each admitted call holds the thread for
/// `millis`. Returns how many were admitted in the last round, of the first key and of the second.
async fn saturate(
    rounds: u32,
    calls: u32,
    millis: u64,
    other: impl Fn(u32) -> Option<Job>,
) -> [u32; 2] {
    let served = Arc::new([0, 0].map(AtomicU32::new));
    let layer = ConcurrencyLimitLayer::builder(u32::MAX).adaptive();
    let layer = layer.key(|job: &Job| job.key).priority(|job: &Job| job.priority).build().unwrap();
    let service = layer.layer(service_fn(async |job: Job| {
        burn(millis);
        Ok::<_, BoxError>(served[job.key as usize].fetch_add(1, Relaxed))
    }));
    for _ in 0..rounds {
        served.iter().for_each(|count| count.store(0, Relaxed));
        for n in 0..calls {
            service.clone().oneshot(other(n).unwrap_or(job(0, 0))).now_or_never().unwrap().ok();
        }
        sleep(ms(1)).await;
    }
    served.each_ref().map(|count| count.load(Relaxed))
}

#[tokio::test(start_paused = true)]
async fn a_queue_in_the_scheduler_is_cut_short() {
    // A round would take half a second. It may take the probe's period and the tolerated lag.
    assert_eq!(saturate(5, 100, 5, |_| None).await, [7, 0]);
    sleep(ms(3_000)).await;
    assert_eq!(saturate(1, 100, 5, |_| None).await, [100, 0], "one burst is no overload");
}

#[tokio::test(start_paused = true)]
async fn a_few_slow_handlers_are_no_overload() {
    assert_eq!(saturate(20, 10, 100, |_| None).await, [10, 0]);
}

#[tokio::test(start_paused = true)]
async fn light_keys_and_high_priorities_pass_a_queue_in_the_scheduler() {
    let [_, light] = saturate(10, 100, 5, |n| (n >= 98).then(|| job(1, 0))).await;
    let urgent = Job { priority: Priority::High, ..job(1, 0) };
    let [_, urgent] = saturate(10, 100, 5, |n| (n >= 92).then_some(urgent)).await;
    assert_eq!((light, urgent), (2, 8));
}

#[test]
fn a_runtime_that_was_left_behind_rejects_nothing_on_the_next() {
    let runtime =
        || tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    let (first, second) = (runtime().unwrap(), runtime().unwrap());
    assert_eq!(first.block_on(saturate(5, 100, 5, |_| None)), [7, 0]);
    second.block_on(async {
        burn(60_000);
        assert_eq!(saturate(1, 100, 5, |_| None).await, [100, 0]);
    });
}
