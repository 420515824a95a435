use std::fmt;
use std::hash::{Hash, Hasher};

use siphasher::sip128::{Hasher128, SipHasher24};

/// A key of any length, reduced to 128 bits that are the same in every process.
///
/// Tables and stores see only this, so a long key costs no more than a short one and a secret
/// used as a key is never kept.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct KeyId {
    // Two words, not a `u128`, whose alignment would pad every future that carries a key.
    low: u64,
    high: u64,
}

impl KeyId {
    /// The key of all calls to an unkeyed layer, and of calls that lack their key.
    pub const GLOBAL: Self = Self::from_bits(u128::MAX);

    /// The digest of `key`.
    #[inline]
    pub fn of(key: &(impl Hash + ?Sized)) -> Self {
        let mut hasher = KeyHasher::default();
        key.hash(&mut hasher);
        hasher.id()
    }

    /// A key that is 128 bits already and no secret, such as an address.
    #[inline]
    pub const fn from_bits(bits: u128) -> Self {
        Self { low: bits as u64, high: (bits >> 64) as u64 }
    }

    /// The 128 bits, for a store to name its entry by.
    #[inline]
    pub const fn to_bits(self) -> u128 {
        (self.high as u128) << 64 | self.low as u128
    }
}

impl Hash for KeyId {
    #[inline]
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        hasher.write_u128(self.to_bits());
    }
}

impl fmt::Debug for KeyId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("KeyId(..)")
    }
}

/// Builds a [`KeyId`] from several parts: SipHash-2-4 with a zero key and 128 bits of output.
///
/// Stores keep these digests, so they must not depend on the machine: every integer is written as
/// eight little-endian bytes (sixteen for 128 bits), except a single byte.
#[derive(Clone, Debug, Default)]
pub struct KeyHasher(SipHasher24);

impl KeyHasher {
    /// The digest of everything written so far.
    #[inline]
    pub fn id(&self) -> KeyId {
        KeyId::from_bits(self.0.finish128().as_u128())
    }
}

impl Hasher for KeyHasher {
    fn finish(&self) -> u64 {
        self.0.finish()
    }

    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.0.write(bytes);
    }

    #[inline]
    fn write_u8(&mut self, n: u8) {
        self.0.write_u8(n);
    }

    fn write_u16(&mut self, n: u16) {
        self.write_u64(n.into());
    }

    fn write_u32(&mut self, n: u32) {
        self.write_u64(n.into());
    }

    fn write_usize(&mut self, n: usize) {
        self.write_u64(n as u64);
    }

    #[inline]
    fn write_u64(&mut self, n: u64) {
        self.0.write(&n.to_le_bytes());
    }

    fn write_u128(&mut self, n: u128) {
        self.0.write(&n.to_le_bytes());
    }
}
