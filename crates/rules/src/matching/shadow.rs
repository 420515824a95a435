//! Finding rules that earlier ones leave nothing for.
//!
//! Each wildcard of a rule is filled with a value that no pattern can spell. A rule that matches
//! such a request has a wildcard there too, and so matches it with any other value as well.

use std::collections::BTreeSet;

use http::{HeaderMap, HeaderValue};

use super::condition::Condition;
use super::index::{Index, Reading};
use super::trie::Segment;

/// Patterns are UTF-8, which never holds this byte.
const UNSPELLED: &[u8] = b"\xff";

/// The rules in `earlier` that between them take every request of `condition`, if they do.
/// No path pattern has more than `depth` segments.
pub(super) fn cast_on(condition: &Condition, earlier: &Index, depth: usize) -> Option<Vec<usize>> {
    let unspelled = HeaderValue::from_bytes(UNSPELLED).expect("values may hold high bytes");
    let headers = condition.headers.iter().cloned();
    let headers = &headers
        .map(|(name, value)| (name, value.unwrap_or_else(|| unspelled.clone())))
        .collect::<HeaderMap>();

    let mut takers = BTreeSet::new();
    for host in &condition.hosts {
        let host = &host.iter().rev().map(fill).collect::<Vec<_>>().join(&b'.');
        for path in &condition.paths.iter().flat_map(|path| paths(path, depth)).collect::<Vec<_>>()
        {
            for method in &condition.methods {
                let first = earlier.first(Reading { method: method.as_ref(), host, path, headers });
                takers.insert(first.dry_run().filter(|_| condition.dry_run).or(first.enforced)?);
            }
        }
    }
    Some(takers.into_iter().collect())
}

/// Paths that stand for all of `pattern`'s: an open end gets every length that patterns tell apart.
fn paths(pattern: &[Segment], depth: usize) -> Vec<Vec<u8>> {
    let mut path: Vec<u8> = pattern.iter().flat_map(|part| [b"/", fill(part)].concat()).collect();
    let mut paths = match pattern.last() {
        Some(Segment::Anything) => vec![b"/".to_vec()],
        Some(Segment::Rest) => Vec::new(),
        _ => return vec![path],
    };
    for _ in 0..=depth {
        paths.push(path.clone());
        path.push(b'/');
        paths.push(path.clone());
        path.extend_from_slice(UNSPELLED);
    }
    paths
}

fn fill(segment: &Segment) -> &[u8] {
    if let Segment::Literal(text) = segment { text } else { UNSPELLED }
}
