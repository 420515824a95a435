//! Real nginx in front of the server. On Linux, all of 127.0.0.0/8 is loopback.

use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Child, Command};
use std::time::Duration;

use tempfile::TempDir;
use tokio::net::{TcpStream, UnixListener};
use tower_weir::ClientIp;

use crate::support::{limited, listen, request, send_from, serve};

const APPEND: &str = "X-Forwarded-For $proxy_add_x_forwarded_for";

struct Nginx {
    process: Child,
    address: SocketAddr,
    _files: TempDir,
}

impl Nginx {
    async fn start(upstream: &str, header: &str) -> Self {
        let (files, address) = (TempDir::new().unwrap(), listen().await.1);
        let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let config = format!(
            "daemon off; master_process off; pid nginx.pid; events {{}}
            http {{
                access_log off; {temp_paths}
                server {{
                    listen {address};
                    location / {{ proxy_pass http://{upstream}; proxy_set_header {header}; }}
                }}
            }}"
        );
        std::fs::write(files.path().join("nginx.conf"), config).unwrap();
        let process = Command::new("nginx")
            .env("PATH", std::env::var("PATH").unwrap() + ":/usr/sbin")
            .args(["-e", "stderr", "-c", "nginx.conf", "-p"])
            .arg(files.path())
            .spawn()
            .expect("nginx is installed");

        let mut nginx = Self { process, address, _files: files };
        while TcpStream::connect(address).await.is_err() {
            assert_eq!(nginx.process.try_wait().unwrap(), None, "nginx has stopped");
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        nginx
    }

    /// With a burst of 2, checks that clients are told apart and that forging gains nothing.
    async fn assert_fair(&self) {
        let naming = |n| {
            ["x-forwarded-for: ", "x-real-ip: ", "forwarded: for="]
                .map(|start| format!("{start}127.0.0.{n}"))
        };
        for (client, claims_to_be, status) in [
            (2, 2, 200),
            (2, 3, 200),
            (2, 3, 429),
            (2, 1, 429),
            (2, 9, 429),
            (3, 2, 200),
            (3, 3, 200),
            (3, 3, 429),
        ] {
            let lines = naming(claims_to_be);
            let request = request("/", &lines.each_ref().map(String::as_str));
            let response = send_from(Ipv4Addr::new(127, 0, 0, client), self.address, request).await;
            assert_eq!(response.status(), status, "{client} claiming to be {claims_to_be}");
        }
    }
}

impl Drop for Nginx {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[tokio::test]
#[ignore = "needs nginx; run tests/run"]
async fn clients_behind_nginx_get_their_own_quotas_and_forging_gains_nothing() {
    let behind = || ClientIp::behind(["127.0.0.1"]).unwrap();
    for (key, header) in [
        (behind(), APPEND),
        (behind().header("x-real-ip").unwrap(), "X-Real-IP $remote_addr"),
        (
            behind().forwarded().unwrap(),
            r#"Forwarded '$http_forwarded, for="$remote_addr:$remote_port"'"#,
        ),
    ] {
        let server = serve(limited(key, 2)).await;
        Nginx::start(&server.to_string(), header).await.assert_fair().await;

        let around = request("/", &["x-forwarded-for: 127.0.0.9", "x-real-ip: 127.0.0.9"]);
        let response = send_from(Ipv4Addr::new(127, 0, 0, 2), server, around).await;
        assert_eq!(response.status(), 429, "going around nginx gains nothing either");
    }
}

#[tokio::test]
#[ignore = "needs nginx; run tests/run"]
async fn counting_hops_works_on_a_unix_socket() {
    let folder = TempDir::new().unwrap();
    let path = folder.path().join("app.sock");
    let app = limited(ClientIp::hops(1).unwrap(), 2);
    tokio::spawn(axum::serve(UnixListener::bind(&path).unwrap(), app).into_future());
    Nginx::start(&format!("unix:{}:", path.display()), APPEND).await.assert_fair().await;
}
