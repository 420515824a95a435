//! The names that real requests' entries get. Should one change, a deploy would reset its quota.

use std::net::SocketAddr;

use axum::extract::ConnectInfo;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir_burst_bucket::Key;
use tower_weir_rate_limit::RateLimitLayer;

use super::quota::{handler, request};
use super::*;

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn version_1_names_every_kind_of_entry_as_documented() {
    let server = Server::start();
    let (store, rate) = (replica(&server), Rate::per_day(1));

    let inbound = BurstBucketLayer::inbound(rate, 9)
        .per_ip()
        .tier("pro", rate, 9)
        .tier_by(|head| head.headers.get("plan")?.to_str().ok())
        .and("user", RateLimitLayer::limit(Rate::per_day(9)).key(Key::header("user").unwrap()))
        .and("everyone", BurstBucketLayer::limit(rate, 9).global())
        .shared(store.clone(), "api");
    let inbound = inbound.build().unwrap().layer(service_fn(handler));
    for (peer, plan) in [("192.0.2.1:80", "free"), ("[2001:db8::1]:80", "pro")] {
        let mut request = request(&[("user", "alice"), ("plan", plan)]);
        request.extensions_mut().insert(ConnectInfo(peer.parse::<SocketAddr>().unwrap()));
        assert_eq!(inbound.clone().oneshot(request).await.unwrap().status(), 200);
    }
    let outbound = RateLimitLayer::outbound(rate).shared(store, "partner").build().unwrap();
    outbound.layer(service_fn(handler)).oneshot(request(&[("want", "429")])).await.unwrap();
    eventually("the pause was stored", async || server.run::<u32>("DBSIZE") >= 6).await;

    let mut names: Vec<String> = server.run("KEYS *");
    names.sort();
    let expected = [
        "weir:{00rl}:api:everyone::b:ffffffffffffffffffffffffffffffff",
        "weir:{01rl}:api:user::w:158461848afbf3a63326ff85a7ccbcc0",
        "weir:{12rl}:api:::b:00000000000000000000ffffc0000201",
        "weir:{30rl}:api::pro:b:20010db8000000000000000000000000",
        "weir:{52rl}:partner:::m:311111779c42262253790bb81a768fa8",
        "weir:{52rl}:partner:pause:311111779c42262253790bb81a768fa8",
    ];
    assert_eq!(names, expected);
    assert!(names.iter().all(|name| server.run::<i64>(&format!("PTTL {name}")) > 0));
}
