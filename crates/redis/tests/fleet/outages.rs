//! A server that is absent, killed, frozen or read-only.

use futures_util::FutureExt;

use super::*;

/// Far above what a healthy server takes on a loaded machine, and far below [`PATIENCE`].
pub(crate) const DEADLINE: Duration = ms(500);

pub(crate) fn hasty(builder: RedisBuilder, policy: WhenDown) -> RedisStore {
    builder.deadline(DEADLINE).when_down(policy).build().unwrap()
}

/// Calls on fresh keys until the limiter has reported the store back.
pub(crate) async fn recover(limiter: &LimiterHandle, reports: &Reports) {
    let mut keys = (0..).map(|n: u32| format!("recovering {n}"));
    let is_back = async || {
        _ = take(limiter, &keys.next().unwrap()).await;
        reports.changes().last() == Some(&"back")
    };
    eventually("the store came back", is_back).await;
}

#[test]
#[ignore = "needs redis-server; run tests/run"]
fn each_policy_decides_while_redis_is_absent_killed_and_frozen() {
    let outages = async |(policy, passing): (WhenDown, usize)| {
        let mut server = Server::start();
        server.kill();
        let (limiter, reports) = watched(hasty(RedisStore::builder(server.url()), policy), 4);
        for outage in ["absent", "killed", "frozen"] {
            match outage {
                "frozen" => server.freeze(),
                _ => server.kill(),
            }
            let mut passed = 0;
            for call in 0..10 {
                let outcome = match call {
                    0..3 => tokio::time::timeout(10 * DEADLINE, take(&limiter, outage)).await.ok(),
                    _ => take(&limiter, outage).now_or_never(),
                };
                passed += usize::from(outcome.expect("only the first few wait").is_ok());
            }
            assert_eq!(passed, passing, "{policy:?}, {outage}");
            assert!(limiter.key(outage).quota().await.is_err());

            match outage {
                "frozen" => server.thaw(),
                _ => server.restart(),
            }
            recover(&limiter, &reports).await;
            let key = format!("after {outage}");
            assert_eq!(admitted(&bucket(replica(&server), 4), &key, 3).await, 3);
            assert_eq!(admitted(&limiter, &key, 3).await, 1, "the quota is shared again");
        }
        assert_eq!(reports.changes(), ["lost", "back"].repeat(3));
    };
    let policies =
        [(WhenDown::LimitLocally, 4), (WhenDown::AllowAll, 10), (WhenDown::RefuseAll, 0)];
    // Starting a server blocks, and on one thread would use up the other policies' deadlines.
    std::thread::scope(|scope| {
        for policy in policies {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            scope.spawn(move || runtime.unwrap().block_on(outages(policy)));
        }
    });
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_call_waits_for_a_frozen_server_until_the_deadline_and_no_longer() {
    let server = Server::start();
    server.freeze();
    let (limiter, reports) = watched(RedisStore::new(server.url()).unwrap(), 1);
    tokio::time::pause();
    let start = Instant::now();
    let keys: Vec<_> = (0..3_000).map(|n| n.to_string()).collect();
    let outcomes = join_all(keys.iter().map(|key| take(&limiter, key))).await;
    assert_eq!(outcomes.iter().flatten().count(), 3_000);
    assert!((ms(100)..=ms(101)).contains(&start.elapsed()), "{:?}", start.elapsed());
    assert_eq!(reports.first_cause(), "Redis did not answer within 100ms");
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn limiting_locally_starts_from_what_this_replica_has_admitted() {
    let mut server = Server::start();
    let store = RedisStore::builder(server.url()).deadline(PATIENCE).build().unwrap();
    let limiter = bucket(store, 5);
    assert_eq!(admitted(&limiter, "a", 3).await, 3);
    server.kill();
    assert_eq!(admitted(&limiter, "a", 9).await, 2);
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_remembered_rejection_does_not_end_an_outage() {
    let mut server = Server::start();
    let store = strict(RedisStore::builder(server.url()).remember_refusals(PATIENCE));
    let (limiter, reports) = watched(store, 1);
    assert_eq!(admitted(&limiter, "flood", 2).await, 1);
    sleep(ms(2_500)).await;
    assert_eq!(admitted(&limiter, "flood", 1).await, 0);
    server.kill();
    for _ in 0..5 {
        assert_eq!(take(&limiter, "other").await, Err(Reason::StoreUnavailable));
        assert_eq!(take(&limiter, "flood").await, Err(Reason::OverLimit));
    }
    sleep(ms(1_100)).await;
    take(&limiter, "flood").await.unwrap_err();
    assert_eq!(reports.changes(), ["lost"]);
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn flushed_scripts_and_closed_connections_go_unnoticed() {
    let server = Server::start();
    let (limiter, reports) = watched(replica(&server), 5);
    take(&limiter, "a").await.unwrap();
    for (mishap, left) in [("SCRIPT FLUSH", 3), ("CLIENT KILL TYPE normal", 2)] {
        sleep(ms(150)).await;
        server.run::<()>(mishap);
        take(&limiter, "a").await.unwrap();
        assert_eq!(remaining(&limiter, "a").await, left);
    }
    assert!(reports.changes().is_empty());
}

/// As when a managed service moves its name to a new primary, and leaves old connections be.
#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_connection_to_a_demoted_primary_is_replaced_at_a_measured_pace() {
    use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

    use tokio::net::{TcpListener, TcpStream};

    let (old, new) = (Server::start(), Server::start());
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    let (target, connections) = (Arc::new(AtomicU16::new(old.port)), Arc::new(AtomicU16::new(0)));
    let (to, count) = (target.clone(), connections.clone());
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            count.fetch_add(1, SeqCst);
            let mut server = TcpStream::connect(("127.0.0.1", to.load(SeqCst))).await.unwrap();
            tokio::spawn(
                async move { tokio::io::copy_bidirectional(&mut client, &mut server).await },
            );
        }
    });
    let (limiter, reports) = watched(strict(RedisStore::builder(url)), 5);
    take(&limiter, "a").await.unwrap();

    old.run::<()>(&format!("REPLICAOF 127.0.0.1 {}", new.port));
    let start = Instant::now();
    while start.elapsed() < ms(1_000) {
        assert_eq!(take(&limiter, "a").await, Err(Reason::StoreUnavailable));
        sleep(ms(1)).await;
    }
    assert!(reports.first_cause().contains("read only"), "{}", reports.first_cause());
    assert!(u128::from(connections.load(SeqCst)) <= 2 + start.elapsed().as_millis() / 100);

    target.store(new.port, SeqCst);
    recover(&limiter, &reports).await;
    assert_eq!(admitted(&limiter, "b", 9).await, 5);
    assert_eq!(reports.changes(), ["lost", "back"]);
}
