//! Passwords, permissions and the application's own connection.

use super::*;

pub(crate) const PERMISSIONS: &str = "~weir:* +evalsha +eval +time +mget +set +del";

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn the_documented_permissions_are_enough() {
    let server = Server::with(&format!("user weir on >p@ss/word {PERMISSIONS}"));
    let url = format!("redis://weir:p%40ss%2Fword@127.0.0.1:{}", server.port);
    let store = strict(RedisStore::builder(url));
    store.check().await.unwrap();
    tower_weir_burst_bucket::store::check_contract(&store, "contract").await;
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_refused_password_is_named_as_the_cause_and_never_shown() {
    let quotes_arguments = "rename-command AUTH \"\"\nrename-command HELLO \"\"";
    for settings in ["requirepass right", quotes_arguments] {
        let server = Server::with(settings);
        for protocol in ["resp2", "resp3"] {
            let url = format!("redis://:hunter2@127.0.0.1:{}?protocol={protocol}", server.port);
            let store = strict(RedisStore::builder(url));
            let error = store.check().await.unwrap_err();
            let (limiter, reports) = watched(store.clone(), 1);
            take(&limiter, "a").await.unwrap_err();
            let said = format!("{error} {error:?} {store:?} {limiter:?} {}", reports.first_cause());
            assert!(!said.contains("hunter2"), "{said}");
            let cause = error.to_string().to_lowercase();
            assert!(
                ["auth", "hello", "wrongpass"].iter().any(|word| cause.contains(word)),
                "{cause}"
            );
        }
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn the_applications_own_connection_and_resp3_share_the_quota() {
    let server = Server::start();
    let config = redis::aio::ConnectionManagerConfig::new().set_response_timeout(None);
    let manager = redis::Client::open(server.url()).unwrap().get_connection_manager_lazy(config);
    let supplied = bucket(strict(RedisStore::connection(manager.unwrap())), 5);
    let resp3 = bucket(strict(RedisStore::builder(server.url() + "?protocol=resp3")), 5);
    assert_eq!((admitted(&supplied, "a", 3).await, admitted(&resp3, "a", 3).await), (3, 2));
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_unix_socket_reaches_the_same_quota() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("redis@home.sock");
    let server = Server::with(&format!("unixsocket {}", path.display()));
    let local = bucket(strict(RedisStore::builder(format!("unix://{}", path.display()))), 5);
    let remote = bucket(replica(&server), 5);
    assert_eq!((admitted(&remote, "a", 3).await, admitted(&local, "a", 3).await), (3, 2));
}
