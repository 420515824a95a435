//! A limiter whose usage is in a store, and the contract that it holds stores to.

use std::error::Error as _;
use std::future::poll_fn;

use futures_util::FutureExt;
use tokio::time::{Instant, sleep};
use tower::limit::ConcurrencyLimit;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_weir_limiter::store::{Action, Charge, Shape, WhenDown, check_contract};
use tower_weir_limiter::{KeyId, LimiterBuilder, Outbound, Rate, Reason};

use crate::memory_store::{Fault, MemoryStore};
use crate::outbound::upstream;
use crate::support::*;

const ON_ARRIVAL: Action = Action::Take { queued: false };
const FROM_LINE: Action = Action::Take { queued: true };

fn one_a_second(store: &MemoryStore) -> LimiterBuilder<BurstBucketLayer> {
    BurstBucketLayer::builder(Rate::per_second(1), 1).shared(store.clone(), "jobs")
}

fn actions(store: &MemoryStore) -> Vec<Action> {
    store.memory().asked.drain(..).map(|(action, _)| action).collect()
}

#[tokio::test(start_paused = true)]
async fn the_contract_passes_a_sound_store_and_names_the_rule_that_a_faulty_one_breaks() {
    fn ignore_if(ignored: bool, action: &mut Action) {
        *action = if ignored { Action::Peek } else { *action };
    }
    fn with_own_entry_if_raised(charge: &mut Charge<'_>) {
        charge.tier = if charge.rule.capacity == 10 { "raised" } else { charge.tier };
    }
    let faults: [(Fault, &str); 8] = [
        (|_, charges| charges[0].cost = 0, "concurrent takes are decided one after another"),
        (|action, _| ignore_if(*action == Action::Force, action), "a forced charge need not fit"),
        (|_, charges| with_own_entry_if_raised(&mut charges[0]), "usage outlives the settings"),
        (|_, charges| charges[0].tier = "", "name, limit and tier keep entries apart"),
        (
            |action, charges| ignore_if((*action, charges[0].cost) == (Action::Refund, 5), action),
            "a take whose outcome nobody saw is refunded",
        ),
        (|_, charges| charges[1..].iter_mut().for_each(|it| it.cost = 0), "charges every limit"),
        (|_, charges| charges[0].rule.shape = Shape::Bucket, "waits for its gap"),
        (|action, _| ignore_if(matches!(action, Action::Pause(_)), action), "longer pause holds"),
    ];
    check_contract(&MemoryStore::new(), "sound").await;
    for (fault, rule) in faults {
        let store = MemoryStore::new();
        store.memory().fault = Some(fault);
        let check = tokio::spawn(async move { check_contract(&store, "faulty").await });
        let message = check.await.expect_err(rule).to_string();
        assert!(message.contains(rule), "{message}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_waiter_asks_again_only_when_its_turn_is_due_however_often_it_is_polled() {
    let store = MemoryStore::new();
    let everyone = BurstBucketLayer::limit(Rate::per_second(1), 1).global();
    let builder = BurstBucketLayer::builder(Rate::per_second(9), 9).key(|n: &u32| *n);
    let builder = builder.and("everyone", everyone).shared(store.clone(), "jobs");
    let (service, backend) = over_backend(&builder.build().unwrap());
    run(&service, [0]).await;
    let mut first = service.clone().oneshot(1);
    assert!((&mut first).now_or_never().is_none());
    let second = offer(&service, [2]).await;

    sleep(ms(400)).await;
    assert!((&mut first).now_or_never().is_none());
    let mut polls = 0;
    poll_fn(|cx| (polls += 1, first.poll_unpin(cx)).1).await.unwrap();
    finish(second).await;
    assert_eq!((polls, backend.calls()), (2, vec![(0, 0), (1, 1_000), (2, 2_000)]));
    assert_eq!(actions(&store), [ON_ARRIVAL, ON_ARRIVAL, FROM_LINE, FROM_LINE, FROM_LINE]);
}

#[tokio::test(start_paused = true)]
async fn the_store_estimates_the_wait_behind_a_line_only_for_a_call_that_has_a_limit_on_it() {
    let store = MemoryStore::new();
    run(&over_backend(&one_a_second(&store).build().unwrap()).0, 0..3).await;
    assert!(!actions(&store).contains(&Action::Peek));

    let store = MemoryStore::new();
    let (service, _) = over_backend(&one_a_second(&store).max_wait(secs(2)).build().unwrap());
    let calls = offer(&service, 0..4).await;
    assert_eq!(actions(&store), [ON_ARRIVAL, ON_ARRIVAL, Action::Peek, Action::Peek]);
    assert!(calls[3].is_finished());
    assert_eq!(finish(calls).await, [None, None, None, Some(Reason::OverLimit)]);
}

#[tokio::test(start_paused = true)]
async fn a_cost_that_can_never_fit_is_refused_without_queueing_for_the_store() {
    let layer = one_a_second(&MemoryStore::new()).build().unwrap();
    let _line = offer(&over_backend(&layer).0, 0..3).await;
    let refusal = layer.handle().acquire(2).now_or_never().unwrap().unwrap_err();
    assert_eq!(refusal.reason(), Reason::CostTooHigh);
}

#[tokio::test(start_paused = true)]
async fn time_spent_on_the_store_is_no_wait_in_line() {
    let (store, journal) = (MemoryStore::new(), Journal::default());
    store.memory().latency = ms(50);
    let builder = one_a_second(&store).max_wait(ms(10)).listener(journal.clone());
    let (service, backend) = over_backend(&builder.build().unwrap());
    assert_eq!(run(&service, [0]).await, [None]);
    assert_eq!((backend.times(), journal.take()), (vec![50], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_call_that_the_store_has_admitted_does_not_join_a_line_that_formed_meanwhile() {
    let store = MemoryStore::new();
    let (service, backend) = over_backend(&one_a_second(&store).build().unwrap());
    store.memory().latency = ms(50);
    let mut calls = offer(&service, [0]).await;
    store.memory().latency = ms(0);
    calls.extend(offer(&service, [1]).await);
    finish(calls).await;
    assert_eq!(backend.calls(), [(0, 50), (1, 1_000)]);
}

#[tokio::test(start_paused = true)]
async fn a_busy_service_holds_a_call_for_its_max_wait_or_if_that_is_zero_until_it_is_free() {
    for (max_wait, passes, took) in [(secs(1), false, ms(1_002)), (ms(0), true, secs(5))] {
        let (inner, start) = (ConcurrencyLimit::new(Backend::new(), 1), Instant::now());
        let layer = one_a_second(&MemoryStore::new()).max_wait(max_wait).build().unwrap();
        let call = layer.layer(inner.clone()).ready().await.unwrap().call(0);
        let busy = inner.ready_oneshot().await.unwrap();
        tokio::spawn(sleep(secs(5)).map(|()| drop(busy)));
        assert_eq!((call.await.is_ok(), start.elapsed()), (passes, took));
    }
}

#[tokio::test(start_paused = true)]
async fn a_correction_reaches_the_store_for_the_limits_that_it_concerns() {
    let store = MemoryStore::new();
    let calls = RateLimitLayer::limit(Rate::per_hour(9)).every_call();
    let builder = BurstBucketLayer::inbound(Rate::per_hour(1), 9).and("calls", calls);
    let layer = builder.charge_reported().shared(store.clone(), "api").build().unwrap();
    for (used, correction) in [(4, (Action::Force, vec![3])), (0, (Action::Refund, vec![1]))] {
        layer.layer(service_fn(handler)).send(from(1).header("used", used)).await;
        let asked = std::mem::take(&mut store.memory().asked);
        assert_eq!(asked, [(ON_ARRIVAL, vec![1, 1]), correction]);
    }
}

#[tokio::test(start_paused = true)]
async fn an_outage_is_reported_once_and_is_over_after_a_second_without_a_failure() {
    let (store, journal) = (MemoryStore::new(), Journal::default());
    let builder = BurstBucketLayer::builder(Rate::per_second(9), 9).listener(journal.clone());
    let limiter = builder.shared(store.clone(), "jobs").build().unwrap().handle();
    let mut seen = Vec::new();
    let down = Some(WhenDown::AllowAll);
    for (pause, down) in [(0, None), (0, down), (500, down), (999, None), (1, None)] {
        sleep(ms(pause)).await;
        store.memory().down = down;
        limiter.acquire(1).await.unwrap();
        seen.push((limiter.snapshot().store_down.unwrap(), journal.take().len()));
    }
    assert_eq!(seen, [(false, 0), (true, 1), (true, 0), (true, 0), (false, 1)]);

    store.memory().down = down;
    let error = limiter.key(KeyId::GLOBAL).quota().await.unwrap_err();
    assert_eq!(error.to_string(), "the shared store is unavailable: switched off");
    assert!(error.source().is_none(), "a report would print the cause twice");
}

#[tokio::test(start_paused = true)]
async fn in_an_outage_this_process_has_counted_what_it_admitted_and_nothing_else() {
    let store = MemoryStore::new();
    let builder = || BurstBucketLayer::builder(Rate::per_hour(1), 3).shared(store.clone(), "jobs");
    let [ours, theirs] = [(); 2].map(|()| builder().max_wait(ms(0)).build().unwrap().handle());
    ours.acquire(1).await.unwrap();
    theirs.acquire(2).await.unwrap();
    ours.acquire(1).await.unwrap_err();

    store.memory().down = Some(WhenDown::LimitLocally);
    ours.acquire(2).await.unwrap();
    ours.acquire(1).await.unwrap_err();
}

#[tokio::test(start_paused = true)]
async fn a_wait_that_the_store_recalls_refuses_without_asking_only_if_it_is_too_long() {
    for (recalled, asked) in [(ms(1_000), vec![ON_ARRIVAL]), (ms(1_001), vec![])] {
        let store = MemoryStore::new();
        store.memory().recalls = Some(recalled);
        let limiter = one_a_second(&store).max_wait(secs(1)).build().unwrap().handle();
        let wait = limiter.acquire(1).await.err().and_then(|refusal| refusal.retry_after());
        assert_eq!((wait, actions(&store)), (asked.is_empty().then_some(recalled), asked));
    }
}

#[tokio::test(start_paused = true)]
async fn a_pause_that_another_replica_was_asked_for_holds_here_even_if_the_store_then_fails() {
    let store = MemoryStore::new();
    let builder = BurstBucketLayer::outbound(Rate::per_second(9), 9).shared(store.clone(), "api");
    let [theirs, ours] = [(); 2].map(|()| builder.clone().max_wait(ms(0)).build().unwrap());
    let send = |layer: &BurstBucketLayer<Outbound>, uri: &str| {
        layer.layer(service_fn(upstream)).oneshot(http::Request::get(uri).body(()).unwrap())
    };
    send(&theirs, "http://a/?5").await.unwrap();
    for down in [None, Some(WhenDown::AllowAll)] {
        store.memory().down = down;
        let error = send(&ours, "http://a/").await.unwrap_err();
        assert_eq!(error.rejection().unwrap().retry_after(), Some(secs(5)));
    }
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_gives_no_count_of_tokens_that_are_shared_or_kept_by_key() {
    let keyed = RateLimitLayer::inbound(Rate::per_second(1)).per_ip().build().unwrap().handle();
    let shared = one_a_second(&MemoryStore::new()).build().unwrap().handle();
    assert_eq!([keyed, shared].map(|limiter| limiter.snapshot().tokens), [None; 2]);
}
