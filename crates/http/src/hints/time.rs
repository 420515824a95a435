//! The many ways in which servers write a time.

use std::time::{Duration, SystemTime};

use super::lines::{Field, Lines};

/// No quota lasts 31 years, so a reset of this many seconds is a Unix time, from 2001 on.
const EPOCH_SECONDS: u64 = 1_000_000_000;
const EPOCH_MILLIS: u64 = EPOCH_SECONDS * 1_000;
const TOO_LARGE: u64 = EPOCH_MILLIS * 1_000;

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

/// gRPC's wait. `None` forbids a retry.
pub(super) fn pushback(text: &str) -> Option<Duration> {
    text.parse::<i32>().ok()?.try_into().ok().map(Duration::from_millis)
}

/// The wait in `retry-after-ms`, or else the longest in `Retry-After`. A past date states none.
pub(super) fn retry_after(lines: &Lines<'_>) -> Option<Duration> {
    let precise = lines.first(Field::RetryAfterMs).and_then(seconds).map(|millis| millis / 1_000);
    let until = |date| httpdate::parse_http_date(date).ok()?.duration_since(lines.now()).ok();
    let wait = |text| seconds(text).or_else(|| until(text));
    precise.or_else(|| lines.all(Field::RetryAfter).filter_map(wait).max())
}

/// The time until a quota resets. Field names never settle the unit, so the value has to.
pub(super) fn reset(text: &str, lines: &Lines<'_>) -> Option<Duration> {
    let moment = match seconds(text) {
        Some(number) => match number.as_secs() {
            ..EPOCH_SECONDS => return Some(number),
            EPOCH_SECONDS..EPOCH_MILLIS => SystemTime::UNIX_EPOCH.checked_add(number)?,
            EPOCH_MILLIS..TOO_LARGE => SystemTime::UNIX_EPOCH.checked_add(number / 1_000)?,
            TOO_LARGE.. => return None,
        },
        None => match httpdate::parse_http_date(text).or_else(|_| humantime::parse_rfc3339(text)) {
            Ok(moment) => moment,
            Err(_) => return humantime::parse_duration(text).ok(),
        },
    };
    Some(moment.duration_since(lines.now()).unwrap_or_default())
}
