//! Keys as plain data. The HTTP modes turn them into keys.

/// A `Key` as a configuration file states it.
///
/// ```toml
/// key = "ip"
/// key = { client_ip = { trusted_proxies = ["10.0.0.0/8"], ipv6_prefix = 64 } }
/// key = { first = [{ header = "x-api-key" }, "ip"] }
/// ```
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(remote = "Self", rename_all = "snake_case"))]
#[non_exhaustive]
pub enum KeyConfig {
    /// `Key::global`
    #[default]
    Global,
    /// `ClientIp::peer`
    Ip,
    /// A `ClientIp` with settings.
    ClientIp(ClientIpConfig),
    /// `Key::header`
    Header(String),
    /// `Key::route`, which needs the `axum` feature.
    Route,
    /// `Key::host`
    Host,
    /// All of these together, as by `Key::and`.
    All(Vec<KeyConfig>),
    /// The first of these that a request has, as by `Key::or`.
    First(Vec<KeyConfig>),
}

/// A `ClientIp` as a configuration file states it. With nothing set it is the socket's peer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(default, deny_unknown_fields))]
pub struct ClientIpConfig {
    /// `ClientIp::behind`
    pub trusted_proxies: Vec<String>,
    /// `ClientIp::hops`, in place of `trusted_proxies`.
    pub hops: Option<usize>,
    /// `ClientIp::header`
    pub header: Option<String>,
    /// `ClientIp::ipv6_prefix`
    pub ipv6_prefix: Option<u8>,
}

/// YAML libraries want a `!tag` for a derived enum. This takes a one-entry map in every format.
#[cfg(feature = "serde")]
mod any_format {
    use std::fmt;

    use serde::de::value::MapAccessDeserializer;
    use serde::de::{self, MapAccess};
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::KeyConfig;

    impl Serialize for KeyConfig {
        fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
            match self {
                Self::ClientIp(config) => serializer.collect_map([("client_ip", config)]),
                Self::Header(name) => serializer.collect_map([("header", name)]),
                Self::All(parts) => serializer.collect_map([("all", parts)]),
                Self::First(choices) => serializer.collect_map([("first", choices)]),
                _ => Self::serialize(self, serializer),
            }
        }
    }

    impl<'de> Deserialize<'de> for KeyConfig {
        fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
            deserializer.deserialize_any(Visitor)
        }
    }

    struct Visitor;

    impl<'de> de::Visitor<'de> for Visitor {
        type Value = KeyConfig;

        fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
            f.write_str("a key, such as \"ip\" or { header = \"x-api-key\" }")
        }

        fn visit_str<E: de::Error>(self, name: &str) -> Result<KeyConfig, E> {
            KeyConfig::deserialize(crate::any_case::word(name))
        }

        fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<KeyConfig, A::Error> {
            let key = KeyConfig::deserialize(MapAccessDeserializer::new(&mut map))?;
            match map.next_key::<String>()? {
                None => Ok(key),
                Some(extra) => Err(de::Error::custom(format_args!(
                    "unexpected {extra:?}: a key is of one kind; combine several with `all` or `first`"
                ))),
            }
        }
    }
}
