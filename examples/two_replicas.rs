//! Two replicas of an axum server, which give each client address 5 requests between them.
//!
//! ```sh
//! redis-server --save '' &
//! cargo run --features redis --example two_replicas
//! curl 'http://127.0.0.1:{3001,3002}/?[1-4]'
//! ```
//!
//! Stop Redis and each replica goes on limiting by itself; start it and they share again.

use std::net::SocketAddr;

use axum::Router;
use axum::routing::get;
use tokio::net::TcpListener;
use tower_weir::{BoxError, BurstBucketLayer, EventKind, Rate, RedisStore};

/// It has nothing in common with the other but Redis, and could as well run on another machine.
async fn replica(port: u16, redis: &str) -> Result<(), BoxError> {
    let limit = BurstBucketLayer::inbound(Rate::per_minute(10), 5)
        .per_ip()
        .shared(RedisStore::new(redis)?, "api")
        .on_event(move |event| match event.kind {
            EventKind::StoreLost(cause) => println!("{port} limits by itself. {cause}"),
            EventKind::StoreBack => println!("{port} shares the quota again"),
            _ => {}
        })
        .plain_text()
        .build()?;
    let app = Router::new().route("/", get(format!("Hello from {port}\n"))).layer(limit);

    let listener = TcpListener::bind(("127.0.0.1", port)).await?;
    println!("Listening on http://{}", listener.local_addr()?);
    axum::serve(listener, app.into_make_service_with_connect_info::<SocketAddr>()).await?;
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let redis = std::env::var("REDIS_URL").unwrap_or_else(|_| "redis://127.0.0.1".into());
    tokio::try_join!(replica(3001, &redis), replica(3002, &redis))?;
    Ok(())
}
