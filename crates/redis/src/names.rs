//! What entries are called, and in which of a cluster's slots they live.
//!
//! Every release must name an entry alike, or a deploy would hand out fresh quotas.

use std::fmt::Write;
use std::hash::BuildHasher;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use foldhash::quality::RandomState;
use tower_weir_core::KeyId;
use tower_weir_limiter::algorithm::Shape;
use tower_weir_limiter::store::Charge;

/// Keys are spread over this many hash tags. Few enough that calls can share a script call, and
/// that each can have a breaker; enough to spread over any likely cluster.
pub(crate) const SHARDS: usize = 64;

/// A fingerprint of an entry's name, under a seed of this store's own.
pub(crate) type EntryId = u64;

/// Names the entries under one prefix.
#[derive(Debug)]
pub(crate) struct Names {
    prefix: String,
    hasher: RandomState,
    /// Tells this store's markers from those of every other.
    identity: u64,
    markers: AtomicU64,
}

/// The shard of every entry of `key`, so that several limits on one key are charged atomically.
pub(crate) fn shard(key: KeyId) -> usize {
    // Addresses are keys as they are, so the bits need mixing.
    let folded = (key.to_bits() >> 64) as u64 ^ key.to_bits() as u64;
    (folded.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (64 - SHARDS.ilog2())) as usize
}

impl Names {
    pub(crate) fn new(prefix: String) -> Self {
        // std draws its keys from the operating system; foldhash would not.
        let identity = std::hash::RandomState::new().hash_one(0);
        Self { prefix, hasher: RandomState::default(), identity, markers: AtomicU64::new(0) }
    }

    pub(crate) fn id(&self, name: &str, charge: &Charge<'_>) -> EntryId {
        self.hasher.hash_one((name, charge.limit, charge.tier, charge.rule.shape, charge.key))
    }

    pub(crate) fn entry(&self, name: &str, charge: &Charge<'_>) -> Vec<u8> {
        let shape = match charge.rule.shape {
            Shape::Bucket => "b",
            Shape::Window => "w",
            Shape::Metronome => "m",
        };
        self.format(shard(charge.key), &[name, charge.limit, charge.tier, shape], charge.key)
    }

    pub(crate) fn pause(&self, name: &str, key: KeyId) -> Vec<u8> {
        self.format(shard(key), &[name, "pause"], key)
    }

    pub(crate) fn probe(&self, shard: usize) -> Vec<u8> {
        self.format(shard, &["probe"], KeyId::GLOBAL)
    }

    /// A name that has never been used.
    pub(crate) fn marker(&self, shard: usize) -> Vec<u8> {
        let bits = u128::from(self.identity) << 64 | u128::from(self.markers.fetch_add(1, Relaxed));
        self.format(shard, &["refund"], KeyId::from_bits(bits))
    }

    fn format(&self, shard: usize, fields: &[&str], key: KeyId) -> Vec<u8> {
        let mut entry = String::with_capacity(96);
        // CRC16 puts one tag of this pattern in every 256 slots.
        _ = write!(entry, "{}:{{{shard:02o}rl}}:", self.prefix);
        for field in fields {
            for byte in field.bytes() {
                if byte.is_ascii_alphanumeric() || b"-_./".contains(&byte) {
                    entry.push(byte.into());
                } else {
                    _ = write!(entry, "%{byte:02x}");
                }
            }
            entry.push(':');
        }
        _ = write!(entry, "{:032x}", key.to_bits());
        entry.into_bytes()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use redis::cluster_routing::Slot;

    use super::*;

    #[test]
    fn shards_are_spaced_evenly_over_a_clusters_slots() {
        let names = Names::new("weir".into());
        let stretch = |shard| {
            let slot = Some(Slot::for_key(names.probe(shard)));
            (0..16_384).position(|number| Slot::new(number) == slot).unwrap() / 256
        };
        assert_eq!((0..SHARDS).map(stretch).collect::<HashSet<_>>().len(), SHARDS);
    }

    #[test]
    fn neighbouring_addresses_fill_the_shards_evenly() {
        for shift in [0, 8, 64, 72] {
            let mut filled = [0; SHARDS];
            (0..6_400).for_each(|n| filled[shard(KeyId::from_bits(n << shift))] += 1);
            assert!(filled.iter().all(|keys| (80..120).contains(keys)), "{shift}: {filled:?}");
        }
    }
}
