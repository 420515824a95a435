//! 5,000 streamed POSTs to a mock LLM provider, under its limits on requests and on tokens, while a
//! user's calls go first. It takes about 20 s.
//!
//! `cargo run --release --example llm_batch`

mod provider;

use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Body;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tower::util::BoxCloneSyncService;
use tower::{Service, ServiceExt};
use tower_weir::*;

use self::provider::{MAX_TOKENS, REQUESTS_A_SECOND, TOKENS_A_SECOND, provider};

const BATCH: usize = 5_000;

/// Gives a prompt to the model, and returns the tokens that it used.
type Model = BoxCloneSyncService<Request<String>, u32, BoxError>;

fn model<S, B>(client: S) -> Result<Model, ConfigError>
where
    S: Service<Request<String>, Response = Response<B>, Future: Send, Error: Into<BoxError> + Send>,
    S: Clone + Send + Sync + 'static,
    B: Body<Data: Send, Error: Into<BoxError>> + Send + 'static,
{
    let requests = BurstBucketLayer::limit(Rate::per_second(REQUESTS_A_SECOND), REQUESTS_A_SECOND);
    let tokens = BurstBucketLayer::outbound(Rate::per_second(TOKENS_A_SECOND), TOKENS_A_SECOND)
        .and("requests", requests.every_call())
        .cost(|request: &Request<String>| request.body().len() as u32 + MAX_TOKENS)
        .count_only(|status| status.is_success())
        .settle_later();
    let layer = OutboundLayer::builder()
        // This provider does no work for a call that fails, so a POST may be repeated.
        .retry(JitterRetryLayer::outbound().repeat(Repeat::Everything))
        .limit(tokens)
        .wait_up_to(Duration::from_secs(3_600))
        .build()?;
    Ok(Model::new(layer.layer(client).map_err(BoxError::from).and_then(read_answer)))
}

async fn read_answer<B: Body<Error: Into<BoxError>>>(
    response: Response<B>,
) -> Result<u32, BoxError> {
    let (head, body) = response.into_parts();
    let events = body.collect().await.map_err(Into::into)?.to_bytes();
    let (_, used) = str::from_utf8(&events)?.rsplit_once("usage: ").ok_or("no answer")?;
    let used = used.parse()?;
    head.extensions.get::<Settlement>().ok_or("no settlement")?.settle(used);
    Ok(used)
}

#[derive(Debug)]
struct Report {
    lost: usize,
    /// The share of the token quota that was used, counting its first burst.
    used: f64,
    slowest_interactive: Duration,
}

async fn run(model: Model, url: &str) -> Result<Report, BoxError> {
    let ask = |length: usize, priority: Priority| {
        let request = Request::post(url).extension(priority).body("x".repeat(length));
        model.clone().oneshot(request.expect("a valid URL"))
    };
    let start = Instant::now();
    let batch = JoinSet::from_iter((0..BATCH).map(|n| ask(50 + n % 300, Priority::Low)));
    let batch = tokio::spawn(async move { (batch.join_all().await, start.elapsed()) });

    let (mut tokens, mut slowest_interactive) = (0, Duration::ZERO);
    while !batch.is_finished() {
        let asked = Instant::now();
        tokens += ask(100, Priority::High).await?;
        slowest_interactive = slowest_interactive.max(asked.elapsed());
        sleep(Duration::from_millis(500)).await;
    }
    let (answers, took) = batch.await?;
    tokens += answers.iter().flatten().sum::<u32>();
    let quota = f64::from(TOKENS_A_SECOND) * (took.as_secs_f64() + 1.0);
    let lost = answers.iter().filter(|answer| answer.is_err()).count();
    Ok(Report { lost, used: f64::from(tokens) / quota, slowest_interactive })
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, provider(7)).into_future());

    let model = model(Client::builder(TokioExecutor::new()).build_http())?;
    let Report { lost, used, slowest_interactive } = run(model, &url).await?;
    println!("{lost} of {BATCH} calls lost, {:.0}% of the token quota used", 100.0 * used);
    println!("The slowest interactive call took {slowest_interactive:.1?}");
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_batch_loses_nothing_uses_the_quota_and_lets_a_user_go_first() {
    let report = run(model(provider(1)).unwrap(), "http://provider/").await.unwrap();
    println!("{report:?}");
    assert!(report.lost == 0 && report.used >= 0.9);
    assert!(report.slowest_interactive < Duration::from_secs(1));
}
