//! Numbers as header values, mostly without an allocation or a reference count.

use std::sync::OnceLock;
use std::time::Duration;

use http::HeaderValue;

const WIDTH: usize = 4;
const COUNT: usize = 10_000;

/// Every number below [`COUNT`] in order, each padded with zeros to [`WIDTH`].
static DIGITS: &str = {
    static BYTES: [u8; COUNT * WIDTH] = {
        let mut bytes = [0; COUNT * WIDTH];
        let mut at = 0;
        while at < bytes.len() {
            let place = 10usize.pow((WIDTH - 1 - at % WIDTH) as u32);
            bytes[at] = b'0' + (at / WIDTH / place % 10) as u8;
            at += 1;
        }
        bytes
    };
    match str::from_utf8(&BYTES) {
        Ok(digits) => digits,
        Err(_) => panic!("digits are ASCII"),
    }
};

/// `n` in decimal.
#[inline(always)]
pub(crate) fn value(n: u64) -> HeaderValue {
    if n >= COUNT as u64 {
        return n.into();
    }
    let end = (n as usize + 1) * WIDTH;
    let length = 1 + usize::from(n > 9) + usize::from(n > 99) + usize::from(n > 999);
    HeaderValue::from_static(&DIGITS[end - length..end])
}

/// `n` in decimal, where `n` is a setting: a program has few, so large ones are kept for good.
#[inline]
pub(crate) fn setting(n: u32) -> HeaderValue {
    // A prime count of slots spreads round numbers.
    static KEPT: [OnceLock<(u32, String)>; 61] = [const { OnceLock::new() }; 61];

    if n as usize >= COUNT {
        let (kept, text) = KEPT[n as usize % KEPT.len()].get_or_init(|| (n, n.to_string()));
        if *kept == n {
            return HeaderValue::from_static(text);
        }
    }
    value(n.into())
}

/// Whole seconds, rounded up so that whoever waits that long has waited enough.
#[inline]
pub(crate) fn seconds(duration: Duration) -> u64 {
    duration.as_secs().saturating_add((duration.subsec_nanos() > 0).into())
}

/// Whole milliseconds, rounded up, within the signed 32 bits that gRPC clients read.
pub(crate) fn millis(duration: Duration) -> u64 {
    duration.as_nanos().div_ceil(1_000_000).min(i32::MAX as u128) as u64
}

/// Reads a value that holds a whole number and nothing else.
pub(crate) fn read(value: &HeaderValue) -> Option<u64> {
    value.to_str().ok()?.parse().ok()
}
