//! A changed file, applied to running layers.

use tokio::time::{Instant, sleep};
use tower::ServiceExt;
use tower_weir::*;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_limiter_keeps_each_keys_usage() {
    let file = |text| toml::from_str::<LimiterConfig>(text).unwrap();
    let limit = BurstBucketLayer::inbound_from(file("rate = '1/h'\nburst = 5\nkey = 'ip'"));
    let limit = limit.build().unwrap().handle();
    let client = limit.key("192.0.2.1");
    client.try_acquire(4).unwrap();

    limit.apply(&file("rate = '1/s'\nburst = 10\nkey = 'ip'")).unwrap();
    assert_eq!(client.quota().await.unwrap().remaining, 6);
    sleep(ms(2_000)).await;
    assert_eq!(client.quota().await.unwrap().remaining, 8);
}

#[tokio::test(start_paused = true)]
async fn an_open_circuit_stays_open_and_retry_follows_the_new_file() {
    let file = |text: &str| toml::from_str(&format!("breaker.consecutive_failures = 3\n{text}"));
    let layer = OutboundLayer::builder().config(file("").unwrap()).build().unwrap();
    let call = async |host| layer.layer(answering(503)).oneshot(get(host)).await;
    call("a").await.unwrap();

    let next =
        "breaker.open_for = '1min'\nretry = { attempts = 2, backoff_base = '7s', jitter = 'none' }";
    layer.handle().apply(&file(next).unwrap()).unwrap();
    let refusal = call("a").await.unwrap_err();
    assert_eq!(refusal.rejection().unwrap().retry_after(), Some(ms(60_000)));

    let start = Instant::now();
    assert_eq!(call("b").await.unwrap().extensions().get(), Some(&AttemptCount(2)));
    assert_eq!(start.elapsed(), ms(7_000));
}

#[test]
fn a_bad_file_changes_nothing_and_says_why() {
    let file = |text: &str| toml::from_str::<OutboundConfig>(text).unwrap();
    let first = file("limit.rate = '1/s'");
    let handle = OutboundLayer::builder().config(first.clone()).build().unwrap().handle();
    let good = "limit.rate = '9/s'\nretry.attempts = 9\nbreaker.probes = 9\nattempt_timeout = '9s'";
    for (bad, why) in [
        ("retry.backoff_base = '1min'", "`retry.backoff_base` is 60s, but it must be at most"),
        ("breaker.min_calls = 0", "`breaker.min_calls` is 0, but it must be at least 1"),
        ("limit.burst = 5", "`limit.burst` is "),
        ("limit.max_keys = 5", "`limit.max_keys` is 5, but it must be 1000000 as it was built"),
    ] {
        let error = handle.apply(&file(&format!("{good}\n{bad}"))).unwrap_err();
        assert!(error.to_string().starts_with(why), "{error}");
        assert_eq!(handle.config(), first);
    }
}
