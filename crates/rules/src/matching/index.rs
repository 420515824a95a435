//! Conditions arranged by host, then path, then headers, so that a look-up visits only those that
//! match so far, however many there are.

use foldhash::HashMap;
use http::{HeaderMap, HeaderName, HeaderValue, Method};

use super::condition::Condition;
use super::trie::{Segment, Trie};
use super::{host, path};

/// One reading of a request.
#[derive(Clone, Copy)]
pub(super) struct Reading<'a> {
    /// `None` is a method that no rule names.
    pub(super) method: Option<&'a Method>,
    pub(super) host: &'a [u8],
    pub(super) path: &'a [u8],
    pub(super) headers: &'a HeaderMap,
}

/// The positions of the first matching rules of each sort.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct First {
    pub(super) enforced: Option<usize>,
    dry_run: Option<usize>,
}

impl First {
    /// The dry run, if it would be the rule in force once it is enforced.
    pub(super) fn dry_run(&self) -> Option<usize> {
        self.dry_run.filter(|dry_run| self.enforced.is_none_or(|enforced| *dry_run < enforced))
    }

    fn merge(&mut self, other: Self) {
        let earlier = |a: Option<usize>, b| a.into_iter().chain(b).min();
        self.enforced = earlier(self.enforced, other.enforced);
        self.dry_run = earlier(self.dry_run, other.dry_run);
    }
}

#[derive(Debug, Default)]
pub(super) struct Index(Trie<Trie<ByHeader>>);

#[derive(Debug, Default)]
struct ByHeader {
    /// The rules that need no further header, by method.
    rules: Vec<(Option<Method>, First)>,
    further: HashMap<HeaderName, ByValue>,
}

#[derive(Debug, Default)]
struct ByValue {
    any: ByHeader,
    exact: HashMap<HeaderValue, ByHeader>,
}

impl Index {
    pub(super) fn insert(&mut self, position: usize, condition: &Condition, path: &[Segment]) {
        let rule = match condition.dry_run {
            true => First { dry_run: Some(position), enforced: None },
            false => First { enforced: Some(position), dry_run: None },
        };
        for host in &condition.hosts {
            let mut node = self.0.entry(host).entry(path);
            for (name, value) in &condition.headers {
                let values = node.further.entry(name.clone()).or_default();
                node = match value {
                    Some(value) => values.exact.entry(value.clone()).or_default(),
                    None => &mut values.any,
                };
            }
            for method in &condition.methods {
                match node.rules.iter_mut().find(|(other, _)| other == method) {
                    Some((_, first)) => first.merge(rule),
                    None => node.rules.push((method.clone(), rule)),
                }
            }
        }
    }

    pub(super) fn depends_on_host(&self) -> bool {
        !self.0.is_unconditional()
    }

    pub(super) fn first(&self, reading: Reading<'_>) -> First {
        let mut first = First::default();
        self.0.visit(host::labels(reading.host), &mut |paths| {
            paths.visit(path::segments(reading.path), &mut |node| node.visit(reading, &mut first));
        });
        first
    }
}

impl ByHeader {
    fn visit(&self, reading: Reading<'_>, first: &mut First) {
        for (method, rules) in &self.rules {
            if method.is_none() || method.as_ref() == reading.method {
                first.merge(*rules);
            }
        }
        if self.further.is_empty() {
            return;
        }
        for name in reading.headers.keys() {
            let Some(values) = self.further.get(name) else { continue };
            values.any.visit(reading, first);
            // Of repeated lines the first counts, which is the one that `HeaderMap::get` gives.
            if let Some(node) = values.exact.get(&reading.headers[name]) {
                node.visit(reading, first);
            }
        }
    }
}
