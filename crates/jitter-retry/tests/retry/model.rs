//! The layer against a reference that can be checked by eye. Times are whole milliseconds.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt};
use tower_weir_jitter_retry::{Jitter, JitterRetryLayer, Rate, RetryConfig};

use crate::support::{Log, backend, fail, failing, ms};

const DAY: u64 = 86_400_000;
const YEAR: u64 = 365 * DAY;

#[derive(Clone, Copy, Debug)]
struct Settings {
    attempts: u32,
    base: u64,
    cap: u64,
    calls_per_retry: Option<u64>,
    floor: Rate,
    deadline: Option<u64>,
}

#[derive(Clone, Copy, Debug)]
struct Call {
    settings: Settings,
    idle_before: u64,
    latency: u64,
    failures: u32,
    /// When the caller drops the future.
    patience: u64,
}

#[derive(Debug, PartialEq)]
enum End {
    Success,
    Failure(u32),
    Late,
    Dropped,
}

#[derive(Default)]
struct Model {
    saved_calls: u64,
    /// The refill that the floor lacks.
    floor_debt: Duration,
}

impl Model {
    fn pass(&mut self, time: u64) {
        self.floor_debt = self.floor_debt.saturating_sub(ms(time));
    }

    fn pay(&mut self, price: u64, floor: Rate) -> bool {
        let gap = floor.period() / floor.count();
        if self.saved_calls >= price {
            self.saved_calls -= price;
        } else if self.floor_debt + gap <= floor.period() {
            self.floor_debt += gap;
        } else {
            return false;
        }
        true
    }

    /// When each attempt starts, how the call ends, and when.
    fn run(&mut self, call: Call) -> (Vec<u128>, End, u64) {
        let Settings { attempts, base, cap, calls_per_retry, floor, deadline } = call.settings;
        let deadline = deadline.unwrap_or(u64::MAX);
        let cut = deadline.min(call.patience);
        let cut_short = if deadline < call.patience { End::Late } else { End::Dropped };
        let (mut starts, mut now, mut delay) = (Vec::new(), 0, 0);
        self.pass(call.idle_before);
        for attempt in 1.. {
            if now + delay < cut {
                starts.push((now + delay).into());
            }
            if now + delay + call.latency > cut {
                break;
            }
            self.pass(delay + call.latency);
            now += delay + call.latency;
            self.saved_calls += u64::from(attempt == 1);
            if attempt > call.failures {
                return (starts, End::Success, now);
            }
            delay = cap.min(base << (attempt - 1));
            let allowed = attempt < attempts && now + delay < deadline;
            if !allowed || calls_per_retry.is_some_and(|price| !self.pay(price, floor)) {
                return (starts, End::Failure(attempt), now);
            }
        }
        self.pass(cut - now);
        (starts, cut_short, cut)
    }
}

async fn run(layer: &JitterRetryLayer, call: Call) -> (Vec<u128>, End, u64) {
    let Settings { attempts, base, cap, calls_per_retry, floor, deadline } = call.settings;
    let config = RetryConfig {
        attempts: Some(attempts),
        backoff_base: ms(base),
        backoff_cap: ms(cap),
        jitter: Jitter::None,
        budget: calls_per_retry.is_some(),
        budget_ratio: 1.0 / calls_per_retry.unwrap_or(1) as f64,
        budget_floor: floor,
        deadline: deadline.map(ms),
        ..RetryConfig::default()
    };
    layer.handle().apply(&config).unwrap();
    sleep(ms(call.idle_before)).await;
    let start = Instant::now();
    let answer = move |nth| if nth > call.failures as usize { Ok(nth) } else { fail(nth) };
    let (service, starts) = backend(ms(call.latency), answer);
    let end = match timeout(ms(call.patience), layer.layer(service).oneshot(())).await {
        Ok(Ok(_)) => End::Success,
        Ok(Err(error)) if error.rejection().is_some() => End::Late,
        Ok(Err(error)) => End::Failure(error.to_string()["failure ".len()..].parse().unwrap()),
        Err(_) => End::Dropped,
    };
    (starts.take(), end, start.elapsed().as_millis() as u64)
}

/// Attempts start and end on multiples of 4 ms, deadlines 1 ms later and callers leave 2 ms later,
/// so that no two timers tie.
fn calls() -> impl Strategy<Value = Call> {
    let fours = |most: u64| (0..most / 4).prop_map(|count| count * 4);
    let price = proptest::option::weighted(0.8, proptest::sample::select(vec![1, 2, 4, 5, 10]));
    let deadline = proptest::option::of(fours(2_000).prop_map(|time| time + 1));
    let floor = prop_oneof![
        200 => Just(Rate::new(3, ms(3_000))),
        20 => (1..5u32, 1..2_000u32).prop_map(|(count, gap)| Rate::new(count, ms(1) * gap * count)),
        10 => Just(Rate::per_second(1_000_000_000)),
        1 => Just(Rate::new(1, ms(YEAR))),
    ];
    let settings = (1..8u32, fours(200), fours(800), price, floor, deadline).prop_map(
        |(attempts, base, more, calls_per_retry, floor, deadline)| Settings {
            attempts,
            base,
            cap: base + more,
            calls_per_retry,
            floor,
            deadline,
        },
    );
    let idle = prop_oneof![6 => Just(0), 3 => 0..3_000u64, 1 => 0..300 * DAY];
    let patience = prop_oneof![3 => Just(DAY), 1 => fours(1_000).prop_map(|time| time + 2)];
    (settings, idle, fours(200), 0..8u32, patience).prop_map(
        |(settings, idle_before, latency, failures, patience)| Call {
            settings,
            idle_before,
            latency,
            failures,
            patience,
        },
    )
}

fn paused<T>(test: impl Future<Output = T>) -> T {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_time().start_paused(true).build().unwrap().block_on(test)
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn calls_run_as_the_reference_says(
        uptime in proptest::sample::select(&[0, 10 * YEAR]),
        calls in vec(calls(), 1..40),
    ) {
        paused(async {
            let (layer, mut model) = (JitterRetryLayer::builder().build().unwrap(), Model::default());
            tokio::time::advance(ms(uptime)).await;
            for call in calls {
                assert_eq!(run(&layer, call).await, model.run(call), "{call:?}");
            }
        });
    }

    #[test]
    fn no_sleep_exceeds_the_cap(
        jitter in proptest::sample::select(vec![Jitter::Full, Jitter::Equal, Jitter::Decorrelated]),
        (base, more) in (0..55u32, 0..55u32).prop_map(|(a, b)| ((1u64 << a) - 1, (1u64 << b) - 1)),
        seed: u64,
    ) {
        let [base, cap] = [base, base + more].map(Duration::from_nanos);
        let heard = Log::new();
        let builder = JitterRetryLayer::builder().attempts(8).backoff(base, cap).jitter(jitter);
        paused(async {
            let layer = builder.seed(seed).listener(heard.clone()).build().unwrap();
            layer.layer(failing().0).oneshot(()).await.unwrap_err();
        });
        let sleeps = heard.take_delays();
        prop_assert!(sleeps.len() == 7 && sleeps.iter().all(|&sleep| sleep <= cap), "{sleeps:?}");
    }
}
