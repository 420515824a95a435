use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tower_weir_core::internal::{Nanos, SECOND, TICK};
use tower_weir_limiter::algorithm::{Algorithm, Stamp};
use tower_weir_rate_limit::{Metronome, Rate, Window};

const YEAR: Nanos = 365 * 86_400 * SECOND;

/// Every call that was admitted and not refunded.
struct Reference {
    count: u32,
    period: Nanos,
    calls: Vec<(Nanos, u32, Stamp)>,
    /// The latest that any call has been woken.
    worst_lateness: Nanos,
}

impl Reference {
    fn used_within(&self, span: Nanos, now: Nanos) -> u64 {
        self.calls.iter().filter(|call| now - call.0 < span).map(|call| u64::from(call.1)).sum()
    }

    fn fits(&self, cost: u32, now: Nanos) -> bool {
        self.used_within(self.period, now) + u64::from(cost) <= self.count.into()
    }

    /// Whether it fits however calls are rounded, which is by under a sixteenth of the period.
    fn clearly_fits(&self, cost: u32, now: Nanos) -> bool {
        let rounding = if self.count <= 17 { 0 } else { self.period / 16 };
        self.used_within(self.period + rounding, now) + u64::from(cost) <= self.count.into()
    }

    fn time_for(&self, units: u64) -> Nanos {
        (u128::from(self.period) * u128::from(units)).div_ceil(self.count.into()) as Nanos
    }

    fn algorithm<A: Algorithm>(&self) -> A {
        A::new(Rate::new(self.count, Duration::from_nanos(self.period)), self.count).unwrap()
    }
}

#[derive(Clone, Debug)]
enum Step {
    /// So many hundredths of a call's share of the period.
    Pass(u64),
    Try(u32),
    /// Waits its turn, and is woken this late.
    Wait(u32, Nanos),
    Cancel(prop::sample::Index),
    ChangeCount(u32),
}

fn steps() -> impl Strategy<Value = Vec<Step>> {
    let with = |cost: BoxedStrategy<u32>, rare: u32, worst: Nanos| {
        let late = prop_oneof![Just(0), 0..TICK, 0..worst];
        let step = prop_oneof![
            20 => (0..250u64).prop_map(Step::Pass),
            40 => cost.clone().prop_map(Step::Try),
            80 => (cost, late).prop_map(|(cost, late)| Step::Wait(cost, late)),
            4 * rare => any::<prop::sample::Index>().prop_map(Step::Cancel),
            rare => (1..60u32).prop_map(Step::ChangeCount),
        ];
        prop::collection::vec(step, 0..200)
    };
    prop::sample::select(vec![2 * TICK, 4 * TICK, 24 * TICK]).prop_flat_map(move |worst| {
        prop_oneof![
            with(Just(1).boxed(), 1, worst),
            with(Just(2).boxed(), 1, worst),
            with((1..6u32).boxed(), 2, worst),
        ]
    })
}

/// The count, the period, and the unit of cost: from one a year to a billion a second.
fn settings() -> impl Strategy<Value = (u32, Nanos, u32)> {
    let period = prop_oneof![Just(SECOND), TICK..SECOND, SECOND..3_600 * SECOND];
    prop_oneof![
        8 => (1..60u32, period, Just(1)),
        1 => (1..60u32, Just(YEAR), Just(1)),
        1 => Just((1_000_000_000, SECOND, 25_000_000)),
    ]
}

/// Runs the steps and checks the ceiling at each. `check_wait` sees each call that has to wait.
fn run<A: Algorithm>(
    (count, period, unit): (u32, Nanos, u32),
    mut now: Nanos,
    steps: &[Step],
    check_wait: impl Fn(&Reference, u32, Nanos, bool) -> bool,
) -> Result<(), TestCaseError> {
    let mut model = Reference { count, period, calls: Vec::new(), worst_lateness: 0 };
    let (mut algorithm, mut state) = (model.algorithm::<A>(), A::State::default());
    let mut undisturbed = true;
    for step in steps.iter().take(if period == YEAR { 80 } else { usize::MAX }) {
        let (cost, late) = match *step {
            Step::Try(cost) => (cost * unit, None),
            Step::Wait(cost, late) => (cost * unit, Some(late)),
            Step::Pass(hundredths) => {
                now += model.time_for(unit.into()) / 100 * hundredths;
                continue;
            }
            Step::Cancel(_) if model.calls.is_empty() => continue,
            Step::Cancel(index) => {
                let recent = index.index(model.calls.len().min(4));
                let (_, cost, stamp) = model.calls.remove(model.calls.len() - 1 - recent);
                algorithm.refund(&mut state, now, cost, stamp);
                undisturbed = false;
                continue;
            }
            Step::ChangeCount(count) => {
                // Entries that were merged stay so, which a count of 17 or less would not explain.
                model.count = if model.count > 17 { count.max(18) } else { count } * unit;
                model.algorithm::<A>().adopt(&algorithm, &mut state, now);
                (algorithm, undisturbed) = (model.algorithm(), false);
                continue;
            }
        };
        if cost > model.count {
            continue;
        }
        let wait = algorithm.wait(&state, now, 0, cost);
        if wait > 0 {
            prop_assert!(check_wait(&model, cost, now + wait - 1, undisturbed), "waits too long");
            prop_assert!(
                algorithm.wait(&state, now + wait - 1, 0, cost) > 0,
                "the wait is inexact"
            );
            let Some(late) = late else { continue };
            now += wait + late;
            model.worst_lateness = model.worst_lateness.max(late);
            prop_assert_eq!(algorithm.wait(&state, now, 0, cost), 0);
        }
        prop_assert!(model.fits(cost, now), "over the ceiling");
        model.calls.push((now, cost, algorithm.charge(&mut state, now, cost, wait > 0)));

        let left = algorithm.quota(&state, now).remaining;
        prop_assert!(left == 0 || model.fits(left, now));
        prop_assert!(!model.clearly_fits(left + 1, now));
        prop_assert!(algorithm.weight(&state, now) > 0);
    }
    prop_assert_eq!(algorithm.weight(&state, now + 8 * period), 0);
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_window_never_exceeds_the_ceiling_and_rounds_by_under_a_sixteenth(
        settings in settings(), uptime in 0..10 * YEAR, steps in steps(),
    ) {
        run::<Window>(settings, uptime, &steps, |model, cost, now, _| !model.clearly_fits(cost, now))?;
    }

    #[test]
    fn a_window_overstates_usage_by_under_one_percent_whatever_the_pattern(
        count in prop_oneof![18..=100u32, 101..400u32],
        calls in prop::collection::vec((prop_oneof![0..30u64, 0..500u64], prop_oneof![5 => Just(1), 1 => 1..6u32]), 0..600),
    ) {
        let mut model = Reference { count, period: SECOND, calls: Vec::new(), worst_lateness: 0 };
        let (window, mut log, mut now) = (model.algorithm::<Window>(), Default::default(), 0);
        for (hundredths, cost) in calls {
            now += model.time_for(1) / 100 * hundredths;
            model.calls.retain(|call| now - call.0 < SECOND);
            let excess = window.weight(&log, now) - model.used_within(SECOND, now);
            prop_assert!(excess * 100 < count.into(), "{excess} too many");
            if window.wait(&log, now, 0, cost) == 0 {
                model.calls.push((now, cost, window.charge(&mut log, now, cost, false)));
            }
        }
    }

    #[test]
    fn a_metronome_never_exceeds_the_ceiling_and_waits_no_longer_than_its_gap_needs(
        settings in settings(), uptime in 0..10 * YEAR, steps in steps(),
    ) {
        run::<Metronome>(settings, uptime, &steps, |model, cost, now, undisturbed| {
            let Some(&(left, last_cost, _)) = model.calls.last().filter(|_| undisturbed) else {
                return !undisturbed;
            };
            let slack = (model.worst_lateness + 1).max(2 * TICK);
            let stretch = (slack * u64::from(last_cost)).div_ceil(model.count.into());
            now < left + model.time_for(last_cost.into()) + stretch || !model.clearly_fits(cost, now)
        })?;
    }
}

#[test]
fn a_wait_ends_when_the_calls_from_under_another_rate_have_left_the_window() {
    let late = [2_977_407, 0, 1_718_453, 0, 248_526, 982_879, 0, 2_048_857, 0, 426_217, 241_288];
    let before = late.into_iter().chain([0, 0, 837_596, 0]).map(|late| Step::Wait(2, late));
    let after = std::iter::repeat_n(Step::Wait(2, 0), 30);
    let steps = [Step::Pass(13), Step::Try(2)].into_iter().chain(before);
    let steps = Vec::from_iter(steps.chain([Step::ChangeCount(42)]).chain(after));
    run::<Metronome>((6, SECOND, 1), 72_831_357_031_352_109, &steps, |_, _, _, _| true).unwrap();
}
