//! Header names, and the list syntax that `Forwarded` and the quota fields share.

use http::HeaderName;
use tower_weir_core::ConfigError;

/// The trimmed parts of `text` between those `separator`s that are outside quotes.
pub(crate) fn split(text: &str, separator: char) -> impl Iterator<Item = &str> {
    let (mut quoted, mut escaped) = (false, false);
    let ends_part = move |c| {
        if std::mem::take(&mut escaped) {
            return false;
        }
        escaped = quoted && c == '\\';
        quoted ^= c == '"';
        !quoted && c == separator
    };
    text.split(ends_part).map(str::trim_ascii)
}

/// The values of the `name=value` parts of `text` that have this name, without their quotes.
pub(crate) fn values<'a>(
    text: &'a str,
    separator: char,
    name: &'static str,
) -> impl Iterator<Item = &'a str> {
    split(text, separator).filter_map(move |part| {
        let (key, value) = part.split_once('=')?;
        key.eq_ignore_ascii_case(name).then(|| unquote(value))
    })
}

/// `text` without the quotes around it, if it has both.
pub(crate) fn unquote(text: &str) -> &str {
    text.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(text)
}

pub(crate) fn header_name(name: &str) -> Result<HeaderName, ConfigError> {
    name.parse().map_err(|_| ConfigError::new("header", name, "a header name, such as `x-api-key`"))
}
