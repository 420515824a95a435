//! One key's place in a shard.

use crate::time::Nanos;

/// Four bits of a fingerprint that neither hashbrown nor the choice of shard reads hold the flags.
const MARKED: u64 = 1 << 19;
const YOUTH: u64 = 7 << 16;
const ONE_YOUTH: u64 = 1 << 16;

/// A fingerprint without the bits that hold the flags.
#[inline]
pub(super) fn hash(fingerprint: u64) -> u64 {
    fingerprint & !(MARKED | YOUTH)
}

/// The lowest rank is evicted first. Fields compare in order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    is_new: bool,
    marked: bool,
    pub(super) weight: u64,
}

pub(super) struct Slot<T> {
    /// The fingerprint and the flags, as bytes so that they force no padding on the state.
    tag: [u8; 8],
    pub(super) state: T,
}

impl<T> Slot<T> {
    /// A slot that counts as new until it has [aged](Self::age) `youth` times, at most seven.
    pub(super) fn new(hash: u64, youth: u64, state: T) -> Self {
        Self { tag: (hash | (youth * ONE_YOUTH)).to_ne_bytes(), state }
    }

    #[inline]
    fn tag(&self) -> u64 {
        u64::from_ne_bytes(self.tag)
    }

    #[inline]
    pub(super) fn hash(&self) -> u64 {
        hash(self.tag())
    }

    /// Runs `visit`, and marks the slot if it says so.
    #[inline(always)]
    pub(super) fn visit<P, U>(
        &mut self,
        policy: &P,
        now: Nanos,
        visit: impl FnOnce(&P, &mut T, Nanos) -> (U, bool),
    ) -> U {
        let (result, mark) = visit(policy, &mut self.state, now);
        if mark {
            self.tag = (self.tag() | MARKED).to_ne_bytes();
        }
        result
    }

    pub(super) fn age(&mut self) {
        if self.tag() & YOUTH > 0 {
            self.tag = (self.tag() - ONE_YOUTH).to_ne_bytes();
        }
    }

    pub(super) fn rank(&self, weight: u64) -> Rank {
        Rank { is_new: self.tag() & YOUTH > 0, marked: self.tag() & MARKED > 0, weight }
    }
}
