//! A hyper client that paces itself, retries, and stops calling a host that is down.
//!
//! `cargo run --example hyper_client`

#[path = "support/flaky.rs"]
mod flaky;

use std::time::Duration;

use http::Request;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tower::ServiceExt;
use tower_weir::{AttemptCount, BoxError, BurstBucketLayer, OutboundLayer, Rate};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = flaky::serve().await?;

    let client = OutboundLayer::builder()
        .limit(BurstBucketLayer::outbound(Rate::per_second(3), 5))
        .attempt_timeout(Duration::from_secs(3))
        .build()?
        .layer(Client::builder(TokioExecutor::new()).build_http());

    for call in 1..=8 {
        let response = client.clone().oneshot(Request::get(&url).body(String::new())?).await?;
        let attempts = response.extensions().get().map_or(1, |&AttemptCount(count)| count);
        println!("call {call}: {} on attempt {attempts}", response.status());
    }
    Ok(())
}
