//! Successes from a backend in trouble: no layer, `OutboundLayer`, and two peers' retry and breaker.
//! Each is at its defaults, and is told only that a 5xx is a failure.
//!
//! `cargo run --release --bin goodput [seed]`. The peers read the real clock, so it takes 90 s.

#[path = "../../../tests/outbound/trouble.rs"]
mod trouble;

use http::Response;
use seatbelt::{RecoveryInfo, ResilienceContext};
use tower::{BoxError, Layer, ServiceExt};
use tower_weir::OutboundLayer;

use self::trouble::{Case, Http, run};

type Wrap = fn(Http) -> Http;

const CONTENDERS: [(&str, Wrap); 4] = [
    ("no layer", |backend| backend),
    ("tower-weir", weir),
    ("seatbelt", seatbelt),
    ("tower-resilience", resilience),
];

fn weir(backend: Http) -> Http {
    Http::new(OutboundLayer::builder().build().unwrap().layer(backend).map_err(BoxError::from))
}

fn is_failure(response: &Response<()>) -> bool {
    response.status().is_server_error()
}

fn seatbelt(backend: Http) -> Http {
    let recovery = |result: &Result<Response<()>, BoxError>| match result {
        Ok(response) if is_failure(response) => RecoveryInfo::retry(),
        _ => RecoveryInfo::never(),
    };
    let context = ResilienceContext::new(tick::Clock::new_tokio());
    let breaker = seatbelt::breaker::Breaker::layer("breaker", &context)
        .recovery_with(move |result, _| recovery(result))
        .rejected_input_error(|_, _| "open".into());
    let retry = seatbelt::retry::Retry::layer("retry", &context)
        .clone_input()
        .recovery_with(move |result, _| recovery(result));
    Http::new(retry.layer(breaker.layer(backend)))
}

fn resilience(backend: Http) -> Http {
    let breaker = tower_resilience_circuitbreaker::CircuitBreakerLayer::builder();
    let breaker = breaker.classify_response(is_failure).build().unwrap();
    let retry = tower_resilience_retry::RetryLayer::builder().retry_on(|_| false);
    let retry = retry.retry_on_response(is_failure).build();
    let breaker =
        breaker.layer(backend.map_err(|_| -> std::convert::Infallible {
            unreachable!("the backend always answers")
        }));
    Http::new(retry.layer(breaker.map_err(|_| "open")).map_err(BoxError::from))
}

#[tokio::main]
async fn main() {
    let seed = std::env::args().nth(1).map_or(1_000, |seed| seed.parse().expect("a seed"));
    let overloaded = |offered| Case { offered, capacity: 100.0, ..Case::HEALTHY };
    let failing = |failing| Case { failing, ..Case::HEALTHY };
    let cases = [
        ("Overloaded 1.5×", overloaded(150.0)),
        ("Overloaded 4×", overloaded(400.0)),
        ("Overloaded 10×", overloaded(1_000.0)),
        ("30% fail", failing(0.3)),
        ("50% fail", failing(0.5)),
        ("70% fail", failing(0.7)),
        (
            "Overloaded 4× and 50% fail, 20 clients",
            Case { failing: 0.5, clients: 20, ..overloaded(400.0) },
        ),
        ("Down for 60 s", Case { outage: true, ..Case::HEALTHY }),
    ];
    let runs =
        cases.map(|(_, case)| CONTENDERS.map(|(_, wrap)| tokio::spawn(run(case, seed, wrap))));

    println!("| Goodput, load | {} |", CONTENDERS.map(|(name, _)| name).join(" | "));
    println!("|---|{}", "---|".repeat(CONTENDERS.len()));
    for ((name, case), runs) in cases.into_iter().zip(runs) {
        let mut row = format!("| {name} |");
        for run in runs {
            let figures = run.await.unwrap();
            row += &format!(" {:.0}%, {:.3}×", 100.0 * figures.goodput, figures.load);
            row += &if case.outage {
                format!(", whole after {:.1} s |", figures.recovery)
            } else {
                " |".into()
            };
        }
        println!("{row}");
    }
}
