//! The real limiters under shuttle's schedules: `RUSTFLAGS="--cfg shuttle" cargo test --test
//! interleavings`. Shuttle's threads are coroutines, so they all see one paused tokio clock.
//!
//! The clock moves only where a test moves it, so a lost wake-up is reported as a deadlock.

#![cfg(shuttle)]

use std::convert::Infallible;
use std::future::ready;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use http::{Request, Response, StatusCode};
use shuttle::future::block_on;
use shuttle::rand::{Rng, thread_rng};
use shuttle::scheduler::PctScheduler;
use shuttle::{Config, Runner, thread};
use tokio::runtime::Runtime;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_weir_burst_bucket::BurstBucketLayer;
use tower_weir_limiter::{Acquire, KeyId, LimiterHandle, Rate};
use tower_weir_rate_limit::RateLimitLayer;

const SCHEDULES: usize = 500;
const HOUR: Duration = Duration::from_secs(3600);

#[derive(Clone)]
struct Clock(Arc<Runtime>);

impl Clock {
    /// Lets `time` pass, and runs the queue's timer task.
    fn pass(&self, time: Duration) {
        // A call takes dozens of steps, and the time must be able to pass at any of them.
        (0..thread_rng().gen_range(0..40)).for_each(|_| thread::yield_now());
        self.0.block_on(async {
            tokio::time::sleep(time).await;
            tokio::task::yield_now().await;
        });
    }
}

fn explore(scenario: fn(Clock)) {
    // A runtime for each schedule, as its tasks hold locks that belong to that schedule.
    let scenario = move || {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let clock = Clock(Arc::new(runtime.enable_time().start_paused(true).build().unwrap()));
        let _entered = clock.0.enter();
        scenario(clock.clone());
    };
    shuttle::check_random_with_seed(scenario, 1, SCHEDULES);
    // Random choices seldom hold one thread back for long, and these do little else.
    Runner::new(PctScheduler::new_from_seed(1, 3, SCHEDULES), Config::default()).run(scenario);
}

/// Starts a thread that has its own clones of the named values.
macro_rules! spawn {
    ($($shared:ident),* => $body:expr) => {{
        $(let $shared = $shared.clone();)*
        thread::spawn(move || $body)
    }};
}

fn join<T, const N: usize>(threads: [thread::JoinHandle<T>; N]) -> [T; N] {
    threads.map(|thread| thread.join().unwrap())
}

fn successes(outcomes: impl IntoIterator<Item = bool>) -> u32 {
    outcomes.into_iter().map(u32::from).sum()
}

fn bucket(burst: u32) -> LimiterHandle {
    BurstBucketLayer::builder(Rate::per_hour(1), burst).build().unwrap().handle()
}

fn drained(burst: u32) -> LimiterHandle {
    let limiter = bucket(burst);
    limiter.try_acquire(burst).unwrap();
    limiter
}

fn queued(limiter: &LimiterHandle, permits: u32) -> Acquire {
    let mut call = limiter.acquire(permits);
    assert!((&mut call).now_or_never().is_none());
    call
}

fn reset(limiter: &LimiterHandle) {
    block_on(limiter.key(KeyId::GLOBAL).reset()).unwrap();
}

fn left(limiter: &LimiterHandle, key: &str) -> u32 {
    block_on(limiter.key(key).quota()).unwrap().remaining
}

fn tokens_and_waiters(limiter: &LimiterHandle) -> (u32, usize) {
    let snapshot = limiter.snapshot();
    (snapshot.tokens.unwrap(), snapshot.waiters)
}

fn echo() -> impl Service<(), Response = (), Error = Infallible, Future: Send> + Clone + Send {
    service_fn(|()| ready(Ok(())))
}

#[test]
fn racing_callers_get_exactly_what_each_algorithm_allows() {
    explore(|_| {
        let window = RateLimitLayer::inbound(Rate::per_hour(2)).build().unwrap().handle();
        let metronome = RateLimitLayer::builder(Rate::per_hour(2)).build().unwrap().handle();
        for (limiter, allowed) in [(bucket(2), 2), (window, 2), (metronome, 1)] {
            let racers = [(); 4].map(|()| spawn!(limiter => limiter.try_acquire(1).is_ok()));
            assert_eq!(successes(join(racers)), allowed);
        }
    });
}

#[test]
fn a_waiter_and_a_newcomer_never_share_a_token() {
    explore(|clock| {
        let limiter = drained(1);
        let admitted = join([
            spawn!(clock => (clock.pass(HOUR), false).1),
            spawn!(limiter => limiter.acquire(1).now_or_never().is_some()),
            spawn!(limiter => limiter.try_acquire(1).is_ok()),
            spawn!(limiter => limiter.try_acquire(1).is_ok()),
        ]);
        let afterwards = limiter.try_acquire(1).is_ok();
        assert_eq!(successes(admitted) + u32::from(afterwards), 1);
    });
}

#[test]
fn a_time_that_was_read_before_the_lock_costs_no_token() {
    explore(|clock| {
        let limiter = bucket(2);
        let callers = [(); 2].map(|()| spawn!(limiter => limiter.try_acquire(1).is_ok()));
        clock.pass(HOUR);
        assert_eq!(join(callers), [true; 2]);
    });
}

#[test]
fn the_queue_never_holds_more_than_its_bound() {
    explore(|_| {
        let builder = BurstBucketLayer::builder(Rate::per_hour(1), 1).max_waiters(2);
        let limiter = builder.build().unwrap().handle();
        limiter.try_acquire(1).unwrap();
        let calls = join([(); 4].map(|()| {
            spawn!(limiter => {
                let mut call = limiter.acquire(1);
                (&mut call).now_or_never().is_none().then_some(call)
            })
        }));
        assert_eq!((calls.iter().flatten().count(), limiter.snapshot().waiters), (2, 2));
    });
}

#[test]
fn every_waiter_hears_of_a_reset_or_a_larger_burst() {
    explore(|_| {
        for make_room in [reset, |limiter: &LimiterHandle| limiter.set_burst(6).unwrap()] {
            let limiter = drained(3);
            let waiters =
                [(); 3].map(|()| spawn!(limiter => block_on(limiter.acquire(1)).unwrap()));
            make_room(&limiter);
            join(waiters);
            assert_eq!(tokens_and_waiters(&limiter), (0, 0));
        }
    });
}

#[test]
fn a_waiter_hears_of_a_refund() {
    explore(|_| {
        let builder = BurstBucketLayer::inbound(Rate::per_hour(1), 1).max_wait(9 * HOUR);
        let layer = builder.count_only(|status| status != StatusCode::OK).build().unwrap();
        let handler = |_: Request<()>| ready(Ok::<_, Infallible>(Response::new(())));
        let server = layer.layer(service_fn(handler));
        let answers =
            [(); 3].map(|()| spawn!(server => block_on(server.oneshot(Request::new(())))));
        assert_eq!(join(answers).map(|answer| answer.unwrap().status()), [StatusCode::OK; 3]);
        assert_eq!(tokens_and_waiters(&layer.handle()), (1, 0));
    });
}

#[test]
fn a_head_that_leaves_sets_the_timer_of_a_waiter_that_is_just_joining() {
    explore(|clock| {
        let limiter = drained(2);
        let head = queued(&limiter, 2);
        let joining = spawn!(limiter => {
            // It polls its call again only once that has been woken.
            let mut woken_calls = FuturesUnordered::from_iter([limiter.acquire(1)]);
            assert!(woken_calls.next().now_or_never().is_none());
            woken_calls
        });
        join([thread::spawn(move || drop(head))]);
        let [mut woken_calls] = join([joining]);
        clock.pass(HOUR);
        block_on(woken_calls.next()).unwrap().unwrap();
    });
}

#[test]
fn waiters_leave_however_their_polls_fall_among_the_timers() {
    explore(|clock| {
        let limiter = drained(3);
        let head = queued(&limiter, 3);
        let waiting = Arc::new(());
        let waiters = [(); 2].map(
            |()| spawn!(limiter, waiting => (block_on(limiter.acquire(1)).unwrap(), drop(waiting))),
        );
        let leaving = thread::spawn(move || drop(head));
        clock.pass(HOUR);
        clock.pass(HOUR);
        // The clock stands, but the runtime still runs a timer task that was spawned late.
        while Arc::strong_count(&waiting) > 1 {
            clock.pass(Duration::ZERO);
        }
        join([leaving]);
        join(waiters);
        assert_eq!(tokens_and_waiters(&limiter), (0, 0));
    });
}

#[test]
fn a_call_that_is_cancelled_as_its_turn_comes_is_admitted_or_costs_nothing() {
    explore(|_| {
        let limiter = drained(2);
        let [head, middle, tail] = [(); 3].map(|()| queued(&limiter, 1));
        let admitted = join([
            thread::spawn(move || head.now_or_never().is_some()),
            thread::spawn(move || (drop(middle), false).1),
            thread::spawn(move || block_on(tail).is_ok()),
            spawn!(limiter => (reset(&limiter), false).1),
        ]);
        assert!(admitted[2]);
        assert_eq!(tokens_and_waiters(&limiter), (2 - successes(admitted), 0));
    });
}

#[test]
fn a_parked_call_that_resumes_as_its_turn_passes_on_shares_no_token_and_strands_nobody() {
    explore(|clock| {
        let limiter = drained(2);
        let [parked, dropped, polled] = [(); 3].map(|()| queued(&limiter, 1));
        reset(&limiter);
        let calls = [parked, polled].map(|call| thread::spawn(move || block_on(call).unwrap()));
        let leaving = thread::spawn(move || drop(dropped));
        (0..3).for_each(|_| clock.pass(Duration::from_millis(3)));
        join([leaving]);
        join(calls);
        assert_eq!(tokens_and_waiters(&limiter), (0, 0));
    });
}

#[test]
fn a_call_passes_one_that_is_never_polled_again() {
    explore(|clock| {
        let limiter = drained(1);
        let [_parked, polled] = [(); 2].map(|()| queued(&limiter, 1));
        let threads = [
            thread::spawn(move || block_on(polled).unwrap()),
            spawn!(limiter, clock => (reset(&limiter), clock.pass(Duration::from_millis(5))).1),
        ];
        join(threads);
        assert_eq!(tokens_and_waiters(&limiter), (0, 1));
    });
}

#[test]
fn several_limits_are_charged_together_or_not_at_all() {
    explore(|_| {
        let builder = BurstBucketLayer::builder(Rate::per_hour(1), 2).key(|key: &&str| *key);
        let builder = builder.and("everyone", RateLimitLayer::limit(Rate::per_hour(3)).global());
        let limiter = builder.build().unwrap().handle();
        let callers = ["a", "a", "a", "b", "b"]
            .map(|key| spawn!(limiter => limiter.key(key).try_acquire(1).is_ok()));
        let admitted = join(callers);
        let [a, b] = [&admitted[..3], &admitted[3..]].map(|calls| successes(calls.to_vec()));
        assert_eq!((a + b, a + left(&limiter, "a"), b + left(&limiter, "b")), (3, 2, 2));
    });
}

#[test]
fn no_charge_is_lost_to_an_eviction_or_a_sweep() {
    explore(|clock| {
        let builder =
            BurstBucketLayer::builder(Rate::per_hour(1), 5).key(|key: &&str| *key).max_keys(2);
        let limiter = builder.build().unwrap().handle();
        // Refilled, so it may be forgotten right up to the moment that it is charged again.
        limiter.key("heavy").try_acquire(1).unwrap();
        clock.pass(HOUR);
        let charge = |key, cost| spawn!(limiter => limiter.key(key).try_acquire(cost).unwrap());
        join([
            charge("heavy", 2),
            charge("heavy", 2),
            charge("light", 1),
            charge("lighter", 1),
            spawn!(limiter => assert!(limiter.snapshot().keys <= 2)),
        ]);
        assert_eq!(left(&limiter, "heavy"), 1);
    });
}

#[test]
fn no_charge_is_lost_to_a_change_of_settings() {
    explore(|_| {
        let builder =
            BurstBucketLayer::builder(Rate::per_hour(1), 5).key(|key: &&str| *key).max_keys(9);
        let limiter = builder.build().unwrap().handle();
        join([
            spawn!(limiter => limiter.key("a").try_acquire(1).unwrap()),
            spawn!(limiter => limiter.key("a").try_acquire(2).unwrap()),
            spawn!(limiter => limiter.set_rate(Rate::per_day(7)).unwrap()),
            spawn!(limiter => limiter.set_burst(8).unwrap()),
        ]);
        assert_eq!((left(&limiter, "a"), limiter.config().rate), (5, Rate::per_day(7)));
    });
}

#[test]
fn under_backpressure_each_permit_makes_one_service_ready() {
    explore(|_| {
        let layer = BurstBucketLayer::builder(Rate::per_hour(1), 2).backpressure().build().unwrap();
        let (service, limiter) = (layer.layer(echo()), layer.handle());
        let callers = [(); 3].map(|()| {
            spawn!(service => service.oneshot(()).now_or_never().map(Result::unwrap).is_some())
        });
        let by_handle = limiter.try_acquire(1).is_ok();
        assert_eq!(successes(join(callers)) + u32::from(by_handle), 2);
    });
}

#[test]
fn under_backpressure_a_waiter_hears_of_a_permit_that_is_given_back() {
    explore(|_| {
        let layer = BurstBucketLayer::builder(Rate::per_hour(1), 2).backpressure().build().unwrap();
        let service = layer.layer(echo());
        let holders = [(); 2].map(|()| {
            let mut holder = service.clone();
            let polled = holder.poll_ready(&mut Context::from_waker(Waker::noop()));
            assert!(matches!(polled, Poll::Ready(Ok(()))));
            holder
        });
        let holders = holders.map(|holder| thread::spawn(move || drop(holder)));
        join([(); 2].map(|()| spawn!(service => block_on(service.oneshot(())).unwrap())));
        join(holders);
        assert_eq!(tokens_and_waiters(&layer.handle()), (0, 0));
    });
}
