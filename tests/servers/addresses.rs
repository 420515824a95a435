//! Whose quota a request is charged to. Only loopback is dialled; other addresses are values.

use std::net::{IpAddr, SocketAddr};

use axum::extract::connect_info::MockConnectInfo;
use tower::ServiceExt;
use tower_weir::{ClientIp, Key};

use crate::support::{Log, bucket, call, limited, listen, request, routes, send, serve, status};

/// The test itself plays the nearest proxy.
fn behind_proxies() -> ClientIp {
    ClientIp::behind(["127.0.0.1", "10.0.0.0/8"]).unwrap()
}

/// Checks that one request with `lines` is charged to `client`.
async fn assert_charged(key: ClientIp, lines: &[&str], client: &str) {
    let limit = bucket(2).key(key).build().unwrap();
    let quota = limit.handle().key(client.parse::<IpAddr>().unwrap());
    assert_eq!(status(serve(routes().layer(limit)).await, lines).await, 200);
    assert_eq!(quota.quota().await.unwrap().remaining, 1, "{lines:?}");
}

#[tokio::test]
async fn forged_headers_neither_dodge_a_limit_nor_spend_another_s() {
    let elsewhere = ClientIp::behind(["10.0.0.0/8"]).unwrap();
    for key in [ClientIp::peer(), elsewhere.clone(), elsewhere.forwarded().unwrap()] {
        let limit = bucket(2).key(key).build().unwrap();
        let handle = limit.handle();
        let server = serve(routes().layer(limit)).await;
        for n in 0..10 {
            let named = IpAddr::from([192, 0, 2, n]);
            let lines = ["x-forwarded-for: ", "x-real-ip: ", "forwarded: for="];
            let lines = lines.map(|start| format!("{start}{named}"));
            let status = status(server, &lines.each_ref().map(String::as_str)).await;
            assert_eq!(status, if n < 2 { 200 } else { 429 });
            assert_eq!(handle.key(named).quota().await.unwrap().remaining, 2);
        }
    }
}

#[tokio::test]
async fn behind_proxies_the_first_untrusted_address_is_charged() {
    let lines = ["x-forwarded-for: 192.0.2.9, 203.0.113.7, 10.0.0.2"];
    assert_charged(behind_proxies(), &lines, "203.0.113.7").await;
}

#[tokio::test]
async fn with_no_proxy_trusted_the_peer_is_charged_and_one_warning_says_so() {
    let log = Log::start();
    let server = serve(limited(ClientIp::peer(), 1)).await;
    assert_eq!(status(server, &["x-forwarded-for: 192.0.2.1"]).await, 200);
    assert_eq!(status(server, &["x-forwarded-for: 192.0.2.2"]).await, 429);
    let warnings = log.lines_with("ClientIp::behind");
    assert!(matches!(&warnings[..], [line] if line.contains("WARN")), "{warnings:?}");
}

#[tokio::test]
async fn a_proxy_s_own_header_line_beats_the_client_s() {
    let lines = ["x-forwarded-for: 192.0.2.9", "x-forwarded-for: 203.0.113.7"];
    assert_charged(behind_proxies(), &lines, "203.0.113.7").await;
}

#[tokio::test]
async fn ports_and_quotes_are_dropped_and_junk_charges_the_proxy() {
    let server = serve(limited(behind_proxies(), 1)).await;
    assert_eq!(status(server, &["x-forwarded-for: 203.0.113.7:1111"]).await, 200);
    assert_eq!(status(server, &["x-forwarded-for: 203.0.113.7:2222"]).await, 429);

    let forwarded = behind_proxies().forwarded().unwrap();
    assert_charged(forwarded, &[r#"forwarded: For="[2001:db8::1]:80""#], "2001:db8::1").await;
    let lines = ["x-forwarded-for: 192.0.2.9, junk, 10.0.0.2"];
    assert_charged(behind_proxies(), &lines, "10.0.0.2").await;
}

async fn statuses<const N: usize>(key: ClientIp, peers: [&str; N]) -> Vec<u16> {
    let (app, mut statuses) = (limited(key, 1), Vec::new());
    for peer in peers {
        statuses.push(call(&app, peer, request("/", &[])).await.status().as_u16());
    }
    statuses
}

#[tokio::test]
async fn an_ipv6_subscriber_has_one_quota() {
    let peers = ["2001:db8:0:1::1", "2001:db8:0:1::2", "2001:db8:0:2::1"];
    assert_eq!(statuses(ClientIp::peer().ipv6_prefix(64).unwrap(), peers).await, [200, 429, 200]);
    assert_eq!(statuses(ClientIp::peer(), peers).await, [200, 429, 429]);
}

#[tokio::test]
async fn ipv4_clients_of_a_dual_stack_server_keep_their_own_quotas() {
    let peers = [
        "192.0.2.1",
        "::ffff:192.0.2.1",
        "::ffff:c000:201",
        "::ffff:192.0.2.2",
        "2001:db8::192.0.2.1",
    ];
    assert_eq!(statuses(ClientIp::peer(), peers).await, [200, 429, 429, 200, 200]);
}

#[tokio::test]
async fn a_server_without_connect_info_fails_and_logs_the_call_to_add() {
    let log = Log::start();
    let (listener, server) = listen().await;
    tokio::spawn(axum::serve(listener, limited(ClientIp::peer(), 5)).into_future());
    for _ in 0..3 {
        assert_eq!(status(server, &[]).await, 500);
    }
    let errors = log.lines_with("ERROR");
    let call = "into_make_service_with_connect_info::<SocketAddr>()";
    assert!(matches!(&errors[..], [line] if line.contains(call)), "{errors:?}");
}

#[tokio::test]
async fn mock_connect_info_stands_in_for_a_socket() {
    let app = limited(ClientIp::peer(), 1);
    for (client, status) in [(1, 200), (1, 429), (2, 200)] {
        let app = app.clone().layer(MockConnectInfo(SocketAddr::from(([192, 0, 2, client], 1))));
        assert_eq!(app.oneshot(request("/", &[])).await.unwrap().status(), status);
    }
}

#[tokio::test]
async fn listed_clients_are_exempt_and_claiming_to_be_one_is_not_enough() {
    let office = behind_proxies().within(["192.0.2.0/24"]).unwrap();
    let limit = bucket(1).key(behind_proxies()).allow(office).build().unwrap();
    let server = serve(routes().layer(limit)).await;
    for expected in [200, 429] {
        assert_eq!(status(server, &["x-forwarded-for: 192.0.2.9"]).await, 200);
        assert_eq!(status(server, &["x-forwarded-for: 192.0.2.9, 203.0.113.7"]).await, expected);
    }
}

#[tokio::test]
async fn a_route_is_its_pattern() {
    let app = routes().route("/users/{id}", axum::routing::get("ok"));
    let limit = bucket(1).key(Key::route()).build().unwrap();
    let handle = limit.handle();
    let server = serve(app.layer(limit)).await;
    for (path, status) in [("/users/1", 200), ("/users/2", 429), ("/", 200)] {
        assert_eq!(send(server, request(path, &[])).await.status(), status);
    }
    handle.key("/users/{id}").reset().await.unwrap();
    assert_eq!(send(server, request("/users/3", &[])).await.status(), 200);
}

#[tokio::test]
async fn an_api_key_can_be_reset_by_its_text_and_never_shows() {
    let log = Log::start();
    let limit = bucket(1).key(Key::header("x-api-key").unwrap()).problem_json().build().unwrap();
    let server = serve(routes().layer(limit.clone())).await;
    let keyed = ["x-api-key: hunter2"];
    assert_eq!((status(server, &keyed).await, status(server, &[]).await), (200, 200));
    assert_eq!(status(server, &[]).await, 429, "requests without a key are limited too");

    let refused = send(server, request("/", &keyed)).await;
    assert_eq!(refused.status(), 429);
    assert!(!format!("{refused:?} {limit:?} {:?}", limit.handle().snapshot()).contains("hunter2"));
    assert_eq!(log.lines_with("hunter2"), [""; 0]);

    limit.handle().key("hunter2").reset().await.unwrap();
    assert_eq!(status(server, &keyed).await, 200);
}

#[tokio::test]
async fn each_platform_s_setting_in_the_manual_tells_clients_apart()
-> Result<(), tower_weir::ConfigError> {
    let fly = ClientIp::hops(1)?.header("Fly-Client-IP")?;
    let platforms = [
        (ClientIp::hops(1)?, vec!["x-forwarded-for: FORGED, CLIENT:50123"]),
        (ClientIp::hops(2)?, vec!["x-forwarded-for: FORGED,CLIENT,192.0.2.200"]),
        (fly, vec!["x-forwarded-for: FORGED, CLIENT, 192.0.2.200", "fly-client-ip: CLIENT"]),
    ];
    for (key, lines) in platforms {
        let server = serve(limited(key, 1)).await;
        for (client, forged, expected) in [(1, 1, 200), (2, 1, 200), (1, 2, 429)] {
            let fill = |line: &&str| {
                let line = line.replace("CLIENT", &format!("203.0.113.{client}"));
                line.replace("FORGED", &format!("198.51.100.{forged}"))
            };
            let lines = Vec::from_iter(lines.iter().map(fill));
            let lines = Vec::from_iter(lines.iter().map(String::as_str));
            assert_eq!(status(server, &lines).await, expected, "{lines:?}");
        }
    }
    Ok(())
}
