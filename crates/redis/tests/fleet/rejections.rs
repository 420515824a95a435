//! Rejections that are repeated without asking Redis.

use futures_util::FutureExt;

use super::*;

/// Is rejected until the rejection will be remembered for a second or more.
async fn flood(limiter: &LimiterHandle, key: &str, cost: u32) {
    assert!(limiter.key(key).acquire(cost).await.is_err());
    sleep(ms(1_100)).await;
    assert!(limiter.key(key).acquire(cost).await.is_err());
}

fn remembering(server: &Server, longest: Duration) -> RedisStore {
    strict(RedisStore::builder(server.url()).remember_refusals(longest))
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_flood_from_a_rejected_client_barely_reaches_redis() {
    let server = Server::start();
    let limiter = bucket(replica(&server), 1);
    let start = Instant::now();
    for call in 0..20_000 {
        assert_eq!(take(&limiter, "a").await.is_ok(), call == 0);
    }
    // Each answer is trusted for as long again as the flood has lasted, up to a second.
    assert!(server.script_calls() < 30 + start.elapsed().as_secs(), "{}", server.script_calls());

    let wait = limiter.key("a").acquire(1).await.unwrap_err().retry_after().unwrap();
    assert!(wait.abs_diff(Duration::from_secs(3_600)) <= start.elapsed(), "{wait:?}");
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn one_call_renews_a_rejection_while_the_rest_are_still_rejected_at_once() {
    let server = Server::start();
    let limiter = bucket(remembering(&server, ms(1_000)), 1);
    take(&limiter, "a").await.unwrap();
    take(&limiter, "a").await.unwrap_err();
    // With a task that never ends, the paused clock moves only when it is told to.
    let (_keep, kept) = std::sync::mpsc::channel::<()>();
    tokio::task::spawn_blocking(move || kept.recv());
    tokio::time::pause();
    let asks = || take(&limiter, "a").now_or_never().is_none();
    for _ in 0..2 {
        tokio::time::advance(ms(600)).await;
        take(&limiter, "a").await.unwrap_err();
    }
    tokio::time::advance(ms(1_000)).await;
    take(&limiter, "a").await.unwrap_err();

    tokio::time::advance(ms(800)).await;
    assert_eq!([asks(), asks()], [false, false]);
    tokio::time::advance(ms(150)).await;
    assert_eq!([asks(), asks(), asks()], [true, false, false]);
    tokio::time::advance(ms(50)).await;
    assert_eq!([asks(), asks()], [true, true]);
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn with_no_memory_redis_decides_every_call() {
    let server = Server::start();
    let limiter = bucket(remembering(&server, Duration::ZERO), 1);
    for _ in 0..50 {
        admitted(&limiter, "a", 1).await;
    }
    assert_eq!(server.script_calls(), 50);
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_cheaper_call_a_new_limit_and_a_reset_here_are_not_held_to_a_rejection() {
    let server = Server::start();
    let limiter = bucket(remembering(&server, PATIENCE), 5);
    let prepare = async |key| {
        assert_eq!(admitted(&limiter, key, 4).await, 4);
        flood(&limiter, key, 2).await;
    };
    join_all(["cheaper", "reset", "raised"].map(prepare)).await;
    assert!(limiter.key("cheaper").acquire(2).now_or_never().is_some(), "it is remembered");

    assert_eq!(take(&limiter, "cheaper").await, Ok(()));
    limiter.key("reset").reset().await.unwrap();
    assert_eq!(limiter.key("reset").acquire(5).await, Ok(()));
    limiter.set_burst(6).unwrap();
    assert_eq!(limiter.key("raised").acquire(2).await, Ok(()));
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_rejection_that_was_on_its_way_during_a_reset_is_not_remembered() {
    let server = Server::start();
    let limiter = bucket(remembering(&server, PATIENCE), 1);
    take(&limiter, "a").await.unwrap();
    let key = limiter.key("a");
    server.freeze();
    let mut rejected = Box::pin(join_all([take(&limiter, "a")]));
    assert!(tokio::time::timeout(ms(20), &mut rejected).await.is_err());
    let mut later = Box::pin(take(&limiter, "a"));
    assert!(tokio::time::timeout(ms(500), &mut later).await.is_err());
    let mut last = Box::pin(take(&limiter, "a"));
    assert_eq!((&mut last).now_or_never(), None);
    let (reset, ()) = tokio::join!(biased; key.reset(), async { server.thaw() });
    reset.unwrap();
    assert_eq!(
        (rejected.await, last.await),
        (vec![Err(Reason::OverLimit)], Err(Reason::OverLimit))
    );
    assert_eq!(take(&limiter, "a").await, Ok(()));
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_rejection_ends_when_the_call_fits_again() {
    let server = Server::start();
    let layer = BurstBucketLayer::builder(Rate::per_second(4), 1).max_wait(Duration::ZERO);
    let limiter = layer.shared(remembering(&server, PATIENCE), "api").build().unwrap().handle();
    for _ in 0..8 {
        // Until one is rejected, and then a few more so that the advice is a remembered one.
        while limiter.acquire(1).await.is_ok() {}
        if let Err(rejection) = limiter.acquire(1).await {
            sleep(rejection.retry_after().unwrap()).await;
            assert_eq!(limiter.acquire(1).await, Ok(()));
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_reset_elsewhere_is_seen_at_once_after_one_rejection_and_soon_after_a_flood() {
    let server = Server::start();
    let (here, elsewhere) = (bucket(replica(&server), 1), bucket(replica(&server), 1));
    assert_eq!(admitted(&here, "a", 2).await, 1);
    elsewhere.key("a").reset().await.unwrap();
    assert_eq!(take(&here, "a").await, Ok(()));

    let start = Instant::now();
    while start.elapsed() < ms(2_500) {
        take(&here, "a").await.unwrap_err();
        sleep(ms(10)).await;
    }
    elsewhere.key("a").reset().await.unwrap();
    sleep(ms(1_000)).await;
    assert_eq!(take(&here, "a").await, Ok(()));
}
