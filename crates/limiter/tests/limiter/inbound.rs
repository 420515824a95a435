//! Policies on a server.

use std::convert::Infallible;
use std::net::{Ipv4Addr, SocketAddr};

use futures_util::future::join_all;
use http::{Request, Response, StatusCode};
use tokio::time::{Instant, sleep};
use tower::{Layer, service_fn};
use tower_weir_limiter::{
    ClientIp, ClientIpConfig, KeyConfig, LimiterConfig, Quota, QuotaHeaders, Rate,
};

use crate::support::*;

fn nth_address(n: u32) -> http::request::Builder {
    Request::builder().extension(SocketAddr::from((Ipv4Addr::from(0x0a00_0000 + n), 1)))
}

#[tokio::test(start_paused = true)]
async fn a_window_admits_its_count_at_once_and_then_none_until_it_slides() {
    let layer = RateLimitLayer::inbound(Rate::per_minute(5)).build().unwrap();
    let server = layer.layer(service_fn(handler));
    assert_eq!(server.admits(2, || from(1)).await, 2);
    sleep(secs(1)).await;
    assert_eq!(server.admits(9, || from(2)).await, 3);
    sleep(ms(58_999)).await;
    assert_eq!(server.admits(9, || from(3)).await, 0);
    sleep(ms(1)).await;
    assert_eq!(server.admits(9, || from(3)).await, 2);
}

#[tokio::test(start_paused = true)]
async fn max_wait_delays_a_request_instead_of_refusing_it() {
    let layer = BurstBucketLayer::inbound(Rate::per_second(10), 1).per_ip().max_wait(ms(250));
    let (server, start) = (layer.build().unwrap().layer(service_fn(handler)), Instant::now());
    let timed = async |client| (server.send(from(client)).await.status().as_u16(), start.elapsed());
    let answers = join_all([1, 1, 1, 1, 2].map(timed)).await;
    assert_eq!(answers, [(200, ms(0)), (200, ms(100)), (200, ms(200)), (429, ms(0)), (200, ms(0))]);
}

#[tokio::test(start_paused = true)]
async fn a_settled_cost_is_refunded_or_topped_up() {
    let builder = BurstBucketLayer::inbound(Rate::per_hour(1), 10).cost(|_: &Request<()>| 6);
    let calls = RateLimitLayer::limit(Rate::per_hour(50)).every_call();
    let layer = builder.charge_reported().and("calls", calls).build().unwrap();
    let server = layer.layer(service_fn(handler));
    let left =
        || Vec::from_iter(layer.handle().snapshot().limits.iter().map(|l| l.tokens.unwrap()));

    assert_eq!(quota_headers(&server.send(from(1).header("used", 2)).await)[1], "8");
    assert_eq!(left(), [8, 49]);
    assert_eq!(quota_headers(&server.send(from(1).header("used", 7)).await)[1], "1");
    assert_eq!(left(), [1, 48]);

    sleep(secs(9 * 3_600)).await;
    server.send(from(1).header("used", 30)).await;
    assert_eq!(server.send(from(1)).await.headers()["retry-after"], (26 * 3_600).to_string());

    sleep(secs(30 * 3_600)).await;
    server.send(from(1)).await;
    assert_eq!(left()[0], 4);
}

#[tokio::test(start_paused = true)]
async fn only_failed_logins_count_and_parallel_guesses_cannot_overdraw() {
    async fn check(server: impl Server) {
        assert_eq!(server.admits(50, || from(1).header("slow", 300)).await, 50);
        assert_eq!(server.admits(11, || from(1).header("want", 401)).await, 10);

        let guess = |_| server.send(from(2).header("want", 401).header("slow", 300));
        let answers = join_all((0..100).map(guess)).await;
        assert_eq!(answers.iter().filter(|answer| answer.status() == 401).count(), 10);

        // Hanging up before the answer does not get a guess back.
        for _ in 0..10 {
            let abandoned = server.send(from(3).header("slow", 300));
            tokio::time::timeout(ms(1), abandoned).await.unwrap_err();
        }
        assert_eq!(server.admits(1, || from(3)).await, 0);
    }

    let failed = |status| status == StatusCode::UNAUTHORIZED;
    let bucket = BurstBucketLayer::inbound(Rate::per_minute(1), 10).per_ip().count_only(failed);
    check(bucket.build().unwrap().layer(service_fn(handler))).await;
    let window = RateLimitLayer::inbound(Rate::per_minute(10)).per_ip().count_only(failed);
    check(window.build().unwrap().layer(service_fn(handler))).await;
}

#[tokio::test(start_paused = true)]
async fn a_refund_lets_a_waiter_go_at_once() {
    let builder = BurstBucketLayer::inbound(Rate::per_minute(1), 2).max_wait(secs(60));
    let server = builder.count_only(|_| false).build().unwrap().layer(service_fn(handler));
    let start = Instant::now();
    join_all([10, 10, 10].map(|slow| server.send(from(1).header("slow", slow)))).await;
    assert_eq!(start.elapsed(), ms(20));
}

#[tokio::test(start_paused = true)]
async fn observing_refuses_nothing_and_reports_what_it_would() {
    let journal = Journal::default();
    let builder =
        BurstBucketLayer::inbound(Rate::per_second(1), 2).observe_only().listener(journal.clone());
    let server = builder.clone().per_ip().build().unwrap().layer(service_fn(handler));
    assert_eq!(server.admits(5, || from(1)).await, 5);
    assert_eq!(journal.take(), ["would over_limit"; 3]);
    assert!(server.send(from(2)).await.headers().is_empty());
    assert_eq!(server.send(Request::builder()).await.status(), 200);
    assert_eq!(journal.take(), ["would no_peer_address"]);

    // One of the three would have waited instead.
    let server = builder.max_wait(secs(1)).build().unwrap().layer(service_fn(handler));
    let start = Instant::now();
    assert_eq!(server.admits(5, || from(1)).await, 5);
    assert_eq!((journal.take().len(), start.elapsed()), (2, ms(0)));
}

#[tokio::test(start_paused = true)]
async fn exempt_requests_cost_nothing_and_get_no_headers() {
    let layer = BurstBucketLayer::inbound(Rate::per_hour(1), 1)
        .exempt(|request| request.uri.path() == "/health")
        .allow(ClientIp::peer().within(["203.0.113.8/30"]).unwrap())
        .build()
        .unwrap();
    let server = layer.layer(service_fn(handler));
    assert_eq!(server.admits(5, || from(1).uri("/health")).await, 5);
    assert!(server.send(from(9)).await.headers().is_empty());
    assert_eq!(server.admits(5, || from(12)).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_configured_allow_list_finds_the_client_as_the_key_does() {
    let mut config = LimiterConfig::new(Rate::per_hour(1), None);
    let behind =
        ClientIpConfig { trusted_proxies: vec!["203.0.113.1".into()], ..Default::default() };
    config.key = Some(KeyConfig::ClientIp(behind));
    config.allow = vec!["192.0.2.0/24".into()];
    let server = RateLimitLayer::inbound_from(config).build().unwrap().layer(service_fn(handler));
    assert_eq!(server.admits(3, || from(1).header("x-forwarded-for", "192.0.2.9")).await, 3);
    assert_eq!(server.admits(3, || from(2).header("x-forwarded-for", "192.0.2.9")).await, 1);
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_new_keys_stays_within_the_cap_and_forgives_nobody() {
    let layer =
        BurstBucketLayer::inbound(Rate::per_hour(1), 5).per_ip().max_keys(1_000).build().unwrap();
    let server = layer.layer(service_fn(handler));
    assert_eq!(server.admits(6, || from(1)).await, 5);
    sleep(secs(600)).await;
    for n in 0..20_000 {
        assert_eq!(server.send(nth_address(n)).await.status(), 200);
    }
    assert!((900..=1_000).contains(&layer.handle().snapshot().keys));
    assert_eq!(server.admits(1, || from(1)).await, 0);
    assert_eq!(server.admits(9, || from(2)).await, 5);
    assert_eq!(tokio::runtime::Handle::current().metrics().num_alive_tasks(), 0);
}

#[tokio::test(start_paused = true)]
async fn a_full_table_can_refuse_newcomers_instead() {
    let builder = BurstBucketLayer::inbound(Rate::per_minute(1), 5).per_ip().max_keys(3);
    let layer = builder.refuse_new_keys().build().unwrap();
    let server = layer.layer(service_fn(handler));
    for (client, status) in [(1, 200), (2, 200), (3, 200), (4, 429), (1, 200)] {
        assert_eq!(server.send(from(client)).await.status(), status);
    }
    assert_eq!(layer.handle().key("203.0.113.4").quota().await.unwrap().remaining, 5);
    sleep(secs(60)).await;
    assert_eq!(server.send(from(4)).await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_refusal_by_an_inner_limiter_costs_the_outer_one_nothing() {
    let outer = BurstBucketLayer::inbound(Rate::per_hour(1), 10).build().unwrap();
    let inner = RateLimitLayer::inbound(Rate::per_minute(2)).build().unwrap();
    let server = outer.layer(inner.layer(service_fn(handler)));
    assert_eq!(server.admits(20, || from(1)).await, 2);
    assert_eq!(outer.handle().snapshot().tokens, Some(8));
    assert_eq!(quota_headers(&server.send(from(1)).await), ["2", "0", "60"]);
    // A handler's own 429 is an answer like any other.
    outer.layer(service_fn(handler)).send(from(1).header("want", 429)).await;
    assert_eq!(outer.handle().snapshot().tokens, Some(7));
}

#[tokio::test(start_paused = true)]
async fn handlers_can_read_the_tightest_quota() {
    let echo = service_fn(async |request: Request<()>| {
        let left = request.extensions().get::<Quota>().map(|quota| quota.remaining);
        Ok::<_, Infallible>(Response::new(format!("{left:?}")))
    });
    let limiter =
        |count| RateLimitLayer::inbound(Rate::per_minute(count)).headers(QuotaHeaders::None);
    let exposing = |count| limiter(count).expose_quota().build().unwrap();
    for (outer, inner) in [(3, 9), (9, 3)] {
        let response = exposing(outer).layer(exposing(inner).layer(echo)).send(from(1)).await;
        assert_eq!((response.body().as_str(), response.headers().len()), ("Some(2)", 0));
    }
    let with_two = limiter(9).and("tight", RateLimitLayer::limit(Rate::per_minute(3)));
    let response = with_two.expose_quota().build().unwrap().layer(echo).send(from(1)).await;
    assert_eq!(response.body(), "Some(2)");
    assert_eq!(limiter(3).build().unwrap().layer(echo).send(from(1)).await.body(), "None");
}

#[tokio::test(start_paused = true)]
async fn a_custom_refusal_states_the_wait_and_a_fallback_does_not() {
    for (status, retry_after) in [(400, Some("60")), (200, None)] {
        let layer = RateLimitLayer::inbound(Rate::per_minute(1))
            .on_reject(move |_| {
                Ok(Response::builder().status(status).body("own".to_owned()).unwrap())
            })
            .build()
            .unwrap();
        let server = layer.layer(service_fn(handler));
        server.send(from(1)).await;
        let response = server.send(from(1)).await;
        assert_eq!((response.body().as_str(), quota_headers(&response)), ("own", ["1", "0", "60"]));
        assert_eq!(
            response.headers().get("retry-after").map(|wait| wait.to_str().unwrap()),
            retry_after
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_that_would_have_been_refused_is_not_settled_either() {
    let builder = BurstBucketLayer::inbound(Rate::per_second(1), 1).observe_only();
    let layer = builder.charge_reported().build().unwrap();
    let server = layer.layer(service_fn(handler));
    server.send(from(1)).await;
    server.send(from(1).header("used", 9)).await;
    sleep(secs(1)).await;
    assert_eq!(layer.handle().snapshot().tokens, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_plain_limiters_refusal_makes_an_http_response() {
    let layer = RateLimitLayer::builder(Rate::per_second(1)).max_wait(ms(0)).build().unwrap();
    let mut calls = offer(&over_backend(&layer).0, 0..2).await;
    let rejection = calls.remove(1).await.unwrap().unwrap_err().rejection().unwrap().clone();
    assert_eq!(tower_weir_limiter::refusal_response::<()>(rejection).status(), 429);
}

#[tokio::test(start_paused = true)]
async fn an_exempt_request_passes_when_the_quota_is_spent() {
    let builder = RateLimitLayer::inbound(Rate::per_hour(1)).max_wait(secs(9_000));
    let layer = builder.exempt(|request| request.uri.path() == "/health").build().unwrap();
    let (server, start) = (layer.layer(service_fn(handler)), Instant::now());
    let send = |path| server.send(from(1).uri(path));
    let health = async { (send("/health").await.status().as_u16(), start.elapsed()) };
    assert_eq!(tokio::join!(biased; send("/"), send("/"), health).2, (200, ms(0)));
}

#[tokio::test(start_paused = true)]
async fn a_configured_allow_list_looks_past_the_proxy_wherever_a_key_names_it() {
    let trusted_proxies = vec!["203.0.113.1".into()];
    let behind = KeyConfig::ClientIp(ClientIpConfig { trusted_proxies, ..Default::default() });
    let mut combined = LimiterConfig::new(Rate::per_hour(1), None);
    combined.allow = vec!["203.0.113.0/24".into()];
    let mut further = combined.clone();
    combined.key = Some(KeyConfig::All(vec![KeyConfig::Global, behind.clone()]));
    let mut per_ip = tower_weir_limiter::LimitConfig::new(Rate::per_hour(1), None);
    per_ip.key = Some(behind);
    further.and.insert("ip".into(), per_ip);

    for config in [combined, further] {
        let layer = RateLimitLayer::inbound_from(config).build().unwrap();
        let server = layer.layer(service_fn(handler));
        for (client, admitted) in [("192.0.2.9", 1), ("203.0.113.9", 3)] {
            let request = || from(1).header("x-forwarded-for", client);
            assert_eq!(server.admits(3, request).await, admitted, "{client}");
        }
    }
}
