//! The client stack as a reqwest-middleware, so that `.send()` keeps working.
//!
//! `cargo run --example reqwest_middleware --features reqwest`

#[path = "support/flaky.rs"]
mod flaky;

use std::time::Duration;

use reqwest_middleware::ClientBuilder;
use tower_weir::{AttemptCount, BoxError, BurstBucketLayer, OutboundLayer, Rate, RetryOverride};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = flaky::serve().await?;

    let layer = OutboundLayer::builder()
        .limit(BurstBucketLayer::outbound(Rate::per_second(3), 5))
        .attempt_timeout(Duration::from_secs(3))
        .build()?;
    let client = ClientBuilder::new(reqwest::Client::builder().no_proxy().build()?)
        .with(layer.reqwest_middleware())
        .build();

    for call in 1..=8 {
        // A POST is repeated only if it says that this is harmless.
        let search = client.post(&url).with_extension(RetryOverride::new().idempotent());
        let response = search.body("weirs").send().await?;
        let attempts = response.extensions().get().map_or(1, |&AttemptCount(count)| count);
        println!("call {call}: {} on attempt {attempts}", response.status());
    }
    Ok(())
}
