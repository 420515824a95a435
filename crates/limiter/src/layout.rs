//! The parts of a limiter that `apply` replaces whole: its tiers, and what it reads from files.

use std::collections::BTreeMap;
use std::sync::Arc;

use tower_weir_core::internal::{AnyHook, AnyKey, Reporter};

use crate::meter::Meter;

#[derive(Default)]
pub(crate) struct Layout {
    /// By index, the default first. A tier keeps its index for as long as it exists, since queued and
    /// running calls know it by that.
    pub(crate) tiers: Vec<Option<Tier>>,
    pub(crate) indices: BTreeMap<String, u8>,
    /// For each limit, the key that the configuration gives it. That of the first is the layer's.
    pub(crate) keys: Vec<Option<AnyKey>>,
    pub(crate) allow: Option<AnyHook>,
}

pub(crate) struct Tier {
    /// Empty for the default.
    pub(crate) name: String,
    /// For each limit, its meter if it sets this tier apart.
    pub(crate) meters: Box<[Option<Arc<dyn Meter>>]>,
    /// One for each limit.
    pub(crate) reporters: Box<[Reporter]>,
}

impl Layout {
    /// An unknown name means the default tier.
    #[inline]
    pub(crate) fn index(&self, name: &str) -> u8 {
        self.indices.get(name).copied().unwrap_or(0)
    }

    /// A tier that has been removed has become the default.
    #[inline]
    pub(crate) fn tier(&self, index: u8) -> &Tier {
        let tier = self.tiers.get(usize::from(index)).and_then(Option::as_ref);
        tier.or(self.tiers[0].as_ref()).expect("there is a default tier")
    }

    /// The meter that counts a tier's calls at one limit, and the name of the tier that it belongs to.
    #[inline]
    pub(crate) fn meter(&self, limit: usize, tier: u8) -> (&dyn Meter, &str) {
        let mut meters = [tier, 0].into_iter().filter_map(|tier| self.tier(tier).meter(limit));
        meters.next().expect("every limit has the default tier")
    }

    /// All the meters of one limit, by their tiers' names.
    pub(crate) fn meters(&self, limit: usize) -> impl Iterator<Item = (&dyn Meter, &str)> {
        self.indices.values().filter_map(move |&tier| self.tier(tier).meter(limit))
    }
}

impl Tier {
    #[inline]
    fn meter(&self, limit: usize) -> Option<(&dyn Meter, &str)> {
        Some((self.meters[limit].as_deref()?, &self.name))
    }
}
