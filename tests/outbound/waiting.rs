//! Batches that meet outages and bans.

use std::ops::Range;
use std::time::Duration;

use futures_util::stream::{self, StreamExt};
use http::Request;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::ServiceExt;
use tower_weir::*;

use crate::mock::{Arrivals, Server, get, ms, secs, server, status};

const HOUR: Duration = secs(3_600);

fn down(code: u16, outage: Range<u64>) -> (Server, Arrivals) {
    server(ms(20), move |now| status(if outage.contains(&now) { code } else { 200 }))
}

fn seeded() -> OutboundBuilder {
    OutboundLayer::builder().retry(JitterRetryLayer::outbound().seed(1))
}

fn ten_a_second() -> OutboundBuilder {
    let limit = RateLimitLayer::outbound(Rate::per_second(10));
    seeded().limit(limit)
}

/// How many of `calls` fail, if all are made at once.
async fn lost(builder: OutboundBuilder, server: Server, calls: usize) -> usize {
    let client = builder.build().unwrap().layer(server);
    let calls = JoinSet::from_iter((0..calls).map(|number| {
        let mut request = get("a");
        request.extensions_mut().insert(number);
        client.clone().oneshot(request)
    }));
    let results = calls.join_all().await;
    results.iter().filter(|result| !result.as_ref().is_ok_and(|it| it.status() == 200)).count()
}

#[tokio::test(start_paused = true)]
async fn queued_calls_keep_their_places_through_an_outage_of_up_to_a_minute() {
    for (code, end) in [(503, 34_000), (503, 90_000), (502, 90_000)] {
        let (server, arrivals) = down(code, 30_000..end);
        let lost = lost(ten_a_second(), server, 5_000).await;
        println!("{code} until {end}: {lost} lost");
        assert!(lost <= 50);
        let (mut seen, mut latest) = (std::collections::BTreeSet::new(), 0);
        for (_, request) in arrivals.all() {
            let &number = request.extensions().get::<usize>().unwrap();
            if seen.insert(number) {
                latest = latest.max(number);
                assert!(number + 10 >= latest, "{number} left after {latest}");
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_longer_outage_fails_them_and_so_does_a_shorter_max_wait() {
    let brief = RateLimitLayer::outbound(Rate::per_second(10)).max_wait(secs(20));
    for (builder, longest) in [(ten_a_second(), 80), (ten_a_second().limit(brief), 30)] {
        let ((server, _), start) = (down(503, 0..u64::MAX), Instant::now());
        assert_eq!(lost(builder, server, 150).await, 150);
        assert!(start.elapsed() <= secs(longest), "{:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn under_wait_up_to_nothing_is_lost_however_the_calls_are_made() {
    for (code, end) in [(503, 34_000), (503, 630_000), (500, 330_000), (429, 630_000)] {
        let (server, _) = down(code, 30_000..end);
        assert_eq!(lost(ten_a_second().wait_up_to(HOUR), server, 1_000).await, 0, "{code}");

        let (server, arrivals) = down(code, 300..end);
        let client = seeded().wait_up_to(HOUR).build().unwrap().layer(server);
        let calls = stream::iter(0..1_000).map(|_| client.clone().oneshot(get("a")));
        assert!(calls.buffered(16).all(async |it| it.unwrap().status() == 200).await, "{code}");
        assert!(arrivals.at("a").len() < 2_200, "{code}: {}", arrivals.at("a").len());
    }
}

#[tokio::test(start_paused = true)]
async fn wait_up_to_waits_out_a_ban_that_ends_in_time_and_no_other() {
    for (ban, expected) in [(1_800, 200), (7_200, 429)] {
        let (server, arrivals) = server(ms(20), move |now| match now / 1_000 {
            now if now < ban => status(429).header("retry-after", ban - now),
            _ => status(200),
        });
        let client = seeded().wait_up_to(HOUR).build().unwrap().layer(server);
        assert_eq!(client.oneshot(get("a")).await.unwrap().status(), expected);
        assert_eq!(arrivals.at("a").len(), if expected == 200 { 2 } else { 1 });
    }
}

#[tokio::test(start_paused = true)]
async fn wait_up_to_ends_and_repeats_no_post_and_no_broken_request_for_ever() {
    let layer = || seeded().wait_up_to(secs(300)).build().unwrap();
    let ((server, arrivals), start) = (down(503, 0..u64::MAX), Instant::now());
    let (layer, post) = (layer(), Request::post("http://b/").body(()).unwrap());
    let client = layer.layer(server);
    assert_eq!(client.clone().oneshot(post).await.unwrap().status(), 503);
    assert_eq!(arrivals.at("b").len(), 1);
    _ = client.oneshot(get("a")).await;
    assert!((secs(280)..=secs(301)).contains(&start.elapsed()), "{:?}", start.elapsed());

    let (server, arrivals) = down(500, 0..u64::MAX);
    _ = layer.layer(server).oneshot(get("c")).await;
    assert!(arrivals.at("c").len() <= 19);
}

#[tokio::test(start_paused = true)]
async fn a_waiting_call_goes_out_once_a_forced_circuit_is_reset() {
    let (layer, (server, _)) = (seeded().wait_up_to(HOUR).build().unwrap(), down(0, 0..0));
    layer.handle().breaker().force_open();
    let call = tokio::spawn(layer.layer(server).oneshot(get("a")));
    sleep(secs(100)).await;
    layer.handle().breaker().reset();
    let start = Instant::now();
    let response = call.await.unwrap().unwrap();
    assert!(start.elapsed() <= secs(2) && response.extensions().get::<AttemptCount>().is_none());
}

#[tokio::test(start_paused = true)]
async fn calls_that_are_throttled_for_good_fail_in_minutes_or_if_that_is_known_at_once() {
    let unpaid = |head: &ResponseHead<'_>| (head.status == 429).then_some(Outcome::PERMANENT);
    for (builder, longest) in [(ten_a_second(), 600), (ten_a_second().classify(unpaid), 2)] {
        let ((server, _), start) = (down(429, 0..u64::MAX), Instant::now());
        assert_eq!(lost(builder, server, 4_000).await, 4_000);
        assert!(start.elapsed() <= secs(longest), "{:?}", start.elapsed());
    }
}
