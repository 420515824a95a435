//! The header lines that may hold hints, found in one pass with no name hashed.

use std::time::{Duration, SystemTime};

use http::header::{AGE, DATE};
use http::{HeaderMap, HeaderValue};
use smallvec::SmallVec;

use super::{providers, time};

/// With [`MAX_LEN`], this bounds the parsing that a server can cause.
const MAX_LINES: usize = 32;
const MAX_LEN: usize = 1024;

pub(super) struct Lines<'a> {
    headers: &'a HeaderMap,
    found: SmallVec<[(&'a str, &'a str); 16]>,
}

impl<'a> Lines<'a> {
    pub(super) fn new(headers: &'a HeaderMap) -> Self {
        let found = headers
            .iter()
            .filter(|(name, _)| providers::is_hint(name.as_str()))
            .take(MAX_LINES)
            // An unreadable line stays, empty: for gRPC's pushback, that has a meaning.
            .map(|(name, value)| (name.as_str(), text(value).unwrap_or_default()));
        Self { headers, found: found.collect() }
    }

    pub(super) fn all(&self, wanted: &'static str) -> impl Iterator<Item = &'a str> {
        self.found.iter().filter(move |(name, _)| *name == wanted).map(|(_, line)| *line)
    }

    pub(super) fn first(&self, name: &'static str) -> Option<&'a str> {
        self.all(name).next()
    }

    /// The first line of each of these fields, in their order.
    pub(super) fn each(&self, names: &[&'static str]) -> impl Iterator<Item = &'a str> {
        names.iter().filter_map(|name| self.first(name))
    }

    /// Whether any of these fields has the value beside it.
    pub(super) fn has_any(&self, fields: &[(&'static str, &str)]) -> bool {
        fields.iter().any(|(name, value)| self.first(name) == Some(value))
    }

    /// How long a cache has held the response.
    pub(super) fn age(&self) -> Duration {
        self.headers.get(AGE).and_then(text).and_then(time::seconds).unwrap_or_default()
    }

    /// The time on the server's clock, which its dates are measured against, or else on ours.
    pub(super) fn now(&self) -> SystemTime {
        let date = self.headers.get(DATE).and_then(text);
        date.and_then(|date| httpdate::parse_http_date(date).ok()).unwrap_or_else(SystemTime::now)
    }
}

fn text(value: &HeaderValue) -> Option<&str> {
    if value.len() > MAX_LEN { None } else { value.to_str().ok().map(str::trim_ascii) }
}
