//! The one-integer bucket against one that keeps its level and tops it up.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tower_weir_burst_bucket::{Bucket, Rate};
use tower_weir_core::internal::{Nanos, SECOND};
use tower_weir_limiter::algorithm::Algorithm;

const YEAR: Nanos = 365 * 86_400 * SECOND;

/// Tokens are counted in parts of `1 / period`, of which `count` arrive each nanosecond.
#[derive(Clone, Copy, Debug)]
struct Reference {
    count: i128,
    period: i128,
    burst: i128,
    level: i128,
}

impl Reference {
    fn pass_time(&mut self, time: Nanos) {
        self.level = (self.level + i128::from(time) * self.count).min(self.burst * self.period);
    }

    fn holds(&self, tokens: u32) -> bool {
        self.level >= i128::from(tokens) * self.period
    }

    fn after(mut self, time: Nanos) -> Self {
        self.pass_time(time);
        self
    }

    fn used(&self) -> i128 {
        self.burst * self.period - self.level
    }

    fn bucket(&self) -> Bucket {
        let rate = Rate::new(self.count as u32, Duration::from_nanos(self.period as u64));
        Bucket::new(rate, self.burst as u32).unwrap()
    }
}

/// From one a year to a billion a second.
fn full_bucket() -> impl Strategy<Value = Reference> {
    let count = prop_oneof![1..10u32, 1..100_000u32, Just(1_000_000_000)];
    let period = prop_oneof![Just(SECOND), SECOND..3_600 * SECOND, Just(YEAR)];
    (count, period, 1..40i128).prop_map(|(count, period, burst)| {
        let (count, period) = (count.into(), period.into());
        Reference { count, period, burst, level: burst * period }
    })
}

#[derive(Clone, Debug)]
enum Step {
    /// So many hundredths of the time that a token takes.
    Pass(u64),
    Call(u32),
    Cancel(u32),
    Change(Reference),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (0..400u64).prop_map(Step::Pass),
        8 => (0..6u32).prop_map(Step::Call),
        2 => (1..6u32).prop_map(Step::Cancel),
        1 => full_bucket().prop_map(Step::Change),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn decides_as_the_reference_does(
        mut model in full_bucket(),
        mut now in prop_oneof![Just(0), 0..10 * YEAR],
        steps in prop::collection::vec(step(), 0..100),
    ) {
        let (mut bucket, mut state) = (model.bucket(), Default::default());
        for step in steps {
            match step {
                Step::Pass(hundredths) => {
                    let time = (model.period * i128::from(hundredths) / model.count / 100) as Nanos;
                    now += time;
                    model.pass_time(time);
                }
                Step::Call(cost) | Step::Cancel(cost) if i128::from(cost) > model.burst => {}
                Step::Call(cost) => match bucket.wait(&state, now, 0, cost) {
                    0 => {
                        prop_assert!(model.holds(cost));
                        bucket.charge(&mut state, now, cost, false);
                        model.level -= i128::from(cost) * model.period;
                    }
                    wait => prop_assert!(model.after(wait).holds(cost) && !model.after(wait - 1).holds(cost)),
                },
                Step::Cancel(cost) => {
                    let stamp = bucket.charge(&mut state, now, cost, false);
                    bucket.refund(&mut state, now, cost, stamp);
                }
                Step::Change(next) => {
                    let used = (model.used() * next.period + model.period - 1) / model.period;
                    model = Reference { level: next.level - used, ..next };
                    model.bucket().adopt(&bucket, &mut state, now);
                    bucket = model.bucket();
                }
            }
            let quota = bucket.quota(&state, now);
            prop_assert_eq!(i128::from(quota.remaining), model.level.max(0) / model.period);
            prop_assert_eq!(bucket.weight(&state, now) == 0, model.used() == 0);
            match quota.reset.as_nanos() as Nanos {
                0 => prop_assert_eq!(model.used(), 0),
                reset => {
                    let more = quota.remaining + 1;
                    prop_assert!(model.after(reset).holds(more) && !model.after(reset - 1).holds(more));
                }
            }
        }
    }
}
