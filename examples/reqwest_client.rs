//! A `reqwest::Client` that paces itself, retries, and stops calling a host that is down.
//!
//! `cargo run --example reqwest_client --features reqwest`

#[path = "support/flaky.rs"]
mod flaky;

use std::time::Duration;

use tower_weir::{AttemptCount, BoxError, BurstBucketLayer, OutboundLayer, Rate};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = flaky::serve().await?;

    let http = reqwest::Client::builder().no_proxy().build()?;
    let client = OutboundLayer::builder()
        .limit(BurstBucketLayer::outbound(Rate::per_second(3), 5))
        .attempt_timeout(Duration::from_secs(3))
        .build()?
        .reqwest(http.clone());

    for call in 1..=8 {
        let response = client.execute(http.get(&url).build()?).await?;
        let attempts = response.extensions().get().map_or(1, |&AttemptCount(count)| count);
        println!("call {call}: {} on attempt {attempts}", response.status());
    }
    Ok(())
}
