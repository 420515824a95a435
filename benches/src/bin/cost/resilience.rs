//! The breaker, retry, and the whole stack.

use std::fmt::Error as Failure;
use std::hint::black_box;
use std::sync::Arc;
use std::time::Duration;

use http::Request;
use seatbelt::{RecoveryInfo, ResilienceContext};
use tower::retry::budget::{Budget, TpsBudget};
use tower::{Layer, Service, ServiceBuilder};
use tower_weir::{BurstBucketLayer, CircuitBreakerLayer, JitterRetryLayer, OutboundLayer};

use crate::floors::{Slots, floor};
use crate::harness::{Contender, Row, Table, call, service};
use crate::requests::{Echo, FAIL, Handler, status_is, to_host};
use crate::unkeyed::{DEEP, FAST, peer_limiter};

/// Longer than a run, so that an open breaker stays so.
const OPEN_FOR: Duration = Duration::from_secs(3_600);

fn recovery<T, E>(result: &Result<T, E>) -> RecoveryInfo {
    if result.is_ok() { RecoveryInfo::never() } else { RecoveryInfo::retry() }
}

fn context<Req, Out>() -> ResilienceContext<Req, Out> {
    ResilienceContext::new(tick::Clock::new_tokio())
}

macro_rules! seatbelt_breaker {
    ($refusal:expr) => {
        seatbelt::breaker::Breaker::layer("breaker", &context())
            .recovery_with(|result, _| recovery(result))
            .rejected_input_error(|_, _| $refusal)
            .break_duration(OPEN_FOR)
    };
}

macro_rules! seatbelt_retry {
    () => {
        seatbelt::retry::Retry::layer("retry", &context())
            .clone_input()
            .recovery_with(|result, _| recovery(result))
    };
}

/// The least policy that keeps a budget.
#[derive(Clone)]
struct Budgeted(Arc<TpsBudget>);

impl<Req: Clone, Res, E> tower::retry::Policy<Req, Res, E> for Budgeted {
    type Future = std::future::Ready<()>;

    fn retry(&mut self, _: &mut Req, result: &mut Result<Res, E>) -> Option<Self::Future> {
        if result.is_ok() {
            self.0.deposit();
        }
        (result.is_err() && self.0.withdraw()).then(|| std::future::ready(()))
    }

    fn clone_request(&mut self, request: &Req) -> Option<Req> {
        Some(request.clone())
    }
}

fn tower_retry() -> tower::retry::RetryLayer<Budgeted> {
    tower::retry::RetryLayer::new(Budgeted(Arc::default()))
}

fn succeeding<S: Service<u64> + Clone + Sync + 'static>(
    name: &'static str,
    layered: S,
) -> Contender {
    service(name, layered, |n| n, Result::is_ok)
}

/// Fails until the breaker opens. It then refuses calls that would succeed.
fn tripped<S: Service<u64> + Clone + Sync + 'static>(
    name: &'static str,
    mut layered: S,
) -> Contender {
    (0..1_000).for_each(|_| drop(call(&mut layered, FAIL)));
    service(name, layered, |n| n, Result::is_err)
}

fn clock_floor() -> Contender {
    succeeding("floor", floor(Echo, Slots::new(1), |slots, _| _ = black_box(slots.now())))
}

pub fn rows(table: &mut Table<'_>) {
    macro_rules! breakers {
        ($contender:ident) => {{
            let ours = CircuitBreakerLayer::builder().open_for(OPEN_FOR).build().unwrap();
            let resilience = tower_resilience_circuitbreaker::CircuitBreakerLayer::builder();
            let resilience = resilience.wait_duration_in_open(OPEN_FOR).build().unwrap();
            Row::new(succeeding("bare", Echo), $contender("ours", ours.layer(Echo)))
                .peer($contender("seatbelt", seatbelt_breaker!(Failure).layer(Echo)))
                .peer($contender("tower-resilience", resilience.layer(Echo)))
                .floor(clock_floor())
        }};
    }
    table.row("Breaker, closed", Some(3.0), || breakers!(succeeding));
    table.row("Breaker, open", Some(3.0), || breakers!(tripped));

    table.row("Retry that succeeds at once", Some(2.0), || {
        let ours = JitterRetryLayer::builder().build().unwrap();
        let resilience = tower_resilience_retry::RetryLayer::builder().build();
        Row::new(succeeding("bare", Echo), succeeding("ours", ours.layer(Echo)))
            .peer(succeeding("seatbelt", seatbelt_retry!().layer(Echo)))
            .peer(succeeding("tower-resilience", resilience.layer(Echo)))
            .peer(succeeding("tower", tower_retry().layer(Echo)))
    });

    table.row("Retry + breaker + limiter", Some(3.0), || {
        let ours = ServiceBuilder::new()
            .layer(JitterRetryLayer::builder().build().unwrap())
            .layer(CircuitBreakerLayer::builder().build().unwrap())
            .layer(BurstBucketLayer::builder(FAST, DEEP).build().unwrap())
            .service(Echo);
        let limited =
            || ServiceBuilder::new().map_err(|_| Failure).layer(peer_limiter()).service(Echo);
        let guarded = || seatbelt_breaker!(Failure).layer(limited());
        // The limiter's clock and slot, and the breaker's clock.
        let least =
            floor(Echo, Slots::new(1), |slots, _| _ = black_box((slots.charge(0), slots.now())));
        Row::new(succeeding("bare", Echo), succeeding("ours", ours))
            .peer(succeeding("seatbelt + tower-resilience", seatbelt_retry!().layer(guarded())))
            .peer(succeeding("tower + seatbelt + tower-resilience", tower_retry().layer(guarded())))
            .floor(succeeding("floor", least))
    });

    // The peers keep one state for all hosts and read no response, so they do less.
    table.row("`OutboundLayer`", Some(3.0), || {
        let ours = OutboundLayer::builder().limit(BurstBucketLayer::outbound(FAST, DEEP));
        let limited =
            || ServiceBuilder::new().map_err(|_| Failure).layer(peer_limiter()).service(Handler);
        let guarded = || seatbelt_breaker!(Failure).layer(limited());
        // Retry's copy, the limiter's clock and slot, and one clock for the answer.
        let least = floor(Handler, Slots::new(1), |slots, request: &Request<()>| {
            black_box((request.clone(), slots.charge(0), slots.now()));
        });
        let (request, ok) = (to_host(1), 200);
        let ours = ours.build().unwrap().layer(Handler);
        let (seatbelt, tower) =
            (seatbelt_retry!().layer(guarded()), tower_retry().layer(guarded()));
        Row::new(
            service("bare", Handler, request, status_is(ok)),
            service("ours", ours, request, status_is(ok)),
        )
        .peer(service("seatbelt + tower-resilience", seatbelt, request, status_is(ok)))
        .peer(service("tower + seatbelt + tower-resilience", tower, request, status_is(ok)))
        .floor(service("floor", least, request, status_is(ok)))
    });
}
