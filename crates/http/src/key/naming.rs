//! The ids of keys that an operator names, to match those that requests give.

use std::net::IpAddr;

use tower_weir_core::KeyId;

use super::{Key, Kind, combine, header, host};

impl Key {
    /// The id of the client at `ip`.
    #[doc(hidden)]
    pub fn id_of_ip(&self, ip: IpAddr) -> KeyId {
        match self.as_address() {
            Some(client) => client.id_of(ip),
            None => self.id_of_text(&ip.to_string()),
        }
    }

    /// The id of requests whose key is `text`: a header's value, a route, an address, a host such
    /// as `https://api.example`, or an extension or closure's result that hashes as a string does.
    #[doc(hidden)]
    pub fn id_of_text(&self, text: &str) -> KeyId {
        if let (Some(client), Ok(ip)) = (self.as_address(), text.parse()) {
            return client.id_of(ip);
        }
        let id = match &self.0 {
            Kind::Global => Some(KeyId::GLOBAL),
            Kind::Host(_) => text.parse().ok().and_then(|uri| host::id(&uri)),
            Kind::Header(name) => header::id_of_value(name, text.as_bytes()),
            Kind::First(keys) => keys
                .iter()
                .find(|key| !matches!(key.0, Kind::Ip(_) | Kind::All(_)))
                .map(|key| key.id_of_text(text)),
            Kind::Ip(_) | Kind::Custom(_) | Kind::All(_) => None,
        };
        id.unwrap_or_else(|| KeyId::of(text))
    }

    /// The id of a combination made with [`Key::and`], from the text of each part in order. It is
    /// `None` if this key has no combination of that many parts.
    #[doc(hidden)]
    pub fn id_of_parts(&self, texts: &[&str]) -> Option<KeyId> {
        match (&self.0, texts) {
            (Kind::All(parts), _) if parts.len() == texts.len() => {
                combine(parts.iter().zip(texts).map(|(part, text)| Ok(part.id_of_text(text)))).ok()
            }
            (Kind::All(_), _) => None,
            (_, [text]) => Some(self.id_of_text(text)),
            (Kind::First(keys), _) => keys.iter().find_map(|key| key.id_of_parts(texts)),
            _ => None,
        }
    }
}
