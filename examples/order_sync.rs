//! Twenty tasks share an API that allows 3 calls a second, with a burst of 5.
//!
//! Five orders leave at once, and the rest 333 ms apart, in the order that they came.
//!
//! `cargo run --example order_sync`

use tokio::task::JoinSet;
use tokio::time::Instant;
use tower::{ServiceBuilder, ServiceExt};
use tower_weir::{BoxError, BurstBucketLayer, Rate};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let started = Instant::now();
    let api = ServiceBuilder::new()
        .layer(BurstBucketLayer::builder(Rate::per_second(3), 5).build()?)
        .service_fn(move |order: u32| async move {
            println!("{:>5} ms  order {order}", started.elapsed().as_millis());
            Ok::<_, BoxError>(())
        });

    let tasks = JoinSet::from_iter((1..=20).map(|order| api.clone().oneshot(order)));
    for result in tasks.join_all().await {
        result?;
    }
    Ok(())
}
