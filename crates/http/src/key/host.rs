//! The key of a host.

use std::sync::OnceLock;

use http::Uri;
use http::uri::Scheme;
use tower_weir_core::KeyId;

use super::text::{Text, id_of_bytes};
use crate::server_name::name_in;

/// The host and port that a request names, for events. It never includes a user or password.
#[inline]
pub fn host_label(uri: &Uri) -> Option<&str> {
    let authority = uri.authority()?.as_str();
    let after_user = authority.bytes().rposition(|byte| byte == b'@').map_or(0, |at| at + 1);
    authority.get(after_user..)
}

/// Remembers the first host, so that a client of one host compares it instead of hashing it.
#[derive(Debug, Default)]
pub(super) struct Hosts(OnceLock<First>);

#[derive(Debug)]
struct First {
    scheme: Option<Scheme>,
    label: Box<str>,
    id: KeyId,
}

impl Hosts {
    #[inline]
    pub(super) fn id(&self, uri: &Uri) -> Option<KeyId> {
        let authority = uri.authority()?.as_str();
        match self.0.get() {
            Some(first) if *first.label == *authority && first.scheme.as_ref() == uri.scheme() => {
                Some(first.id)
            }
            _ => self.hash_and_remember(uri),
        }
    }

    fn hash_and_remember(&self, uri: &Uri) -> Option<KeyId> {
        let (id, label) = (id(uri)?, host_label(uri)?);
        self.0.get_or_init(|| First { scheme: uri.scheme().cloned(), label: label.into(), id });
        Some(id)
    }
}

/// The digest of `scheme://name:port`, in lower case and without a default port.
pub(super) fn id(uri: &Uri) -> Option<KeyId> {
    let name = uri.host()?;
    let mut text = Text::new();
    if let Some(scheme) = uri.scheme_str() {
        text.extend_from_slice(scheme.as_bytes());
        text.extend_from_slice(b"://");
    }
    text.extend_from_slice(name.strip_suffix('.').unwrap_or(name).as_bytes());
    text.make_ascii_lowercase();
    match (uri.scheme_str(), uri.port_u16()) {
        (_, None) | (Some("http"), Some(80)) | (Some("https"), Some(443)) => {}
        (_, Some(port)) => {
            text.push(b':');
            text.extend_from_slice(itoa::Buffer::new().format(port).as_bytes());
        }
    }
    Some(id_of_bytes(&text))
}

/// The id of a server's name, which an operator may write as a URL.
pub(super) fn id_of_server(text: &str) -> KeyId {
    let authority = text.split_once("://").map_or(text, |(_, rest)| rest);
    KeyId::of(&name_in(authority.split('/').next().unwrap_or(authority)))
}
