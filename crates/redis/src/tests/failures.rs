use std::io::ErrorKind::{ConnectionReset, InvalidData};

use futures_util::future::join_all;

use super::*;

#[tokio::test(start_paused = true)]
async fn only_a_dropped_connection_gets_a_second_try_and_never_a_refund_or_a_cluster() {
    for (is_cluster, action, error, tries) in [
        (false, TAKE, ConnectionReset, 2),
        (false, TAKE, InvalidData, 1),
        (false, Action::Refund, ConnectionReset, 1),
        (true, TAKE, ConnectionReset, 1),
    ] {
        let fixture = Fixture::new(is_cluster);
        fixture.script().errors = vec![error];
        let succeeded = fixture.run(action, &[charge(1)]).await.is_ok();
        assert_eq!((fixture.batches().len(), succeeded), (tries, tries == 2), "{action:?} {error}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_whose_deadline_has_passed_in_the_queue_is_not_sent() {
    for (stall, sent) in [(99, 1), (100, 0)] {
        let fixture = Fixture::new(false);
        let call = fixture.run(TAKE, &[charge(1)]);
        // `advance` moves the clock in its first poll, before the lane's task can run.
        futures_util::FutureExt::now_or_never(tokio::time::advance(ms(stall)));
        let error = call.await.unwrap_err().to_string();
        assert!(error.ends_with("Redis did not answer within 100ms"), "{error}");
        assert_eq!(fixture.batches().len(), sent);
    }
}

async fn in_an_outage(failing_probes: usize) -> Fixture {
    let fixture = Fixture::new(false);
    fixture.script().errors = vec![InvalidData; 3 + failing_probes];
    for _ in 0..3 {
        assert!(!fixture.store.is_impaired());
        fixture.run(TAKE, &[charge(1)]).await.unwrap_err();
    }
    assert_eq!((fixture.store.is_impaired(), fixture.batches().len()), (true, 3));
    fixture
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_calls_fail_at_once_with_its_cause_until_a_probe_has_passed() {
    let fixture = in_an_outage(1).await;
    for outcome in join_all([1, 2].map(|key| fixture.run(TAKE, &[charge(key)]))).await {
        assert!(outcome.unwrap_err().to_string().contains("invalid data"));
    }
    sleep(ms(800)).await;
    assert_eq!(
        (fixture.store.is_impaired(), fixture.actions()),
        (false, vec![Action::Pause(ms(1)); 2])
    );
    fixture.run(TAKE, &[charge(1)]).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn probing_stops_when_the_store_is_dropped() {
    let Fixture { store, server } = in_an_outage(99).await;
    drop(store);
    sleep(ms(9_000)).await;
    assert_eq!(server.1.lock().unwrap().calls, []);
}

#[tokio::test(start_paused = true)]
async fn a_check_fails_if_the_probe_misses_the_deadline() {
    for (latency, passes) in [(99, true), (101, false)] {
        let fixture = Fixture::new(false);
        fixture.script().latency = ms(latency);
        assert_eq!(fixture.store.check().await.is_ok(), passes);
    }
}

#[test]
fn a_runtime_that_ends_in_the_middle_of_a_call_leaves_the_lane_to_the_next() {
    let runtime = || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        builder.enable_time().start_paused(true).build().unwrap()
    };
    let (fixture, _unfinished) = runtime().block_on(async {
        let fixture = Fixture::new(false);
        let call = fixture.run(TAKE, &[charge(1)]);
        sleep(ms(1)).await;
        (fixture, call)
    });
    let next = async { tokio::time::timeout(ms(500), fixture.run(TAKE, &[charge(2)])).await };
    runtime().block_on(next).unwrap().unwrap();
}

#[test]
fn a_stored_number_is_whole_and_exact_or_else_unreadable() {
    let read = |double: f64| crate::usage::number(&double.to_le_bytes());
    assert_eq!([7.0, 9e15].map(read), [Some(7), Some(9_000_000_000_000_000)]);
    assert_eq!([1.5, -1.0, 9.1e15, f64::NAN].map(read), [None; 4]);
}
