use std::collections::BTreeSet;
use std::thread;

use tower_weir_core::striped::{STRIPES, stripe};

#[test]
fn threads_spread_over_the_stripes_and_each_keeps_its_own() {
    let of_a_new_thread = |_| thread::spawn(|| [stripe(), stripe()]).join().unwrap();
    let stripes = Vec::from_iter((0..STRIPES).map(of_a_new_thread));
    assert!(stripes.iter().all(|[first, again]| first == again && *first < STRIPES));
    // Other tests' threads take turns too, so a few may coincide.
    assert!(BTreeSet::from_iter(stripes).len() > STRIPES / 2);
}
