//! The handle, listeners and observe-only mode.

use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};

use futures_util::FutureExt;
use tokio::time::advance;
use tower_weir_circuit_breaker::CircuitState::{Closed, HalfOpen, Open};
use tower_weir_circuit_breaker::*;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn an_idle_breaker_reads_half_open_after_its_open_period() {
    let rig = Rig::new(touchy());
    rig.repeat(1, fail).await;
    advance(ms(4999)).await;
    assert_eq!(rig.state(), Open);
    advance(ms(1)).await;
    assert_eq!(rig.state(), HalfOpen);
}

#[tokio::test(start_paused = true)]
async fn forced_states_outlast_timers_and_failures_until_reset() {
    let rig = Rig::new(touchy());
    rig.handle.force_open();
    assert_eq!(rig.changes(), [Open]);
    advance(secs(10 * 365 * 86_400)).await;
    assert_eq!(rig.refusal().await.retry_after(), None);

    rig.handle.force_closed();
    rig.repeat(20, fail).await;
    assert_eq!((rig.counts(), rig.handle.snapshot().circuits[0].forced), ((20, 20), true));

    rig.handle.reset();
    assert_eq!((rig.counts(), rig.handle.snapshot().circuits[0].forced), ((0, 0), false));
    rig.repeat(1, fail).await;
    assert_eq!(rig.changes(), [Open, Closed, Open]);
}

#[tokio::test(start_paused = true)]
async fn a_listener_may_read_the_state_and_reset() {
    let handle = Arc::new(OnceLock::<BreakerHandle>::new());
    let shared = handle.clone();
    let rig = Rig::new(touchy().on_event(move |_| {
        if shared.wait().state() == Open {
            shared.wait().reset();
        }
    }));
    handle.set(rig.handle.clone()).unwrap();
    rig.repeat(2, fail).await;
    // The rig's own listener comes second, and still hears each opening before its reset.
    assert_eq!(rig.changes(), [Open, Closed, Open, Closed]);
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_panics_loses_no_probe_slot_and_no_later_event() {
    let rig = Rig::new(touchy().on_event(|event| {
        assert!(!matches!(event.kind, EventKind::StateChanged { to: HalfOpen, .. }));
    }));
    rig.repeat(1, fail).await;
    advance(secs(5)).await;
    let call = AssertUnwindSafe(|| drop(tower::Service::call(&mut rig.service(), ok())));
    assert!(std::panic::catch_unwind(call).is_err());
    rig.repeat(1, ok).await;
    assert_eq!(rig.changes(), [Open, Closed]);
}

#[tokio::test(start_paused = true)]
async fn observing_reports_the_same_refusals_and_makes_none() {
    for observe_only in [false, true] {
        let heard = Arc::new([AtomicUsize::new(0), AtomicUsize::new(0)]);
        let tally = heard.clone();
        let builder = touchy().on_event(move |event| match event.kind {
            EventKind::Refused(_) => _ = tally[0].fetch_add(1, SeqCst),
            EventKind::WouldRefuse(_) => _ = tally[1].fetch_add(1, SeqCst),
            _ => {}
        });
        let rig = Rig::new(if observe_only { builder.observe_only() } else { builder });
        rig.repeat(1, fail).await;
        for _ in 0..3 {
            assert_eq!(rig.admits(fail()).now_or_never(), Some(observe_only));
        }
        advance(secs(5)).await;
        rig.repeat(1, ok).await;
        assert_eq!(rig.changes(), [Open, HalfOpen, Closed]);
        let expected = if observe_only { [0, 3] } else { [3, 0] };
        assert_eq!(heard.each_ref().map(|events| events.load(SeqCst)), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn new_settings_keep_the_counts_and_the_state() {
    let rig = Rig::new(CircuitBreakerLayer::builder());
    rig.repeat(3, ok).await;
    rig.repeat(2, fail).await;
    let mut config = BreakerConfig { min_calls: 6, window: secs(60), ..BreakerConfig::default() };
    config.failure_ratio = Some(0.4);
    rig.handle.apply(&config).unwrap();
    advance(secs(30)).await;
    rig.repeat(1, fail).await;
    assert_eq!(rig.state(), Open);

    advance(secs(1)).await;
    config.open_for = secs(3);
    rig.handle.apply(&config).unwrap();
    assert_eq!(rig.refusal().await.retry_after(), Some(secs(2)));

    advance(secs(2)).await;
    rig.repeat(3, ok).await;
    config.probes = 2;
    rig.handle.apply(&config).unwrap();
    assert_eq!(rig.changes(), [Open, HalfOpen, Closed]);
}

#[tokio::test(start_paused = true)]
async fn bad_new_settings_change_nothing() {
    let rig = Rig::new(CircuitBreakerLayer::builder());
    let eager = BreakerConfig { min_calls: 1, ..BreakerConfig::default() };
    let refused = |config| rig.handle.apply(&config).unwrap_err().setting();
    assert_eq!(refused(BreakerConfig { probes: 0, ..eager.clone() }), "probes");
    assert_eq!(refused(BreakerConfig { max_keys: 7, ..eager.clone() }), "max_keys");
    #[cfg(feature = "http")]
    assert_eq!(refused(BreakerConfig { key: Some(KeyConfig::Host), ..eager }), "key");
    rig.repeat(9, fail).await;
    assert_eq!(rig.state(), Closed);
}
