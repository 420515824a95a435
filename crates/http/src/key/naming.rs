//! The ids of keys, as requests give them and as an operator names them.

use std::net::IpAddr;

use tower_weir_core::internal::{KeySource, KeyType};
use tower_weir_core::{KeyId, KeyName, Reason};

use super::{Key, Kind, Missing, combine, header, host};
use crate::RequestHead;

/// How a [`Key`] turns requests and names into ids.
pub trait KeyIds {
    /// The request's id, which is [`KeyId::GLOBAL`] if it lacks its key.
    ///
    /// A missing peer address is a fault of the server, not of the request. It gives
    /// [`Reason::NoPeerAddress`], and the first time an error in the log that says what to add.
    fn id(&self, head: &RequestHead<'_>) -> Result<KeyId, Reason>;

    /// The id of the client at `ip`.
    fn id_of_ip(&self, ip: IpAddr) -> KeyId;

    /// The id of requests whose key is `text`: a header's value, a route, an address, a host such
    /// as `https://api.example`, or an extension or closure's result that is text or a number.
    fn id_of_text(&self, text: &str) -> KeyId;

    /// The id of a combination made with [`Key::and`], from the text of each part in order. It is
    /// `None` if this key has no combination of that many parts.
    fn id_of_parts(&self, texts: &[&str]) -> Option<KeyId>;
}

impl KeyIds for Key {
    #[inline(always)]
    fn id(&self, head: &RequestHead<'_>) -> Result<KeyId, Reason> {
        match self.find(head) {
            Ok(id) => Ok(id),
            Err(Missing::Value) => Ok(KeyId::GLOBAL),
            Err(Missing::Peer(client)) => {
                client.report_no_peer();
                Err(Reason::NoPeerAddress)
            }
        }
    }

    fn id_of_ip(&self, ip: IpAddr) -> KeyId {
        match self.as_address() {
            Some(client) => client.id_of(ip),
            None => self.id_of_text(&ip.to_string()),
        }
    }

    fn id_of_text(&self, text: &str) -> KeyId {
        if let (Some(client), Ok(ip)) = (self.as_address(), address_in(text)) {
            return client.id_of(ip);
        }
        let id = match &self.0 {
            Kind::Global => Some(KeyId::GLOBAL),
            Kind::ServerName => Some(host::id_of_server(text)),
            Kind::Host(_) => text.parse().ok().and_then(|uri| host::id(&uri)),
            Kind::Header(name) => header::id_of_value(name, text.as_bytes()),
            Kind::First(keys) => keys
                .iter()
                .find(|key| !matches!(key.0, Kind::Ip(_) | Kind::All(_)))
                .map(|key| key.id_of_text(text)),
            Kind::Custom(_, known) => KeyType::id(known.get().copied(), text).ok(),
            Kind::Ip(_) | Kind::All(_) => None,
        };
        id.unwrap_or_else(|| KeyId::of(text))
    }

    fn id_of_parts(&self, texts: &[&str]) -> Option<KeyId> {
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

/// An address, or the first one of an IPv6 network as snapshots show it.
fn address_in(text: &str) -> Result<IpAddr, std::net::AddrParseError> {
    text.parse::<ipnet::Ipv6Net>().map_or_else(|_| text.parse(), |net| Ok(net.network().into()))
}

impl KeySource for Key {
    fn resolve(&self, name: KeyName<'_>) -> KeyId {
        match name {
            KeyName::Text(text) => self.id_of_text(text),
            KeyName::Parts(parts) => self.id_of_parts(parts).unwrap_or(KeyId::of(parts)),
            KeyName::Ip(ip) => self.id_of_ip(ip),
            KeyName::Id(id) => id,
        }
    }

    fn check(&self, name: KeyName<'_>) -> Result<(), &'static str> {
        match (name, &self.0) {
            (KeyName::Id(_), _) => Ok(()),
            (KeyName::Ip(ip), _) => self.check(KeyName::Text(&ip.to_string())),
            (KeyName::Parts(texts), Kind::All(parts)) if texts.len() == parts.len() => {
                parts.iter().zip(texts).try_for_each(|(part, text)| part.check(KeyName::Text(text)))
            }
            (KeyName::Parts([text]), _) => self.check(KeyName::Text(text)),
            (_, Kind::First(keys)) => {
                let mut checks = keys.iter().map(|key| key.check(name));
                checks.clone().find(Result::is_ok).or(checks.next()).unwrap_or(Ok(()))
            }
            (KeyName::Parts(_), _) | (_, Kind::All(_)) => {
                Err("the name must have one text for each part of the key")
            }
            (KeyName::Text(text), Kind::Ip(_)) => {
                address_in(text).map(drop).map_err(|_| "the key is an address, and the name is not")
            }
            (KeyName::Text(text), Kind::Custom(_, known)) => {
                KeyType::id(known.get().copied(), text).map(drop)
            }
            (KeyName::Text(_), _) => Ok(()),
        }
    }

    fn address(&self, id: KeyId) -> Option<String> {
        self.as_address()?.show(id, matches!(self.0, Kind::Ip(_)))
    }

    fn is_global(&self) -> bool {
        matches!(self.0, Kind::Global)
    }

    fn is_host(&self) -> bool {
        matches!(self.0, Kind::Host(_))
    }

    fn host(&self, text: &str) -> Option<Box<str>> {
        host::host_label(&text.parse().ok().filter(|_| self.is_host())?).map(Box::from)
    }
}
