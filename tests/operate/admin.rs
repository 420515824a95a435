//! The `admin` example, over real sockets. Its quotas do not refill while a test runs.

use std::net::SocketAddr;

use http::Request;
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusRecorder};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::net::TcpListener;

#[expect(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/admin/main.rs"]
mod example;

const RULES: &str = include_str!("../../examples/admin/rules.toml");

struct Server {
    api: SocketAddr,
    admin: SocketAddr,
    file: NamedTempFile,
}

impl Server {
    async fn start(recorder: &PrometheusRecorder) -> Self {
        let listen = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (public, private, file) =
            (listen().await, listen().await, NamedTempFile::new().unwrap());
        let [api, admin] = [&public, &private].map(|listener| listener.local_addr().unwrap());
        std::fs::write(&file, RULES).unwrap();
        tokio::spawn(example::serve(file.path().into(), public, private, recorder.handle()));
        Self { api, admin, file }
    }

    /// `line` is a method and a path. `secret` is both the API key and the body.
    async fn send(&self, line: &str, secret: &str) -> (u16, String) {
        let (method, path) = line.split_once(' ').unwrap();
        let is_private = path.starts_with("/admin") || path == "/metrics";
        let url = format!("http://{}{path}", if is_private { self.admin } else { self.api });
        let head = Request::builder().method(method).uri(url).header("x-api-key", secret);
        let client = Client::builder(TokioExecutor::new()).build_http();
        let response = client.request(head.body(secret.to_owned()).unwrap()).await.unwrap();
        let (status, body) = (response.status().as_u16(), response.collect().await.unwrap());
        (status, String::from_utf8(body.to_bytes().into()).unwrap())
    }

    async fn json(&self, line: &str, secret: &str) -> Value {
        serde_json::from_str(&self.send(line, secret).await.1).unwrap()
    }

    async fn statuses(&self, calls: usize, line: &str, secret: &str) -> Vec<u16> {
        let mut statuses = Vec::new();
        for _ in 0..calls {
            statuses.push(self.send(line, secret).await.0);
        }
        statuses
    }

    fn edit(&self, from: &str, to: &str) {
        assert!(RULES.contains(from));
        std::fs::write(&self.file, RULES.replace(from, to)).unwrap();
    }
}

fn recorder() -> PrometheusRecorder {
    PrometheusBuilder::new().build_recorder()
}

#[tokio::test]
async fn each_account_has_its_plan_and_is_told_which_limit_it_met() {
    let server = Server::start(&recorder()).await;
    assert_eq!(server.statuses(8, "GET /api/search", "trial-secret").await, [200; 8]);
    assert_eq!(server.statuses(3, "GET /api/export", "batch-secret").await, [200, 200, 429]);
    assert_eq!(server.statuses(2, "GET /api/search", "batch-secret").await, [200; 2]);
    for (secret, limit) in [("trial-secret", "monthly"), ("batch-secret", "api")] {
        let problem = server.json("GET /api/search", secret).await;
        assert_eq!(problem["violated-policies"], json!([limit]));
    }
    assert_eq!(server.statuses(30, "GET /health", "").await, [200; 30]);

    let state = server.json("GET /admin/state", "").await;
    let limit = |name: &str| {
        &state.as_array().unwrap().iter().find(|it| it["name"] == name).unwrap()["limit"]
    };
    let heaviest = json!([{ "key": "batch", "count": 12 }, { "key": "trial", "count": 8 }]);
    assert_eq!(limit("api")["heaviest"], heaviest);
    assert_eq!(limit("search_trial")["most_rejected"][0]["key"], "127.0.0.1");
    assert!(!state.to_string().contains("secret"));
}

#[tokio::test]
async fn guessing_passwords_ends_in_a_ban_that_the_operator_can_lift() {
    let server = Server::start(&recorder()).await;
    assert_eq!(server.statuses(9, "POST /login", "open sesame").await, [200; 9]);
    let guesses = server.statuses(8, "POST /login", "guess").await;
    assert_eq!(guesses, [401, 401, 401, 401, 401, 429, 429, 429]);
    assert_eq!(server.json("GET /admin/bans/login", "").await[0]["key"], "127.0.0.1");
    assert_eq!(server.send("DELETE /admin/bans/login/127.0.0.1", "").await.0, 200);
    assert_eq!(server.json("GET /admin/bans/login", "").await, json!([]));

    assert_eq!(server.send("PUT /admin/bans/api/2", "").await.0, 200);
    assert_eq!(server.send("GET /api/search", "batch-secret").await.0, 429);
    assert_eq!(server.send("GET /api/search", "trial-secret").await.0, 200);
    assert_eq!(server.send("PUT /admin/bans/login/nobody", "").await.0, 422);
    assert_eq!(server.send("GET /admin/bans/health", "").await.0, 404);
}

/// The only test that edits its file, as the signal reaches every server in the process.
#[tokio::test]
async fn the_limit_can_be_scraped_inspected_and_reloaded() {
    let recorder = recorder();
    let _guard = metrics::set_default_local_recorder(&recorder);
    let server = Server::start(&recorder).await;
    let rejected = async || {
        let page = server.send("GET /metrics", "").await.1;
        let series = r#"weir_refused_total{layer="burst_bucket",name="rules",rule="api",reason="over_limit"} "#;
        page.lines().find_map(|line| line.strip_prefix(series)).expect(&page).to_owned()
    };
    assert_eq!(rejected().await, "0");
    assert_eq!(
        server.statuses(7, "GET /api/search", "").await,
        [200, 200, 200, 200, 200, 429, 429]
    );
    assert_eq!(rejected().await, "2");
    let state = &server.json("GET /admin/state", "").await[4]["limit"];
    // One address, in each of the rule's two limits.
    assert_eq!((&state["rate"], &state["keys"]), (&json!("10/h"), &json!(2)));

    for (to, why) in
        [("burst = 0", "`rules.api.limit.burst` is 0"), ("brust = 7", "unknown field `brust`")]
    {
        server.edit("burst = 5", to);
        let (status, message) = server.send("POST /admin/reload", "").await;
        assert!(status == 422 && message.contains(why), "{status} {message}");
    }
    server.edit("burst = 5", "burst = 7");
    assert_eq!(server.send("POST /admin/reload", "").await.0, 200);
    assert_eq!(server.statuses(3, "GET /api/search", "").await, [200, 200, 429]);

    #[cfg(unix)]
    {
        server.edit("burst = 5", "burst = 8");
        let hang_up = format!("kill -HUP {}", std::process::id());
        assert!(
            std::process::Command::new("sh").args(["-c", &hang_up]).status().unwrap().success()
        );
        let reloaded = async {
            while server.json("GET /admin/config", "").await["rules"][4]["limit"]["burst"] != 8 {}
        };
        tokio::time::timeout(std::time::Duration::from_secs(60), reloaded).await.unwrap();
        assert_eq!(server.statuses(2, "GET /api/search", "").await, [200, 429]);
    }
}
