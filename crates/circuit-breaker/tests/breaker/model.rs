//! The breaker against a reference that keeps every call in a list.

use std::time::Duration;

use futures_util::FutureExt;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::sync::oneshot;
use tower::ServiceExt;
use tower_weir_circuit_breaker::CircuitState::{Closed, HalfOpen, Open};
use tower_weir_circuit_breaker::*;

use crate::support::*;

/// Times are in ticks, and ratios in quarters. The window is 16 ticks, so that it is exact.
#[derive(Clone, Debug)]
struct Settings {
    failure_ratio: usize,
    min_calls: usize,
    in_a_row: Option<usize>,
    slow_after: Option<u64>,
    hung_after: u64,
    open_for: u64,
    growth: u64,
    probes: usize,
    probe_ratio: usize,
    probe_timeout: u64,
}

impl Settings {
    fn config(&self, tick: Duration) -> BreakerConfig {
        let span = |ticks: u64| tick * ticks as u32;
        BreakerConfig {
            failure_ratio: Some(self.failure_ratio as f64 / 4.0),
            min_calls: self.min_calls as u32,
            window: span(16),
            consecutive_failures: self.in_a_row.map(|failures| failures as u32),
            slow_after: self.slow_after.map(span),
            hung_after: Some(span(self.hung_after)),
            open_for: span(self.open_for),
            max_open_for: Some(span(self.open_for * self.growth)),
            probes: self.probes as u32,
            probe_ratio: self.probe_ratio as f64 / 4.0,
            probe_timeout: span(self.probe_timeout),
            ..BreakerConfig::default()
        }
    }
}

struct Ended {
    at: u64,
    failed: bool,
    slow: bool,
}

struct Reference {
    settings: Settings,
    now: u64,
    state: CircuitState,
    forced: bool,
    since: u64,
    reopenings: u32,
    /// The calls that this state admitted, and those of them that hold a probe slot.
    admitted: Vec<usize>,
    slots: Vec<usize>,
    last_probe: u64,
    ended: Vec<Ended>,
}

impl Reference {
    fn enter(&mut self, state: CircuitState) {
        self.reopenings = if state == Closed { 0 } else { self.reopenings };
        (self.state, self.since) = (state, self.now);
        (self.admitted, self.slots, self.ended) = Default::default();
    }

    fn slots_are_taken(&self) -> bool {
        self.slots.len() + self.ended.len() >= self.settings.probes
    }

    fn settle(&mut self) {
        let set = self.settings.clone();
        let bad = self.ended.iter().filter(|call| call.failed || call.slow).count();
        let is_enough = |good: usize| good * 4 >= set.probes * set.probe_ratio;
        let period = set.open_for * set.growth.min(2u64.pow(self.reopenings.min(9)));
        match self.state {
            Open if !self.forced && self.now >= self.since + period => self.enter(HalfOpen),
            HalfOpen if is_enough(self.ended.len() - bad) => self.enter(Closed),
            HalfOpen if !is_enough(set.probes.saturating_sub(bad)) => {
                self.reopenings += 1;
                self.enter(Open);
            }
            HalfOpen
                if self.slots_are_taken() && self.now >= self.last_probe + set.probe_timeout =>
            {
                self.slots.clear();
            }
            _ => {}
        }
    }

    fn admit(&mut self, id: usize) -> bool {
        if self.state == Open || self.state == HalfOpen && self.slots_are_taken() {
            return false;
        }
        self.admitted.push(id);
        self.slots.push(id);
        self.last_probe = self.now;
        true
    }

    fn window(&self) -> Vec<&Ended> {
        self.ended.iter().filter(|call| self.now < call.at + 16).collect()
    }

    /// `failed` is `None` for a call that was dropped.
    fn end(&mut self, id: usize, began: u64, failed: Option<bool>) {
        let (set, took) = (self.settings.clone(), self.now - began);
        self.slots.retain(|&slot| slot != id);
        let failed = failed.or((took >= set.hung_after).then_some(true));
        let Some(failed) = failed.filter(|_| self.admitted.contains(&id)) else { return };
        let slow = set.slow_after.is_some_and(|limit| took >= limit);
        self.ended.push(Ended { at: self.now, failed, slow });

        let window = self.window();
        let quarters = |is: fn(&Ended) -> bool| window.iter().filter(|call| is(call)).count() * 4;
        let by_ratio = failed && quarters(|call| call.failed) >= window.len() * set.failure_ratio
            || slow && quarters(|call| call.slow) >= window.len() * 2;
        let in_a_row = self.ended.iter().rev().take_while(|call| call.failed).count();
        let trips = by_ratio && window.len() >= set.min_calls
            || set.in_a_row.is_some_and(|limit| in_a_row >= limit);
        if trips && self.state == Closed && !self.forced {
            self.enter(Open);
        }
    }
}

#[derive(Clone, Debug)]
enum Step {
    Start,
    End(prop::sample::Index, Option<bool>),
    Wait(u64),
    Switch(CircuitState, bool),
    Apply(Settings),
}

prop_compose! {
    fn settings()(
        (failure_ratio, min_calls, in_a_row) in (1..=4usize, 1..6usize, prop::option::of(1..5usize)),
        (slow_after, hung_after) in (prop::option::of(1..9u64), 1..9u64),
        (open_for, growth) in (1..6u64, 1..6u64),
        (probes, probe_ratio, probe_timeout) in (1..5usize, 1..=4usize, 1..9u64),
    ) -> Settings {
        Settings {
            failure_ratio, min_calls, in_a_row, slow_after, hung_after,
            open_for, growth, probes, probe_ratio, probe_timeout,
        }
    }
}

fn step() -> impl Strategy<Value = Step> {
    let switch = prop::sample::select(&[(Open, true), (Closed, true), (Closed, false)]);
    prop_oneof![
        50 => Just(Step::Start),
        45 => (any::<prop::sample::Index>(), prop::option::weighted(0.8, prop::bool::weighted(0.4)))
            .prop_map(|(which, failed)| Step::End(which, failed)),
        25 => (1..4u64).prop_map(Step::Wait),
        2 => (10..20u64).prop_map(Step::Wait),
        1 => switch.prop_map(|(state, forced)| Step::Switch(state, forced)),
        1 => Just(Step::Switch(Closed, false)),
        2 => settings().prop_map(Step::Apply),
    ]
}

async fn compare(settings: Settings, tick: Duration, uptime: Duration, steps: Vec<Step>) {
    let rig = Rig::new(CircuitBreakerLayer::builder().config(settings.config(tick)));
    tokio::time::advance(uptime).await;
    let mut model = Reference {
        settings,
        now: 0,
        state: Closed,
        forced: false,
        since: 0,
        reopenings: 0,
        admitted: vec![],
        slots: vec![],
        last_probe: 0,
        ended: vec![],
    };
    let mut flights = Vec::new();
    for (id, step) in steps.into_iter().enumerate() {
        match step {
            Step::Start => {
                let (finish, told) = oneshot::channel();
                let job = told.then(|failed| if failed == Ok(true) { fail() } else { ok() });
                let mut flight =
                    Box::pin(tokio::task::unconstrained(rig.service().oneshot(job.boxed())));
                let admitted = (&mut flight).now_or_never().is_none();
                assert_eq!(admitted, model.admit(id), "step {id}");
                flights.extend(admitted.then_some((id, model.now, finish, flight)));
            }
            Step::End(_, _) if flights.is_empty() => {}
            Step::End(which, failed) => {
                let (id, began, finish, flight) = flights.remove(which.index(flights.len()));
                if let Some(failed) = failed {
                    finish.send(failed).unwrap();
                    assert_eq!(flight.await.is_err(), failed);
                }
                model.end(id, began, failed);
            }
            Step::Wait(ticks) => {
                tokio::time::advance(tick * ticks as u32).await;
                model.now += ticks;
            }
            Step::Switch(state, forced) => {
                match (state, forced) {
                    (Open, _) => rig.handle.force_open(),
                    (_, true) => rig.handle.force_closed(),
                    (_, false) => rig.handle.reset(),
                }
                model.forced = forced;
                model.enter(state);
            }
            Step::Apply(settings) => {
                rig.handle.apply(&settings.config(tick)).unwrap();
                model.settings = settings;
            }
        }
        model.settle();
        // Reading the breaker brings it up to date, so a closed one is mostly left to itself.
        if model.state != Closed || id % 16 == 0 {
            assert_eq!(rig.state(), model.state, "step {id}");
        }
        if model.state == Closed && id % 16 == 0 {
            let failures = model.window().iter().filter(|call| call.failed).count();
            assert_eq!(rig.counts(), (model.window().len() as u64, failures as u64), "step {id}");
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn decides_as_the_reference_does(
        settings in settings(),
        tick in prop::sample::select(vec![Duration::from_nanos(1), ms(7), secs(23 * 86_400)]),
        uptime in prop::sample::select(vec![Duration::ZERO, secs(10 * 365 * 86_400)]),
        steps in prop::collection::vec(step(), 1..300),
    ) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(compare(settings, tick, uptime, steps));
    }
}
