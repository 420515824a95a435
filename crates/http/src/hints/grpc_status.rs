//! What a failed gRPC call says beyond its status code.

use std::iter;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use http::HeaderMap;

use super::providers::OVERSIZED;

/// gRPC's default limit on all the metadata of a call.
const MAX_DETAILS: usize = 8 * 1024;

/// The wait in `grpc-retry-pushback-ms`. `None` forbids a retry.
pub(super) fn pushback(text: &str) -> Option<Duration> {
    text.parse::<i32>().ok()?.try_into().ok().map(Duration::from_millis)
}

/// Whether a `grpc-message` is about size. Some libraries percent-encode its spaces.
pub(super) fn is_oversized(message: &str) -> bool {
    let message = message.replace("%20", " ");
    OVERSIZED.iter().any(|phrase| message.contains(phrase))
}

/// The delay in a `google.rpc.RetryInfo` among the status details.
pub(super) fn retry_info(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("grpc-status-details-bin").filter(|text| text.len() <= MAX_DETAILS)?;
    let status = STANDARD_NO_PAD.decode(text.to_str().ok()?.trim_end_matches('=')).ok()?;
    // Status { details: repeated Any = 3 }, Any { type_url = 1, value = 2 }
    let is_retry_info = |any: &&[u8]| {
        field(any, 1).next().is_some_and(|url| url.ends_with(b"/google.rpc.RetryInfo"))
    };
    let info = field(field(&status, 3).find(is_retry_info)?, 2).next()?;
    // RetryInfo { retry_delay = 1 }, Duration { seconds = 1, nanos = 2 }
    let delay = field(info, 1).next()?;
    let part = |number| {
        let value = field(delay, number).next().map_or(Some(0), |mut bytes| varint(&mut bytes))?;
        i64::try_from(value).is_ok().then_some(value)
    };
    Duration::from_secs(part(1)?).checked_add(Duration::from_nanos(part(2)?))
}

/// The encoded values of one field of a protobuf message.
///
/// The four messages above hold only varints and byte strings, so anything else ends the search.
fn field(mut message: &[u8], number: u64) -> impl Iterator<Item = &[u8]> {
    let fields = iter::from_fn(move || {
        let tag = varint(&mut message)?;
        let length = match tag & 7 {
            0 => message.iter().position(|byte| *byte < 0x80)? + 1,
            2 => varint(&mut message)?.try_into().ok()?,
            _ => return None,
        };
        Some((tag >> 3, message.split_off(..length)?))
    });
    fields.filter(move |(found, _)| *found == number).map(|(_, value)| value)
}

fn varint(bytes: &mut &[u8]) -> Option<u64> {
    let length = bytes.iter().take(10).position(|byte| *byte < 0x80)? + 1;
    let groups = bytes.split_off(..length)?.iter().rev();
    Some(groups.fold(0, |value, byte| value << 7 | u64::from(byte & 0x7f)))
}
