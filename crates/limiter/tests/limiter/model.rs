//! The queue against a reference that looks at its head after every step.
//!
//! The reference asks the same algorithms, each of which has a model in its own crate. The real
//! calls are polled only when they have been woken, so a lost or late wake-up shows as well.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, future};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tower_weir_burst_bucket::Bucket;
use tower_weir_core::internal::{Nanos, SECOND, TICK};
use tower_weir_limiter::algorithm::{Algorithm, Shape};
use tower_weir_limiter::{LimiterConfig, LimiterHandle, Rate, Reason};
use tower_weir_rate_limit::{Metronome, Window};

use crate::support::{BurstBucketLayer, RateLimitLayer};

const YEAR: Nanos = 365 * 86_400 * SECOND;

/// Within this long after a call's deadline, the timer's rounding decides whether it still leaves.
const UNDECIDED: Nanos = 2 * TICK;

/// Counts and costs are multiples of a unit, and times are in hundredths of a unit's refill.
#[derive(Clone, Copy, Debug)]
struct Settings {
    unit: u32,
    count: u32,
    period: Nanos,
    burst: u32,
    max_wait: u64,
    max_waiters: usize,
}

impl Settings {
    fn time(&self, hundredths: u64) -> Nanos {
        (self.period / u64::from(self.count) / 100 * hundredths).next_multiple_of(TICK)
    }

    fn config<A: Algorithm>(&self) -> LimiterConfig {
        let rate = Rate::new(self.count * self.unit, Duration::from_nanos(self.period));
        let burst = (A::SHAPE == Shape::Bucket).then_some(self.burst * self.unit);
        let mut config = LimiterConfig::new(rate, burst);
        config.max_wait = Some(Duration::from_nanos(self.time(self.max_wait)));
        config.max_waiters = self.max_waiters;
        config
    }

    fn capacity<A: Algorithm>(&self) -> u32 {
        self.unit * if A::SHAPE == Shape::Bucket { self.burst } else { self.count }
    }

    fn algorithm<A: Algorithm>(&self) -> A {
        A::new(self.config::<A>().rate, self.capacity::<A>()).unwrap()
    }
}

#[derive(Clone, Copy)]
struct Call {
    id: usize,
    cost: u32,
    deadline: Nanos,
}

struct Reference<A: Algorithm> {
    settings: Settings,
    usage: A::State,
    now: Nanos,
    line: VecDeque<Call>,
    ended: BTreeMap<usize, Result<(), Reason>>,
}

impl<A: Algorithm> Reference<A> {
    /// When the call's turn comes, or why it never will.
    fn turn(&self, call: Call, ahead: u64) -> Result<Nanos, Reason> {
        let wait = self.settings.algorithm::<A>().wait(&self.usage, self.now, ahead, call.cost);
        let fits = call.cost <= self.settings.capacity::<A>();
        fits.then_some(self.now + wait).ok_or(Reason::CostTooHigh)
    }

    fn charge(&mut self, call: Call, queued: bool) -> Result<(), Reason> {
        self.settings.algorithm::<A>().charge(&mut self.usage, self.now, call.cost, queued);
        Ok(())
    }

    fn arrive(&mut self, id: usize, cost: u32) {
        let call =
            Call { id, cost, deadline: self.now + self.settings.time(self.settings.max_wait) };
        let ending = match self.turn(call, self.line.iter().map(|it| u64::from(it.cost)).sum()) {
            Err(reason) => Err(reason),
            Ok(turn) if turn == self.now && self.line.is_empty() => self.charge(call, false),
            Ok(turn) if turn > call.deadline => Err(Reason::OverLimit),
            Ok(_) if self.line.len() >= self.settings.max_waiters => Err(Reason::LineFull),
            Ok(_) => return self.line.push_back(call),
        };
        self.ended.insert(id, ending);
    }

    /// Ends every call that can end now. `None` says that either outcome would be right for one.
    fn settle(&mut self) -> Option<()> {
        for (place, call) in std::mem::take(&mut self.line).into_iter().enumerate() {
            let is_head = self.line.is_empty();
            // Its own timer has fired too, and it may hear of that before those ahead have left.
            let races = place > 0 && self.now > call.deadline;
            let ending = match if is_head { self.turn(call, 0) } else { Ok(self.now) } {
                Err(_) if races => return None,
                Ok(turn) if races && is_head && turn == self.now => return None,
                Err(reason) => Err(reason),
                Ok(turn) if is_head && turn == self.now => self.charge(call, true),
                Ok(turn) if turn >= call.deadline + UNDECIDED => Err(Reason::OverLimit),
                Ok(turn) if turn > call.deadline => return None,
                Ok(_) => {
                    self.line.push_back(call);
                    continue;
                }
            };
            self.ended.insert(call.id, ending);
        }
        Some(())
    }
}

#[derive(Clone, Debug)]
enum Step {
    Call(u32),
    Cancel(prop::sample::Index),
    Jump(u64),
    /// To the first tick at which the head can leave, or to the one before.
    JumpToTurn(bool),
    Change(Settings),
}

/// From one a year to a billion a second.
fn settings() -> impl Strategy<Value = Settings> {
    let rate = prop_oneof![
        6 => (Just(1), 1..30u32, prop_oneof![Just(SECOND), SECOND..3_600 * SECOND]),
        1 => (Just(1), 100..2_000u32, Just(SECOND)),
        1 => (Just(1), 1..4u32, Just(YEAR)),
        1 => Just((25_000_000, 40, SECOND)),
    ];
    let max_wait = prop_oneof![1 => Just(0), 3 => 0..900u64, 4 => Just(3_000)];
    (rate, 1..7u32, max_wait, 1..12usize).prop_map(
        |((unit, count, period), burst, max_wait, max_waiters)| Settings {
            unit,
            count,
            period,
            burst,
            max_wait,
            max_waiters,
        },
    )
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        12 => prop_oneof![3 => Just(1), 1 => 0..5u32].prop_map(Step::Call),
        2 => any::<prop::sample::Index>().prop_map(Step::Cancel),
        3 => (0..300u64).prop_map(Step::Jump),
        4 => any::<bool>().prop_map(Step::JumpToTurn),
        1 => settings().prop_map(Step::Change),
    ]
}

async fn compare<A: Algorithm>(
    build: fn(LimiterConfig) -> LimiterHandle,
    (settings, uptime, steps): &(Settings, Nanos, Vec<Step>),
) {
    let advance = |time| tokio::time::advance(Duration::from_nanos(time));
    let limiter = build(settings.config::<A>());
    advance(*uptime).await;
    let (usage, line, ended) = Default::default();
    let mut model = Reference::<A> { settings: *settings, usage, now: *uptime, line, ended };
    let (mut calls, mut cancels) = (FuturesUnordered::new(), BTreeMap::new());

    for (id, step) in steps.iter().enumerate() {
        let before = model.now;
        match *step {
            Step::Call(units) => {
                let cost = units * model.settings.unit;
                let (call, cancel) = future::abortable(limiter.acquire(cost));
                calls.push(call.map(move |ending| (id, ending)));
                cancels.insert(id, cancel);
                model.arrive(id, cost);
            }
            Step::Cancel(_) | Step::JumpToTurn(_) if model.line.is_empty() => {}
            Step::Cancel(which) => {
                cancels[&model.line.remove(which.index(model.line.len())).unwrap().id].abort();
            }
            Step::Jump(hundredths) => model.now += model.settings.time(hundredths),
            Step::JumpToTurn(just_short) => {
                let turn = model.turn(model.line[0], 0).unwrap().next_multiple_of(TICK);
                model.now = turn - u64::from(just_short) * TICK;
            }
            Step::Change(next) => {
                // The unit stays: a debt of millions at one a year would outlast the clock.
                let unit = model.settings.unit;
                let next = Settings { unit, count: next.count.min(1_000_000_000 / unit), ..next };
                limiter.apply(&next.config::<A>()).unwrap();
                if next.config::<A>().rate != model.settings.config::<A>().rate
                    || next.capacity::<A>() != model.settings.capacity::<A>()
                {
                    let previous = model.settings.algorithm::<A>();
                    next.algorithm::<A>().adopt(&previous, &mut model.usage, model.now);
                }
                model.settings = next;
            }
        }
        if model.settle().is_none() || model.now > 60 * YEAR {
            return;
        }
        advance(model.now - before).await;
        // `advance` fires the timers, and the queue's task then needs a turn to act on them.
        tokio::task::yield_now().await;

        let mut ended = BTreeMap::new();
        // A set of futures yields now and then although some are due, so ask it a few times.
        for _ in 0..=calls.len() {
            while let Some(Some((id, ending))) = calls.next().now_or_never() {
                ended.extend(ending.map(|it| (id, it.map_err(|refusal| refusal.reason()))));
            }
        }
        assert_eq!(ended, std::mem::take(&mut model.ended), "step {id}");
        let quota = model.settings.algorithm::<A>().quota(&model.usage, model.now);
        let real = limiter.snapshot();
        assert_eq!((real.tokens, real.waiters), (Some(quota.remaining), model.line.len()));
    }
}

fn cases() -> impl Strategy<Value = (Settings, Nanos, Vec<Step>)> {
    let uptime = prop::sample::select(&[0, 10 * YEAR]);
    (settings(), uptime, prop::collection::vec(step(), 0..80))
}

fn paused(test: impl Future<Output = ()>) {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(tokio::task::unconstrained(test));
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_buckets_line_moves_as_the_reference_does(case in cases()) {
        let build = |config| BurstBucketLayer::builder_from(config).build().unwrap().handle();
        paused(compare::<Bucket>(build, &case));
    }

    #[test]
    fn a_metronomes_line_moves_as_the_reference_does(case in cases()) {
        let build = |config| RateLimitLayer::builder_from(config).build().unwrap().handle();
        paused(compare::<Metronome>(build, &case));
    }

    #[test]
    fn a_windows_line_moves_as_the_reference_does(case in cases()) {
        let build = |config| RateLimitLayer::inbound_from(config).build().unwrap().handle();
        paused(compare::<Window>(build, &case));
    }
}
