//! Path patterns, and the ways in which a path may be read.

use percent_encoding::percent_decode;
use smallvec::SmallVec;
use tower_weir_core::ConfigError;

use super::trie::Segment;

pub(super) type Buffer = SmallVec<[u8; 256]>;

/// Reads a pattern in axum's syntax.
pub(super) fn parse(pattern: &str) -> Result<Vec<Segment>, ConfigError> {
    let error = |allowed: &str| ConfigError::new("path", pattern, allowed);
    let parts = pattern.strip_prefix('/').ok_or_else(|| error("a path that starts with `/`"))?;
    if pattern.contains(['?', '#']) {
        return Err(error("a path alone, with no query or fragment"));
    }
    if pattern.contains(|c: char| c.is_whitespace() || c.is_control()) {
        return Err(error("written without spaces; give several paths as a list"));
    }
    let last = parts.matches('/').count();
    let segment = |(index, part): (usize, &str)| {
        let name = part.strip_prefix('{').and_then(|part| part.strip_suffix('}'));
        let is_name = |name: &str| {
            !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c))
        };
        match name {
            Some(name) if is_name(name) => Ok(Segment::One),
            Some(name) if name.strip_prefix('*').is_some_and(is_name) => {
                if index == last {
                    Ok(Segment::Rest)
                } else {
                    Err(error("ended by its `{*rest}`"))
                }
            }
            _ if part.contains(['{', '}', '*']) || part.starts_with(':') => Err(error(
                "written with whole segments as wildcards: `{name}` for one, `{*rest}` for the rest",
            )),
            _ if matches!(part, "." | "..") || (part.is_empty() && index < last) => {
                Err(error("written without `//`, `.` or `..`"))
            }
            _ => Ok(Segment::Literal(part.as_bytes().into())),
        }
    };
    parts.split('/').enumerate().map(segment).collect()
}

/// `pattern` as it matches [`normalized`] paths.
pub(super) fn normalized_pattern(pattern: &[Segment]) -> Vec<Segment> {
    let decoded = |segment: &Segment| match segment {
        Segment::Literal(text) if text.is_empty() => None,
        Segment::Literal(text) => Some(Segment::Literal(percent_decode(text).collect())),
        wildcard => Some(wildcard.clone()),
    };
    let pattern: Vec<_> = pattern.iter().filter_map(decoded).collect();
    if pattern.is_empty() { vec![Segment::Literal([].into())] } else { pattern }
}

pub(super) fn segments(path: &[u8]) -> impl Iterator<Item = &[u8]> + Clone {
    path.split(|byte| *byte == b'/').skip(1)
}

/// Whether every reading of `path` is `path` itself.
pub(super) fn is_normal(path: &[u8]) -> bool {
    let odd = |segment: &[u8]| matches!(segment, b"" | b"." | b"..");
    path == b"/" || !(path.contains(&b'%') || segments(path).any(odd))
}

/// `path` decoded, and without repeated or trailing slashes.
///
/// Middleware such as `NormalizePath` goes no further, and leaves `%2F` within its segment. With
/// `resolve`, that is a slash too and `.` and `..` are resolved, as nginx and file servers do.
pub(super) fn normalized(path: &[u8], resolve: bool) -> Buffer {
    let mut normal = Buffer::new();
    for segment in segments(path) {
        let decoded: Buffer = percent_decode(segment).collect();
        if !resolve && decoded.contains(&b'/') {
            push(&mut normal, segment);
            continue;
        }
        for part in decoded.split(|byte| *byte == b'/') {
            match part {
                b"" => {}
                b"." if resolve => {}
                b".." if resolve => {
                    normal.truncate(normal.iter().rposition(|byte| *byte == b'/').unwrap_or(0));
                }
                _ => push(&mut normal, part),
            }
        }
    }
    if normal.is_empty() {
        normal.push(b'/');
    }
    normal
}

fn push(path: &mut Buffer, segment: &[u8]) {
    path.push(b'/');
    path.extend_from_slice(segment);
}
