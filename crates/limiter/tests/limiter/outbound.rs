//! A client's limiter: per host, and listening to the server.

use std::convert::Infallible;

use futures_util::future::join_all;
use http::{Request, Response};
use tokio::time::Instant;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_weir_limiter::{Error, Rate};

use crate::support::*;

/// Refuses requests that have a query, and asks for that many seconds.
async fn upstream(request: Request<()>) -> Result<Response<()>, Infallible> {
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
