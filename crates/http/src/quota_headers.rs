//! Telling clients where they stand.

use std::time::Duration;

use http::header::RETRY_AFTER;
use http::{HeaderMap, HeaderName, HeaderValue};
use smallvec::SmallVec;
use tower_weir_core::{Quota, QuotaHeaders};

use crate::{fields, grpc, number};

const X_LIMIT: HeaderName = HeaderName::from_static("x-ratelimit-limit");
const X_REMAINING: HeaderName = HeaderName::from_static("x-ratelimit-remaining");
const X_RESET: HeaderName = HeaderName::from_static("x-ratelimit-reset");
const LIMIT: HeaderName = HeaderName::from_static("ratelimit-limit");
const REMAINING: HeaderName = HeaderName::from_static("ratelimit-remaining");
const RESET: HeaderName = HeaderName::from_static("ratelimit-reset");
const STATE: HeaderName = HeaderName::from_static("ratelimit");
const POLICY: HeaderName = HeaderName::from_static("ratelimit-policy");

/// States `quota` in `headers`, unless they state a tighter one already.
///
/// A rejection keeps describing the limit that caused it, unless this one is spent for longer. A
/// stated wait is then lengthened to match. Bytes of `name` outside printable ASCII are
/// percent-encoded.
#[inline]
pub fn write_quota(style: QuotaHeaders, headers: &mut HeaderMap, name: &str, quota: &Quota) {
    if style == QuotaHeaders::None || headers.try_reserve(4).is_err() {
        return;
    }
    let others = !headers.is_empty();
    let written = match style {
        QuotaHeaders::XRateLimit => write_three(headers, [X_LIMIT, X_REMAINING, X_RESET], quota),
        _ => write_ietf(style, headers, name, quota),
    };
    if written && others && quota.remaining == 0 {
        lengthen_wait(headers, quota.reset);
    }
}

fn write_ietf(style: QuotaHeaders, headers: &mut HeaderMap, name: &str, quota: &Quota) -> bool {
    let (limit, remaining) = (quota.limit.into(), quota.remaining.into());
    let reset = number::seconds(quota.reset);

    let (written, name) = match style {
        QuotaHeaders::IetfDraft6 => (write_three(headers, [LIMIT, REMAINING, RESET], quota), None),
        QuotaHeaders::IetfDraft7 => {
            let state = structured(
                None,
                &[("limit=", limit), (", remaining=", remaining), (", reset=", reset)],
            );
            (write_one(headers, state, ',', ["remaining", "reset"], quota), None)
        }
        QuotaHeaders::IetfDraft12 => {
            let state = structured(Some(name), &[(";a=", remaining), (";w=", reset)]);
            (write_one(headers, state, ';', ["a", "w"], quota), Some(name))
        }
        _ => {
            let state = structured(Some(name), &[(";r=", remaining), (";t=", reset)]);
            (write_one(headers, state, ';', ["r", "t"], quota), Some(name))
        }
    };
    if written {
        let (key, window) = (name.map_or("", |_| ";q="), number::seconds(quota.window).max(1));
        headers.insert(POLICY, structured(name, &[(key, limit), (";w=", window)]));
    }
    written
}

/// Writes the state as three fields. Returns whether it did.
#[inline]
fn write_three(headers: &mut HeaderMap, names: [HeaderName; 3], quota: &Quota) -> bool {
    let [limit, remaining, reset] = names;
    // Hashing a name is most of the cost, so this writes first and undoes that if it must.
    if let Some(stated) = headers.insert(remaining.clone(), number::value(quota.remaining.into()))
        && !replaces(
            headers,
            quota,
            number::read(&stated),
            headers.get(&reset).and_then(number::read),
        )
    {
        headers.insert(remaining, stated);
        return false;
    }
    headers.insert(limit, number::setting(quota.limit));
    headers.insert(reset, number::value(number::seconds(quota.reset)));
    true
}

/// Writes the state as the `RateLimit` field, whose `keys` name what remains and the reset.
fn write_one(
    headers: &mut HeaderMap,
    state: HeaderValue,
    separator: char,
    keys: [&'static str; 2],
    quota: &Quota,
) -> bool {
    let Some(stated) = headers.insert(STATE, state) else { return true };
    let read = |key| fields::values(stated.to_str().ok()?, separator, key).next()?.parse().ok();
    let replaces = replaces(headers, quota, read(keys[0]), read(keys[1]));
    if !replaces {
        headers.insert(STATE, stated);
    }
    replaces
}

/// Whether `quota` should take the place of the one that an inner layer stated.
fn replaces(
    headers: &HeaderMap,
    quota: &Quota,
    remaining: Option<u64>,
    reset: Option<u64>,
) -> bool {
    let Some(remaining) = remaining else { return true };
    let later = number::seconds(quota.reset) > reset.unwrap_or(0);
    if headers.contains_key(RETRY_AFTER) || headers.contains_key(grpc::PUSHBACK) {
        return quota.remaining == 0 && later;
    }
    let ours = u64::from(quota.remaining);
    ours < remaining || (ours == remaining && later)
}

/// A client that came back before a spent quota's `reset` would only be rejected again.
fn lengthen_wait(headers: &mut HeaderMap, reset: Duration) {
    let lengthen = |wait: &mut HeaderValue, least| {
        if number::read(wait).is_some_and(|stated| stated < least) {
            *wait = number::value(least);
        }
    };
    if let Some(wait) = headers.get_mut(RETRY_AFTER) {
        lengthen(wait, number::seconds(reset));
    } else if let Some(wait) = headers.get_mut(grpc::PUSHBACK) {
        lengthen(wait, number::millis(reset));
    }
}

/// A structured field: the quoted `name`, if there is one, then each number after its key.
fn structured(name: Option<&str>, numbers: &[(&str, u64)]) -> HeaderValue {
    let mut text = SmallVec::<[u8; 96]>::new();
    if let Some(name) = name {
        text.push(b'"');
        for byte in name.bytes() {
            match byte {
                b'"' | b'\\' => text.extend([b'\\', byte]),
                b' '..=b'~' => text.push(byte),
                _ => text.extend(format!("%{byte:02x}").bytes()),
            }
        }
        text.push(b'"');
    }
    for (key, n) in numbers {
        text.extend(key.bytes());
        text.extend(itoa::Buffer::new().format(*n).bytes());
    }
    HeaderValue::from_bytes(&text).expect("printable ASCII is a valid value")
}
