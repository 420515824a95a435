//! `OutboundLayer` at its defaults never makes a bad day worse.

use tower::ServiceExt;
use tower_weir::{BoxError, CircuitBreakerLayer, JitterRetryLayer, OutboundLayer};

use crate::trouble::{Case, Figures, Http, run};

async fn with_defaults(case: Case) -> Figures {
    let seed = std::cell::Cell::new(0);
    let figures = run(case, 1, |backend| {
        let retry = JitterRetryLayer::outbound().seed(seed.replace(seed.get() + 1));
        let layer = OutboundLayer::builder().retry(retry).build().unwrap();
        Http::new(layer.layer(backend).map_err(BoxError::from))
    });
    let figures = figures.await;
    println!("{case:?} {figures:.3?}");
    figures
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_backend_serves_all_that_it_can_and_gets_little_more() {
    for offered in [150.0, 300.0, 1_000.0] {
        let figures = with_defaults(Case { offered, capacity: 100.0, ..Case::HEALTHY }).await;
        assert!(figures.goodput >= 0.95 && figures.load <= 1.15);
    }
}

#[tokio::test(start_paused = true)]
async fn failures_that_do_not_depend_on_load_are_passed_through() {
    for (offered, failing) in [(200.0, 0.3), (200.0, 0.45), (200.0, 0.7), (3.0, 0.7)] {
        assert!(with_defaults(Case { offered, failing, ..Case::HEALTHY }).await.goodput >= 0.95);
    }
}

#[tokio::test(start_paused = true)]
async fn twenty_clients_share_a_backend_that_is_overloaded_and_partly_broken() {
    let case = Case { offered: 300.0, capacity: 100.0, failing: 0.3, clients: 20, outage: false };
    assert!(with_defaults(case).await.goodput >= 0.90);
}

#[tokio::test(start_paused = true)]
async fn a_backend_that_is_down_is_left_alone_and_soon_found_again() {
    for offered in [20.0, 200.0] {
        let figures = with_defaults(Case { offered, outage: true, ..Case::HEALTHY }).await;
        assert!(figures.load <= 0.08 && figures.recovery <= 10.0);
    }
}

#[tokio::test(start_paused = true)]
async fn a_breaker_alone_does_no_harm() {
    let overloaded = Case { offered: 1_000.0, capacity: 100.0, ..Case::HEALTHY };
    for case in [overloaded, Case { failing: 0.7, ..Case::HEALTHY }] {
        let breaker = CircuitBreakerLayer::outbound().build().unwrap();
        let wrap =
            |backend| Http::new(tower::Layer::layer(&breaker, backend).map_err(BoxError::from));
        assert!(run(case, 1, wrap).await.goodput >= 0.95, "{case:?}");
    }
}
