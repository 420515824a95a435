//! A real Sentinel failover.

use super::outages::{hasty, recover};
use super::*;

async fn fail_over(lose: fn(&mut Server)) {
    let secured = "user app on >secret ~* +@all\nrepl-diskless-sync-delay 0";
    let mut primary = Server::with(secured);
    let standby = Server::with(&format!("{secured}\nreplicaof 127.0.0.1 {}", primary.port));
    let is_following =
        async || standby.run::<String>("INFO replication").contains("link_status:up");
    eventually("the standby followed", is_following).await;
    let sentinel = Server::with(&format!("sentinel monitor Main 127.0.0.1 {} 1", primary.port));
    let knows_it = async || sentinel.run::<String>("INFO sentinel").contains("slaves=1");
    eventually("the sentinel found the standby", knows_it).await;

    let builder = RedisStore::sentinel([sentinel.url()], "redis://app:secret@Main/2");
    assert_eq!(admitted(&bucket(strict(builder.clone()), 5), "a", 3).await, 3);
    let has_the_key = async || standby.statistic("db2:keys=") == 1;
    eventually("the usage was replicated", has_the_key).await;
    let (limiter, reports) = watched(hasty(builder, WhenDown::RefuseAll), 5);
    eventually("it connected", async || limiter.key("a").quota().await.is_ok()).await;

    lose(&mut primary);
    assert_eq!(take(&limiter, "b").await, Err(Reason::StoreUnavailable));
    sentinel.run::<()>("SENTINEL SET Main down-after-milliseconds 1000 failover-timeout 3000");
    recover(&limiter, &reports).await;
    assert!(standby.run::<String>("INFO replication").contains("role:master"));
    assert_eq!(admitted(&limiter, "a", 5).await, 2);
    assert_eq!(reports.changes(), ["lost", "back"]);
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn usage_survives_the_failover_of_a_killed_primary() {
    fail_over(Server::kill).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn usage_survives_the_failover_of_a_frozen_primary() {
    fail_over(|primary| primary.freeze()).await;
}
