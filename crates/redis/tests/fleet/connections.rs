//! Passwords, permissions, TLS and the application's own connection.

use super::*;

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn the_documented_permissions_are_enough() {
    let user = "user weir on >p@ss/word ~weir:* +evalsha +eval +time +mget +set +del";
    let server = Server::with(user);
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

#[cfg(feature = "tls")]
#[tokio::test]
#[ignore = "needs redis-server and openssl; run tests/run"]
async fn tls_trusts_the_given_authority_and_no_stranger() {
    let directory = tempfile::tempdir().unwrap();
    let arguments = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1 \
                     -subj /CN=test -keyout key -out cert -addext subjectAltName=IP:127.0.0.1 \
                     -addext basicConstraints=critical,CA:FALSE";
    let mut openssl = std::process::Command::new("openssl");
    let made = openssl.args(arguments.split_whitespace()).current_dir(&directory).output().unwrap();
    assert!(made.status.success(), "{made:?}");
    let path = directory.path().display();
    let server = Server::with(&format!(
        "port 0\ntls-port {{port}}\ntls-cert-file {path}/cert\ntls-key-file {path}/key\n\
         tls-auth-clients no"
    ));

    let builder = RedisStore::builder(format!("rediss://127.0.0.1:{}", server.port));
    let error = strict(builder.clone()).check().await.unwrap_err();
    assert!(error.to_string().contains("certificate"), "{error}");
    let root_cert = Some(std::fs::read(directory.path().join("cert")).unwrap());
    let store =
        strict(builder.certificates(redis::TlsCertificates { client_tls: None, root_cert }));
    assert_eq!(admitted(&bucket(store, 2), "a", 5).await, 2);
}
