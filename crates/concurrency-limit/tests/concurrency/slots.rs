//! A fixed limit around a plain service.

use std::pin::pin;

use futures_util::future::join_all;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::time::{sleep, timeout};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_weir_concurrency_limit::{BoxError, ConcurrencyLimitLayer, Priority, Reason};

use crate::support::{Job, Overlap, backend, job, ms, reason};

#[tokio::test(start_paused = true)]
async fn calls_wait_in_order_and_a_busy_key_holds_up_no_other() {
    let service = ConcurrencyLimitLayer::builder(2)
        .key(|job: &Job| job.key)
        .build()
        .unwrap()
        .layer(backend());
    let began =
        join_all([1, 1, 1, 1, 1, 2].map(|key| service.clone().oneshot(job(key, 100)))).await;
    assert_eq!(Vec::from_iter(began.into_iter().map(Result::unwrap)), [0, 0, 100, 100, 200, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_higher_priority_gets_the_next_slot() {
    use Priority::{High, Low, Normal};
    let layer =
        ConcurrencyLimitLayer::builder(1).priority(|job: &Job| job.priority).build().unwrap();
    let service = layer.layer(backend());
    let call =
        |priority| service.clone().oneshot(Job { priority, ..job(0, 100) }).map(Result::unwrap);
    assert_eq!(join_all([Low, Low, Normal, High].map(call)).await, [0, 300, 200, 100]);
}

#[tokio::test(start_paused = true)]
async fn waiting_is_bounded_in_time_and_number() {
    let layer = ConcurrencyLimitLayer::builder(1).max_wait(ms(150)).max_waiters(2).build().unwrap();
    let service = layer.layer(backend());
    let results = join_all([(); 4].map(|()| service.clone().oneshot(job(0, 100)))).await;
    let [first, second, late, extra] = results.try_into().unwrap();
    assert_eq!((first.unwrap(), second.unwrap()), (0, 100));
    assert_eq!((reason(late), reason(extra)), (Reason::TooManyInFlight, Reason::LineFull));
}

#[tokio::test(start_paused = true)]
async fn a_slot_comes_back_however_the_call_ends() {
    for builder in [ConcurrencyLimitLayer::builder(1), ConcurrencyLimitLayer::builder(1).adaptive()]
    {
        let layer = builder.build().unwrap();
        let service = layer.layer(service_fn(|how: &'static str| {
            assert_ne!(how, "panics when called");
            async move {
                sleep(ms(if how == "is cancelled" { 1_000 } else { 5 })).await;
                assert_ne!(how, "panics when polled");
                Err::<(), BoxError>(how.into())
            }
        }));
        for how in ["fails", "is cancelled", "panics when called", "panics when polled"] {
            // The first takes the slot at once, and the others from the queue.
            let calls =
                [20, 30, 10].map(|it| tokio::spawn(timeout(ms(it), service.clone().oneshot(how))));
            join_all(calls).await;
            let snapshot = layer.handle().snapshot();
            assert_eq!((snapshot.in_flight, snapshot.waiters), (0, 0), "{how}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_finished_future_holds_no_slot() {
    let layer = ConcurrencyLimitLayer::builder(1).build().unwrap();
    let mut service = layer.layer(backend());
    let mut call = pin!(tower::Service::call(service.ready().await.unwrap(), job(0, 10)));
    call.as_mut().await.unwrap();
    assert_eq!(layer.handle().snapshot().in_flight, 0);
}

#[tokio::test(start_paused = true)]
async fn a_queued_call_that_is_not_polled_holds_up_nobody() {
    let layer = ConcurrencyLimitLayer::builder(1).build().unwrap();
    let (service, slot) = (layer.layer(backend()), layer.handle().try_acquire().unwrap());
    let mut parked = pin!(service.clone().oneshot(job(0, 10)));
    assert!(parked.as_mut().now_or_never().is_none());
    drop(slot);
    assert!(service.oneshot(job(0, 10)).await.unwrap() < 10);
    parked.await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_queued_call_holds_no_readiness_and_waits_for_it() {
    let layer = ConcurrencyLimitLayer::builder(1).key(|job: &Job| job.key).build().unwrap();
    let service = ServiceBuilder::new().layer(layer).concurrency_limit(2).service(backend());
    let calls = [(1, 100), (1, 100), (1, 100), (2, 150), (3, 30)];
    let began =
        join_all(calls.map(|(key, it)| service.clone().oneshot(job(key, it)).map(Result::unwrap)));
    assert_eq!(began.await, [0, 130, 230, 0, 100]);
}

#[tokio::test(start_paused = true)]
async fn a_full_table_rejects_new_keys_until_one_is_idle() {
    let layer =
        ConcurrencyLimitLayer::builder(1).key(|job: &Job| job.key).max_keys(2).build().unwrap();
    let service = layer.layer(backend());
    let mut results = join_all([1, 2, 3].map(|key| service.clone().oneshot(job(key, 10)))).await;
    assert_eq!(reason(results.pop().unwrap()), Reason::TooManyKeys);
    assert!(results.iter().all(Result::is_ok));
    for key in 3..100 {
        service.clone().oneshot(job(key, 0)).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn functions_run_in_slots() {
    let (layer, overlap) = (ConcurrencyLimitLayer::builder(3).build().unwrap(), Overlap::default());
    let run = |n: u32| {
        let overlap = &overlap;
        layer.run(async move || {
            let _entered = overlap.enter();
            sleep(ms(10)).await;
            Ok::<_, BoxError>(n)
        })
    };
    let results: Vec<u32> =
        stream::iter(0..20).map(run).buffered(8).map(Result::unwrap).collect().await;
    assert_eq!((results, overlap.most()), (Vec::from_iter(0..20), 3));
}

/// A lost wake-up would hang it.
#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn threads_never_exceed_the_limit_or_strand_a_call() {
    let keyed = ConcurrencyLimitLayer::builder(2).key(|(): &()| 7).build().unwrap().handle();
    for handle in [ConcurrencyLimitLayer::builder(2).build().unwrap().handle(), keyed] {
        let overlap = Overlap::default();
        let tasks = [(); 4].map(|()| {
            let (key, overlap) = (handle.key("k"), overlap.clone());
            tokio::spawn(async move {
                for _ in 0..1_000 {
                    let _slot = key.acquire().await.unwrap();
                    let _entered = overlap.enter();
                    tokio::task::yield_now().await;
                }
            })
        });
        let finished = timeout(ms(60_000), join_all(tasks)).await.unwrap();
        assert!(finished.iter().all(Result::is_ok));
        assert_eq!((overlap.most(), handle.snapshot().in_flight), (2, 0));
    }
}
