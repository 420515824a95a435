//! A real cluster of three primaries.

use futures_util::FutureExt;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{Cmd, Pipeline, RedisFuture, Value};
use tower_weir_burst_bucket::store::{Action, Charge, Request, Rule, Shape, Store, check_contract};
use tower_weir_core::KeyId;

use super::outages::{hasty, recover};
use super::*;

pub(crate) const NODE: &str = "cluster-enabled yes\ncluster-port {another port}\n\
    cluster-require-full-coverage no\ncluster-replica-validity-factor 0\n\
    repl-diskless-sync-delay 0";

fn node() -> Server {
    Server::with(NODE)
}

pub(crate) fn is_whole(node: &Server) -> bool {
    let info: String = node.run("CLUSTER INFO");
    info.contains("cluster_state:ok") && info.contains("cluster_slots_ok:16384")
}

fn meet(node: &Server, other: &Server) {
    let (_, bus): (String, u16) = other.run("CONFIG GET cluster-port");
    node.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {bus}", other.port));
}

async fn cluster() -> [Server; 3] {
    let nodes = [node(), node(), node()];
    for (index, slots) in ["0 5460", "5461 10922", "10923 16383"].into_iter().enumerate() {
        nodes[index].run::<()>(&format!("CLUSTER ADDSLOTSRANGE {slots}"));
        nodes[index].run::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
    }
    (0..3).for_each(|index| meet(&nodes[index], &nodes[(index + 1) % 3]));
    eventually("the cluster formed", async || nodes.iter().all(is_whole)).await;
    nodes
}

fn on(nodes: &[Server]) -> RedisBuilder {
    RedisStore::cluster(nodes.iter().map(Server::url))
}

fn keys() -> Vec<String> {
    (0..300).map(|n| format!("key {n}")).collect()
}

async fn passing(limiter: &LimiterHandle, keys: &[String]) -> usize {
    join_all(keys.iter().map(|key| take(limiter, key))).await.iter().flatten().count()
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_cluster_keeps_the_contract_and_shares_the_keys_among_its_nodes() {
    let nodes = cluster().await;
    let (limiter, keys) = (bucket(strict(on(&nodes[..1])), 2), keys());
    assert_eq!(passing(&limiter, &keys).await, 300);
    let held = nodes.each_ref().map(|node| node.run::<u32>("DBSIZE"));
    assert!(held.iter().all(|keys| (70..130).contains(keys)), "{held:?}");
    nodes.iter().for_each(|node| node.run("SCRIPT FLUSH"));
    assert_eq!(passing(&limiter, &keys).await, 300);
    assert_eq!(passing(&limiter, &keys).await, 0);

    check_contract(&strict(on(&nodes)), "ours").await;
    let client = redis::cluster::ClusterClient::new([nodes[0].url()]).unwrap();
    let connection = client.get_async_connection().await.unwrap();
    check_contract(&strict(RedisStore::cluster_connection(connection)), "theirs").await;
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn limits_on_different_keys_never_admit_too_many_and_refund_what_was_rejected() {
    let nodes = cluster().await;
    let replicas = [(); 2].map(|()| {
        let layer = BurstBucketLayer::builder(Rate::per_hour(1), 2)
            .key(|key: &String| key.clone())
            .and("everyone", BurstBucketLayer::limit(Rate::per_day(1), 100).global())
            .max_wait(Duration::ZERO);
        layer.shared(strict(on(&nodes)), "api").build().unwrap().handle()
    });
    let keys = keys();
    let (first, second) = tokio::join!(passing(&replicas[0], &keys), passing(&replicas[1], &keys));
    assert_eq!(first + second, 100);
    let only_those_are_charged = async || {
        let left = join_all(keys.iter().map(|key| remaining(&replicas[0], key))).await;
        left.iter().sum::<u32>() == 500
    };
    eventually("the rejected calls were refunded", only_those_are_charged).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_flood_that_one_limit_rejects_stops_borrowing_from_a_limit_in_another_slot() {
    let server = Server::start();
    let store = RedisStore::cluster_connection(connection(&server).await);
    let layer = BurstBucketLayer::builder(Rate::per_hour(1), 1)
        .key(|key: &String| key.clone())
        .and("everyone", BurstBucketLayer::limit(Rate::per_day(1), 2).global())
        .max_wait(Duration::ZERO)
        .shared(strict(store.remember_refusals(PATIENCE)), "api");
    let limiter = layer.build().unwrap().handle();
    take(&limiter, "flood").await.unwrap();
    for pause in [ms(2_000), ms(0)] {
        take(&limiter, "flood").await.unwrap_err();
        sleep(pause).await;
    }
    let outcomes = tokio::join!(biased; admitted(&limiter, "flood", 50), take(&limiter, "other"));
    assert_eq!(outcomes, (0, Ok(())));
}

async fn connection(server: &Server) -> MultiplexedConnection {
    let config =
        redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let client = redis::Client::open(server.url()).unwrap();
    client.get_multiplexed_async_connection_with_config(&config).await.unwrap()
}

/// Sends every command twice, as a cluster client does when a reply is lost with its connection.
#[derive(Clone)]
struct Repeating(MultiplexedConnection);

impl ConnectionLike for Repeating {
    fn req_packed_command<'a>(&'a mut self, command: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async move {
            self.0.req_packed_command(command).await?;
            self.0.req_packed_command(command).await
        })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        pipeline: &'a Pipeline,
        offset: usize,
        count: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        self.0.req_packed_commands(pipeline, offset, count)
    }

    fn get_db(&self) -> i64 {
        self.0.get_db()
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_refund_that_the_client_sends_twice_counts_once() {
    let server = Server::start();
    let sound = replica(&server);
    let repeating = strict(RedisStore::cluster_connection(Repeating(connection(&server).await)));
    for shape in [Shape::Bucket, Shape::Window] {
        let rule = Rule { shape, rate: Rate::per_hour(9), capacity: 9 };
        let mut charge = Charge::new(KeyId::of("a"), rule, 9);
        let run =
            |store: &RedisStore, action, charge| store.run(Request::new("api", action, &[charge]));
        let taken = run(&sound, Action::Take { queued: false }, charge).await.unwrap();
        (charge.cost, charge.stamp) = (2, taken.readings[0].stamp);
        for left in [2, 4] {
            run(&repeating, Action::Refund, charge).await.unwrap();
            let found = run(&sound, Action::Peek, charge).await.unwrap();
            assert_eq!(found.readings[0].quota.remaining, left);
        }
    }
    let markers: Vec<String> = server.run("KEYS *:refund:*");
    let lifetime = |marker| ms(server.run(&format!("PTTL {marker}")));
    assert_eq!(markers.len(), 4);
    assert!(markers.iter().all(|marker| lifetime(marker) <= PATIENCE + ms(1_001)));
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_slot_that_moves_takes_its_usage_along() {
    let nodes = cluster().await;
    let limiter = bucket(strict(on(&nodes)), 5);
    assert_eq!(admitted(&limiter, "a", 2).await, 2);
    let index = nodes.iter().position(|node| node.run::<u32>("DBSIZE") == 1).unwrap();
    let (from, to) = (&nodes[index], &nodes[(index + 1) % 3]);
    let [key]: [String; 1] = from.run("KEYS *");
    let slot: u16 = from.run(&format!("CLUSTER KEYSLOT {key}"));
    let id = |node: &Server| node.run::<String>("CLUSTER MYID");
    to.run::<()>(&format!("CLUSTER SETSLOT {slot} IMPORTING {}", id(from)));
    from.run::<()>(&format!("CLUSTER SETSLOT {slot} MIGRATING {}", id(to)));
    from.run::<()>(&format!("MIGRATE 127.0.0.1 {} {key} 0 20000", to.port));
    assert_eq!(take(&limiter, "a").await, Ok(()));
    for node in [to, from] {
        node.run::<()>(&format!("CLUSTER SETSLOT {slot} NODE {}", id(to)));
    }
    assert_eq!(admitted(&limiter, "a", 5).await, 2);
}

async fn lose_a_node(lose: fn(&mut Server)) {
    let mut nodes = cluster().await;
    let standby = node();
    nodes.iter().for_each(|node| meet(&standby, node));
    let id: String = nodes[0].run("CLUSTER MYID");
    let follows = async || {
        redis::cmd("CLUSTER").arg("REPLICATE").arg(&id).exec(&mut standby.connection()).is_ok()
    };
    // It takes over only the slots that it has heard of.
    eventually("the standby knew every slot", async || is_whole(&standby)).await;
    eventually("the standby knew its primary", follows).await;
    let (limiter, reports) = watched(hasty(on(&nodes), WhenDown::RefuseAll), 1_000);
    let keys = keys();
    // Patiently, so that a slow start is not taken for the outage.
    assert_eq!(passing(&bucket(strict(on(&nodes)), 1_000), &keys).await, 300);
    let held: usize = nodes[0].run("DBSIZE");
    eventually("the standby caught up", async || standby.run::<usize>("DBSIZE") == held).await;
    eventually("it connected", async || limiter.key("a").quota().await.is_ok()).await;

    lose(&mut nodes[0]);
    let only_its_keys_fail_and_at_once = async || {
        let at_once =
            keys.iter().filter(|key| take(&limiter, key).now_or_never().is_some()).count();
        (passing(&limiter, &keys).await, at_once) == (300 - held, held)
    };
    eventually("only the lost node's keys failed", only_its_keys_fail_and_at_once).await;

    standby.run::<()>("CLUSTER FAILOVER TAKEOVER");
    let has_heard = |node: &Server| {
        let known: String = node.run("CLUSTER NODES");
        known.lines().any(|line| line.ends_with(" 0-5460") && !line.starts_with(&id))
    };
    eventually("the cluster agreed", async || nodes[1..].iter().all(has_heard)).await;
    recover(&limiter, &reports).await;
    assert_eq!(passing(&limiter, &keys).await, 300);
    assert_eq!(reports.changes(), ["lost", "back"]);
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_killed_node_is_one_outage_of_its_own_keys_until_its_replica_takes_over() {
    lose_a_node(Server::kill).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_frozen_node_is_one_outage_of_its_own_keys_until_its_replica_takes_over() {
    lose_a_node(|node| node.freeze()).await;
}
