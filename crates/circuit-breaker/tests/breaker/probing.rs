use std::panic::AssertUnwindSafe;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::oneshot;
use tokio::time::advance;
use tower::{Service, ServiceExt};
use tower_weir_circuit_breaker::CircuitState::{Closed, HalfOpen, Open};
use tower_weir_circuit_breaker::*;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn half_open_admits_only_its_probes_and_a_failure_reopens_it_for_a_full_period() {
    let rig = Rig::new(touchy());
    rig.reach_half_open().await;
    join_all((0..100).map(|_| rig.run(after(ms(10), fail())))).await;
    assert_eq!(rig.calls(), 2);
    assert_eq!(rig.refusal().await.retry_after(), Some(secs(5)));
    advance(ms(4999)).await;
    assert!(!rig.admits(ok()).await);
    advance(ms(1)).await;
    assert!(rig.admits(ok()).await);
    assert_eq!(rig.changes(), [Open, HalfOpen, Open, HalfOpen, Closed]);
}

#[tokio::test(start_paused = true)]
async fn closes_with_an_empty_window_when_every_probe_has_succeeded() {
    let rig = Rig::new(touchy().probes(3));
    rig.reach_half_open().await;
    rig.repeat(2, ok).await;
    assert_eq!(rig.state(), HalfOpen);
    rig.repeat(1, ok).await;
    assert_eq!((rig.state(), rig.counts()), (Closed, (0, 0)));
}

#[tokio::test(start_paused = true)]
async fn a_probe_ratio_decides_as_soon_as_the_rest_cannot_matter() {
    let rig = Rig::new(touchy().probes(10).probe_ratio(0.7));
    rig.reach_half_open().await;
    rig.repeat(3, fail).await;
    assert_eq!(rig.state(), HalfOpen);
    rig.repeat(1, fail).await;
    assert_eq!(rig.state(), Open);

    advance(secs(5)).await;
    rig.repeat(1, fail).await;
    rig.repeat(6, ok).await;
    assert_eq!(rig.state(), HalfOpen);
    rig.repeat(1, ok).await;
    assert_eq!(rig.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_probe_without_a_verdict_gives_back_its_slot() {
    let rig = Rig::new(touchy());
    rig.reach_half_open().await;

    drop(rig.service().ready().await.unwrap().call(ok()));
    drop(rig.launch(hang()));
    let panics = after(secs(2), async { panic!("in the backend") }.boxed());
    assert!(AssertUnwindSafe(rig.run(panics)).catch_unwind().await.is_err());
    let ignored = Rejection::new(LayerKind::RateLimit, Reason::OverLimit, None);
    assert!(rig.run(async { Err(ignored.into()) }.boxed()).await.is_err());

    let _hung = rig.launch(hang());
    advance(ms(9999)).await;
    assert_eq!(rig.refusal().await.retry_after(), None);
    advance(ms(1)).await;
    rig.repeat(1, ok).await;
    assert_eq!((rig.calls(), rig.changes()), (7, vec![Open, HalfOpen, Closed]));
}

#[tokio::test(start_paused = true)]
async fn a_probe_that_lost_its_slot_frees_no_other_but_its_answer_counts() {
    let rig = Rig::new(touchy().probe_timeout(ms(100)));
    rig.reach_half_open().await;
    let first = rig.launch(hang());
    advance(ms(100)).await;
    let second = rig.launch(after(secs(1), ok()));
    drop(first);
    assert!(!rig.admits(ok()).await);

    advance(ms(100)).await;
    let _third = rig.launch(hang());
    second.await.unwrap();
    assert_eq!(rig.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_result_from_an_earlier_state_changes_nothing() {
    for late in [ok, fail] {
        let rig = Rig::new(touchy());
        let mut old = Vec::from_iter((0..3).map(|_| {
            let (release, released) = oneshot::channel::<()>();
            (release, rig.launch(released.then(move |_| late()).boxed()))
        }));
        let mut finish_one = async || _ = old.pop().map(|(_, flight)| flight).unwrap().await;

        rig.repeat(1, fail).await;
        advance(secs(2)).await;
        finish_one().await;
        assert_eq!(rig.refusal().await.retry_after(), Some(secs(3)));

        advance(secs(3)).await;
        let probe = rig.launch(after(ms(1), ok()));
        finish_one().await;
        assert!(!rig.admits(ok()).await);
        assert_eq!(rig.changes(), [Open, HalfOpen]);

        probe.await.unwrap();
        rig.repeat(2, ok).await;
        finish_one().await;
        assert_eq!((rig.state(), rig.counts()), (Closed, (2, 0)));
    }
}

#[tokio::test(start_paused = true)]
async fn the_open_period_doubles_up_to_its_cap_and_recovery_resets_it() {
    let rig = Rig::new(touchy().open_for(secs(1)).max_open_for(secs(5)));
    for expected in [1, 2, 4].into_iter().chain([5; 100]) {
        rig.repeat(1, fail).await;
        assert_eq!(rig.refusal().await.retry_after(), Some(secs(expected)));
        advance(secs(expected)).await;
    }
    rig.repeat(1, ok).await;
    rig.repeat(1, fail).await;
    assert_eq!(rig.refusal().await.retry_after(), Some(secs(1)));
}

#[tokio::test(start_paused = true)]
async fn jitter_spreads_open_periods_below_the_setting() {
    let rig = Rig::new(touchy().open_for(secs(10)).open_jitter(0.4));
    let mut per_second = [0; 11];
    for _ in 0..400 {
        rig.repeat(1, fail).await;
        let period = rig.refusal().await.retry_after().unwrap();
        per_second[(period.as_nanos() - 1) as usize / 1_000_000_000] += 1;
        advance(period).await;
    }
    assert_eq!(per_second[6..10].iter().sum::<u32>(), 400);
    assert!(per_second[6..10].iter().all(|&periods| periods > 40), "{per_second:?}");
}

#[tokio::test(start_paused = true)]
async fn answered_probes_keep_their_slots_whether_they_passed_or_failed() {
    let rig = Rig::new(touchy().probes(3).probe_ratio(0.5));
    rig.reach_half_open().await;
    rig.repeat(1, ok).await;
    rig.repeat(1, fail).await;
    let _last = rig.launch(hang());
    assert!(!rig.admits(ok()).await);
}
