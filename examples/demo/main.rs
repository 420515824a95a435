//! Two clients send the same orders to two copies of a rate-limited server that has an outage.
//!
//! `cargo run --example demo`

mod server;

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use http::{Request, Response};
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::task::JoinSet;
use tokio::time::interval;
use tower::{Service, ServiceExt, service_fn};
use tower_weir::{
    BoxError, BurstBucketLayer, CircuitBreakerLayer, CircuitState, EventKind, JitterRetryLayer,
    OutboundLayer,
};

use self::server::{BURST, OUTAGE, RATE, Server};

const SECONDS: u32 = 12;
const ORDERS_A_SECOND: u32 = 15;
const ATTEMPTS: u32 = 4;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let hyper = Client::builder(TokioExecutor::new()).build_http::<String>();

    // Sends at once, and tries again at once.
    let client = hyper.clone();
    let naive = service_fn(move |request: Request<String>| {
        let client = client.clone();
        async move {
            for _ in 1..ATTEMPTS {
                match client.request(request.clone()).await {
                    Ok(response) if response.status().is_success() => return Ok(response),
                    _ => {}
                }
            }
            client.request(request).await
        }
    });

    let second = Duration::from_secs(1);
    // The classic rule: 40% of at least 10 calls. By default it takes nearly all of them.
    let breaker = CircuitBreakerLayer::outbound().failure_ratio(0.4).min_calls(10);
    let breaker = breaker.window(2 * second).open_for(second).probes(1);
    let weir = OutboundLayer::builder()
        .retry(JitterRetryLayer::outbound().attempts(ATTEMPTS))
        .breaker(breaker.on_event(|event| match event.kind {
            EventKind::StateChanged { to: CircuitState::Open, .. } => {
                println!("     breaker opens")
            }
            EventKind::StateChanged { to: CircuitState::Closed, .. } => {
                println!("     breaker closes")
            }
            _ => {}
        }))
        .limit(BurstBucketLayer::outbound(RATE, BURST))
        .attempt_timeout(second)
        .build()?
        .layer(hyper);

    println!("The server allows {RATE} with a burst of {BURST}, and is down for {OUTAGE:?}.");
    println!("Each second, {ORDERS_A_SECOND} orders are due. Each gets {ATTEMPTS} attempts.\n");
    let runs = [Run::start().await?, Run::start().await?];
    let (mut orders, mut seconds) = (JoinSet::new(), interval(second));
    seconds.tick().await;
    for elapsed in 1..=SECONDS {
        for _ in 0..ORDERS_A_SECOND {
            orders.spawn(runs[0].clone().order(naive.clone()));
            orders.spawn(runs[1].clone().order(weir.clone()));
        }
        seconds.tick().await;
        let [naive, weir] = runs.each_ref().map(|run| run.progress());
        println!("{elapsed:>2} s   naive: {naive}   tower-weir: {weir}");
    }
    orders.join_all().await;

    println!("\n{:<22}{:>8}{:>12}", "", "naive", "tower-weir");
    let row = |name: &str, count: fn(&Run) -> &AtomicU32| {
        let [naive, weir] = runs.each_ref().map(|run| count(run).load(Relaxed));
        println!("{name:<22}{naive:>8}{weir:>12}");
    };
    row("Requests sent", |run| &run.server.seen.requests);
    row("  answered 429", |run| &run.server.seen.refused);
    row("  answered 503", |run| &run.server.seen.unavailable);
    row("Orders delivered", |run| &run.delivered);
    row("Orders failed", |run| &run.failed);
    Ok(())
}

/// One client's server, and what became of its orders.
struct Run {
    server: Server,
    delivered: AtomicU32,
    failed: AtomicU32,
}

impl Run {
    async fn start() -> Result<Arc<Self>, BoxError> {
        Ok(Arc::new(Self { server: Server::start().await?, delivered: 0.into(), failed: 0.into() }))
    }

    async fn order(
        self: Arc<Self>,
        client: impl Service<Request<String>, Response = Response<Incoming>>,
    ) {
        let request = Request::put(&self.server.url).body(String::new()).expect("a valid URL");
        let delivered = client.oneshot(request).await.is_ok_and(|it| it.status().is_success());
        if delivered { &self.delivered } else { &self.failed }.fetch_add(1, Relaxed);
    }

    fn progress(&self) -> String {
        let [sent, delivered] =
            [&self.server.seen.requests, &self.delivered].map(|count| count.load(Relaxed));
        format!("{sent:>3} sent, {delivered:>3} delivered")
    }
}
