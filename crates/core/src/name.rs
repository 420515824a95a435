//! A layer's name, as rejections carry it.

use std::fmt;
use std::sync::Arc;

use crate::sharded_arc::LocalArc;

/// Its reference count is per thread, so threads that reject a flood do not contend on it.
#[derive(Clone)]
pub(crate) struct Name(pub(crate) LocalArc<Arc<str>>);

impl Name {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl PartialEq for Name {
    fn eq(&self, other: &Self) -> bool {
        self.as_str() == other.as_str()
    }
}

impl Eq for Name {}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}
