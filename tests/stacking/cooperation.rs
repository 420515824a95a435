//! No layer takes another's refusals or delays for the backend's.

use std::time::Duration;

use tokio::time::{Instant, sleep};
use tower_weir::{CircuitState, Reason};

use crate::backend::{LATENCY, Mood};
use crate::stack::*;

/// The modes in which an open breaker refuses.
const REFUSING: [Mode; 3] = [Mode::Plain, Mode::Inbound, Mode::Outbound];

fn breaker_and_limiter(modes: &[Mode], parts: &[Part]) -> impl Iterator<Item = Plan> + use<> {
    plans(modes, parts).into_iter().filter(|plan| plan.has(Part::Breaker) && plan.has_limiter())
}

/// The calls, failures and slow calls in the breaker's window.
fn counts(stack: &Stack) -> (u64, u64, u64) {
    let circuit = stack.breaker.as_ref().unwrap().snapshot().circuits.remove(0);
    (circuit.calls, circuit.failures, circuit.slow_calls)
}

#[tokio::test(start_paused = true)]
async fn a_limiters_refusal_is_no_failure_to_a_breaker() {
    for mut plan in breaker_and_limiter(&REFUSING, &THE_FOUR) {
        plan.max_wait = Duration::ZERO;
        plan.breaker.window = secs(3600);
        let stack = plan.build();
        assert_eq!(stack.call().await, Ending::Served, "{plan:?}");
        let endings = stack.crowd(20, secs(60)).await;
        let refused = endings.iter().flatten().filter(|it| it.is_refusal(Reason::OverLimit));
        assert!(refused.count() >= 10, "{plan:?} {endings:?}");
        assert_eq!(counts(&stack), (stack.backend.calls() as u64, 0, 0), "{plan:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_open_breaker_costs_no_token_and_is_not_retried() {
    for plan in breaker_and_limiter(&REFUSING, &THE_FOUR) {
        let (stack, start) = (plan.build(), Instant::now());
        let breaker = stack.breaker.as_ref().unwrap();
        breaker.force_open();
        for _ in 0..10 {
            assert!(stack.call().await.is_refusal(Reason::CircuitOpen), "{plan:?}");
        }
        breaker.reset();
        assert_eq!(stack.call().await, Ending::Served, "{plan:?}");
        assert_eq!((start.elapsed(), stack.backend.calls()), (LATENCY, 1), "{plan:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn time_in_line_is_neither_slow_nor_a_failure_when_the_caller_gives_up() {
    for mut plan in breaker_and_limiter(&MODES, &THE_FOUR) {
        plan.breaker.slow_after = Some(2 * LATENCY);
        plan.breaker.hung_after = Some(2 * LATENCY);
        let stack = plan.build();
        // The fourth call is given up half way through its time at the backend.
        let endings = stack.crowd(10, 3 * GAP + LATENCY / 2).await;
        let served = endings.iter().filter(|&ending| *ending == Some(Ending::Served)).count();
        assert_eq!((served, counts(&stack)), (3, (3, 0, 0)), "{plan:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_timeout_that_the_line_used_up_is_no_failure_wherever_it_stands() {
    let timeout = Part::Timeout(3 * GAP + LATENCY / 2);
    let parts = [Part::Bucket, Part::Breaker, Part::Retry, timeout];
    for mut plan in breaker_and_limiter(&REFUSING, &parts).filter(|plan| plan.has(timeout)) {
        plan.breaker.window = secs(3600);
        let stack = plan.build();
        let endings = stack.crowd(10, secs(600)).await;
        assert!(endings.contains(&Some(Ending::Served)), "{plan:?}");
        assert_eq!(counts(&stack).1, 0, "{plan:?} {endings:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_hanging_backend_opens_the_breaker_in_any_order() {
    for plan in breaker_and_limiter(&[Mode::Plain, Mode::Backpressure, Mode::Outbound], &THE_FOUR) {
        let stack = plan.build();
        stack.backend.set(Mood::NeverAnswers);
        stack.crowd(3, 2 * GAP + secs(2)).await;
        assert_eq!(stack.state(), Some(CircuitState::Open), "{plan:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn calls_in_line_do_not_reach_a_backend_whose_breaker_has_opened() {
    for plan in breaker_and_limiter(&[Mode::Plain, Mode::Outbound], &THE_FOUR) {
        let (stack, start) = (plan.build(), Instant::now());
        let breaker = stack.breaker.clone().unwrap();
        let open_soon = async move {
            sleep(GAP / 2).await;
            breaker.force_open();
        };
        let (endings, ()) = tokio::join!(stack.crowd(10, secs(60)), open_soon);
        let refused = endings.iter().flatten().filter(|it| it.is_refusal(Reason::CircuitOpen));
        assert_eq!((refused.count(), stack.backend.calls()), (9, 1), "{plan:?}");
        assert!(start.elapsed() <= GAP + ms(5), "{plan:?} took {:?}", start.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn retry_stops_when_the_breaker_opens_and_tells_of_the_last_real_failure() {
    let stacks = plans(&[Mode::Plain, Mode::Outbound], &THE_FOUR).into_iter();
    for plan in stacks.filter(|plan| plan.wraps(Part::Retry, Part::Breaker)) {
        let stack = plan.build();
        stack.backend.set(plan.failure());
        match (stack.call().await, plan.mode) {
            (Ending::Failed, Mode::Plain) => {}
            (Ending::Refused(it), Mode::Outbound) => assert_eq!(it.last_status(), Some(503)),
            (ending, _) => panic!("{plan:?} {ending:?}"),
        }
        assert_eq!(stack.backend.calls(), 3, "{plan:?}");
    }
}
