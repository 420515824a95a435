use std::sync::{Arc, Mutex, OnceLock};

use tower::{Layer, ServiceExt};
use tower_weir::*;

use crate::support::*;

#[derive(Clone, Default)]
struct Heard(Arc<Mutex<Vec<String>>>);

impl Heard {
    fn push(&self, text: impl Into<String>) {
        self.0.lock().unwrap().push(text.into());
    }

    fn take(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().unwrap())
    }

    fn audience(&self) -> impl Audience + use<> {
        let heard = self.clone();
        move |event: &Event<'_>| {
            let who = [Some(event.layer.as_str()), Some(event.name), event.limit, event.host];
            let what = match event.kind {
                EventKind::Refused(why) => format!("Refused({:?})", why.reason()),
                EventKind::WouldRefuse(why) => format!("WouldRefuse({:?})", why.reason()),
                kind => format!("{kind:?}"),
            };
            heard.push(format!("{}: {what}", Vec::from_iter(who.into_iter().flatten()).join(" ")));
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_limiter_says_who_waited_and_which_limit_refused() {
    let heard = Heard::default();
    waiting_then_refused(heard.audience()).await;
    observing(heard.audience());
    store_outage(heard.audience()).await;
    let expected = [
        "rate_limit jobs: Waited(500ms)",
        "rate_limit jobs daily: Refused(OverLimit)",
        "burst_bucket burst_bucket: WouldRefuse(OverLimit)",
        "burst_bucket fleet: StoreLost(\"no route\")",
        "burst_bucket fleet: StoreBack",
    ];
    assert_eq!(heard.take(), expected);
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_told_in_order_by_host_and_without_its_password() {
    let heard = Heard::default();
    outage(heard.audience()).await;
    let expected = [
        "jitter_retry billing pay.test: Retried { attempt: 1, cause: Status(503), delay: 1s }",
        "circuit_breaker billing pay.test: StateChanged { from: Closed, to: Open }",
        "jitter_retry billing pay.test: Retried { attempt: 2, cause: Status(503), delay: 2s }",
        "circuit_breaker billing pay.test: Refused(CircuitOpen)",
        "jitter_retry billing pay.test: GaveUp { attempts: 2, why: Refused }",
        "circuit_breaker billing pay.test: StateChanged { from: Open, to: HalfOpen }",
        "circuit_breaker billing pay.test: StateChanged { from: HalfOpen, to: Closed }",
    ];
    assert_eq!(heard.take(), expected);
}

#[tokio::test(start_paused = true)]
async fn a_servers_pushback_is_told_as_a_pause_a_fall_and_a_rise() {
    let heard = Heard::default();
    pushback(heard.audience()).await;
    let heard = heard.take();
    let first = |what: &str| {
        let start = format!("rate_limit search find.test: {what}");
        heard.iter().position(|event| event.starts_with(&start)).expect(what)
    };
    assert!(first("Paused(2s)").max(first("RateLowered")) < first("RateRaised"));
}

#[test]
fn listeners_run_in_the_order_that_they_were_added() {
    struct Second(Heard);

    impl Listener for Second {
        fn on_event(&self, _: &Event<'_>) {
            self.0.push("second");
        }
    }

    let heard = Heard::default();
    let (first, third) = (heard.clone(), heard.clone());
    let limit = BurstBucketLayer::builder(Rate::per_hour(1), 1)
        .on_event(move |_| first.push("first"))
        .listener(Second(heard.clone()))
        .on_event(move |_| third.push("third"));
    limit.clone().build().unwrap().handle().try_acquire(2).unwrap_err();
    assert_eq!(heard.take(), ["first", "second", "third"]);
}

/// A lock held around a listener would hang this test.
#[tokio::test(start_paused = true)]
async fn a_listener_of_any_part_may_read_and_change_every_part() {
    let (heard, handle) = (Heard::default(), Arc::new(OnceLock::<OutboundHandle>::new()));
    let seen = handle.clone();
    let layer = OutboundLayer::builder()
        .breaker(CircuitBreakerLayer::outbound().consecutive_failures(2))
        .limit(RateLimitLayer::outbound(Rate::per_second(1)).max_wait(ms(60_000)))
        .on_event(move |_| {
            let handle = seen.get().unwrap();
            assert!(handle.snapshot().limit.is_some());
            handle.apply(&handle.config()).unwrap();
        })
        .on_event(heard.audience())
        .build()
        .unwrap();
    handle.set(layer.handle()).unwrap();

    let server = tower::service_fn(async |_| {
        http::Response::builder().status(503).header("retry-after", 1).body(())
    });
    let calls = (0..100).map(|_| layer.layer(server).oneshot(get("a")));
    futures_util::future::join_all(calls).await;
    let heard = heard.take().concat();
    for what in
        ["Waited", "Paused", "Retried", "GaveUp", "StateChanged", "OverLimit", "CircuitOpen"]
    {
        assert!(heard.contains(what), "{what}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_change_made_by_a_listener_is_told_after_the_one_that_caused_it() {
    let (heard, handle) = (Heard::default(), Arc::new(OnceLock::<BreakerHandle>::new()));
    let seen = handle.clone();
    let breaker = CircuitBreakerLayer::builder()
        .consecutive_failures(1)
        .name("db")
        .on_event(move |event| {
            if let EventKind::StateChanged { to: CircuitState::Open, .. } = event.kind {
                seen.get().unwrap().reset();
            }
        })
        .on_event(heard.audience())
        .build()
        .unwrap();
    handle.set(breaker.handle()).unwrap();

    breaker.layer(failing("down")).oneshot(()).await.unwrap_err();
    let expected = [
        "circuit_breaker db: StateChanged { from: Closed, to: Open }",
        "circuit_breaker db: StateChanged { from: Open, to: Closed }",
    ];
    assert_eq!(heard.take(), expected);
}
