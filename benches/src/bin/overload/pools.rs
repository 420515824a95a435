//! Simulated pools of workers, behind each contender.

use std::sync::Arc;
use std::time::Duration;

use congestion_limiter::limiter::{DefaultLimiter, Limiter, Outcome};
use congestion_limiter::limits::Aimd;
use http::{Request, Response};
use tower::{ServiceBuilder, ServiceExt, service_fn};
use tower_weir::Priority;

use crate::simulation::{Fate, Pool, Report, Scenario, Stream, Times, Work};

/// The controller was tuned on none of these.
const SEEDS: std::ops::Range<u64> = 1_001..1_006;

type Run = fn(&Scenario, u64) -> Report;

const CONTENDERS: [(&str, Run); 4] = [
    ("`adaptive()`", Scenario::adaptive),
    ("No limit", |scenario, seed| scenario.run(seed, |pool| pool)),
    ("tower, limit 25", |scenario, seed| {
        scenario
            .run(seed, |pool| ServiceBuilder::new().load_shed().concurrency_limit(25).service(pool))
    }),
    ("congestion-limiter", congestion_limiter),
];

/// Its AIMD, told of every call that takes over nine tenths of the callers' timeout.
fn congestion_limiter(scenario: &Scenario, seed: u64) -> Report {
    let patience = scenario.timeout.mul_f64(0.9);
    scenario.run(seed, |pool: Pool| {
        let limiter = Arc::new(DefaultLimiter::new(Aimd::new_with_initial_limit(25)));
        service_fn(move |request: Request<()>| {
            let (limiter, pool) = (limiter.clone(), pool.clone());
            async move {
                let token = limiter.try_acquire().await.ok_or(())?;
                let mut call = std::pin::pin!(pool.oneshot(request));
                let early = tokio::time::timeout(patience, &mut call).await;
                let outcome = if early.is_ok() { Outcome::Success } else { Outcome::Overload };
                limiter.release(token, Some(outcome)).await;
                let Ok(response): Result<Response<()>, _> = match early {
                    Ok(result) => result,
                    Err(_) => call.await,
                };
                Ok::<_, ()>(response)
            }
        })
    })
}

struct Table<'a> {
    words: &'a [String],
    heading: Option<&'static str>,
    /// Decimals to show, and whether the worst seed is the highest.
    format: (usize, bool),
}

impl Table<'_> {
    fn section(&mut self, heading: &'static str, decimals: usize, lower_is_better: bool) {
        (self.heading, self.format) = (Some(heading), (decimals, lower_is_better));
    }

    fn row(&mut self, name: &str, scenario: Scenario, figure: impl Fn(&Report) -> f64) {
        if !self.words.is_empty() && !self.words.iter().any(|word| name.contains(word)) {
            return;
        }
        if let Some(heading) = self.heading.take() {
            let names = CONTENDERS.map(|(name, _)| name).join(" | ");
            println!("\n| {heading} | {names} |\n|---|{}", "---|".repeat(CONTENDERS.len()));
        }
        let (decimals, lower_is_better) = self.format;
        print!("| {name} |");
        for (index, (_, run)) in CONTENDERS.iter().enumerate() {
            let mut figures = Vec::from_iter(SEEDS.map(|seed| figure(&run(&scenario, seed))));
            figures.sort_by(f64::total_cmp);
            let mean = figures.iter().sum::<f64>() / figures.len() as f64;
            let worst = figures[if lower_is_better { figures.len() - 1 } else { 0 }];
            match index {
                0 => print!(" **{mean:.decimals$}** ({worst:.decimals$}) |"),
                _ if mean.is_nan() => print!(" – |"),
                _ => print!(" {mean:.decimals$} |"),
            }
        }
        println!();
    }
}

pub fn print(words: &[String]) {
    let mut table = Table { words, heading: None, format: (0, false) };
    let usual = |load| Scenario::new(20, 50.0, load);
    let lasting = |seconds, scenario| Scenario { seconds, ..scenario };
    let timed = |times, scenario| Scenario { times, ..scenario };
    let with = |streams: &[Stream]| Scenario { streams: streams.into(), ..usual(1.0) };
    let after = |from| move |report: &Report| report.goodput(from..report.scenario.seconds);
    let mixed =
        |workers, load| lasting(120, timed(Times::Mixed, Scenario::new(workers, 54.5, load)));

    table.section("Goodput, % of capacity", 0, false);
    for load in [1.1, 1.5, 2.0, 10.0] {
        table.row(&format!("{load}× load"), usual(load), after(10));
    }
    table.row("2× load, with the cold start", usual(2.0), after(0));
    table.row("The tenth minute", lasting(600, usual(2.0)), after(540));
    for (workers, ms, seconds) in [
        (2, 50.0, 120),
        (7, 1.0, 12),
        (3, 1e3, 1_200),
        (64, 20.0, 30),
        (150, 200.0, 60),
        (500, 1e3, 180),
    ] {
        let scenario = lasting(seconds, Scenario::new(workers, ms, 2.0));
        table.row(&format!("{workers} workers, {ms} ms"), scenario, after(seconds / 6));
    }
    table.row("Constant times", timed(Times::Constant, usual(2.0)), after(10));
    table.row("90% take 5 ms, 10% 500 ms", mixed(20, 2.0), after(10));
    table.row(
        "Calls contend, and do not queue",
        Scenario { contends: true, ..usual(2.0) },
        after(10),
    );
    let bursts =
        (1..12).fold(usual(0.5), |it, n| it.then(5 * n, |it| it.load = [0.5, 4.0][n as usize % 2]));
    table.row("4× load for 5 s in every 10", bursts, |report| {
        (0..6).map(|n| report.goodput(10 * n + 5..10 * n + 10)).sum::<f64>() / 6.0
    });
    table.row("Workers drop to a quarter", usual(2.0).then(20, |it| it.workers = 5), after(25));
    let back = Scenario::new(5, 50.0, 8.0).then(30, |it| it.workers = 20);
    table.row("Ten seconds after they return", back, |report| report.goodput(40..45));
    table.row("Calls become 3× slower", usual(2.0).then(20, |it| it.mean_ms *= 3.0), after(25));
    table.row(
        "Callers never leave",
        Scenario { timeout: Duration::MAX, ..lasting(30, usual(2.0)) },
        |report| report.filter(|call| call.took.as_secs() < 1).goodput(10..30),
    );
    let crawl = Scenario::new(10, 5.0, 0.2).then(5, |it| it.mean_ms = 300.0);
    table.row(
        "Calls become 60× slower",
        Scenario { timeout: Duration::from_secs(2), ..lasting(120, crawl) },
        after(40),
    );
    let failing = Stream { work: Work::Failing, ..Stream::new(0.9) };
    table.row("45% fail at any load", with(&[Stream::new(1.1), failing]), after(10));
    let polls = Stream { work: Work::Waiting(30_000), ..Stream::new(0.05) };
    table.row("Beside 20 long polls a second", with(&[Stream::new(2.0), polls]), after(10));
    table.row(
        "4 replicas, one pool",
        Scenario { replicas: 4, ..lasting(600, usual(2.0)) },
        after(10),
    );
    let many = Scenario { replicas: 10, ..lasting(300, Scenario::new(64, 100.0, 2.0)) };
    table.row("10 replicas, 64 workers, 100 ms", many, after(10));

    table.section("p99 at 2× load, × unloaded", 2, true);
    let p99 = |report: &Report| report.filter(|call| call.second >= 10).p99_ratio();
    table.row("20 workers", usual(2.0), p99);
    table.row("3 workers", lasting(120, Scenario::new(3, 50.0, 2.0)), p99);
    table.row("64 workers, 20 ms", lasting(30, Scenario::new(64, 20.0, 2.0)), p99);
    table.row("Constant times", timed(Times::Constant, usual(2.0)), p99);
    table.row("90% take 5 ms, 10% 500 ms", mixed(20, 2.0), p99);

    table.section("Rejected at 0.9× load, %", 2, true);
    let rejected =
        |from| move |it: &Report| it.filter(|call| call.second >= from).percent(Fate::Rejected);
    table.row("From a cold start", usual(0.9), rejected(0));
    for (workers, ms, seconds) in [(3, 50.0, 300), (150, 200.0, 60), (500, 1e3, 60)] {
        let scenario = lasting(seconds, Scenario::new(workers, ms, 0.9));
        table.row(&format!("Cold, {workers} workers, {ms} ms"), scenario, rejected(0));
    }
    table.row("90% take 5 ms, 10% 500 ms", mixed(20, 0.9), rejected(0));
    let slowed = |scenario: Scenario| scenario.then(20, |it| it.mean_ms *= 3.0);
    table.row("After calls become 3× slower", slowed(usual(0.3)), rejected(20));
    table.row("The same, 150 workers", slowed(Scenario::new(150, 50.0, 0.3)), rejected(20));
    for (name, from) in [("From 5 s after a hang of 40 s", 20), ("The same, if it starts hung", 0)]
    {
        let hang =
            lasting(90, usual(0.9)).then(from, |it| (it.workers, it.mean_ms) = (100_000, 1e6));
        let hang = hang.then(from + 40, |it| it.mean_ms = 50.0);
        table.row(name, Scenario { timeout: Duration::from_secs(10), ..hang }, rejected(from + 45));
    }
    table.row("From 5 s after an overload", usual(2.0).then(20, |it| it.load = 0.9), rejected(25));

    table.section("Served, %", 1, false);
    let served = |report: &Report| report.filter(|call| call.stream == 1).percent(Fate::Served);
    let (light, heavy) = (Stream { keys: 5, ..Stream::new(0.5) }, Stream::new(5.0));
    table.row("5 light tenants beside one at 5×", with(&[heavy, light]), served);
    table.row(
        "The same, beside 50 that make 5× together",
        with(&[Stream { keys: 50, ..heavy }, Stream { share: 0.02, ..light }]),
        served,
    );
    let slow = Stream { work: Work::Pooled(5.0), ..Stream::new(1.0) };
    table.row("The same, beside one whose calls are 5× slower", with(&[slow, light]), served);
    let urgent = Stream { priority: Priority::High, ..Stream::new(0.5) };
    table.row("The tenth at high priority, at 5×", with(&[Stream::new(4.5), urgent]), served);
}
