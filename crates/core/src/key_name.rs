//! Naming a key from outside the request path.

use std::any::Any;
use std::fmt;
use std::hash::Hash;
use std::net::IpAddr;
use std::sync::Arc;

use crate::key_type::KeyType;
use crate::{KeyHasher, KeyId, opaque_debug};

/// Tells a handle which key is meant. It converts from each of its variants' contents.
#[derive(Clone, Copy)]
pub enum KeyName<'a> {
    /// A header's value, a route, an address, or a host such as `https://api.example`.
    Text(&'a str),
    /// The text of each part of a combined key, in order.
    Parts(&'a [&'a str]),
    /// A client's address.
    Ip(IpAddr),
    /// [`KeyId::of`] any other value.
    Id(KeyId),
}

// A key may be a secret.
opaque_debug!(KeyName<'a>);

impl<'a> From<&'a str> for KeyName<'a> {
    fn from(text: &'a str) -> Self {
        Self::Text(text)
    }
}

impl<'a> From<&'a String> for KeyName<'a> {
    fn from(text: &'a String) -> Self {
        Self::Text(text)
    }
}

impl<'a, const N: usize> From<&'a [&'a str; N]> for KeyName<'a> {
    fn from(parts: &'a [&'a str; N]) -> Self {
        Self::Parts(parts)
    }
}

impl From<IpAddr> for KeyName<'_> {
    fn from(ip: IpAddr) -> Self {
        Self::Ip(ip)
    }
}

impl From<KeyId> for KeyName<'_> {
    fn from(id: KeyId) -> Self {
        Self::Id(id)
    }
}

/// A way of finding requests' keys, as policies hold it. Only the mode that made it can apply it to
/// a request.
pub trait KeySource: Any + fmt::Debug + Send + Sync {
    /// The id that requests with this key get.
    fn resolve(&self, name: KeyName<'_>) -> KeyId;

    /// Says why no request can have the key that `name` resolves to, if that is known.
    fn check(&self, name: KeyName<'_>) -> Result<(), &'static str>;

    /// The address or network that `id` stands for, if it is one. Other keys may be secrets.
    fn address(&self, _id: KeyId) -> Option<String> {
        None
    }

    /// Whether it gives every request the same key.
    fn is_global(&self) -> bool {
        false
    }

    /// Whether its keys are hosts, which events may show. Other keys may be secrets.
    fn is_host(&self) -> bool {
        false
    }

    /// What events call the host that `text` names.
    fn host(&self, _text: &str) -> Option<Box<str>> {
        None
    }
}

pub type AnyKey = Arc<dyn KeySource>;

/// Keys that are the hash of whatever a closure returns.
#[derive(Debug)]
pub struct HashedKeys(pub Option<KeyType>);

impl KeySource for HashedKeys {
    fn check(&self, name: KeyName<'_>) -> Result<(), &'static str> {
        if let KeyName::Text(text) = name { KeyType::id(self.0, text).map(drop) } else { Ok(()) }
    }

    fn resolve(&self, name: KeyName<'_>) -> KeyId {
        match name {
            KeyName::Text(text) => KeyType::id(self.0, text).unwrap_or_else(|_| KeyId::of(text)),
            KeyName::Ip(ip) => KeyId::of(&ip),
            KeyName::Id(id) => id,
            // As a tuple of them hashes.
            KeyName::Parts(parts) => {
                let mut hasher = KeyHasher::default();
                Hash::hash_slice(parts, &mut hasher);
                hasher.id()
            }
        }
    }
}
