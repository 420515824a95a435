//! The key table: its bound, and whom it forgets.

use tower_weir_core::KeyId;
use tower_weir_core::internal::{
    Bound, Clock, EvictionPolicy, KeyTable, Nanos, Registry, SECOND, Weighed,
};

/// An entry is the time until which it matters. A call adds `cost` seconds.
#[derive(Clone)]
struct Debts;

impl EvictionPolicy for Debts {
    type State = Nanos;

    fn fresh(&self) -> Nanos {
        0
    }

    fn weight(&self, until: &Nanos, now: Nanos) -> u64 {
        until.saturating_sub(now)
    }
}

struct Table(KeyTable<Debts>);

impl Table {
    fn new(max_keys: usize, reject_new_keys: bool) -> Self {
        Self(KeyTable::new(Debts, Bound { max_keys, reject_new_keys }))
    }

    /// The seconds that `key` owes afterwards.
    fn charge(&self, key: u32, second: u64, cost: u64) -> Option<u64> {
        self.0.update(KeyId::from_bits(key.into()), second * SECOND, |_, until, now| {
            *until = now.max(*until) + cost * SECOND;
            (*until - now) / SECOND
        })
    }

    fn fill(&self, keys: std::ops::Range<u32>, second: u64, cost: u64) {
        keys.for_each(|key| assert_eq!(self.charge(key, second, cost), Some(cost)));
    }

    fn remembered(&self, keys: std::ops::Range<u32>, second: u64) -> usize {
        keys.filter(|key| self.charge(*key, second, 0) > Some(0)).count()
    }
}

#[test]
fn nothing_is_forgotten_until_the_table_is_full() {
    for max_keys in [1, 100, 3_300, 3_301, 36 * 3_300] {
        let table = Table::new(max_keys, false);
        table.fill(0..max_keys as u32, 0, 5);
        assert_eq!((table.0.len(), table.remembered(0..max_keys as u32, 0)), (max_keys, max_keys));
    }
}

#[test]
fn a_million_light_keys_displace_no_heavy_one() {
    let table = Table::new(10_000, false);
    table.fill(0..5_000, 0, 2);
    for key in 5_000..1_005_000 {
        table.charge(key, 0, 1);
        assert!(table.0.len() <= 10_000);
    }
    assert_eq!(table.remembered(0..5_000, 0), 5_000);
    assert!(table.0.len() > 9_000);
    assert!(table.remembered(1_004_950..1_005_000, 0) > 25, "newcomers are counted");
}

#[test]
fn refilled_keys_go_first_and_then_the_lightest_in_a_small_batch() {
    let table = Table::new(160, false);
    table.fill(0..4, 0, 1);
    table.fill(4..24, 0, 3);
    table.fill(24..160, 0, 4);
    table.charge(999, 1, 9);
    let remembered = [4..24, 24..160, 999..1_000].map(|keys| table.remembered(keys, 1));
    assert_eq!((remembered, table.0.len()), ([14, 136, 1], 151));
}

#[test]
fn a_newcomer_is_counted_even_where_it_may_displace_nobody() {
    let table = Table::new(100, false);
    table.fill(0..100, 0, 9);
    assert_eq!([1, 1, 1].map(|cost| table.charge(500, 0, cost)), [Some(1), Some(2), Some(3)]);
    table.fill(1_000..2_000, 0, 1);
    assert_eq!((table.remembered(0..100, 0), table.0.len()), (100, 100));
    assert_eq!(table.charge(500, 0, 17), Some(20));
    assert!(table.remembered(1_000..2_000, 0) <= 16);

    table.0.sweep(10 * SECOND);
    assert_eq!((table.0.len(), table.charge(500, 10, 0)), (1, Some(10)));
}

#[test]
fn refilled_keys_leave_unaided_as_others_arrive() {
    let table = Table::new(1_000_000, false);
    table.fill(0..50_000, 0, 5);
    table.fill(50_000..56_000, 10, 5);
    assert_eq!(table.0.len(), 6_000);
}

#[test]
fn a_table_with_room_drops_refilled_keys_only_every_ten_seconds() {
    let table = Table::new(1_000, false);
    table.fill(0..50, 100, 1);
    table.fill(50..51, 109, 5);
    assert_eq!(table.0.len(), 51);
    table.fill(51..52, 110, 5);
    assert_eq!(table.0.len(), 2);
}

#[test]
fn a_sweep_that_frees_under_half_a_batch_is_not_repeated_for_the_next_newcomers() {
    // A batch is 10 of these 160 keys. One newcomer more arrives than the first sweep frees.
    for (light, keys_afterwards) in [(4, 160), (5, 156)] {
        let table = Table::new(160, false);
        table.fill(0..light, 0, 1);
        table.fill(light..160, 0, 9);
        table.fill(1_000..1_001 + light, 0, 1);
        assert_eq!(table.0.len(), keys_afterwards, "{light} light keys");
    }
}

#[test]
fn a_table_of_one_key_gives_its_place_to_a_heavier_one() {
    let table = Table::new(1, false);
    table.fill(0..1, 0, 1);
    table.fill(1..2, 0, 2);
    assert_eq!([table.remembered(0..1, 0), table.remembered(1..2, 0)], [0, 1]);
}

#[test]
fn a_look_at_an_unknown_key_stores_nothing() {
    let table = Table::new(10, false);
    table.fill(0..100, 0, 0);
    assert_eq!(table.0.len(), 0);
}

#[test]
fn newcomers_can_be_refused_until_a_key_has_refilled() {
    let table = Table::new(100, true);
    table.fill(0..99, 0, 9);
    table.fill(99..100, 0, 1);
    assert_eq!([table.charge(100, 0, 50), table.charge(0, 0, 1)], [None, Some(10)]);
    assert_eq!([table.charge(100, 1, 1), table.charge(101, 1, 1)], [Some(1), None]);
}

#[test]
fn time_never_steps_back_under_the_lock() {
    let table = Table::new(10, false);
    assert_eq!(
        [(10, 2), (9, 0), (11, 0)].map(|(at, cost)| table.charge(1, at, cost)),
        [2, 2, 1].map(Some)
    );
}

#[test]
fn a_revision_reaches_every_entry() {
    let table = Table::new(10_000, false);
    table.fill(0..10_000, 0, 2);
    table.fill(10_000..10_001, 0, 1);
    table.0.revise(0, Debts::clone, |_, _, until, _| *until += 10 * SECOND);
    assert_eq!(table.remembered(0..10_001, 5), 10_001);
}

/// An entry is the number of calls admitted, as under a limit whose period is long.
#[derive(Clone)]
struct Calls;

impl EvictionPolicy for Calls {
    type State = u32;

    const KEEPS_NEW_KEYS: bool = true;

    fn fresh(&self) -> u32 {
        0
    }

    fn weight(&self, calls: &u32, _: Nanos) -> u64 {
        (*calls).into()
    }
}

/// How many calls are admitted when the `keys` take turns for so many `rounds`.
fn admitted(table: &KeyTable<Calls>, limit: u32, keys: std::ops::Range<u32>, rounds: u32) -> usize {
    let call = |key: &u32| {
        let admit = table.update_and_mark(KeyId::from_bits((*key).into()), 0, |_, calls, _| {
            let fits = *calls < limit;
            *calls += u32::from(fits);
            (fits, !fits)
        });
        admit.unwrap()
    };
    (0..rounds).flat_map(|_| keys.clone()).filter(call).count()
}

fn limit_table(max_keys: usize) -> KeyTable<Calls> {
    KeyTable::new(Calls, Bound { max_keys, reject_new_keys: false })
}

#[test]
fn new_keys_are_limited_in_a_table_full_of_heavier_or_marked_ones() {
    for (earlier_calls, new_keys) in [(2, 100), (2, 2_000), (6, 2_000)] {
        let table = limit_table(10_000);
        (0..10_500).for_each(|key| _ = admitted(&table, 5, key..key + 1, earlier_calls));
        assert_eq!(admitted(&table, 5, 20_000..20_000 + new_keys, 20), 5 * new_keys as usize);
        assert!(table.len() <= 10_000);
    }
}

#[test]
fn a_flood_of_new_keys_evicts_neither_marked_keys_nor_heavier_ones() {
    for (max_keys, known) in [(10_000, 5_000), (100, 50), (4, 4)] {
        for (limit, earlier_calls, left) in [(1, 2, 0), (3, 2, 1)] {
            let table = limit_table(max_keys);
            admitted(&table, limit, 0..known, earlier_calls);
            assert_eq!(admitted(&table, limit, 10_000..60_000, 1), 50_000);
            assert_eq!(admitted(&table, limit, 0..known, 3), left * known as usize);
        }
    }
}

struct Value(u64);

impl Weighed for Value {
    fn weight(&self, _: Nanos) -> u64 {
        self.0
    }
}

#[test]
fn a_registry_keeps_what_weighs_or_is_in_use_within_its_bound() {
    let (registry, clock) = (Registry::new(50), Clock::start());
    let key = |n: u32| KeyId::from_bits(n.into());
    assert!(registry.find(key(0), &clock).is_none() && registry.sole().is_none());
    registry.get(key(0), &clock, || Value(0));
    assert!(std::ptr::eq(registry.sole().unwrap(), &*registry.find(key(0), &clock).unwrap()));

    registry.get(key(1), &clock, || Value(7));
    let _in_use = registry.get(key(2), &clock, || Value(0));
    assert!(registry.sole().is_none());
    (3..1_000).for_each(|n| drop(registry.get(key(n), &clock, || Value(0))));

    assert_eq!(registry.get(key(1), &clock, || Value(0)).0, 7);
    assert_eq!([0, 2, 3].map(|n| registry.find(key(n), &clock).is_some()), [true, true, false]);
    assert!((3..=50).contains(&registry.all(&clock).len()));
}
