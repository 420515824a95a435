//! The limiters' promises, held across replicas.

use std::convert::Infallible;

use http::{Request, Response, StatusCode};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir_burst_bucket::Key;
use tower_weir_burst_bucket::store::check_contract;
use tower_weir_rate_limit::RateLimitLayer;

use super::*;

/// Answers with the status in the request's `want` header.
pub(crate) async fn handler(request: Request<()>) -> Result<Response<String>, Infallible> {
    let status = request.headers().get("want").map_or("200", |want| want.to_str().unwrap());
    Ok(Response::builder().status(status).header("retry-after", "30").body(String::new()).unwrap())
}

pub(crate) fn request(headers: &[(&str, &str)]) -> Request<()> {
    let builder = Request::get("http://partner.test/");
    headers
        .iter()
        .fold(builder, |builder, &(name, value)| builder.header(name, value))
        .body(())
        .unwrap()
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn the_store_keeps_the_contract() {
    let server = Server::start();
    check_contract(&replica(&server), "contract").await;
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn replicas_whose_clocks_differ_share_one_quota_from_a_cold_start() {
    let server = Server::start();
    let behind = bucket(replica(&server), 10);
    tokio::time::pause();
    tokio::time::advance(Duration::from_secs(30)).await;
    tokio::time::resume();
    let ahead = bucket(replica(&server), 10);
    let (first, second) = tokio::join!(admitted(&behind, "a", 50), admitted(&ahead, "a", 50));
    assert_eq!(first + second, 10);
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn keys_expire_when_they_have_refilled_and_short_waits_survive() {
    let server = Server::start();
    let cases = [(Rate::new(1, ms(10_000)), 1, 10_000), (Rate::per_second(1_000), 5_400, 5_400)];
    for (rate, burst, refill) in cases {
        let layer = BurstBucketLayer::builder(rate, burst).max_wait(Duration::ZERO);
        let limiter = layer.shared(replica(&server), "api").build().unwrap().handle();
        server.run::<()>("FLUSHALL");
        let start = Instant::now();
        limiter.acquire(burst).await.unwrap();
        let wait = limiter.acquire(burst).await.unwrap_err().retry_after().unwrap();
        let [key]: [String; 1] = server.run("KEYS *");
        let lifetime = ms(server.run(&format!("PTTL {key}")));
        let least = ms(refill - 2).saturating_sub(start.elapsed());
        assert!((least..=ms(refill)).contains(&wait), "{wait:?}");
        assert!((least..=ms(refill + 1)).contains(&lifetime), "{lifetime:?}");
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn names_and_prefixes_keep_limiters_apart_and_keys_stay_secret() {
    let server = Server::start();
    let store = replica(&server);
    let elsewhere = strict(RedisStore::builder(server.url()).prefix("shop"));
    let cases = [
        (&store, "login", "hunter2"),
        (&store, "api", "hunter2"),
        (&elsewhere, "api", "hunter2"),
        (&store, "a:b", "c"),
        (&store, "a", "b:c"),
        (&store, "a%3ab", "c"),
        (&store, "{x} \r\n*é", "c"),
    ];
    for (store, name, key) in cases {
        let layer = BurstBucketLayer::builder(Rate::per_hour(1), 3).key(|key: &String| key.clone());
        let layer = layer.max_wait(Duration::ZERO).shared(store.clone(), name).build().unwrap();
        assert_eq!(admitted(&layer.handle(), key, 5).await, 3, "{name}");
    }
    let keys: Vec<String> = server.run("KEYS *");
    assert_eq!(keys.len(), cases.len());
    assert!(keys.iter().all(|key| !key.contains("hunter2")));
    assert!(keys.iter().any(|key| key.contains(":%7bx%7d%20%0d%0a%2a%c3%a9:")), "{keys:?}");
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_deploy_that_changes_the_limit_keeps_usage() {
    let server = Server::start();
    let (old, new) = (bucket(replica(&server), 100), bucket(replica(&server), 5));
    assert_eq!(admitted(&old, "light", 2).await, 2);
    assert_eq!(admitted(&old, "heavy", 60).await, 60);
    new.set_rate(Rate::per_day(7)).unwrap();
    assert_eq!(admitted(&new, "light", 50).await, 3);
    assert_eq!(admitted(&new, "heavy", 50).await, 0);
    assert_eq!(admitted(&old, "heavy", 50).await, 40);
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_limit_that_changes_shape_counts_apart_from_its_old_self() {
    let server = Server::start();
    let old = bucket(replica(&server), 3);
    let new = RateLimitLayer::builder(Rate::per_hour(3)).key(|key: &String| key.clone());
    let new = new.max_wait(Duration::ZERO).shared(replica(&server), "api").build().unwrap();
    assert_eq!(admitted(&old, "a", 2).await, 2);
    assert_eq!(admitted(&new.handle(), "a", 5).await, 1);
    assert_eq!(admitted(&old, "a", 5).await, 1);
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn tiers_further_limits_refunds_and_headers_hold_across_replicas() {
    let server = Server::start();
    let replicas = [(); 2].map(|()| {
        let layer = RateLimitLayer::inbound(Rate::per_hour(2))
            .key(Key::header("user").unwrap())
            .tier("pro", Rate::per_hour(10), None)
            .tier_by(|head| head.headers.get("plan")?.to_str().ok())
            .and("everyone", BurstBucketLayer::limit(Rate::per_day(1), 5).global())
            .count_only(|status| status == StatusCode::UNAUTHORIZED)
            .shared(replica(&server), "login");
        layer.build().unwrap()
    });
    let mut turns = replicas.iter().cycle();
    let mut send = async |headers: &[(&str, &str)]| {
        let layer = turns.next().unwrap();
        let response = layer.layer(service_fn(handler)).oneshot(request(headers)).await.unwrap();
        // It follows any refund on the same connection, so the other replica finds that done.
        remaining(&layer.handle(), "").await;
        let number = |name| response.headers()[name].to_str().unwrap().parse::<u32>().unwrap();
        (response.status().as_u16(), number("x-ratelimit-limit"), number("x-ratelimit-remaining"))
    };

    for _ in 0..8 {
        assert_eq!(send(&[("user", "ann")]).await.0, 200);
    }
    let ann = [("user", "ann"), ("want", "401")];
    for expected in [(401, 2, 1), (401, 2, 0), (429, 2, 0), (429, 2, 0)] {
        assert_eq!(send(&ann).await, expected);
    }
    let bob = [("user", "bob"), ("plan", "pro"), ("want", "401")];
    for expected in [(401, 5, 2), (401, 5, 1), (401, 5, 0), (429, 5, 0)] {
        assert_eq!(send(&bob).await, expected);
    }
    assert_eq!(replicas[0].handle().key("bob").tier("pro").quota().await.unwrap().remaining, 7);
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn costs_and_their_corrections_hold_across_replicas() {
    let server = Server::start();
    let [here, elsewhere] = [(); 2].map(|()| {
        let layer = BurstBucketLayer::inbound(Rate::per_day(1), 100)
            .cost(|_: &Request<()>| 30)
            .settle(|head, _| if head.status == 200 { 5 } else { 70 });
        layer.shared(replica(&server), "tokens").build().unwrap()
    });
    for (want, status, left) in [("200", 200, 95), ("201", 201, 25), ("200", 429, 25)] {
        let service = here.layer(service_fn(handler));
        assert_eq!(service.oneshot(request(&[("want", want)])).await.unwrap().status(), status);
        // It follows the correction on the same connection.
        here.handle().key("").quota().await.unwrap();
        assert_eq!(remaining(&elsewhere.handle(), "").await, left);
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn workers_keep_to_one_partners_rate_and_all_wait_out_its_pause() {
    let server = Server::start();
    let arrivals = Arc::new(Mutex::new(Vec::new()));
    let partner = service_fn(|request: Request<()>| {
        arrivals.lock().unwrap().push(Instant::now());
        let status = if request.headers().contains_key("want") { 429 } else { 200 };
        std::future::ready(Response::builder().status(status).header("retry-after", 1).body(()))
    });
    let workers = [(); 3].map(|()| {
        let layer = RateLimitLayer::outbound(Rate::per_second(20)).max_wait(PATIENCE);
        layer.shared(replica(&server), "partner").build().unwrap()
    });
    let send = |worker: usize, headers| workers[worker].layer(partner).oneshot(request(headers));

    let start = Instant::now();
    assert_eq!(send(0, &[("want", "429")]).await.unwrap().status(), 429);
    let is_stored = async || server.statistic("cmdstat_set:calls=") == 2;
    eventually("the pause was stored", is_stored).await;
    let responses = join_all((0..10).map(|call| send(1 + call % 2, &[]))).await;
    assert!(responses.iter().all(|response| response.as_ref().unwrap().status() == 200));
    for (turn, arrival) in (0..).zip(&arrivals.lock().unwrap()[1..]) {
        assert!(*arrival >= start + ms(1_000 + turn * 49), "{turn}: {:?}", *arrival - start);
    }
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn waiters_on_two_replicas_share_one_metronome_and_keep_their_order() {
    let server = Server::start();
    let start = Instant::now();
    let run = async || {
        let layer = RateLimitLayer::builder(Rate::per_second(10)).shared(replica(&server), "jobs");
        let (limiter, order) = (layer.build().unwrap().handle(), Mutex::new(Vec::new()));
        let call = async |n| {
            limiter.acquire(1).await.unwrap();
            order.lock().unwrap().push(n);
        };
        join_all((0..5).map(call)).await;
        order.into_inner().unwrap()
    };
    let (first, second) = tokio::join!(run(), run());
    assert!(start.elapsed() >= ms(900), "{:?}", start.elapsed());
    assert_eq!([first, second], [[0, 1, 2, 3, 4]; 2]);
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_pause_asked_of_one_replica_holds_for_all_until_it_is_reset() {
    let server = Server::start();
    let [told, other] = [(); 2].map(|()| {
        let layer = BurstBucketLayer::outbound(Rate::per_second(100), 100).max_wait(ms(1_000));
        layer.shared(replica(&server), "partner").build().unwrap()
    });
    let handle = other.handle();
    let [told, other] = [told, other].map(|layer| layer.layer(service_fn(handler)));
    assert_eq!(other.clone().oneshot(request(&[])).await.unwrap().status(), 200);
    assert_eq!(told.oneshot(request(&[("want", "429")])).await.unwrap().status(), 429);
    let is_stored = async || server.run::<Vec<String>>("KEYS *:pause:*").len() == 1;
    eventually("the pause was stored", is_stored).await;

    let error = other.clone().oneshot(request(&[])).await.unwrap_err();
    let wait = error.rejection().unwrap().retry_after().unwrap();
    assert!((ms(10_000)..=ms(30_001)).contains(&wait), "{wait:?}");
    let elsewhere = Request::get("http://other.test/").body(()).unwrap();
    assert_eq!(other.clone().oneshot(elsewhere).await.unwrap().status(), 200);

    handle.key("http://partner.test").reset().await.unwrap();
    assert_eq!(other.oneshot(request(&[])).await.unwrap().status(), 200);
}

#[tokio::test]
#[ignore = "needs redis-server; run tests/run"]
async fn a_junk_value_affects_only_its_own_key_until_it_is_reset() {
    let server = Server::start();
    let (limiter, reports) = watched(replica(&server), 100);
    take(&limiter, "spoilt").await.unwrap();
    let [key]: [String; 1] = server.run("KEYS *");
    server.run::<()>(&format!("SET {key} junk"));
    for _ in 0..20 {
        let outcomes = tokio::join!(take(&limiter, "spoilt"), take(&limiter, "sound"));
        assert_eq!(outcomes, (Err(Reason::StoreUnavailable), Ok(())));
    }
    assert!(reports.first_cause().contains("not in version 1 of the stored form"));
    limiter.key("spoilt").reset().await.unwrap();
    assert_eq!(take(&limiter, "spoilt").await, Ok(()));
}
