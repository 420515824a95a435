//! Rates as people type them.

use std::str::FromStr;
use std::time::Duration;

use super::{Rate, UNITS};
use crate::ConfigError;
use crate::time::LONGEST;

/// Far above any real rate, and it bounds both the work and the text that an error repeats.
const MAX_LEN: usize = 128;

/// Words that may follow the count, as in nginx's `10r/s`.
const NOUNS: [&str; 8] = ["", "r", "req", "reqs", "request", "requests", "call", "calls"];

const FORM: &str = "a count and a period, such as `5/s`, `100 per minute` or `3/10s`";
const RANGE: &str = "between 1 and 4294967295 calls over a period of at most 100 years";

impl FromStr for Rate {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        if text.len() > MAX_LEN {
            return Err(ConfigError::new("rate", format_args!("{} bytes long", text.len()), FORM));
        }
        parse(text).map_err(|allowed| ConfigError::new("rate", text, allowed))
    }
}

fn parse(text: &str) -> Result<Rate, &'static str> {
    let is_rate = |part: &&str| part.contains('/') || part.to_lowercase().contains("per");
    if text.split([',', ';']).filter(is_rate).count() > 1 {
        return Err("one rate: put each further limit under `and`, as in \
                    `and.hourly.rate = \"100/hour\"`");
    }
    if text.contains(',') {
        return Err("written without a comma, which is ambiguous: `1.5/s` or `1_500/s`");
    }
    if text.trim_end().strip_suffix('M').is_some_and(|rest| !rest.ends_with(char::is_alphabetic)) {
        return Err("written without `M`, which may be minutes or months: `5/min` or `5/month`");
    }
    let text = text.to_lowercase();
    let (count, period) = text.split_once('/').or_else(|| text.split_once("per")).ok_or(FORM)?;

    let (count, noun) = split_number(count);
    if !NOUNS.contains(&noun) {
        return Err(FORM);
    }
    let (count, count_scale) = decimal(count)?;

    let (length, unit) = split_number(period);
    let (length, length_scale) = if length.is_empty() { (1, 1) } else { decimal(length)? };
    if ["month", "months", "mo"].contains(&unit) {
        if length != length_scale || !count.is_multiple_of(count_scale) {
            return Err("a whole count for one month, such as `10000/month`, or else in days");
        }
        let count = u32::try_from(count / count_scale).ok().filter(|count| *count > 0);
        return count.map(Rate::per_month).ok_or(RANGE);
    }
    let (unit, _) = UNITS.iter().find(|(_, names)| names.contains(&unit)).ok_or(
        "over a period in ms, s, min, h, days or weeks, or a month, such as `5/s` or `1000/30days`",
    )?;

    // A fractional count stretches the period until it is whole: 2.5/s is 5 per 2 s.
    let common = gcd(count, count_scale);
    let period = (length * unit).checked_mul(count_scale / common).ok_or(RANGE)?;
    if !period.is_multiple_of(length_scale) {
        return Err("over a whole number of nanoseconds, such as `5/s`");
    }
    let period = u64::try_from(period / length_scale).map(Duration::from_nanos);
    match (u32::try_from(count / common), period) {
        (Ok(count @ 1..), Ok(period)) if !period.is_zero() && period <= LONGEST => {
            Ok(Rate::new(count, period))
        }
        _ => Err(RANGE),
    }
}

/// Splits `" 10 r"` into `("10", "r")`.
fn split_number(text: &str) -> (&str, &str) {
    let text = text.trim();
    let word = text.trim_start_matches(|c: char| c.is_ascii_digit() || c == '_' || c == '.');
    (&text[..text.len() - word.len()], word.trim_start())
}

/// Reads a decimal number as a numerator and a power of ten.
fn decimal(text: &str) -> Result<(u128, u128), &'static str> {
    let digits = text.replace('_', "");
    let (whole, fraction) = digits.split_once('.').unwrap_or((&digits, ""));
    if fraction.contains('.') || whole.len() + fraction.len() == 0 {
        return Err(FORM);
    }
    if fraction.len() == 3 && (1..=3).contains(&whole.len()) && !whole.starts_with('0') {
        return Err("written without a dot that may group thousands: `1_500/s` or `1.5/s`");
    }
    let numerator: u64 = [whole, fraction].concat().parse().map_err(|_| RANGE)?;
    let scale = 10u64.checked_pow(fraction.len() as u32).ok_or(RANGE)?;
    Ok((numerator.into(), scale.into()))
}

fn gcd(a: u128, b: u128) -> u128 {
    if b == 0 { a } else { gcd(b, a % b) }
}
