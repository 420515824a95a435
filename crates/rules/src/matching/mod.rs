//! Which rules apply to a request.
//!
//! The layer cannot know how the code behind it reads an oddly spelled request: axum takes
//! `//login` and `/a/../login` literally, while a proxy or `NormalizePath` may make either `/login`.
//! So each reading finds its own first rule, and the request must pass them all. A spelling can
//! then add a limit, but never escape one or borrow an exemption.

mod condition;
mod host;
mod index;
mod path;
mod shadow;
mod trie;

use smallvec::SmallVec;
use tower_weir_http::RequestHead;
use tower_weir_http::internal::server_names;

pub(crate) use self::condition::Condition;
use self::index::{Index, Reading};

/// Positions of rules, in order. Nearly every request has one at most.
pub(crate) type Matches = SmallVec<[usize; 4]>;

#[derive(Debug, Default)]
pub(crate) struct Matcher {
    literal: Index,
    normalized: Index,
    /// Some pattern is not normal, so the indexes may disagree even about a normal path.
    indexes_differ: bool,
    depth: usize,
    rules: usize,
}

impl Matcher {
    /// Adds the next rule. If it could never match, gives the rules that take its requests.
    pub(crate) fn push(&mut self, condition: &Condition) -> Result<(), Vec<usize>> {
        if let Some(takers) = shadow::cast_on(condition, &self.literal, self.depth) {
            return Err(takers);
        }
        for pattern in &condition.paths {
            let normal = path::normalized_pattern(pattern);
            self.literal.insert(self.rules, condition, pattern);
            self.normalized.insert(self.rules, condition, &normal);
            self.indexes_differ |= normal != *pattern;
            self.depth = self.depth.max(pattern.len());
        }
        self.rules += 1;
        Ok(())
    }

    pub(crate) fn find(&self, request: &RequestHead<'_>) -> Matches {
        let mut matches = Matches::new();
        let mut hosts = 0;
        if self.literal.depends_on_host() {
            // An application reads the URI or the first `Host` line, and they may differ.
            for host in server_names(request).take(2) {
                self.find_on(host.as_bytes(), request, &mut matches);
                hosts += 1;
            }
        }
        if hosts == 0 {
            self.find_on(b"", request, &mut matches);
        }
        matches.sort_unstable();
        matches.dedup();
        matches
    }

    fn find_on(&self, host: &[u8], request: &RequestHead<'_>, matches: &mut Matches) {
        let mut add = |index: &Index, path: &[u8]| {
            let (method, headers) = (Some(request.method), request.headers);
            let first = index.first(Reading { method, host, path, headers });
            matches.extend(first.dry_run().into_iter().chain(first.enforced));
        };
        let path = request.uri.path().as_bytes();
        add(&self.literal, path);
        if !path::is_normal(path) {
            add(&self.normalized, &path::normalized(path, false));
            add(&self.normalized, &path::normalized(path, true));
        } else if self.indexes_differ {
            add(&self.normalized, path);
        }
    }
}
