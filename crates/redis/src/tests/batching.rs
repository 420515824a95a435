use futures_util::future::try_join_all;

use super::*;
use crate::job::Job;
use crate::names::Names;
use crate::wire::write_arguments;

impl Fixture {
    fn takes(&self, keys: std::ops::Range<u32>) -> Vec<Pending> {
        keys.map(|key| self.run(TAKE, &[charge(key)])).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn two_batches_leave_at_once_and_a_third_only_when_it_is_full() {
    let (fixture, mut calls) = (Fixture::new(false), Vec::new());
    for keys in [0..1, 1..2, 2..129, 129..130, 130..133] {
        calls.extend(fixture.takes(keys));
        sleep(ms(1)).await;
    }
    try_join_all(calls).await.unwrap();
    assert_eq!(fixture.batches(), [(0, 1), (1, 1), (3, 128), (11, 3)]);
}

#[tokio::test(start_paused = true)]
async fn sixteen_full_batches_may_be_on_their_way() {
    let fixture = Fixture::new(false);
    try_join_all(fixture.takes(0..17 * 128)).await.unwrap();
    assert_eq!(fixture.batches(), [vec![(0, 128); 16], vec![(10, 128)]].concat());
}

#[tokio::test(start_paused = true)]
async fn a_batch_is_full_at_128_entries_or_calls() {
    let fixture = Fixture::new(false);
    let pairs = (0..65).map(|key| fixture.run(TAKE, &[charge(key), charge(key + 100)]));
    try_join_all(pairs).await.unwrap();
    assert_eq!(fixture.batches(), [(0, 64), (0, 1)]);

    try_join_all((0..130).map(|_| fixture.run(TAKE, &[charge(7)]))).await.unwrap();
    assert_eq!(Vec::from_iter(fixture.jobs().iter().map(|job| job.calls)), [128, 2]);
}

#[tokio::test(start_paused = true)]
async fn only_takes_that_are_alike_in_everything_share_a_job() {
    let with = |cost, shape| Charge::new(charge(1).key, Rule { shape, ..RULE }, cost);
    let (usual, beat) = (charge(1), with(0, Shape::Metronome));
    let pause_key = Some(usual.key);
    for (first, second, jobs) in [
        ((TAKE, usual, None), (TAKE, usual, None), 1),
        ((TAKE, usual, pause_key), (TAKE, usual, pause_key), 1),
        ((TAKE, usual, None), (TAKE, usual, pause_key), 2),
        ((TAKE, usual, None), (TAKE, charge(2), None), 2),
        ((TAKE, usual, None), (TAKE, with(2, Shape::Bucket), None), 2),
        ((TAKE, usual, None), (Action::Take { queued: true }, usual, None), 2),
        ((TAKE, beat, None), (TAKE, beat, None), 2),
        ((Action::Force, usual, None), (Action::Force, usual, None), 2),
    ] {
        let fixture = Fixture::new(false);
        let calls = [first, second].map(|(action, charge, pause_key)| {
            let charges = [charge];
            let mut request = Request::new("api", action, &charges);
            request.pause_key = pause_key;
            fixture.store.run(request)
        });
        try_join_all(calls).await.unwrap();
        assert_eq!(fixture.jobs().len(), jobs, "{first:?} {second:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_take_whose_caller_has_left_is_not_sent_or_else_is_refunded() {
    let fixture = Fixture::new(false);
    drop([TAKE, Action::Force].map(|action| fixture.run(action, &[charge(1)])));
    sleep(ms(50)).await;
    assert_eq!(fixture.actions(), [Action::Force]);

    let call = fixture.run(TAKE, &[charge(1)]);
    sleep(ms(1)).await;
    drop(call);
    sleep(ms(50)).await;
    assert_eq!(fixture.actions(), [TAKE, Action::Refund]);
}

#[tokio::test(start_paused = true)]
async fn a_call_across_shards_keeps_its_charges_only_if_every_shard_admits_it() {
    for (paused, remaining, refunds) in [(false, [999, 997], vec![]), (true, [1_000; 2], vec![3])] {
        let fixture = Fixture::new(true);
        fixture.script().paused = paused;
        let charges = [charge(1), Charge::new(charge(2).key, RULE, 3)];
        let mut request = Request::new("api", TAKE, &charges);
        request.pause_key = paused.then_some(charges[0].key);
        let reply = fixture.store.run(request).await.unwrap();
        let left = Vec::from_iter(reply.readings.iter().map(|it| it.quota.remaining));
        assert_eq!((left, reply.paused.as_secs()), (remaining.to_vec(), paused.into()));

        sleep(ms(50)).await;
        let (takes, rest): (Vec<_>, Vec<_>) =
            fixture.jobs().into_iter().partition(|it| it.action == TAKE);
        assert_eq!((takes.len(), Vec::from_iter(rest.iter().map(|it| it.cost))), (2, refunds));
    }
}

#[tokio::test(start_paused = true)]
async fn on_a_cluster_each_refund_carries_a_marker_of_its_own_that_outlasts_the_deadline() {
    let markers = async |is_cluster, action| {
        let fixture = Fixture::new(is_cluster);
        try_join_all([(); 2].map(|()| fixture.run(action, &[charge(1)]))).await.unwrap();
        Vec::from_iter(fixture.jobs().into_iter().filter_map(|job| job.pause))
    };
    assert_eq!(markers(false, Action::Refund).await, []);
    assert_eq!(markers(true, Action::Force).await, []);
    let of_two_stores = [markers(true, Action::Refund).await, markers(true, Action::Refund).await];
    let distinct = std::collections::HashMap::<_, _>::from_iter(of_two_stores.concat());
    assert_eq!(Vec::from_iter(distinct.into_values()), [ms(1_100); 4]);
}

#[test]
fn jobs_that_differ_only_in_their_entries_send_their_params_once() {
    let names = Names::new("weir".into());
    let job = |action, key| Job::new(&names, &Request::new("api", action, &[charge(key)]), &[0]);
    let arguments = |second: Job| {
        let mut command = redis::Cmd::new();
        write_arguments(&mut command, &[(&job(TAKE, 1), 1), (&second, 1)]);
        command.args_iter().count()
    };
    // The count of keys, two keys and the plan come before the templates.
    assert_eq!([job(TAKE, 2), job(Action::Peek, 2)].map(arguments), [4 + 1, 4 + 2]);
}
