use std::hash::{BuildHasher, BuildHasherDefault};

use tower_weir_core::{KeyHasher, KeyId};

#[test]
fn an_integer_is_the_same_key_at_every_width_but_a_byte() {
    let ids = [KeyId::of(&7u16), KeyId::of(&7u32), KeyId::of(&7usize), KeyId::of(&7i64)];
    assert_eq!(ids, [KeyId::of(&7u64); 4]);
    assert_ne!(KeyId::of(&7u64), KeyId::of(&8u64));
    assert_ne!(KeyId::of(&7u128), KeyId::of(&8u128));
}

#[test]
fn parts_do_not_run_together_and_a_key_is_never_printed() {
    assert_ne!(KeyId::of(&("a:b", "c")), KeyId::of(&("a", "b:c")));
    assert_ne!(KeyId::of(&("ab", "c")), KeyId::of(&("a", "bc")));
    assert_eq!(format!("{:?}", KeyId::from_bits(0x7f00_0001)), "KeyId(..)");
}

#[test]
fn the_hasher_tells_values_apart_as_any_other_does() {
    let hashers = BuildHasherDefault::<KeyHasher>::default();
    assert_eq!(hashers.hash_one("a"), hashers.hash_one("a"));
    assert_ne!(hashers.hash_one("a"), hashers.hash_one("b"));
}
