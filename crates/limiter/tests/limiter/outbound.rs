//! A client's limiter: per host, and listening to the server.

use std::convert::Infallible;

use futures_util::future::join_all;
use http::{Request, Response};
use tokio::time::Instant;
use tokio::time::sleep;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_weir_limiter::{Error, Key, Rate, RequestHead};

use crate::support::*;

/// Refuses requests that have a query, and asks for that many seconds.
pub(crate) async fn upstream(request: Request<()>) -> Result<Response<()>, Infallible> {
    let response = match request.uri().query() {
        Some(wait) => Response::builder().status(429).header("retry-after", wait),
        None => Response::builder(),
    };
    Ok(response.body(()).unwrap())
}

/// The second at which each of `uris`, sent together, is answered.
async fn seconds<S>(client: &S, uris: &[&str]) -> Vec<u64>
where
    S: Service<Request<()>, Error = Error> + Clone,
{
    let start = Instant::now();
    let send = async |uri: &&str| {
        client.clone().oneshot(Request::get(*uri).body(()).unwrap()).await.map(drop).unwrap();
        start.elapsed().as_secs()
    };
    join_all(uris.iter().map(send)).await
}

#[tokio::test(start_paused = true)]
async fn each_host_has_its_own_quota() {
    let client =
        RateLimitLayer::outbound(Rate::per_second(1)).build().unwrap().layer(service_fn(upstream));
    let uris =
        ["http://a/", "http://A:80/x", "https://a/", "http://a:81/", "http://b/", "/x", "/y"];
    assert_eq!(seconds(&client, &uris).await, [0, 1, 0, 0, 0, 0, 1]);
}

#[tokio::test(start_paused = true)]
async fn a_stated_wait_holds_that_host_and_no_other_up_to_the_cap() {
    let journal = Journal::default();
    let builder = BurstBucketLayer::outbound(Rate::per_second(100), 100).max_pause(secs(20));
    let layer = builder.listener(journal.clone()).build().unwrap();
    let client = layer.layer(service_fn(upstream));
    assert_eq!(seconds(&client, &["http://a/?5", "http://a/", "http://b/"]).await, [0, 5, 0]);
    assert!(journal.take().contains(&"a paused 5s".to_owned()));
    assert_eq!(seconds(&client, &["http://c/?9999999999", "http://c/"]).await, [0, 20]);

    seconds(&client, &["http://d/?15"]).await;
    layer.handle().key("http://d").reset().await.unwrap();
    assert_eq!(seconds(&client, &["http://d/"]).await, [0]);
}

#[tokio::test(start_paused = true)]
async fn a_fixed_rate_ignores_the_server() {
    let layer =
        BurstBucketLayer::outbound(Rate::per_second(100), 100).fixed_rate().build().unwrap();
    assert_eq!(
        seconds(&layer.layer(service_fn(upstream)), &["http://a/?5", "http://a/"]).await,
        [0, 0]
    );
}

#[tokio::test(start_paused = true)]
async fn a_further_limit_counts_by_its_own_key() {
    let by_path = Key::from_fn(|head: &RequestHead<'_>| Some(head.uri.path().len()));
    let paths = BurstBucketLayer::limit(Rate::per_second(1), 1).key(by_path);
    let builder = BurstBucketLayer::outbound(Rate::per_second(9), 9).and("path", paths);
    let client = builder.build().unwrap().layer(service_fn(upstream));
    assert_eq!(seconds(&client, &["http://a/", "http://b/", "http://a/x"]).await, [0, 1, 0]);
}

#[tokio::test(start_paused = true)]
async fn a_new_cap_on_pauses_applies_to_the_next_answer() {
    let layer = BurstBucketLayer::outbound(Rate::per_second(100), 100).build().unwrap();
    let mut config = layer.handle().config();
    config.max_pause = secs(2);
    layer.handle().apply(&config).unwrap();
    let client = layer.layer(service_fn(upstream));
    assert_eq!(seconds(&client, &["http://a/?30", "http://a/"]).await, [0, 2]);
}

#[tokio::test(start_paused = true)]
async fn a_slow_answer_still_finds_the_name_of_its_host() {
    let journal = Journal::default();
    let builder = BurstBucketLayer::outbound(Rate::per_second(9), 9).max_keys(9);
    let slow = service_fn(async |request| (sleep(secs(50)).await, upstream(request).await).1);
    let client = builder.listener(journal.clone()).build().unwrap().layer(slow);
    // A new host has the table look for those that it can forget.
    let newcomer = async { (sleep(secs(40)).await, seconds(&client, &["http://b/"]).await) };
    tokio::join!(seconds(&client, &["http://a/?5"]), newcomer);
    assert!(journal.take().contains(&"a paused 5s".to_owned()));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_is_marked_as_paced_only_by_a_limiter_that_will_slow_down_for_it() {
    let builder = RateLimitLayer::outbound(Rate::per_second(9));
    for (builder, is_marked) in [(builder.clone(), true), (builder.observe_only(), false)] {
        let client = builder.build().unwrap().layer(service_fn(upstream));
        let response = client.oneshot(Request::get("http://a/?5").body(()).unwrap()).await.unwrap();
        assert_eq!(
            response.extensions().get::<tower_weir_http::internal::Paced>().is_some(),
            is_marked
        );
    }
}
