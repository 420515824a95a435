//! The key in a request header.

use http::header::{AUTHORIZATION, HOST, PROXY_AUTHORIZATION};
use http::{HeaderMap, HeaderName};
use tower_weir_core::KeyId;

use super::text::{Text, id_of_bytes};

#[inline]
pub(super) fn id(name: &HeaderName, headers: &HeaderMap) -> Option<KeyId> {
    let mut lines = headers.get_all(name).into_iter();
    let first = lines.next()?;
    // The application may believe any of several lines, so the others could be made up.
    if lines.any(|line| line != first) { None } else { id_of_value(name, first.as_bytes()) }
}

/// One id for all the spellings that HTTP says are the same value.
#[inline]
pub(super) fn id_of_value(name: &HeaderName, value: &[u8]) -> Option<KeyId> {
    let value = value.trim_ascii();
    if value.is_empty() {
        return None;
    }
    if (name == AUTHORIZATION || name == PROXY_AUTHORIZATION)
        && let Some(space) = value.iter().position(u8::is_ascii_whitespace)
    {
        let mut text = Text::from_slice(&value[..space]);
        text.make_ascii_lowercase();
        text[0].make_ascii_uppercase();
        text.push(b' ');
        text.extend_from_slice(value[space..].trim_ascii_start());
        return Some(id_of_bytes(&text));
    }
    if name == HOST {
        let mut text = Text::from_slice(value);
        text.make_ascii_lowercase();
        return Some(id_of_bytes(&text));
    }
    Some(id_of_bytes(value))
}
