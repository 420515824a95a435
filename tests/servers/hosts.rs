//! One host is one key, however it is asked for.

use http::Request;
use tower_weir::{Key, RateLimitLayer};

use crate::support::{call, limited};

fn keys() -> [Key; 4] {
    let subdomain = Key::from_fn(|request| Some(request.host()?.split('.').next()?.to_owned()));
    [Key::host(), Key::header("host").unwrap(), Key::host().and(Key::global()), subdomain]
}

fn request(uri: &str, hosts: &[&str]) -> Request<String> {
    let head = hosts.iter().fold(Request::get(uri), |head, host| head.header("host", *host));
    head.body(String::new()).unwrap()
}

#[cfg(feature = "tonic")]
#[tokio::test]
async fn tenants_are_told_apart_over_both_versions_of_http() {
    use hyper::client::conn::http2;
    use hyper_util::rt::{TokioExecutor, TokioIo};

    use crate::support::{send, serve};

    for key in keys() {
        let server = serve(limited(key, 1)).await;
        let socket = TokioIo::new(tokio::net::TcpStream::connect(server).await.unwrap());
        let (mut sender, connection) =
            http2::handshake(TokioExecutor::new(), socket).await.unwrap();
        tokio::spawn(connection);
        let mut new = async |host| {
            sender.send_request(request(&format!("http://{host}/"), &[])).await.unwrap().status()
        };
        let old = async |host| send(server, request("/", &[host])).await.status();

        assert_eq!([old("a.example").await, old("b.example").await], [200, 200]);
        assert_eq!([new("c.example").await, new("d.example").await], [200, 200]);
        assert_eq!([new("a.example").await, old("c.example").await], [429, 429]);
    }
}

#[tokio::test]
async fn another_spelling_of_a_host_earns_no_fresh_quota() {
    for key in keys() {
        let app = limited(key, 1);
        let status = async |uri, hosts| call(&app, "192.0.2.1", request(uri, hosts)).await.status();
        assert_eq!(status("/", &["a.example"]).await, 200);
        for hosts in [&["A.Example"], &["a.example:8080"], &["a.example."], &["me@a.example"]] {
            assert_eq!(status("/", hosts).await, 429, "{hosts:?}");
        }
        assert_eq!(status("https://A.example:1/", &["a.example"]).await, 429);
        assert_eq!([status("/", &["[::1]"]).await, status("/", &["[::1]:80"]).await], [200, 429]);

        // Requests that name two hosts share the quota of those that name none.
        assert_eq!(status("/", &[]).await, 200);
        assert_eq!(status("http://made-up.example/", &["a.example"]).await, 429);
        assert_eq!(status("/", &["other.example", "a.example"]).await, 429);
    }
}

#[tokio::test]
async fn a_handle_names_a_host_by_its_name_or_its_url() {
    let limit =
        RateLimitLayer::inbound("5/hour".parse().unwrap()).key(Key::host()).build().unwrap();
    let app = crate::support::routes().layer(limit.clone());
    call(&app, "192.0.2.1", request("/", &["a.example"])).await;
    for name in ["a.example", "https://A.example:443/"] {
        assert_eq!(limit.handle().key(name).quota().await.unwrap().remaining, 4, "{name}");
    }
}
