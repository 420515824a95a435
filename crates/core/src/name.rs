//! The names that a layer reports under.

use std::fmt;
use std::sync::Arc;

use crate::sharded_arc::LocalArc;

/// A layer's name, and the part of the layer concerned. All come from settings, never from a request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Names {
    pub(crate) layer: Option<Arc<str>>,
    pub(crate) rule: Option<Arc<str>>,
    pub(crate) limit: Option<Arc<str>>,
    pub(crate) tier: Option<Arc<str>>,
}

/// Its reference count is per thread, so threads that reject a flood do not contend on it.
#[derive(Clone)]
pub(crate) struct SharedNames(pub(crate) LocalArc<Names>);

impl PartialEq for SharedNames {
    fn eq(&self, other: &Self) -> bool {
        *self.0 == *other.0
    }
}

impl Eq for SharedNames {}

impl fmt::Debug for SharedNames {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Names::fmt(&self.0, f)
    }
}
