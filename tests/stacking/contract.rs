//! tower's contract. Throughout, the backend panics if it is called without being ready.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::task::Poll;

use tokio::time::Instant;

use crate::backend::{LATENCY, Mood, planned_panic};
use crate::stack::*;

fn every_stack() -> Vec<Plan> {
    let plans = plans(&MODES, &THE_FOUR);
    assert_eq!(plans.len(), 4 * (4 + 12 + 24 + 24));
    plans
}

#[tokio::test(start_paused = true)]
async fn every_call_and_every_retry_follows_readiness_on_the_same_instance() {
    for plan in every_stack() {
        let stack = plan.build();
        stack.backend.once(plan.failure());
        let endings = stack.crowd(4, secs(60)).await;
        let served = endings.iter().filter(|&ending| *ending == Some(Ending::Served)).count();
        let retries = usize::from(plan.has(Part::Retry));
        assert_eq!((served, stack.backend.calls()), (3 + retries, 4 + retries), "{plan:?}");
        stack.assert_recovers(&plan).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_in_poll_ready_reaches_every_caller() {
    for mut plan in every_stack() {
        plan.breaker.consecutive_failures = Some(1000);
        let stack = plan.build();
        stack.backend.set(Mood::ErrsInPollReady);
        assert_eq!(stack.crowd(3, secs(60)).await, vec![Some(Ending::Failed); 3], "{plan:?}");
        assert_eq!(stack.backend.calls(), 0, "{plan:?}");
        stack.assert_recovers(&plan).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_the_inner_service_reaches_its_caller_and_leaves_nothing_held() {
    for plan in every_stack() {
        for mood in [Mood::PanicsInPollReady, Mood::PanicsInCall, Mood::PanicsInFuture] {
            let stack = plan.build();
            stack.backend.set(mood);
            assert_eq!(stack.crowd(3, secs(60)).await, [None, None, None], "{plan:?} {mood:?}");
            stack.assert_recovers((&plan, mood)).await;

            stack.reach_half_open().await;
            stack.backend.set(mood);
            assert_eq!(stack.crowd(1, secs(60)).await, [None], "{plan:?} {mood:?}");
            stack.assert_recovers((&plan, mood, "as a probe")).await;
        }
    }
}

#[tokio::test(start_paused = true)]
async fn an_inner_service_that_never_answers_holds_nothing_once_its_callers_leave() {
    for plan in every_stack() {
        for mood in [Mood::NeverAnswers, Mood::NeverReady] {
            let stack = plan.build();
            stack.backend.set(mood);
            let endings = stack.crowd(2, secs(60)).await;
            assert_eq!(endings, vec![Some(Ending::TimedOut); 2], "{plan:?} {mood:?}");
            stack.assert_recovers((&plan, mood)).await;
        }
    }
}

/// Drops `call` once it has been pending `polls` times, and says whether it finished first.
async fn finishes_within(polls: usize, call: impl Future) -> bool {
    let (mut call, mut left) = (Box::pin(call), polls);
    poll_fn(|cx| {
        if left > 0 && call.as_mut().poll(cx).is_ready() {
            return Poll::Ready(true);
        }
        left = left.saturating_sub(1);
        if left == 0 { Poll::Ready(false) } else { Poll::Pending }
    })
    .await
}

#[tokio::test(start_paused = true)]
async fn a_call_that_waits_and_retries_can_be_dropped_at_every_suspension_point() {
    for plan in every_stack() {
        for polls in 0.. {
            let (stack, start) = (plan.build(), Instant::now());
            assert_eq!(stack.call().await, Ending::Served);
            stack.backend.once(plan.failure());
            let finished = finishes_within(polls, stack.call()).await;
            // A call that never reached the backend must not delay the next one.
            if stack.backend.calls() == 1 {
                stack.backend.set(Mood::Healthy);
                assert_eq!(stack.call().await, Ending::Served);
                assert!(
                    start.elapsed() <= GAP + LATENCY + ms(5),
                    "{plan:?} kept a token at {polls}"
                );
            }
            stack.assert_recovers((&plan, polls)).await;
            if finished {
                assert!(polls > 2, "{plan:?}");
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_probe_can_be_dropped_at_every_suspension_point() {
    for plan in every_stack().into_iter().filter(|plan| plan.has(Part::Breaker)) {
        for polls in 0.. {
            let stack = plan.build();
            stack.reach_half_open().await;
            let finished = finishes_within(polls, stack.call()).await;
            stack.assert_recovers((&plan, polls)).await;
            if finished {
                break;
            }
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_any_callback_poisons_nothing() {
    // A limiter that may not wait refuses, which has callbacks of its own.
    let impatient = every_stack().into_iter().filter(|plan| plan.order.len() <= 2);
    let impatient = impatient.map(|plan| Plan { max_wait: GAP - ms(1), ..plan });
    for mut plan in every_stack().into_iter().chain(impatient) {
        plan.breaker.consecutive_failures = Some(1);
        let fuse = Arc::new(AtomicI64::new(0));
        let burning = fuse.clone();
        plan.callback = Arc::new(move || {
            if burning.fetch_sub(1, SeqCst) == 1 {
                planned_panic();
            }
        });
        // The first callback panics, then in a new stack the second, until there are no more.
        for nth in 1.. {
            let stack = plan.build();
            fuse.store(nth, SeqCst);
            stack.backend.set(Mood::Errs);
            let mut endings = stack.crowd(2, secs(60)).await;
            stack.backend.set(Mood::Healthy);
            tokio::time::advance(OPEN_FOR).await;
            endings.extend(stack.crowd(2, secs(60)).await);

            let panicked = fuse.swap(0, SeqCst) <= 0;
            let panics = endings.iter().filter(|ending| ending.is_none()).count();
            assert_eq!(panics, usize::from(panicked), "{plan:?} {nth}");
            assert!(!endings.contains(&Some(Ending::TimedOut)), "{plan:?} {nth}");
            stack.assert_recovers((&plan, nth)).await;
            if !panicked {
                break;
            }
        }
    }
}
