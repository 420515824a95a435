//! Batches through `OutboundLayer`, against servers that throttle in the ways that real ones do.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower::ServiceExt;
use tower_weir::{OutboundBuilder, OutboundLayer, Rate, RateLimitLayer};

use crate::backend::{Backend, batch, defaults, get};
use crate::script::{ms, secs, status};
use crate::server::{Kind, Says, Server};

fn under(per_second: u32) -> OutboundBuilder {
    defaults(1).limit(RateLimitLayer::outbound(Rate::per_second(per_second)))
}

fn limited(kind: Kind, says: Says, limit: Rate) -> Backend {
    let mut server = Server::new(kind, says, limit, Duration::ZERO);
    Backend::new(move |now, _| server.answer(now))
}

/// As from nginx's `limit_req`, S3's `SlowDown` and Envoy.
#[tokio::test(start_paused = true)]
async fn a_limit_that_answers_503_loses_no_call() {
    for (kind, per_second) in [(Kind::Spaced, 5), (Kind::Spaced, 50), (Kind::Bucket, 20)] {
        let limit = Rate::per_second(per_second);
        let mut server = Server::new(kind, Says::Nothing, limit, Duration::ZERO);
        let backend = Backend::new(move |now, _| match server.answer(now).body(()).unwrap() {
            response if response.status() == 200 => status(200),
            _ => status(503),
        });
        assert_eq!(batch(&backend.client(under(200)), "/", 300).await, 300, "{kind:?} {limit}");
        let throttled = backend.arrivals(|code| code == 503).len();
        assert!(throttled < 60, "{kind:?} {limit}: {throttled}");
    }
}

#[tokio::test(start_paused = true)]
async fn with_no_limit_set_stated_waits_lose_no_call() {
    for kind in [Kind::Fixed, Kind::Sliding, Kind::Bucket] {
        for limit in [Rate::per_second(10), Rate::new(30, secs(5))] {
            let client = limited(kind, Says::Wait, limit).client(defaults(1));
            assert_eq!(batch(&client, "/", 100).await, 100, "{kind:?} {limit}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_quota_that_was_counted_down_is_waited_for_however_far_its_reset() {
    let backend = limited(Kind::Fixed, Says::Quota, Rate::per_hour(500));
    assert_eq!(batch(&backend.client(under(15)), "/", 1_200).await, 1_200);
    assert_eq!(backend.arrivals(|code| code != 200), []);
}

#[tokio::test(start_paused = true)]
async fn a_long_ban_is_believed_further_each_time_that_it_is_confirmed() {
    for builder in [defaults(1), under(10)] {
        let backend = Backend::new(|now, _| match now < secs(7_200) {
            true => status(429).header("retry-after", 7_200 - now.as_secs()),
            false => status(200),
        });
        let (client, start) = (backend.client(builder), Instant::now());
        while batch(&client, "/", 1).await == 0 {
            sleep(secs(1)).await;
        }
        let during = backend.arrivals(|code| code == 429);
        assert!(during.len() <= 8 && during[1] < secs(62), "{during:?}");
        assert!(start.elapsed() < secs(7_210), "{:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn queued_calls_fail_within_minutes_if_every_answer_states_a_wait() {
    for wait in [1, 20] {
        let backend = Backend::new(move |_, _| status(429).header("retry-after", wait));
        let start = Instant::now();
        assert_eq!(batch(&backend.client(under(10)), "/", 4_000).await, 0);
        assert!(start.elapsed() < secs(300), "{wait}: {:?}", start.elapsed());
        assert!(backend.arrivals(|_| true).len() < 20, "{wait}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_hour_of_throttling_leaves_no_mark() {
    let backend = Backend::new(|now, _| status(if now < secs(3_600) { 429 } else { 200 }));
    let client = backend.client(under(4));
    for _ in 0..8 {
        let client = client.clone();
        tokio::spawn(async move {
            while client.clone().oneshot(get("/")).await.is_ok() {
                sleep(ms(500)).await;
            }
        });
    }
    sleep(secs(3_600 + 80)).await;
    let last = backend.arrivals(|code| code == 200).into_iter().filter(|at| *at > secs(3_670));
    assert!(last.count() >= 36);
}

#[tokio::test(start_paused = true)]
async fn a_spent_quota_holds_only_the_calls_that_it_is_named_for() {
    let server = |limit| Server::new(Kind::Fixed, Says::Quota, limit, Duration::ZERO);
    let (mut search, mut core) = (server(Rate::per_minute(30)), server(Rate::per_hour(5_000)));
    let backend = Backend::new(move |now, request| match request.uri().path().contains("search") {
        true => search.answer(now).header("x-ratelimit-resource", "search"),
        false => core.answer(now).header("x-ratelimit-resource", "core"),
    });
    let client = backend.client(under(10));
    assert_eq!(batch(&client, "/api/v3/search/issues", 1).await, 1);
    let searches = tokio::spawn({
        let client = client.clone();
        async move { batch(&client, "/api/v3/search/issues", 40).await }
    });
    sleep(secs(10)).await;
    let start = Instant::now();
    assert_eq!(batch(&client, "/api/v3/repos/a/b", 20).await, 20);
    assert!(start.elapsed() < secs(3), "{:?}", start.elapsed());
    assert_eq!(searches.await.unwrap(), 40);
    assert_eq!(backend.arrivals(|code| code != 200), []);
}

/// Each call costs 100 tokens. Either quota may be the tighter, and both refill all the while.
#[tokio::test(start_paused = true)]
async fn quotas_of_requests_and_tokens_are_each_used_as_they_refill() {
    for (requests, tokens) in [(120.0, 1e6), (5_000.0, 12_000.0)] {
        let (mut left, mut last) = ([requests, tokens], Duration::ZERO);
        let backend = Backend::new(move |now, _| {
            let minutes = (now - std::mem::replace(&mut last, now)).as_secs_f64() / 60.0;
            let quotas = [("requests", requests, 1.0), ("tokens", tokens, 100.0)];
            left = [0, 1].map(|nth| f64::min(left[nth] + minutes * quotas[nth].1, quotas[nth].1));
            let fits = left[0] >= 1.0 && left[1] >= 100.0;
            let mut answer = status(if fits { 200 } else { 429 });
            for ((unit, limit, cost), left) in quotas.into_iter().zip(&mut left) {
                *left -= if fits { cost } else { 0.0 };
                let reset = format!("{:.0}ms", (limit - *left) / limit * 60_000.0);
                answer = answer
                    .header(format!("x-ratelimit-limit-{unit}"), limit as u64)
                    .header(format!("x-ratelimit-remaining-{unit}"), *left as u64)
                    .header(format!("x-ratelimit-reset-{unit}"), reset);
            }
            answer
        });
        let limit = RateLimitLayer::outbound(Rate::per_second(5_000)).cost(|_: &_| 100);
        let layer = OutboundLayer::builder().limit(limit).build().unwrap();
        let (client, start) = (backend.through(&layer), Instant::now());
        assert_eq!(batch(&client, "/", 480).await, 480);
        assert!(start.elapsed() < secs(185), "{:?}", start.elapsed());
        assert_eq!(backend.arrivals(|code| code != 200), []);
        let arrivals = backend.arrivals(|_| true);
        assert!(arrivals.windows(2).all(|pair| pair[1] - pair[0] < secs(2)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_tier_that_is_faster_than_the_default_keeps_its_own_ceiling() {
    let mut answers = [429].into_iter();
    let backend = Backend::new(move |_, _| status(answers.next().unwrap_or(200)));
    let limit = RateLimitLayer::outbound(Rate::per_second(1))
        .tier("fast", Rate::per_second(100), None)
        .tier_by(|_| Some("fast"));
    let (client, start) = (backend.client(defaults(1).limit(limit)), Instant::now());
    assert_eq!(batch(&client, "/", 200).await, 200);
    assert!(start.elapsed() < ms(2_200), "{:?}", start.elapsed());
}
