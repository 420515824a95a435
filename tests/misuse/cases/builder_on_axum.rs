//~ this layer fails with `tower_weir::Error`, and axum takes no errors
//~ start from `inbound(..)`

use axum::Router;
use tower_weir::{Rate, RateLimitLayer};

pub fn app() -> Router {
    Router::new().layer(RateLimitLayer::builder(Rate::per_second(5)).build().unwrap())
}
