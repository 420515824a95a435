use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use tower_weir_core::Rate;

fn per(count: u32, seconds: u64) -> Rate {
    Rate::new(count, Duration::from_secs(seconds))
}

#[test]
fn rates_are_read_as_people_type_them() {
    for (text, rate) in [
        ("5/s", Rate::per_second(5)),
        ("10r/s", Rate::per_second(10)),
        ("100/min", Rate::per_minute(100)),
        ("30r/m", Rate::per_minute(30)),
        ("100 per minute", Rate::per_minute(100)),
        ("100 Requests PER 5 minutes", per(100, 300)),
        ("5000/Hour", Rate::per_hour(5000)),
        ("1_000/day", Rate::per_day(1000)),
        ("10000/month", Rate::per_month(10_000)),
        ("5 per 1 Month", Rate::per_month(5)),
        ("2/week", per(2, 604_800)),
        ("  3 / 10 s ", per(3, 10)),
        ("0.5/s", per(1, 2)),
        (".5/s", per(1, 2)),
        ("0.125/s", per(1, 8)),
        ("2.5/s", per(5, 2)),
        ("4.0/s", per(4, 1)),
        ("1000.500/s", per(2001, 2)),
        ("3/1.5min", per(3, 90)),
        ("1/250MS", Rate::new(1, Duration::from_millis(250))),
        ("1/µs", Rate::new(1, Duration::from_micros(1))),
        ("4294967295/36600days", per(u32::MAX, 36_600 * 86_400)),
    ] {
        assert_eq!(text.parse(), Ok(rate), "{text}");
    }
}

#[test]
fn an_unclear_rate_is_refused_with_the_cause_and_a_right_form() {
    for (texts, cause) in [
        (&["", "100", "/s", "five/s", "-5/s", "1e3/s", "1.2.3/s", "5 cats/s"][..], "such as `5/s`"),
        (&["1,5/s", "1,000/day"], "without a comma"),
        (&["100/hour,10/second", "100 per hour; 10 per second", "1/s, 1,000/day"], "under `and`"),
        (&["1.500/s", "100.000/day"], "may group thousands"),
        (&["5/M", "5/1M "], "minutes or months"),
        (&["5/", "5/10", "5/year", "5/s/s"], "a period in ms, s, min"),
        (&["5/2months", "1.5/month"], "a whole count for one month"),
        (&["1/1.5ns"], "whole number of nanoseconds"),
        (
            &["0/s", "0/month", "5/0s", "4294967296/s", "1/36601days", "99999999999999999999/s"],
            "between 1 and",
        ),
        (&["0.0000000000000000001/18446744073709551615weeks"], "between 1 and"),
    ] {
        for text in texts {
            let message = text.parse::<Rate>().unwrap_err().to_string();
            assert!(message.starts_with(&format!("`rate` is {text:?}")), "{message}");
            assert!(message.contains(cause), "{message}");
        }
    }
}

#[test]
fn a_huge_text_is_refused_without_being_repeated() {
    assert_eq!(format!("{:>128}", "5/s").parse(), Ok(Rate::per_second(5)));
    let message = format!("{:>129}", "5/s").parse::<Rate>().unwrap_err().to_string();
    assert!(message.starts_with("`rate` is 129 bytes long"), "{message}");
}

#[test]
fn a_rate_is_written_in_its_largest_whole_unit() {
    for text in
        ["5/s", "100/min", "3/90s", "7/2h", "1/day", "1/week", "8/month", "9/1500ms", "1/7ns"]
    {
        let rate: Rate = text.parse().unwrap();
        assert_eq!((rate.to_string(), format!("{rate:?}")), (text.into(), text.into()));
    }
    assert_eq!(per(1, 0).to_string(), "1/0s");
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_written_rate_reads_back_the_same(
        count in 1..=u32::MAX,
        length in 1..=5_000u64,
        unit in prop::sample::select(&[1, 999, 1_000, 1_000_000, 1_000_000_000, 86_400_000_000_000][..]),
    ) {
        let rate = Rate::new(count, Duration::from_nanos(length * unit));
        prop_assert_eq!(rate.to_string().parse(), Ok(rate));
    }
}
