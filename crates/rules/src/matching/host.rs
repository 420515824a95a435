//! Host patterns. Their labels run from the right, so that a wildcard comes last.

use std::net::Ipv6Addr;

use tower_weir_core::ConfigError;
use tower_weir_core::internal::ensure;

use super::trie::Segment;

/// Reads `api.example` or `*.example`.
pub(super) fn parse(pattern: &str) -> Result<Vec<Segment>, ConfigError> {
    let lower = pattern.strip_suffix('.').unwrap_or(pattern).to_ascii_lowercase();
    let name = lower.strip_prefix("*.").unwrap_or(&lower);
    let is_label = |label: &[u8]| {
        !label.is_empty() && label.iter().all(|b| b.is_ascii_alphanumeric() || b"-_".contains(b))
    };
    let in_brackets = lower.strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
    let is_ipv6 = in_brackets.is_some_and(|address| address.parse::<Ipv6Addr>().is_ok());
    let allowed = "an ASCII name such as `api.example` or `*.example`, with no scheme or port";
    ensure(is_ipv6 || labels(name.as_bytes()).all(is_label), "host", pattern, allowed)?;
    let literals = labels(name.as_bytes()).map(|label| Segment::Literal(label.into()));
    Ok(literals.chain((name != lower).then_some(Segment::Rest)).collect())
}

pub(super) fn labels(name: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    name.rsplit(|byte| *byte == b'.')
}
