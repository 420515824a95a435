//! The script and the Rust algorithms, fed the same sequences.

use std::cell::RefCell;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;
use tower_weir_burst_bucket::Bucket;
use tower_weir_core::internal::{Nanos, SECOND, nanos};
use tower_weir_limiter::algorithm::Algorithm;
use tower_weir_limiter::store::Reading;
use tower_weir_rate_limit::{Metronome, Window};

use super::*;
use crate::usage::{MAX_FIELD, MICRO};

const YEAR: Nanos = 365 * 86_400 * SECOND;

#[derive(Clone, Debug)]
enum Step {
    Take {
        cost: Cost,
        calls: u8,
        queued: bool,
    },
    Peek {
        cost: Cost,
        ahead: u64,
    },
    Force(Cost),
    /// One of the latest charges, whole or halved.
    Refund {
        back: usize,
        halve: bool,
    },
    Reset,
    Switch,
}

#[derive(Clone, Copy, Debug)]
enum Cost {
    Units(u32),
    PartOfCapacity(u32),
}

/// The time before a step.
#[derive(Clone, Copy, Debug)]
enum Lapse {
    Micros(u64),
    /// Thousandths of a period.
    Permille(u64),
    /// Until one unit fits, and then so many microseconds more.
    Wait(i64),
}

pub(super) fn rules(shape: Shape) -> impl Strategy<Value = Rule> {
    let count = prop_oneof![1..8u32, 8..60u32, 60..5_000u32, Just(1_000_000_000), 1..=u32::MAX];
    let period = prop_oneof![
        4 => select(vec![1_000_000, SECOND, SECOND, 60 * SECOND, 86_400 * SECOND, YEAR]),
        1 => (1..YEAR / 1_000_000).prop_map(|ms| ms * 1_000_000),
        1 => 1..86_400 * SECOND,
        1 => 1..50_000_000u64,
    ];
    (count, period, 1..40u32, any::<bool>()).prop_map(move |(count, period, burst, own_burst)| {
        let capacity = if shape == Shape::Bucket && own_burst { burst } else { count };
        Rule { shape, rate: Rate::new(count, Duration::from_nanos(period)), capacity }
    })
}

fn steps() -> impl Strategy<Value = Vec<(Lapse, Step)>> {
    let cost = || {
        prop_oneof![
            8 => Just(Cost::Units(1)),
            2 => (0..5u32).prop_map(Cost::Units),
            1 => (1..6u32).prop_map(Cost::PartOfCapacity),
        ]
    };
    let calls = prop_oneof![6 => Just(1u8), 1 => 2..20u8, 1 => Just(250u8)];
    let step = prop_oneof![
        60 => (cost(), calls, any::<bool>())
            .prop_map(|(cost, calls, queued)| Step::Take { cost, calls, queued }),
        6 => (cost(), 0..100u64).prop_map(|(cost, ahead)| Step::Peek { cost, ahead }),
        8 => cost().prop_map(Step::Force),
        10 => (0..4usize, any::<bool>()).prop_map(|(back, halve)| Step::Refund { back, halve }),
        1 => Just(Step::Reset),
        3 => Just(Step::Switch),
    ];
    let lapse = prop_oneof![
        10 => Just(Lapse::Micros(0)),
        10 => (1..4_000u64).prop_map(Lapse::Micros),
        15 => (0..70u64).prop_map(Lapse::Permille),
        1 => select(vec![500, 999, 1_000, 1_500]).prop_map(Lapse::Permille),
        12 => select(vec![-1, 0, 0, 1, 400, 999, 1_000, 1_001, 2_000, 2_001]).prop_map(Lapse::Wait),
        8 => select(vec![3_000, 9_000, 15_600, 17_001, 19_999, 20_000]).prop_map(Lapse::Wait),
    ];
    prop::collection::vec((lapse, step), 1..120)
}

/// One entry as the Rust algorithm keeps it, and the rule that it was last touched under.
struct Model<A: Algorithm> {
    algorithm: A,
    rate: Rate,
    state: Option<A::State>,
}

impl<A: Algorithm> Model<A> {
    fn adopt(&mut self, rule: Rule, now: Nanos) {
        let next = A::new(rule.rate, rule.capacity).unwrap();
        if let Some(state) = self.state.as_mut().filter(|_| rule.rate != self.rate) {
            next.adopt(&self.algorithm, state, now);
        }
        (self.algorithm, self.rate) = (next, rule.rate);
    }

    fn run(&mut self, action: Action, charge: &Charge<'_>, now: Nanos) -> Option<Reading> {
        let (algorithm, state) = (self.algorithm, self.state.get_or_insert_default());
        let wait = algorithm.wait(state, now, charge.ahead, charge.cost);
        let mut stamp = 0;
        match action {
            Action::Take { queued } if wait == 0 => {
                stamp = algorithm.charge(state, now, charge.cost, queued);
            }
            Action::Force => _ = algorithm.charge(state, now, charge.cost, false),
            Action::Refund => algorithm.refund(state, now, charge.cost, charge.stamp),
            Action::Reset => *state = A::State::default(),
            _ => {}
        }
        let (wait, quota) = (Duration::from_nanos(wait), algorithm.quota(state, now));
        matches!(action, Action::Take { .. } | Action::Peek).then_some(Reading {
            wait,
            quota,
            stamp,
        })
    }

    fn weight(&self, now: Nanos) -> u64 {
        self.state.as_ref().map_or(0, |state| self.algorithm.weight(state, now))
    }

    fn wait(&self, now: Nanos) -> Nanos {
        self.state.as_ref().map_or(0, |state| self.algorithm.wait(state, now, 0, 1))
    }
}

fn compare<A: Algorithm>(harness: &mut Harness, mut rules: [Rule; 2], steps: Vec<(Lapse, Step)>) {
    redis::cmd("FLUSHALL").exec(&mut harness.connection).unwrap();
    let algorithm = A::new(rules[0].rate, rules[0].capacity).unwrap();
    let mut model = Model { algorithm, rate: rules[0].rate, state: None };
    let (mut now, mut charged) = (TODAY, Vec::new());
    // Steps at one moment are repeated as one batch, under another name, with the same replies.
    let (mut batch, mut replies) = (Vec::<(Job, u8)>::new(), Vec::<u8>::new());

    for (lapse, step) in steps {
        let rule = rules[0];
        let lapse = match lapse {
            Lapse::Micros(micros) => micros,
            Lapse::Permille(part) => nanos(rule.rate.period()) / MICRO * part / 1_000,
            Lapse::Wait(more) => {
                model.wait(now * MICRO).div_ceil(MICRO).saturating_add_signed(more)
            }
        };
        if lapse > 0 && !batch.is_empty() {
            let jobs: Vec<_> = batch.iter().map(|(job, calls)| (job, *calls)).collect();
            assert_eq!(harness.raw(now, &jobs)[8..], replies);
            (batch, replies) = (Vec::new(), Vec::new());
        }
        now = now.saturating_add(lapse);
        if now > MAX_FIELD / 2 {
            return;
        }

        let mut charge = Charge::new(KeyId::GLOBAL, rule, 0);
        let units = |cost| match cost {
            Cost::Units(units) => rule.capacity.min(units),
            Cost::PartOfCapacity(parts) => rule.capacity.div_ceil(parts),
        };
        let (action, calls);
        (action, calls, charge.cost) = match step {
            Step::Take { cost, calls, queued } => {
                let calls = if A::SHAPE == Shape::Metronome { 1 } else { calls };
                (Action::Take { queued }, calls, units(cost))
            }
            Step::Peek { cost, ahead } => {
                charge.ahead = ahead;
                (Action::Peek, 1, units(cost))
            }
            Step::Force(cost) => (Action::Force, 1, units(cost)),
            Step::Refund { back, halve } if back < charged.len() => {
                let cost: u32;
                (cost, charge.stamp) = charged.remove(charged.len() - 1 - back);
                (Action::Refund, 1, cost.div_ceil(1 + u32::from(halve)))
            }
            Step::Reset => (Action::Reset, 1, 0),
            Step::Refund { .. } => continue,
            Step::Switch => {
                rules.reverse();
                continue;
            }
        };

        let job = job("alone", action, &[charge]);
        if harness.field(&job.parts[0].entry, "expires").is_none_or(|expires: u64| expires <= now) {
            assert_eq!(model.weight(now * MICRO), 0, "the entry expired while it still mattered");
            model.state = None;
        }
        model.adopt(rule, now * MICRO);
        if model.wait(now * MICRO) > 80 * YEAR {
            return;
        }
        let reply = harness.raw(now, &[(&job, calls)]);
        let mut decision = Reader::new(&reply).unwrap().decision(&job).unwrap();
        for _ in 0..calls {
            let (reply, was_charged) = decision.next_reply(&job).unwrap();
            let expected = model.run(action, &charge, now * MICRO);
            assert_eq!(reply.readings.first(), expected.as_ref(), "{action:?} {charge:?} at {now}");
            charged.extend(expected.filter(|_| was_charged).map(|read| (charge.cost, read.stamp)));
        }
        replies.extend(&reply[8..]);
        batch.push((super::job("batched", action, &[charge]), calls));
    }
}

fn holds_for<A: Algorithm>() {
    let harness = RefCell::new(Harness::start());
    let cases = ([rules(A::SHAPE), rules(A::SHAPE)], steps());
    let outcome = runner(3).run(&cases, |(rules, steps)| {
        compare::<A>(&mut harness.borrow_mut(), rules, steps);
        Ok(())
    });
    outcome.unwrap_or_else(|error| panic!("{error}"));
}

#[test]
#[ignore = "needs redis-server; run tests/run"]
fn the_script_decides_as_the_bucket_does() {
    holds_for::<Bucket>();
}

#[test]
#[ignore = "needs redis-server; run tests/run"]
fn the_script_decides_as_the_window_does() {
    holds_for::<Window>();
}

#[test]
#[ignore = "needs redis-server; run tests/run"]
fn the_script_merges_a_long_log_as_the_window_does() {
    let mut harness = Harness::start();
    for count in [60, 250, 700] {
        let rule = Rule { shape: Shape::Window, rate: Rate::per_minute(count), capacity: count };
        let step = |nth: u64| {
            let cost = Cost::Units([1, 1, 3, 1, 2, 9, 1][nth as usize % 7]);
            let step = match nth {
                300..500 => Step::Force(cost),
                _ if nth.is_multiple_of(11) => {
                    Step::Refund { back: 2, halve: nth.is_multiple_of(2) }
                }
                _ => Step::Take { cost, calls: 1, queued: false },
            };
            (Lapse::Micros(1 + nth * 7_919 % 300_000), step)
        };
        compare::<Window>(&mut harness, [rule; 2], (0..900).map(step).collect());
    }
}

#[test]
#[ignore = "needs redis-server; run tests/run"]
fn the_script_decides_as_the_metronome_does() {
    holds_for::<Metronome>();
}
