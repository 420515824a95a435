//! The many ways in which servers write a time. Field names never settle the unit, so values must.

use std::time::{Duration, SystemTime};

/// No quota lasts 31 years, so a number from here on is a Unix time, in 2001 or later.
const FIRST_UNIX_TIME: u64 = 1_000_000_000;
/// `Retry-After` is defined as a delay, so it is read as a Unix time only this close to the present.
const NEAR: Duration = Duration::from_secs(366 * 86_400);

/// Reads digits with an optional fraction, saturating.
pub(super) fn seconds(text: &str) -> Option<Duration> {
    let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
    if whole.is_empty() || !whole.bytes().chain(fraction.bytes()).all(|b| b.is_ascii_digit()) {
        return None;
    }
    let places = fraction.bytes().take(9).zip((0..9).rev());
    let nanos = places.map(|(digit, place)| u32::from(digit - b'0') * 10u32.pow(place)).sum();
    Some(Duration::new(whole.parse().unwrap_or(u64::MAX), nanos))
}

pub(super) fn millis(text: &str) -> Option<Duration> {
    seconds(text).map(|number| number / 1_000)
}

/// The wait in one `Retry-After` line. A time in the past states none.
pub(super) fn retry_after(text: &str, now: impl Fn() -> SystemTime) -> Option<Duration> {
    let Some(number) = seconds(text) else {
        return date(text).map_or_else(|| with_units(text), |at| at.duration_since(now()).ok());
    };
    match unix_time(number).map(|at| at.duration_since(now())) {
        Some(Ok(ahead)) if ahead < NEAR => Some(ahead),
        Some(Err(behind)) if behind.duration() < NEAR => None,
        _ => Some(number),
    }
}

/// The time until a quota resets.
pub(super) fn reset(text: &str, now: impl Fn() -> SystemTime) -> Option<Duration> {
    let at = match (seconds(text), date(text)) {
        (Some(delay), _) if delay.as_secs() < FIRST_UNIX_TIME => return Some(delay),
        (Some(number), _) => unix_time(number)?,
        (None, Some(date)) => date,
        (None, None) => return humantime::parse_duration(text).ok(),
    };
    Some(at.duration_since(now()).unwrap_or_default())
}

/// A Unix time in seconds, milliseconds, microseconds or nanoseconds.
fn unix_time(number: Duration) -> Option<SystemTime> {
    let plausible = FIRST_UNIX_TIME..FIRST_UNIX_TIME * 10;
    let mut readings = (0..4).map(|unit| number / 1_000u32.pow(unit));
    SystemTime::UNIX_EPOCH.checked_add(readings.find(|time| plausible.contains(&time.as_secs()))?)
}

fn date(text: &str) -> Option<SystemTime> {
    httpdate::parse_http_date(text).or_else(|_| humantime::parse_rfc3339(text)).ok()
}

/// A duration as Go prints it: `1m30s`.
fn with_units(text: &str) -> Option<Duration> {
    humantime::parse_duration(text).ok().filter(|_| !text.contains([' ', 'M']))
}
