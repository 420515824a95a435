//! Each kind of deployment over TLS, with client certificates and the documented permissions.

use redis::{ClientTlsConfig, TlsCertificates};
use tempfile::TempDir;

use super::cluster::{NODE, is_whole};
use super::connections::PERMISSIONS;
use super::server::free_port;
use super::*;

/// One self-signed certificate, which servers and clients alike present and trust.
struct Identity(TempDir);

impl Identity {
    fn new() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        std::fs::write(directory.path().join("cert"), made.cert.pem()).unwrap();
        std::fs::write(directory.path().join("key"), made.signing_key.serialize_pem()).unwrap();
        Self(directory)
    }

    /// A server and its TLS port. Its plain port is left for the test's own commands.
    fn server(&self, settings: &str) -> (Server, u16) {
        let (path, port) = (self.0.path().display(), free_port());
        let tls = format!(
            "tls-port {port}\ntls-cert-file {path}/cert\ntls-key-file {path}/key\n\
             tls-ca-cert-file {path}/cert\ntls-replication yes"
        );
        (Server::with(&format!("{tls}\n{settings}")), port)
    }

    fn certificates(&self) -> TlsCertificates {
        let read = |file| std::fs::read(self.0.path().join(file)).unwrap();
        let client = ClientTlsConfig { client_cert: read("cert"), client_key: read("key") };
        TlsCertificates { client_tls: Some(client), root_cert: Some(read("cert")) }
    }

    async fn limits_through(&self, builder: RedisBuilder) {
        let store = strict(builder.certificates(self.certificates()));
        // A sentinel's client gives each step half a second, which a loaded machine can miss.
        eventually("it connected", async || store.check().await.is_ok()).await;
        assert_eq!(admitted(&bucket(store, 2), "a", 5).await, 2);
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_server_and_its_client_trust_each_other_and_no_stranger() {
    let identity = Identity::new();
    let (_server, port) = identity.server("");
    let builder = RedisStore::builder(format!("rediss://127.0.0.1:{port}"));
    for stranger in [builder.clone(), builder.clone().certificates(Identity::new().certificates())]
    {
        let error = strict(stranger).check().await.unwrap_err();
        assert!(error.to_string().contains("certificate"), "{error}");
    }
    let anonymous = TlsCertificates { client_tls: None, ..identity.certificates() };
    strict(builder.clone().certificates(anonymous)).check().await.unwrap_err();
    identity.limits_through(builder).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_cluster_is_reached_over_tls() {
    let identity = Identity::new();
    let user = format!("user weir on >secret {PERMISSIONS} +ping +asking +cluster|slots");
    let (node, port) =
        identity.server(&format!("{NODE}\ntls-cluster yes\ncluster-announce-ip 127.0.0.1\n{user}"));
    node.run::<()>("CLUSTER ADDSLOTSRANGE 0 16383");
    eventually("the cluster formed", async || is_whole(&node)).await;
    let url = format!("rediss://weir:secret@127.0.0.1:{port}");
    identity.limits_through(RedisStore::cluster([url])).await;
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn sentinels_and_their_primary_are_reached_over_tls_each_with_its_own_password() {
    let identity = Identity::new();
    let (_primary, port) = identity.server(&format!("user weir on >one {PERMISSIONS} +role"));
    let (_sentinel, port) =
        identity.server(&format!("sentinel monitor main 127.0.0.1 {port} 1\nrequirepass two"));
    let sentinels = [format!("rediss://:two@127.0.0.1:{port}")];
    identity.limits_through(RedisStore::sentinel(sentinels, "rediss://weir:one@main")).await;
}
