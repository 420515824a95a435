//! The queue under two limits, with priorities, and with futures that are parked, resumed and
//! dropped at random. Each departure is checked against a replay of the buckets.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Wake, Waker};

use futures_util::FutureExt;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tower_weir_limiter::{Acquire, KeyId, LimiterHandle, Priority, Rate};

use crate::support::{BurstBucketLayer, ms};

/// Milliseconds for each token of a key's own bucket, and of the one that all share.
const OWN_GAP: i64 = 50;
const SHARED_GAP: i64 = 20;
const BURST: u32 = 3;

/// What finding the parked calls may cost a call that is polled, in milliseconds.
const SLACK: i64 = 12;

#[derive(Clone, Debug)]
enum Step {
    Call { key: u8, cost: u32, priority: usize },
    Park(prop::sample::Index),
    Resume(prop::sample::Index),
    Drop(prop::sample::Index),
    Pass(i64),
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

struct Call {
    future: Acquire,
    woken: Arc<Woken>,
    key: u8,
    cost: i64,
    /// The lowest goes first.
    rank: (usize, usize),
    is_parked: bool,
    /// Since when it has been polled, first among such calls, and within both limits.
    able_since: Option<i64>,
}

/// A bucket, as the moment at which it is full again.
#[derive(Clone, Copy, Default)]
struct Bucket(i64);

impl Bucket {
    fn has_room(self, gap: i64, cost: i64, now: i64) -> bool {
        self.0.max(now) - now + cost * gap <= i64::from(BURST) * gap
    }

    fn charge(&mut self, gap: i64, cost: i64, now: i64) {
        assert!(self.has_room(gap, cost, now), "a limit was passed at {now}");
        self.0 = self.0.max(now) + cost * gap;
    }
}

struct World {
    limiter: LimiterHandle,
    now: i64,
    calls: Vec<Call>,
    own: BTreeMap<u8, Bucket>,
    shared: Bucket,
}

impl World {
    /// Polls every call that is woken and not parked, until there is none.
    async fn settle(&mut self) {
        tokio::task::yield_now().await;
        tokio::task::yield_now().await;
        let is_due = |call: &Call| !call.is_parked && call.woken.0.swap(false, Relaxed);
        while let Some(index) = self.calls.iter().position(is_due) {
            let call = &mut self.calls[index];
            let waker = Waker::from(call.woken.clone());
            if let std::task::Poll::Ready(result) =
                call.future.poll_unpin(&mut Context::from_waker(&waker))
            {
                result.unwrap();
                let Call { key, cost, .. } = self.calls.remove(index);
                self.own.entry(key).or_default().charge(OWN_GAP, cost, self.now);
                self.shared.charge(SHARED_GAP, cost, self.now);
            }
        }
        self.check_progress();
    }

    /// The first of the calls that are polled leaves soon after both limits have room for it.
    fn check_progress(&mut self) {
        let polled = self.calls.iter().filter(|call| !call.is_parked);
        let first = polled.map(|call| call.rank).min();
        // A parked call with a later turn looks like any other until that turn comes.
        let has_room = |call: &Call| {
            let own = self.own.get(&call.key).copied().unwrap_or_default();
            own.has_room(OWN_GAP, call.cost, self.now)
                && self.shared.has_room(SHARED_GAP, call.cost, self.now)
        };
        let is_due = self.calls.iter().filter(|call| Some(call.rank) <= first).all(has_room);
        for call in &mut self.calls {
            let is_able = is_due && Some(call.rank) == first;
            call.able_since = is_able.then(|| call.able_since.unwrap_or(self.now));
            assert!(
                call.able_since.is_none_or(|since| self.now - since <= SLACK),
                "stalled at {}",
                self.now
            );
        }
        assert_eq!(self.limiter.snapshot().waiters, self.calls.len());
    }

    async fn pass(&mut self, millis: i64) {
        for _ in 0..millis {
            tokio::time::advance(ms(1)).await;
            self.now += 1;
            self.settle().await;
        }
    }
}

async fn check(steps: Vec<Step>) {
    let rate = |gap: i64| Rate::new(1, ms(gap as u64));
    let shared = BurstBucketLayer::limit(rate(SHARED_GAP), BURST).global();
    let builder = BurstBucketLayer::builder(rate(OWN_GAP), BURST).key(|key: &u8| *key).max_keys(9);
    let limiter = builder.and("shared", shared).build().unwrap().handle();
    let mut world =
        World { limiter, now: 0, calls: Vec::new(), own: BTreeMap::new(), shared: Bucket(0) };

    for (arrival, step) in steps.into_iter().enumerate() {
        let calls = &mut world.calls;
        let len = calls.len();
        match step {
            Step::Call { key, cost, priority } => {
                let future = world.limiter.key(KeyId::of(&key)).acquire(cost);
                calls.push(Call {
                    future: future
                        .priority([Priority::High, Priority::Normal, Priority::Low][priority]),
                    woken: Arc::new(Woken(true.into())),
                    key,
                    cost: cost.into(),
                    rank: (priority, arrival),
                    is_parked: false,
                    able_since: None,
                });
            }
            Step::Pass(millis) => world.pass(millis).await,
            _ if len == 0 => {}
            Step::Park(which) => calls[which.index(len)].is_parked = true,
            Step::Resume(which) => calls[which.index(len)].is_parked = false,
            Step::Drop(which) => drop(calls.remove(which.index(len))),
        }
        world.settle().await;
    }
    // Every call that is polled ends while the others stay parked, and then those end too.
    for _ in 0..2 {
        while world.calls.iter().any(|call| !call.is_parked) {
            world.pass(1).await;
        }
        world.calls.iter_mut().for_each(|call| call.is_parked = false);
    }
}

fn step() -> impl Strategy<Value = Step> {
    let (cost, priority) =
        (prop_oneof![3 => Just(1), 1 => 1..=BURST], prop_oneof![3 => Just(1), 1 => 0..3usize]);
    prop_oneof![
        8 => (0..4u8, cost, priority).prop_map(|(key, cost, priority)| Step::Call { key, cost, priority }),
        5 => any::<prop::sample::Index>().prop_map(Step::Park),
        2 => any::<prop::sample::Index>().prop_map(Step::Resume),
        1 => any::<prop::sample::Index>().prop_map(Step::Drop),
        3 => (0..40i64).prop_map(Step::Pass),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_limit_is_passed_and_no_polled_call_stalls(steps in prop::collection::vec(step(), 0..70)) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(check(steps));
    }
}
