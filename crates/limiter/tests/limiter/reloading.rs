//! Tiers, allowed addresses and trusted proxies change while the limiter runs.

use tower::{Layer, service_fn};
use tower_weir_limiter::{ClientIpConfig, KeyConfig, LimiterConfig, Rate};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn tiers_come_and_go_and_those_that_stay_keep_their_usage() {
    let builder =
        RateLimitLayer::inbound(Rate::per_hour(2)).per_ip().tier("pro", Rate::per_hour(5), None);
    let layer =
        builder.tier_by(|request| request.headers.get("plan")?.to_str().ok()).build().unwrap();
    let (server, handle) = (layer.layer(service_fn(handler)), layer.handle());
    let admits = async |client, plan| server.admits(20, || from(client).header("plan", plan)).await;
    assert_eq!([admits(1, "none").await, admits(2, "pro").await], [2, 5]);

    // More names in all than there is room for at once.
    let mut config = handle.config();
    for n in 0..300 {
        config.tiers.retain(|name, _| name == "pro");
        config.tiers.insert(format!("gold{n}"), Rate::per_hour(9).into());
        handle.apply(&config).unwrap();
    }
    assert_eq!([admits(1, "none").await, admits(2, "pro").await], [0, 0]);
    assert_eq!([admits(3, "gold299").await, admits(4, "gold298").await], [9, 2]);
}

#[tokio::test(start_paused = true)]
async fn allowed_addresses_and_trusted_proxies_change_and_usage_is_kept() {
    let behind = |proxies: &[&str], ipv6_prefix| {
        let trusted_proxies = proxies.iter().map(|&it| it.into()).collect();
        Some(KeyConfig::ClientIp(ClientIpConfig {
            trusted_proxies,
            ipv6_prefix,
            ..Default::default()
        }))
    };
    let mut config = LimiterConfig::new(Rate::per_hour(2), None);
    config.key = Some(KeyConfig::Ip);
    let layer = RateLimitLayer::inbound_from(config.clone()).build().unwrap();
    let (server, handle) = (layer.layer(service_fn(handler)), layer.handle());
    let forwarded =
        |client| move || from(200).header("x-forwarded-for", format!("203.0.113.{client}"));
    assert_eq!(server.admits(9, || from(1)).await, 2);

    (config.key, config.allow) = (behind(&["203.0.113.200"], None), vec!["203.0.113.3".into()]);
    handle.apply(&config).unwrap();
    for (client, admitted) in [(1, 0), (2, 2), (3, 9)] {
        assert_eq!(server.admits(9, forwarded(client)).await, admitted);
    }

    config.allow.clear();
    for (key, setting) in
        [(behind(&["nowhere"], None), "trusted_proxies"), (behind(&[], Some(64)), "key")]
    {
        let mut bad = config.clone();
        bad.key = key;
        assert_eq!(handle.apply(&bad).unwrap_err().setting(), setting);
        assert_eq!(server.admits(9, forwarded(3)).await, 9);
    }
    handle.apply(&config).unwrap();
    assert_eq!(server.admits(9, forwarded(3)).await, 2);
}
