//! An admitted call allocates nothing. This is a binary apart, as it counts with its own allocator.

#![cfg(feature = "http")]

use std::convert::Infallible;
use std::future::ready;

use futures_util::FutureExt;
use http::{Request, Response};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir_concurrency_limit::{ConcurrencyLimitLayer, Key};

#[tokio::test(start_paused = true)]
async fn an_admitted_call_allocates_nothing() {
    let key = || Key::header("x-api-key").unwrap();
    let (fixed, adaptive) =
        (|| ConcurrencyLimitLayer::inbound(100), ConcurrencyLimitLayer::adaptive);
    for builder in [fixed(), fixed().key(key()), adaptive(), adaptive().key(key())] {
        let layer = builder.build().unwrap();
        let service = layer.layer(service_fn(|_| ready(Ok::<_, Infallible>(Response::new(())))));
        // With these in flight, an adaptive limit measures every call.
        let _others = [(); 16].map(|()| layer.handle().try_acquire().unwrap());
        let allocations = [(); 100].map(|()| {
            let request = Request::get("/").header("x-api-key", "a").body(()).unwrap();
            let call = || {
                assert_eq!(
                    service.clone().oneshot(request).now_or_never().unwrap().unwrap().status(),
                    200
                )
            };
            allocation_counter::measure(call).count_total
        });
        // The key table grows for the first.
        assert_eq!(allocations[1..], [0; 99]);
    }
}
