//! Keys that are text.

use std::hash::Hasher;

use tower_weir_core::{KeyHasher, KeyId};

/// A key being put into its one spelling.
pub(super) type Text = smallvec::SmallVec<[u8; 256]>;

/// What [`KeyId::of`] gives for the same bytes as a `str`, without needing them to be UTF-8.
#[inline]
pub(super) fn id_of_bytes(bytes: &[u8]) -> KeyId {
    let mut hasher = KeyHasher::default();
    hasher.write(bytes);
    hasher.write_u8(0xff);
    hasher.id()
}
