//! A tree of patterns, in which one walk finds every pattern that matches.
//!
//! A router's tree gives only the most specific match, but rules go by their order.

use foldhash::HashMap;

/// One part of a path or host pattern.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Segment {
    Literal(Box<[u8]>),
    /// Any one segment. As in axum, it may be empty unless it is the last.
    One,
    /// Everything that is left, which must be something.
    Rest,
    /// Everything that is left, or nothing.
    Anything,
}

#[derive(Debug)]
pub(super) struct Trie<T> {
    literals: HashMap<Box<[u8]>, Self>,
    one: Option<Box<Self>>,
    end: Option<Box<T>>,
    rest: Option<Box<T>>,
    anything: Option<Box<T>>,
}

impl<T> Default for Trie<T> {
    fn default() -> Self {
        Self { literals: HashMap::default(), one: None, end: None, rest: None, anything: None }
    }
}

impl<T: Default> Trie<T> {
    /// The value for `pattern`.
    pub(super) fn entry(&mut self, pattern: &[Segment]) -> &mut T {
        match pattern {
            [] => self.end.get_or_insert_default(),
            [Segment::Rest, ..] => self.rest.get_or_insert_default(),
            [Segment::Anything, ..] => self.anything.get_or_insert_default(),
            [Segment::One, tail @ ..] => self.one.get_or_insert_default().entry(tail),
            [Segment::Literal(text), tail @ ..] => {
                self.literals.entry(text.clone()).or_default().entry(tail)
            }
        }
    }

    /// Whether no pattern depends on the segments.
    pub(super) fn is_unconditional(&self) -> bool {
        self.literals.is_empty() && self.one.is_none() && self.end.is_none() && self.rest.is_none()
    }

    /// Calls `found` with the value of each matching pattern. It goes no deeper than the patterns.
    pub(super) fn visit<'a>(
        &self,
        mut segments: impl Iterator<Item = &'a [u8]> + Clone,
        found: &mut impl FnMut(&T),
    ) {
        self.anything.iter().for_each(|value| found(value));
        let Some(segment) = segments.next() else {
            return self.end.iter().for_each(|value| found(value));
        };
        if let Some(next) = self.literals.get(segment) {
            next.visit(segments.clone(), found);
        }
        if !segment.is_empty() || segments.clone().next().is_some() {
            self.rest.iter().for_each(|value| found(value));
            if let Some(next) = &self.one {
                next.visit(segments, found);
            }
        }
    }
}
