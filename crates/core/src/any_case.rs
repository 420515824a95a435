//! Settings that are one of a few words, for `#[serde(deserialize_with = "..")]`.

use serde::de::value::StringDeserializer;
use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer};

/// Reads a `snake_case` variant whatever its case, with hyphens or with stray spaces.
pub fn deserialize<'de, T: DeserializeOwned, D: Deserializer<'de>>(from: D) -> Result<T, D::Error> {
    T::deserialize(word(&String::deserialize(from)?))
}

/// `text` as a derived enum expects it.
pub fn word<E: Error>(text: &str) -> StringDeserializer<E> {
    StringDeserializer::new(text.trim().to_lowercase().replace('-', "_"))
}
