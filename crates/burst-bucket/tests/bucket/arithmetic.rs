use tower_weir_burst_bucket::{Bucket, Rate};
use tower_weir_core::internal::{Nanos, SECOND};
use tower_weir_limiter::algorithm::Algorithm;

/// How many pass after the burst, when every moment of `times` takes all that it can.
fn sustained(rate: Rate, burst: u32, times: impl Iterator<Item = Nanos>) -> u32 {
    let (bucket, mut state) = (Bucket::new(rate, burst).unwrap(), Default::default());
    let mut passed = 0;
    for now in times {
        while bucket.wait(&state, now, 0, 1) == 0 {
            bucket.charge(&mut state, now, 1, false);
            passed += 1;
        }
    }
    passed - burst
}

#[test]
fn refills_neither_starve_frequent_callers_nor_run_fast() {
    assert_eq!(sustained(Rate::per_second(3), 2, (0..=100_000).map(|ms| ms * 1_000_000)), 300);
    let every_7_us = (0..=1_000_000).map(|n| n * 7_000);
    assert_eq!(sustained(Rate::per_second(80_000), 2, every_7_us), 560_000);
}

#[test]
fn a_refund_returns_only_what_has_not_refilled() {
    let (bucket, mut state) = (Bucket::new(Rate::per_second(1), 10).unwrap(), Default::default());
    let stamp = bucket.charge(&mut state, 0, 6, false);
    bucket.refund(&mut state, 0, 4, stamp);
    assert_eq!(bucket.quota(&state, 0).remaining, 8);
    bucket.refund(&mut state, 0, 6, stamp);
    assert_eq!(bucket.wait(&state, 0, 10, 1), SECOND);

    // Others drain a bucket that had refilled, and then the old charge is given back.
    let stamp = bucket.charge(&mut state, 0, 6, false);
    bucket.charge(&mut state, 10 * SECOND, 10, false);
    bucket.refund(&mut state, 10 * SECOND, 6, stamp);
    assert_eq!(bucket.quota(&state, 10 * SECOND).remaining, 0);
}
