//! The `admin` example, over real sockets.

use http::{Method, Request};
use http_body_util::BodyExt;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use metrics_exporter_prometheus::PrometheusBuilder;
use serde_json::{Value, json};
use tokio::net::TcpListener;

#[expect(dead_code, reason = "its `main` is not called")]
#[path = "../../examples/admin/main.rs"]
mod example;

async fn send(method: Method, url: String, body: String) -> (u16, String) {
    let request = Request::builder().method(method).uri(url).body(body).unwrap();
    let client = Client::builder(TokioExecutor::new()).build_http();
    let (head, body) = client.request(request).await.unwrap().into_parts();
    let body = body.collect().await.unwrap().to_bytes();
    (head.status.as_u16(), String::from_utf8(body.into()).unwrap())
}

#[tokio::test]
async fn the_limit_can_be_scraped_inspected_and_changed() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _guard = metrics::set_default_local_recorder(&recorder);
    let listen = async || TcpListener::bind("127.0.0.1:0").await.unwrap();
    let (public, admin) = (listen().await, listen().await);
    let [api, controls] = [&public, &admin].map(|listener| listener.local_addr().unwrap());
    tokio::spawn(example::serve(public, admin, recorder.handle()));

    let get = async |at, path| send(Method::GET, format!("http://{at}{path}"), String::new()).await;
    let read = async |path| serde_json::from_str::<Value>(&get(controls, path).await.1).unwrap();
    let change = async |setting: &str, value| {
        let mut config = read("/admin/config").await;
        config[setting] = value;
        send(Method::PUT, format!("http://{controls}/admin/config"), config.to_string()).await
    };
    let statuses = async |calls| {
        let mut statuses = Vec::new();
        for _ in 0..calls {
            statuses.push(get(api, "/").await.0);
        }
        statuses
    };

    // So slow that no token comes back, however long the test takes.
    assert_eq!(change("rate", json!("1/day")).await.0, 200);
    assert_eq!(statuses(7).await, [200, 200, 200, 200, 200, 429, 429]);
    let page = get(controls, "/metrics").await.1;
    let sample = r#"weir_refused_total{layer="burst_bucket",name="api",reason="over_limit"} 2"#;
    assert!(page.lines().any(|line| line == sample), "{page}");
    let state = read("/admin/state").await;
    assert_eq!((&state["rate"], &state["keys"]), (&json!("1/day"), &json!(1)));

    for (setting, why) in [("burst", "`burst` is 0"), ("brust", "unknown field `brust`")] {
        let (status, message) = change(setting, json!(0)).await;
        assert!(status == 422 && message.starts_with(why), "{status} {message}");
    }
    assert_eq!(change("burst", json!(7)).await.0, 200);
    assert_eq!(statuses(3).await, [200, 200, 429]);
}
