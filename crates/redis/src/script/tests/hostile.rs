//! Stored values that no release would write, through the real script. `fuzz/script` runs it longer.

use std::cell::RefCell;
use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::mirror::rules;
use super::*;
use crate::usage::{MAX_FIELD, header};

fn field() -> impl Strategy<Value = f64> {
    let (today, last) = (TODAY as f64, MAX_FIELD as f64);
    let odd = [f64::NAN, f64::INFINITY, -1.0, -0.0, 0.5, 1e300, today + 0.5, 2f64.powi(42) - 1.0];
    prop_oneof![
        8 => (0..4u8).prop_map(f64::from),
        8 => (-2_000_000..2_000_000).prop_map(move |offset| today + f64::from(offset)),
        2 => (0..=MAX_FIELD).prop_map(|whole| whole as f64),
        2 => select(vec![last - 1.0, last, last + 2.0, u32::MAX.into()]),
        1 => select(odd.to_vec()),
        1 => any::<u64>().prop_map(f64::from_bits),
    ]
}

/// Mostly well framed, so that it gets past the first checks.
fn value(rule: Rule) -> impl Strategy<Value = Vec<u8>> {
    let head = prop_oneof![
        4 => Just(header(rule.rate)),
        2 => rules(rule.shape).prop_map(|other| header(other.rate)),
        1 => any::<[u8; 13]>().prop_map(|mut head| { head[0] %= 3; head }),
    ];
    let calls = prop_oneof![4 => 0..3usize, 1 => 16..19usize, 1 => 126..128usize];
    let fields = calls.prop_flat_map(move |calls| match rule.shape {
        Shape::Bucket => vec(field(), 3),
        Shape::Window => vec(field(), 1 + 2 * calls),
        Shape::Metronome => vec(field(), 6 + 2 * calls),
    });
    let framed = (head, fields, any::<bool>()).prop_map(|(head, mut fields, in_range)| {
        fields.iter_mut().filter(|_| in_range).for_each(|n| *n = (*n as u64).min(MAX_FIELD) as f64);
        let numbers = fields.iter().flat_map(|field| field.to_le_bytes());
        head.into_iter().chain([fields.len() as u8]).chain(numbers).collect::<Vec<u8>>()
    });
    let resized = (framed.clone(), 0..400usize).prop_map(|(mut value, length)| {
        value.resize(length, 7);
        value
    });
    prop_oneof![16 => framed, 1 => resized, 1 => vec(any::<u8>(), 0..60)]
}

#[test]
#[ignore = "needs redis-server; run tests/run"]
fn a_damaged_value_never_spoils_the_rest_of_its_batch() {
    let harness = RefCell::new(Harness::start());
    let shapes = select(vec![Shape::Bucket, Shape::Window, Shape::Metronome]);
    let entries = shapes.prop_flat_map(rules).prop_flat_map(|rule| (Just(rule), value(rule)));
    let queued = Action::Take { queued: true };
    let hold = Action::Pause(Duration::from_secs(1));
    let actions = select(vec![TAKE, queued, Action::Peek, Action::Force, Action::Refund, hold]);
    let pauses = proptest::option::weighted(0.25, (0..3u8, field()));

    let cases = (entries, actions, 0..3u32, 1..4u8, pauses);
    let outcome = runner(32).run(&cases, |((rule, value), action, cost, calls, pause)| {
        let mut hostile = Charge::new(KeyId::GLOBAL, rule, cost.min(rule.capacity));
        hostile.stamp = TODAY * 1_000;
        let charges = [hostile];
        let mut request = Request::new("damaged", action, &charges);
        request.pause_key = pause.map(|_| KeyId::GLOBAL);
        let damaged = Job::new(&Names::new("weir".into()), &request, &[0]);
        let valid = job("valid", Action::Peek, &[charge(rule.shape, Rate::per_second(3), 1)]);
        let calls = if damaged.is_take() && rule.shape != Shape::Metronome { calls } else { 1 };

        let harness = &mut *harness.borrow_mut();
        harness.plant(&damaged.parts[0].entry, &value);
        if let Some(((_, entry), (version, ends))) = damaged.pause.as_ref().zip(pause) {
            harness.plant(entry, &[&[version][..], &ends.to_le_bytes()].concat());
        }
        let reply = harness.raw(TODAY, &[(&damaged, calls), (&damaged, calls), (&valid, 1)]);
        let mut reader = Reader::new(&reply).unwrap();
        for _ in 0..2 {
            if let Ok(mut decision) = reader.decision(&damaged) {
                (0..calls).for_each(|_| _ = decision.next_reply(&damaged));
            }
        }
        let (reply, _) = reader.decision(&valid).unwrap().next_reply(&valid).unwrap();
        prop_assert_eq!(reply.readings[0].quota.remaining, 3);
        Ok(())
    });
    outcome.unwrap_or_else(|error| panic!("{error}"));
}
