//! An axum server that gives each client address 5 requests at once, then one a second.
//!
//! ```sh
//! cargo run --example per_ip_server
//! curl -i 'http://127.0.0.1:3000/?[1-7]'
//! ```

use std::net::SocketAddr;

use axum::Router;
use axum::routing::get;
use tokio::net::TcpListener;
use tower_weir::{BoxError, BurstBucketLayer, Rate};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let limit = BurstBucketLayer::inbound(Rate::per_second(1), 5).per_ip().plain_text().build()?;
    let app = Router::new().route("/", get("Hello\n")).layer(limit);

    let listener = TcpListener::bind("127.0.0.1:3000").await?;
    println!("Listening on http://{}", listener.local_addr()?);
    // Without the connect info, the limiter has no address to count by.
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
    Ok(())
}
