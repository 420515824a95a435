//! What a request costs under 1,000 rules, beside what it costs under one.

use std::convert::Infallible;
use std::hint::black_box;
use std::net::SocketAddr;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use http::{Request, Response};
use tower::{Layer, Service, service_fn};
use tower_weir::{KeyConfig, LimiterConfig, Rate, RuleConfig, RuleLimit, RulesConfig, RulesLayer};

const RULES: usize = 1_000;
const ROUNDS: usize = 21;
const CALLS: usize = 20_000;

/// Makes a rule match the nth request alone.
type Condition = fn(&mut RuleConfig, usize);

fn request(n: usize) -> Request<()> {
    let head = Request::get(format!("/api/v1/things{n}/42/items"))
        .header("host", format!("tenant{n}.example"))
        .header("x-tenant", format!("tenant{n}"))
        .header("accept", "*/*")
        .header("user-agent", "bench");
    head.extension(SocketAddr::from(([192, 0, 2, 1], 4711))).body(()).unwrap()
}

/// With `share`, every rule is charged to the limit of the last.
fn layer(numbers: std::ops::Range<usize>, condition: Condition, share: bool) -> RulesLayer {
    let mut config = RulesConfig::new(numbers.map(|n| {
        let mut rule = RuleConfig::new(format!("rule{n}"));
        rule.limit =
            Some(LimiterConfig::new(Rate::per_second(100_000_000), Some(1_000_000)).into());
        if share && n < RULES - 1 {
            rule.limit = Some(RuleLimit::Shared(format!("rule{}", RULES - 1)));
        }
        condition(&mut rule, n);
        rule
    }));
    config.key = Some(KeyConfig::Ip);
    RulesLayer::builder(config).build().unwrap()
}

/// Nanoseconds for each call, with the requests made in small batches outside the timing.
fn time(layer: &RulesLayer, number: impl Fn(usize) -> usize) -> f64 {
    let mut service = layer.layer(service_fn(async |_| Ok::<_, Infallible>(Response::new(()))));
    let (mut cx, mut nanos) = (Context::from_waker(Waker::noop()), 0);
    for batch in (0..CALLS).step_by(100) {
        let requests = Vec::from_iter((batch..batch + 100).map(&number).map(request));
        let start = Instant::now();
        for request in requests {
            assert!(Service::<Request<()>>::poll_ready(&mut service, &mut cx).is_ready());
            let Poll::Ready(Ok(response)) = pin!(service.call(request)).poll(&mut cx) else {
                panic!()
            };
            // Only a request that matched a rule gets quota headers.
            assert!(response.status() == 200 && !black_box(response).headers().is_empty());
        }
        nanos += start.elapsed().as_nanos();
    }
    nanos as f64 / CALLS as f64
}

fn main() {
    let conditions: [(&str, Condition); 3] = [
        ("path", |rule, n| rule.path = vec![format!("/api/v1/things{n}/{{id}}/items")]),
        ("host", |rule, n| rule.host = vec![format!("tenant{n}.example")]),
        ("header", |rule, n| rule.header = [("x-tenant".into(), format!("tenant{n}"))].into()),
    ];
    println!(
        "| Rules differ by | 1 rule | The last of 1,000 | Each in turn, one limit | Each in turn, 1,000 limits | To load 1,000 |"
    );
    println!("|---|---|---|---|---|---|");
    for (name, condition) in conditions {
        let (one, start) = (layer(RULES - 1..RULES, condition, false), Instant::now());
        let (many, loaded) = (layer(0..RULES, condition, false), start.elapsed());
        let sharing = layer(0..RULES, condition, true);
        let (last, each) = (|_| RULES - 1, |n| n * 7 % RULES);
        let round =
            |_| [time(&one, last), time(&many, last), time(&sharing, each), time(&many, each)];
        let rounds = Vec::from_iter((0..ROUNDS).map(round));
        let [one, others @ ..] = [0, 1, 2, 3].map(|column| {
            let mut times = Vec::from_iter(rounds.iter().map(|round| round[column]));
            times.sort_by(f64::total_cmp);
            times[ROUNDS / 2]
        });
        let others = others.map(|time| format!("{time:.0} ns ({:.1}×)", time / one)).join(" | ");
        println!("| {name} | {one:.0} ns | {others} | {loaded:.0?} |");
    }
}
