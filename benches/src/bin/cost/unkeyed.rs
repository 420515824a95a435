//! One quota for all calls.

use std::num::NonZeroU32;
use std::time::Duration;

use tower::Layer;
use tower_resilience_ratelimiter::RateLimiterLayer;
use tower_weir::{BurstBucketLayer, Rate, RateLimitLayer};

use crate::floors::{Slots, floor};
use crate::harness::{Contender, Row, Table, function, service};
use crate::requests::Echo;

/// Above what any machine can call, so that nothing waits.
pub const FAST: Rate = Rate::per_second(1_000_000_000);
pub const DEEP: u32 = 1_000_000;

pub fn peer_limiter() -> RateLimiterLayer {
    RateLimiterLayer::per_second(FAST.count() as usize)
        .timeout_duration(Duration::ZERO)
        .build()
        .unwrap()
}

fn layer_row(ours: Contender) -> Row {
    let least = floor(Echo, Slots::new(1), |slots, _| assert!(slots.charge(0)));
    Row::new(service("bare", Echo, |n| n, Result::is_ok), ours)
        .peer(service("tower-resilience", peer_limiter().layer(Echo), |n| n, Result::is_ok))
        .floor(service("floor", least, |n| n, Result::is_ok))
}

pub fn rows(table: &mut Table<'_>) {
    table.row("Unkeyed `BurstBucketLayer`", Some(3.0), || {
        let layer = BurstBucketLayer::builder(FAST, DEEP).build().unwrap();
        layer_row(service("ours", layer.layer(Echo), |n| n, Result::is_ok))
    });
    table.row("Unkeyed `RateLimitLayer`", Some(3.0), || {
        // Two threads can read the same nanosecond, and a metronome then rightly refuses one.
        let layer = RateLimitLayer::builder(FAST).max_wait(Duration::ZERO).build().unwrap();
        let (mut probe, mut admitted) = (layer.layer(Echo), 0);
        (0..1_000).for_each(|n| admitted += u32::from(crate::harness::call(&mut probe, n).is_ok()));
        assert_eq!(admitted, 1_000);
        layer_row(service("ours", probe, |n| n, |_| true))
    });
    table.row("One bucket, no service", None, || {
        let ours = BurstBucketLayer::builder(FAST, DEEP).build().unwrap().handle();
        let quota = governor::Quota::per_second(NonZeroU32::new(FAST.count()).unwrap());
        let (peer, least) = (governor::RateLimiter::direct(quota), Slots::new(1));
        Row::new(function("bare", |_| true), function("ours", move |_| ours.try_acquire(1).is_ok()))
            .peer(function("governor", move |_| peer.check().is_ok()))
            .floor(function("floor", move |_| least.charge(0)))
    });
}
