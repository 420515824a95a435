//! Durations in configuration files and snapshots, for `#[serde(with = "..")]`.

use std::fmt;
use std::time::Duration;

use serde::de::{self, Unexpected};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// A `Duration` or an optional one.
pub trait Field: Copy {
    /// The same, with [`Text`] for the duration.
    type Form: Serialize + de::DeserializeOwned;

    /// For writing.
    fn into_form(self) -> Self::Form;

    /// For reading.
    fn from_form(form: Self::Form) -> Self;
}

impl Field for Duration {
    type Form = Text;

    fn into_form(self) -> Text {
        Text(self)
    }

    fn from_form(form: Text) -> Self {
        form.0
    }
}

impl Field for Option<Duration> {
    type Form = Option<Text>;

    fn into_form(self) -> Option<Text> {
        self.map(Text)
    }

    fn from_form(form: Option<Text>) -> Self {
        form.map(Duration::from_form)
    }
}

/// Writes `1m 30s`.
pub fn serialize<T: Field, S: Serializer>(field: &T, serializer: S) -> Result<S::Ok, S::Error> {
    field.into_form().serialize(serializer)
}

/// Reads what `humantime` does, in either case.
pub fn deserialize<'de, T: Field, D: Deserializer<'de>>(deserializer: D) -> Result<T, D::Error> {
    T::Form::deserialize(deserializer).map(T::from_form)
}

/// A duration with its units spelled out.
#[derive(Debug)]
pub struct Text(Duration);

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(self.0))
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Visitor).map(Text)
    }
}

struct Visitor;

impl de::Visitor<'_> for Visitor {
    type Value = Duration;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a duration with a unit, such as \"250ms\", \"1.5s\" or \"1min 30s\"")
    }

    /// Zero is the one number that needs no unit.
    fn visit_i64<E: de::Error>(self, number: i64) -> Result<Duration, E> {
        let bare = || E::invalid_value(Unexpected::Signed(number), &self);
        (number == 0).then_some(Duration::ZERO).ok_or_else(bare)
    }

    fn visit_u64<E: de::Error>(self, number: u64) -> Result<Duration, E> {
        let bare = || E::invalid_value(Unexpected::Unsigned(number), &self);
        (number == 0).then_some(Duration::ZERO).ok_or_else(bare)
    }

    fn visit_str<E: de::Error>(self, text: &str) -> Result<Duration, E> {
        // humantime takes it for months, which whoever wrote `5M` seldom means.
        if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
            let expected = &"a duration without `M`, which may be minutes or months: \"5min\"";
            return Err(E::invalid_value(Unexpected::Str(text), expected));
        }
        humantime::parse_duration(&text.trim().to_lowercase())
            .map_err(|_| E::invalid_value(Unexpected::Str(text), &self))
    }
}
