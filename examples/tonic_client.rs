//! A generated gRPC client that waits out its server's rate limit.
//!
//! `cargo run --example tonic_client --features tonic`

use std::time::Duration;

use tonic::transport::server::TcpIncoming;
use tonic::transport::{Endpoint, Server};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower_weir::*;

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let url = serve()?;

    // Every gRPC call is a POST, so say that this service's calls are harmless to repeat.
    let retry =
        JitterRetryLayer::outbound().repeat(Repeat::Everything).deadline(Duration::from_secs(10));
    let channel = OutboundLayer::builder()
        .retry(retry)
        .limit(RateLimitLayer::outbound(Rate::per_second(20)))
        .build()?
        .tonic(Endpoint::from_shared(url)?.connect_lazy());
    let mut client = HealthClient::new(channel);

    for call in 1..=8 {
        let response = client.check(HealthCheckRequest::default()).await?;
        let attempts = response.extensions().get().map_or(1, |&AttemptCount(count)| count);
        println!("call {call}: {:?} on attempt {attempts}", response.get_ref().status());
    }
    Ok(())
}

/// Starts a health service on loopback that takes five calls a second, and returns its URL.
fn serve() -> Result<String, BoxError> {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into())?;
    let url = format!("http://{}", incoming.local_addr()?);
    let limit = BurstBucketLayer::inbound(Rate::per_second(5), 2).build()?;
    let (_, health) = tonic_health::server::health_reporter();
    tokio::spawn(Server::builder().layer(limit).serve_with_incoming(health, incoming));
    Ok(url)
}
