//! The request headers of gRPC that change from one attempt to the next.

use std::time::Duration;

use http::{HeaderMap, HeaderName, HeaderValue, Request};
use tokio::time::Instant;

const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
const PREVIOUS_ATTEMPTS: HeaderName = HeaderName::from_static("grpc-previous-rpc-attempts");

/// The units of `grpc-timeout` and their nanoseconds, finest first.
const UNITS: [(char, u64); 6] = [
    ('n', 1),
    ('u', 1_000),
    ('m', 1_000_000),
    ('S', 1_000_000_000),
    ('M', 60_000_000_000),
    ('H', 3_600_000_000_000),
];

/// A `grpc-timeout` has at most eight digits.
const MOST: u32 = 99_999_999;

/// The deadline that a request's `grpc-timeout` counts down to.
#[derive(Clone, Copy)]
struct Deadline(Instant);

/// The timeout that the caller set. In gRPC it covers all attempts.
pub(super) fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get(TIMEOUT)?.to_str().ok()?;
    let (digits, unit) =
        UNITS.iter().find_map(|&(letter, unit)| Some((text.strip_suffix(letter)?, unit)))?;
    let count = digits.parse().ok().filter(|&count| count <= MOST)?;
    Some(Duration::from_nanos(unit) * count)
}

pub(super) fn stamp<B>(request: &mut Request<B>, earlier: u32, deadline: Option<Instant>) {
    if earlier > 0 {
        request.headers_mut().insert(PREVIOUS_ATTEMPTS, earlier.into());
    }
    if let Some(deadline) = deadline {
        request.extensions_mut().insert(Deadline(deadline));
        refresh_grpc_timeout(request);
    }
}

/// Brings `grpc-timeout` up to date, for a request that may have been queued since retry sent it.
#[inline]
pub fn refresh_grpc_timeout<B>(request: &mut Request<B>) {
    if let Some(Deadline(deadline)) = request.extensions().get() {
        let left = spell(deadline.saturating_duration_since(Instant::now()));
        request.headers_mut().insert(TIMEOUT, left);
    }
}

/// Rounds down, in the finest unit that fits.
fn spell(timeout: Duration) -> HeaderValue {
    let mut counts =
        UNITS.iter().map(|&(letter, unit)| (timeout.as_nanos() / u128::from(unit), letter));
    let (count, letter) =
        counts.find(|&(count, _)| count <= MOST.into()).unwrap_or((MOST.into(), 'H'));
    HeaderValue::try_from(format!("{count}{letter}")).expect("digits and a letter")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Option<Duration> {
        timeout(&HeaderMap::from_iter([(TIMEOUT, text.parse().unwrap())]))
    }

    #[test]
    fn timeouts_are_read_in_every_unit_and_junk_is_ignored() {
        let nanos = ["2n", "2u", "2m", "2S", "2M", "2H"].map(|text| read(text).unwrap().as_nanos());
        assert_eq!(nanos, [2, 2_000, 2_000_000, 2_000_000_000, 120_000_000_000, 7_200_000_000_000]);
        assert_eq!(read("99999999H"), Some(Duration::from_secs(99_999_999 * 3_600)));
        for junk in ["", "S", "5", "5s", "-5S", "1.5S", "100000000n"] {
            assert_eq!(read(junk), None, "{junk:?}");
        }
    }

    #[test]
    fn timeouts_are_written_in_eight_digits_and_never_rounded_up() {
        assert_eq!(spell(Duration::from_nanos(99_999_999)), "99999999n");
        assert_eq!(spell(Duration::from_nanos(100_000_999)), "100000u");
        assert_eq!(spell(Duration::from_secs(100)), "100000m");
        assert_eq!(spell(Duration::MAX), "99999999H");
    }
}
