//! The queue and the task that drains it.

use futures_util::FutureExt;
use tokio::runtime::{Builder, Handle};

use super::*;

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn concurrent_calls_share_script_calls() {
    let server = Server::start();
    let limiter = bucket(replica(&server), 600);
    assert_eq!(admitted(&limiter, "hot", 1_000).await, 600);
    assert!(server.script_calls() <= 8, "{}", server.script_calls());

    server.run::<()>("CONFIG RESETSTAT");
    let keys: Vec<_> = (0..5_000).map(|n| (n % 2_500).to_string()).collect();
    let outcomes = join_all(keys.iter().map(|key| take(&limiter, key))).await;
    assert_eq!(outcomes.iter().flatten().count(), 5_000);
    assert!((40..100).contains(&server.script_calls()), "{}", server.script_calls());
    assert_eq!(remaining(&limiter, "2499").await, 598);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
#[ignore = "needs redis-server; run tests/run"]
async fn threads_that_race_lose_no_call_and_admit_none_too_many() {
    let server = Server::start();
    let limiter = bucket(replica(&server), 1_000);
    let tasks = (0..16).map(|_| {
        let limiter = limiter.clone();
        tokio::spawn(async move {
            let mut passed = 0;
            for call in 0..300 {
                passed += admitted(&limiter, ["a", "b", "c"][call % 3], 1).await;
            }
            passed
        })
    });
    assert_eq!(join_all(tasks).await.into_iter().flatten().sum::<usize>(), 3_000);
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_caller_who_leaves_at_any_point_costs_nothing() {
    let server = Server::start();
    let limiter = bucket(replica(&server), 5);
    take(&limiter, "a").await.unwrap();

    let before = server.script_calls();
    assert_eq!(limiter.key("a").acquire(4).now_or_never(), None);
    assert_eq!(remaining(&limiter, "a").await, 4);
    assert_eq!(server.script_calls(), before + 1, "it left before its batch did");

    server.freeze();
    let in_flight = tokio::time::timeout(ms(50), limiter.key("a").acquire(4)).await;
    assert!(in_flight.is_err());
    server.thaw();
    remaining(&limiter, "a").await;
    assert_eq!(admitted(&limiter, "a", 9).await, 4);
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn calls_beyond_max_pending_are_decided_at_once() {
    let server = Server::start();
    let store = strict(RedisStore::builder(server.url()).max_pending(10));
    let (limiter, reports) = watched(store, 100);
    for _ in 0..2 {
        let mut queued = Box::pin(admitted(&limiter, "a", 10));
        assert_eq!((&mut queued).now_or_never(), None);
        assert_eq!(take(&limiter, "a").now_or_never(), Some(Err(Reason::StoreUnavailable)));
        assert_eq!(queued.await, 10);
    }
    assert_eq!(reports.first_cause(), "10 calls, `max_pending`, are waiting for Redis");
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn nothing_runs_before_the_first_call_or_after_the_store_is_dropped() {
    let mut server = Server::start();
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let connections = || server.statistic("total_connections_received:");
    let before = connections();
    let limiter = bucket(replica(&server), 5);
    sleep(ms(50)).await;
    assert_eq!((tasks(), connections()), (0, before + 1), "only the test has connected");

    take(&limiter, "a").await.unwrap();
    drop(limiter);
    eventually("every task ended", async || tasks() == 0).await;

    server.kill();
    let limiter = bucket(replica(&server), 5);
    for _ in 0..5 {
        take(&limiter, "a").await.unwrap_err();
    }
    assert!(tasks() > 0, "a task is probing");
    drop(limiter);
    eventually("the probing ended", async || tasks() == 0).await;
}

#[test]
#[ignore = "needs redis-server; run tests/run"]
fn a_store_outlives_the_runtime_that_it_was_first_used_on() {
    let server = Server::start();
    let limiter = bucket(replica(&server), 5);
    assert_eq!(take(&limiter, "a").now_or_never(), Some(Err(Reason::StoreUnavailable)));
    for left in [4, 3, 2] {
        Builder::new_current_thread().enable_all().build().unwrap().block_on(async {
            eventually("a call passed", async || take(&limiter, "a").await.is_ok()).await;
            assert_eq!(remaining(&limiter, "a").await, left);
            // Its driver is cancelled before it has run.
            assert_eq!(take(&limiter, "a").now_or_never(), None);
        });
    }
}
