//! Values that other releases, other programs and bad clocks leave behind.

use std::time::Duration;

use super::*;

/// What version 1 writes for two units at 3 a second. Every later release must open these.
const VERSION_1: [(Shape, &str, &str); 3] = [
    (
        Shape::Bucket,
        "weir:{01rl}:api:::b:158461848afbf3a63326ff85a7ccbcc0",
        "010300000000ca9a3b0000000003 000062a25c941943 a8b08aa25c941943 0000000000409f40",
    ),
    (
        Shape::Window,
        "weir:{01rl}:api:::w:158461848afbf3a63326ff85a7ccbcc0",
        "010300000000ca9a3b0000000003 000062a25c941943 000062a25c941943 0000000000000040",
    ),
    (
        Shape::Metronome,
        "weir:{01rl}:api:::m:158461848afbf3a63326ff85a7ccbcc0",
        "010300000000ca9a3b0000000008 000062a25c941943 a8b08aa25c941943 0000000000409f40 \
         0000000000000000 0000000000000040 0000000000000000 000062a25c941943 \
         0000000000000040",
    ),
];

const THREE_A_SECOND: Rate = Rate::per_second(3);

fn bytes(hex: &str) -> Vec<u8> {
    let digits = hex.replace(' ', "");
    let byte = |at: usize| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

#[test]
#[ignore = "needs redis-server; run tests/run"]
fn version_1_is_written_and_opened_byte_for_byte() {
    let mut harness = Harness::start();
    for ((shape, name, value), wait) in
        VERSION_1.into_iter().zip([333_333_334, 1e9 as u64, 1e9 as u64])
    {
        let take = job("api", TAKE, &[charge(shape, THREE_A_SECOND, 2)]);
        assert_eq!(String::from_utf8_lossy(&take.parts[0].entry), name);
        harness.run(TODAY, &take).unwrap();
        assert_eq!(harness.field(name.as_bytes(), "value"), Some(bytes(value)));

        let take = job("planted", TAKE, &[charge(shape, THREE_A_SECOND, 2)]);
        harness.plant(&take.parts[0].entry, &bytes(value));
        let reading = harness.run(TODAY, &take).unwrap().readings[0];
        assert_eq!((reading.quota.remaining, reading.wait), (1, Duration::from_nanos(wait)));
    }
}

#[test]
#[ignore = "needs redis-server; run tests/run"]
fn version_1_of_a_pause_is_written_and_opened_byte_for_byte() {
    let mut harness = Harness::start();
    let charges = [charge(Shape::Bucket, THREE_A_SECOND, 1)];
    let pausable = |name, action| {
        let mut request = Request::new(name, action, &charges);
        request.pause_key = Some(charges[0].key);
        Job::new(&Names::new("weir".into()), &request, &[0])
    };
    let (pause, value) = (Duration::from_secs(1), bytes("01 00099fa25c941943"));
    harness.run(TODAY, &pausable("api", Action::Pause(pause))).unwrap();
    let name = b"weir:{01rl}:api:pause:158461848afbf3a63326ff85a7ccbcc0";
    assert_eq!(harness.field(name, "value").as_ref(), Some(&value));

    harness.plant(b"weir:{01rl}:planted:pause:158461848afbf3a63326ff85a7ccbcc0", &value);
    assert_eq!(harness.run(TODAY, &pausable("planted", TAKE)).unwrap().paused, pause);
}

#[test]
#[ignore = "needs redis-server; run tests/run"]
fn a_newer_version_fails_its_own_key_and_is_left_alone() {
    let mut harness = Harness::start();
    for (shape, _, value) in VERSION_1 {
        let charges = [charge(shape, THREE_A_SECOND, 1)];
        let (take, mut newer) = (job("api", TAKE, &charges), bytes(value));
        newer[0] = 2;
        harness.plant(&take.parts[0].entry, &newer);
        assert_eq!(harness.run(TODAY, &take), Err(Failure::Unreadable));
        assert_eq!(harness.field(&take.parts[0].entry, "value"), Some(newer));

        harness.run(TODAY, &job("api", Action::Reset, &charges)).unwrap();
        assert_eq!(harness.run(TODAY, &take).unwrap().readings[0].quota.remaining, 2);
    }
}

#[test]
#[ignore = "needs redis-server; run tests/run"]
fn a_clock_that_steps_back_neither_rejects_nor_refills() {
    let mut harness = Harness::start();
    let second = |n: u64| TODAY + n * 1_000_000;
    for shape in [Shape::Bucket, Shape::Window] {
        let take =
            |cost| job("api", TAKE, &[charge(shape, Rate::new(10, Duration::from_secs(10)), cost)]);
        let mut run = |at, cost| harness.run(second(at), &take(cost)).unwrap().readings[0];
        assert_eq!(run(10, 4).quota.remaining, 6);
        assert_eq!((run(9, 6).wait, run(9, 0).quota.remaining), (Duration::ZERO, 0));
        let (wait, refilled) = if shape == Shape::Bucket { (2, 1) } else { (11, 0) };
        assert_eq!(run(9, 1).wait, Duration::from_secs(wait));
        assert_eq!(run(11, 0).quota.remaining, refilled);
    }
}

#[test]
#[ignore = "needs redis-server; run tests/run"]
fn a_debt_of_centuries_saturates() {
    let mut harness = Harness::start();
    let yearly = Rate::new(1, Duration::from_secs(365 * 86_400));
    for shape in [Shape::Bucket, Shape::Metronome] {
        for (name, rate) in [("forced", yearly), ("rescaled", Rate::per_second(u32::MAX))] {
            let force = job(name, Action::Force, &[charge(shape, rate, u32::MAX)]);
            (0..3).for_each(|_| _ = harness.run(TODAY, &force).unwrap());
            let reply = harness.run(TODAY, &job(name, TAKE, &[charge(shape, yearly, 1)])).unwrap();
            assert!(reply.readings[0].wait > 200 * yearly.period(), "{reply:?}");
        }
    }
}
