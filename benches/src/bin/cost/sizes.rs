//! What each layer adds to the size of a call's future.

use tower::{Layer, Service};
use tower_weir::{BurstBucketLayer, CircuitBreakerLayer, JitterRetryLayer};

use crate::requests::{Echo, Handler};
use crate::unkeyed::FAST;

fn added<L: Layer<S, Service: Service<Req>>, S: Service<Req>, Req>(_: L, _: S, _: Req) -> usize {
    size_of::<<L::Service as Service<Req>>::Future>() - size_of::<S::Future>()
}

pub fn print() {
    println!("| Layer | Bytes added, any service | Bytes added, HTTP client |\n|---|---|---|");
    macro_rules! line {
        ($name:literal, $layer:ident($($argument:expr),*)) => {
            let plain = added($layer::builder($($argument),*).build().unwrap(), Echo, 0);
            let request = http::Request::new(());
            let http = added($layer::outbound($($argument),*).build().unwrap(), Handler, request);
            println!("| {} | {plain} | {http} |", $name);
        };
    }
    line!("Either limiter", BurstBucketLayer(FAST, 1));
    line!("Breaker", CircuitBreakerLayer());
    line!("Retry, with its copy of the request", JitterRetryLayer());
}
