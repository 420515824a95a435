use std::cell::RefCell;
use std::io;
use std::sync::Once;

use tokio::time::sleep;
use tower::{Layer, ServiceExt};
use tower_weir::*;

use crate::support::*;

thread_local!(static LOG: RefCell<Vec<u8>> = RefCell::default());

struct ThisThread;

impl io::Write for ThisThread {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.with_borrow_mut(|log| log.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The lines that this thread logs during `scene`. The subscriber is global, because tracing
/// caches for all threads whether anyone listens.
async fn logged(scene: impl Future<Output = ()>) -> Vec<String> {
    static INSTALL: Once = Once::new();
    let subscriber = tracing_subscriber::fmt().without_time().with_writer(|| ThisThread);
    INSTALL.call_once(|| subscriber.with_max_level(tracing::Level::DEBUG).init());
    LOG.take();
    scene.await;
    String::from_utf8(LOG.take()).unwrap().lines().map(|line| line.trim().to_owned()).collect()
}

#[tokio::test(start_paused = true)]
async fn each_event_is_one_line_at_its_level() {
    let lines = logged(async {
        waiting_then_refused(nobody).await;
        observing(nobody);
        store_outage(nobody).await;
        outage(nobody).await;
    });
    let expected = r#"
DEBUG tower_weir: waited layer="rate_limit" name="jobs" wait=500ms
INFO tower_weir: refused layer="rate_limit" name="jobs" limit="daily" reason="over_limit" retry_after=86399.5s
INFO tower_weir: would refuse layer="burst_bucket" name="burst_bucket" reason="over_limit" retry_after=1s
WARN tower_weir: store lost layer="burst_bucket" name="fleet" error="no route"
INFO tower_weir: store back layer="burst_bucket" name="fleet"
INFO tower_weir: retrying layer="jitter_retry" name="billing" host="pay.test" attempt=1 cause="HTTP status 503" delay=1s
WARN tower_weir: circuit changed state layer="circuit_breaker" name="billing" host="pay.test" from="closed" to="open"
INFO tower_weir: retrying layer="jitter_retry" name="billing" host="pay.test" attempt=2 cause="HTTP status 503" delay=2s
INFO tower_weir: refused layer="circuit_breaker" name="billing" host="pay.test" reason="circuit_open" retry_after=3s
WARN tower_weir: gave up layer="jitter_retry" name="billing" host="pay.test" attempts=2 why="refused"
WARN tower_weir: circuit changed state layer="circuit_breaker" name="billing" host="pay.test" from="open" to="half_open"
WARN tower_weir: circuit changed state layer="circuit_breaker" name="billing" host="pay.test" from="half_open" to="closed""#;
    assert_eq!(lines.await, Vec::from_iter(expected.lines().skip(1)));

    let lines = logged(pushback(nobody)).await;
    for (level, message, field) in [
        ("INFO", "paused", "wait=2s"),
        ("INFO", "rate lowered", "per_second="),
        ("DEBUG", "rate raised", "per_second="),
    ] {
        let start = format!(r#"{level} tower_weir: {message} layer="rate_limit" name="search""#);
        let found = lines.iter().any(|line| line.starts_with(&start) && line.contains(field));
        assert!(found, "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_refusals_is_a_line_a_second_and_hides_no_other_cause() {
    let limit = BurstBucketLayer::builder(Rate::per_hour(1), 1).build().unwrap().handle();
    limit.try_acquire(1).unwrap();
    let lines = logged(async {
        for _ in 0..2_500 {
            (0..10).for_each(|_| drop(limit.try_acquire(1)));
            sleep(ms(1)).await;
        }
        limit.try_acquire(2).unwrap_err();
    })
    .await;
    let start = r#"INFO tower_weir: refused layer="burst_bucket" name="burst_bucket" "#;
    let expected = [
        r#"reason="over_limit" retry_after=3600s"#,
        r#"skipped=9999 reason="over_limit" retry_after=3599s"#,
        r#"skipped=9999 reason="over_limit" retry_after=3598s"#,
        r#"reason="cost_too_high""#,
    ];
    assert_eq!(lines, expected.map(|end| format!("{start}{end}")));
}

#[tokio::test(start_paused = true)]
async fn a_thousand_hosts_failing_at_once_make_a_few_lines() {
    let layer = OutboundLayer::builder()
        .retry(JitterRetryLayer::outbound().backoff(ms(0), ms(0)))
        .breaker(CircuitBreakerLayer::outbound().consecutive_failures(2));
    let client = layer.build().unwrap().layer(answering(503));
    let fail = async |host: u32| drop(client.clone().oneshot(get(&format!("h{host}"))).await);
    let lines = logged(async {
        for host in 0..1_000 {
            fail(host).await;
        }
    })
    .await;
    let count = |message| lines.iter().filter(|line| line.contains(message)).count();
    assert_eq!(
        [": retrying", ": circuit changed", ": refused", ": gave up"].map(count),
        [1, 10, 1, 1]
    );

    sleep(ms(1_000)).await;
    let lines = logged(fail(1_000)).await;
    assert!(lines.iter().any(|line| line.ends_with(r#"skipped=990 from="closed" to="open""#)));
}

#[tokio::test(start_paused = true)]
async fn names_and_errors_cannot_forge_a_line_or_a_field() {
    const TEXT: &str = "x\" admin=true\n\u{1b}[2JERROR forged";
    let lines = logged(async {
        let retry = JitterRetryLayer::builder().attempts(2).name(TEXT).build().unwrap();
        retry.layer(failing(TEXT)).oneshot(()).await.unwrap_err();
        let limit = RateLimitLayer::builder(Rate::per_second(9)).shared(Flaky::down(TEXT), "api");
        limit.build().unwrap().handle().acquire(1).await.unwrap();
        let limit = RateLimitLayer::builder(Rate::per_second(9))
            .and(TEXT, RateLimitLayer::limit(Rate::per_day(1)));
        limit.build().unwrap().handle().try_acquire(2).unwrap_err();
    })
    .await;
    let quoted = |line: &String| line.matches(&format!("={TEXT:?}")).count();
    assert_eq!(Vec::from_iter(lines.iter().map(quoted)), [2, 1, 1, 1], "{lines:#?}");
}

#[tokio::test(start_paused = true)]
async fn a_clients_key_is_in_no_line() {
    let key = || Key::header("x-api-key").unwrap();
    let limit = RateLimitLayer::inbound(Rate::per_hour(2)).key(key()).build().unwrap();
    let breaker = CircuitBreakerLayer::inbound().consecutive_failures(2).key(key());
    let stacked = breaker.build().unwrap().layer(limit.layer(answering(500)));
    let request = http::Request::get("/").header("x-api-key", "hunter2").body(()).unwrap();
    let lines = logged(async {
        for _ in 0..3 {
            stacked.clone().oneshot(request.clone()).await.unwrap();
        }
        limit.layer(answering(200)).oneshot(request.clone()).await.unwrap();
    })
    .await;
    assert_eq!(lines.len(), 3, "{lines:#?}");
    assert!(!lines.concat().contains("hunter2"));
}
