//! What an admitted call costs, beside tower's `ConcurrencyLimit` under `LoadShed`.

use std::convert::Infallible;
use std::future::ready;

use tower::{Layer, ServiceBuilder, service_fn};
use tower_weir::ConcurrencyLimitLayer;

use crate::harness::{Row, Table, service};

pub fn print() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let _context = runtime.enter();
    let echo = service_fn(|n: u64| ready(Ok::<_, Infallible>(n)));
    let row = |ours| {
        let tower = ServiceBuilder::new().load_shed().concurrency_limit(100).service(echo);
        Row::new(service("bare", echo, |n| n, Result::is_ok), ours).peer(service(
            "tower",
            tower,
            |n| n,
            Result::is_ok,
        ))
    };
    let mut table = Table::new(&[]);
    table.section("Nanoseconds for an admitted call");
    let builder = || ConcurrencyLimitLayer::builder(100);
    table.row("Fixed", Some(1.0), || {
        row(service("ours", builder().build().unwrap().layer(echo), |n| n, Result::is_ok))
    });
    table.row("Fixed, 10,000 keys", Some(1.0), || {
        let layer = builder().key(|n: &u64| n % 10_000).build().unwrap();
        row(service("ours", layer.layer(echo), |n| n, Result::is_ok)).warm_up(10_000)
    });
    table.row("Adaptive", Some(1.0), || {
        row(service(
            "ours",
            builder().adaptive().build().unwrap().layer(echo),
            |n| n,
            Result::is_ok,
        ))
    });
    table.row("Adaptive, while it measures", Some(1.0), || {
        let layer = builder().adaptive().build().unwrap();
        let (handle, mut busy) = (layer.handle(), Vec::new());
        // It measures only while 8 or more calls are in flight, and forgets those that stay long.
        busy.extend((0..16).map(|_| handle.try_acquire().unwrap()));
        let busy = std::sync::Mutex::new(busy);
        let request = move |n| {
            if n % 4_096 == 0 {
                busy.lock()
                    .unwrap()
                    .iter_mut()
                    .for_each(|slot| *slot = handle.try_acquire().unwrap());
            }
            n
        };
        row(service("ours", layer.layer(echo), request, Result::is_ok))
    });
}
