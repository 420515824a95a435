use std::collections::BTreeSet;
use std::sync::Arc;
use std::thread;

use tower_weir_core::internal::{STRIPES, ShardedArc, stripe};

#[test]
fn threads_spread_over_the_stripes_and_each_keeps_its_own() {
    let of_a_new_thread = |_| thread::spawn(|| [stripe(), stripe()]).join().unwrap();
    let stripes = Vec::from_iter((0..STRIPES).map(of_a_new_thread));
    assert!(stripes.iter().all(|[first, again]| first == again && *first < STRIPES));
    // Other tests' threads take turns too, so a few may coincide.
    assert!(BTreeSet::from_iter(stripes).len() > STRIPES / 2);
}

#[test]
fn the_value_lives_exactly_as_long_as_its_last_owner_of_any_kind() {
    let value = Arc::new(7);
    let original = ShardedArc::new(value.clone());
    let local = original.local_clone();
    drop(original);

    // The other thread's stripe went with the original.
    let last = thread::spawn(move || local.local_clone().local()).join().unwrap();
    assert_eq!((**last, Arc::strong_count(&value)), (7, 2));
    drop(last);
    assert_eq!(Arc::strong_count(&value), 1);
}
