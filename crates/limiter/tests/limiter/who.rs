//! Which limit rejected a call, who is heavy, and who a full table keeps.

use std::net::SocketAddr;

use http::Request;
use tokio::time::sleep;
use tower::{Layer, service_fn};
use tower_weir_limiter::{ClientIp, Key, KeyCount, KeyId, Rate};

use crate::support::*;

fn shown(list: &[KeyCount]) -> Vec<(Option<&str>, u64)> {
    list.iter().map(|it| (it.key.as_deref(), it.count)).collect()
}

#[tokio::test(start_paused = true)]
async fn a_rejection_its_problem_and_its_event_name_the_limit() {
    let builder = RateLimitLayer::inbound(Rate::per_second(1)).name("api").per_ip().problem_json();
    let builder = builder.and("plan \"A\"", RateLimitLayer::limit(Rate::per_day(2)));
    let builder = builder.tier("pro", Rate::per_second(1), None).tier_by(|_| Some("pro"));
    let layer = builder.on_event(|event| assert_eq!(event.tier, Some("pro"))).build().unwrap();
    let server = layer.layer(service_fn(handler));
    for (limit, policy) in [(None, "api"), (Some("plan \"A\""), r"plan \u0022A\u0022")] {
        assert_eq!(server.admits(1, || from(1)).await, 1);
        let response = server.send(from(1)).await;
        let rejection = rejection(&response);
        assert_eq!(
            (rejection.name(), rejection.limit(), rejection.tier()),
            ("api", limit, Some("pro"))
        );
        assert_eq!(rejection.to_string().contains("plan"), limit.is_some());
        assert!(
            response.body().contains(&format!(r#""violated-policies":["{policy}"]"#)),
            "{response:?}"
        );
        sleep(secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_snapshot_lists_the_heaviest_and_most_rejected_also_in_a_trial() {
    for observe_only in [false, true] {
        let builder = RateLimitLayer::inbound(Rate::per_hour(10)).per_ip();
        let layer = if observe_only { builder.observe_only() } else { builder }.build().unwrap();
        let server = layer.layer(service_fn(handler));
        let v6: SocketAddr = "[2001:db8:1:2ff::7]:1".parse().unwrap();
        server.admits(4, || from(1)).await;
        server.admits(17, || Request::builder().extension(v6)).await;
        let (snapshot, network) = (layer.handle().snapshot(), "2001:db8:1:200::/56");
        assert_eq!(shown(&snapshot.heaviest), [(Some(network), 10), (Some("203.0.113.1"), 4)]);
        assert_eq!(shown(&snapshot.most_rejected), [(Some(network), 7)]);
        assert_eq!(layer.handle().key(network).quota().await.unwrap().remaining, 0);

        sleep(secs(1_199)).await;
        assert_eq!(layer.handle().snapshot().heaviest.len(), 2);
        sleep(secs(1)).await;
        assert_eq!(layer.handle().snapshot().heaviest, []);
    }
}

#[tokio::test(start_paused = true)]
async fn other_keys_show_only_by_their_labels() {
    let key = Key::header("x-key").unwrap().or(ClientIp::peer());
    let builder = RateLimitLayer::inbound(Rate::per_hour(10)).key(key);
    let layer =
        builder.label(|request| request.extensions.get::<String>().cloned()).build().unwrap();
    let server = layer.layer(service_fn(handler));
    server.admits(4, || from(1).header("x-key", "hunter2").extension("é".repeat(999))).await;
    server.admits(3, || from(1).header("x-key", "hunter3")).await;
    server.admits(2, || from(1)).await;
    let (snapshot, label) = (layer.handle().snapshot(), "é".repeat(128));
    assert_eq!(
        shown(&snapshot.heaviest),
        [(Some(&*label), 4), (None, 3), (Some("203.0.113.1"), 2)]
    );
    assert_eq!(snapshot.heaviest[1].id, KeyId::of("hunter3"));
    assert!(!format!("{snapshot:?}").contains("hunter"));
}

#[tokio::test(start_paused = true)]
async fn heavy_keys_stand_out_of_a_flood_that_is_too_fast_to_count_in_full() {
    let builder = RateLimitLayer::builder(Rate::per_hour(1)).key(|n: &u32| *n).max_keys(1_000);
    let handle = builder.build().unwrap().handle();
    for n in 10..60_010u32 {
        let key = [1, 1, 1, 2].get(n as usize % 20).copied().unwrap_or(n);
        _ = handle.key(KeyId::of(&key)).try_acquire(2);
    }
    let top = handle.snapshot().most_rejected;
    assert_eq!((top.len(), top[0].id, top[1].id), (20, KeyId::of(&1u32), KeyId::of(&2u32)));
    assert!(top[0].count.abs_diff(9_000) < 900 && top[1].count.abs_diff(3_000) < 450, "{top:?}");
    assert!(top[2].count < 100, "{top:?}");
}

#[tokio::test(start_paused = true)]
async fn a_full_table_still_limits_new_keys_and_forgives_none_that_it_has_rejected() {
    let server = |rate| {
        let builder = RateLimitLayer::inbound(rate).per_ip().max_keys(2_000);
        builder.build().unwrap().layer(service_fn(handler))
    };
    async fn round(server: &impl Server, keys: std::ops::Range<u32>, each: usize) -> usize {
        let mut admitted = 0;
        for n in keys {
            admitted += server.admits(each, || from_nth(n)).await;
        }
        admitted
    }

    let (hourly, mut admitted) = (server(Rate::per_hour(5)), 0);
    round(&hourly, 0..2_100, 2).await;
    for _ in 0..10 {
        admitted += round(&hourly, 5_000..5_400, 1).await;
    }
    assert_eq!(admitted, 5 * 400);

    let daily = server(Rate::per_day(1));
    round(&daily, 0..100, 2).await;
    assert_eq!(round(&daily, 1_000..11_000, 1).await, 10_000);
    assert_eq!(round(&daily, 0..100, 1).await, 0);
}
