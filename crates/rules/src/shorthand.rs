//! Settings that a file may write in two ways. serde's `untagged` would do it, but its errors name
//! neither the field nor the cause.

use std::fmt;
use std::marker::PhantomData;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};

/// A string, or a list of them.
pub(crate) mod one_or_more {
    use super::*;

    pub(crate) fn serialize<S: serde::Serializer>(
        list: &[String],
        to: S,
    ) -> Result<S::Ok, S::Error> {
        to.collect_seq(list)
    }

    pub(crate) fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
        from.deserialize_any(Strings)
    }
}

struct Strings;

impl<'de> Visitor<'de> for Strings {
    type Value = Vec<String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string, or a list of at least one")
    }

    fn visit_str<E: Error>(self, text: &str) -> Result<Self::Value, E> {
        Ok(vec![text.to_owned()])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        let list = Vec::deserialize(SeqAccessDeserializer::new(list))?;
        // It would match every request, where its author must have meant none.
        if list.is_empty() { Err(Error::invalid_length(0, &self)) } else { Ok(list) }
    }
}

/// A table, or else the name that stands in its place.
pub(crate) fn table_or_name<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
    from: D,
    expecting: &'static str,
) -> Result<Result<T, String>, D::Error> {
    from.deserialize_any(TableOrName(expecting, PhantomData))
}

struct TableOrName<T>(&'static str, PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for TableOrName<T> {
    type Value = Result<T, String>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }

    fn visit_str<E: Error>(self, name: &str) -> Result<Self::Value, E> {
        Ok(Err(name.to_owned()))
    }

    fn visit_map<A: MapAccess<'de>>(self, table: A) -> Result<Self::Value, A::Error> {
        T::deserialize(MapAccessDeserializer::new(table)).map(Ok)
    }
}
