//! Which requests share a quota or a circuit.

mod config;
mod header;
mod host;
pub(crate) mod naming;
mod text;

use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};

use http::HeaderName;
use http::header::HOST;
use tower_weir_core::internal::{KeyType, Role};
use tower_weir_core::{ConfigError, KeyHasher, KeyId};

pub use self::host::host_label;
use crate::fields::header_name;
use crate::{ClientIp, RequestHead};

/// Finds a request's key. Implement it for a struct of yours, and pass that to [`Key::custom`].
pub trait ExtractKey: Send + Sync + 'static {
    /// [`KeyId::of`] the key, or `None` if the request has none.
    fn extract(&self, head: &RequestHead<'_>) -> Option<KeyId>;
}

/// Which requests share a quota or a circuit.
///
/// ```
/// # use tower_weir_http::{ClientIp, Key};
/// #[derive(Clone, Hash)]
/// struct UserId(u64);
///
/// let per_user_or_address = Key::extension::<UserId>().or(ClientIp::peer());
/// let per_tenant_and_path = Key::header("x-tenant")?.and(Key::from_ref(|head| Some(head.uri.path())));
/// # Ok::<(), tower_weir_core::ConfigError>(())
/// ```
///
/// Requests that lack their key all share one quota, so none is unlimited. Only a 128-bit digest
/// of a key is kept, so its length costs nothing and a secret is never stored or logged.
#[derive(Clone, Debug, Default)]
pub struct Key(Kind);

#[derive(Clone, Debug, Default)]
enum Kind {
    #[default]
    Global,
    Ip(ClientIp),
    Host(Arc<host::Hosts>),
    /// What `Host` and the header of that name become on a server.
    ServerName,
    Header(HeaderName),
    /// With the key's type, once the closure's signature or its first result has shown it.
    Custom(Arc<dyn ExtractKey>, Arc<OnceLock<KeyType>>),
    All(Vec<Key>),
    First(Vec<Key>),
}

/// Why a request has no key.
enum Missing<'a> {
    Value,
    Peer(&'a ClientIp),
}

impl Key {
    /// One key for every request.
    pub fn global() -> Self {
        Self(Kind::Global)
    }

    /// On a client, the scheme, name and port in the request's URI, whatever their case. On a server,
    /// [`RequestHead::host`], which is the same over HTTP/1.1 and HTTP/2.
    pub fn host() -> Self {
        Self(Kind::Host(Arc::default()))
    }

    /// The value of a header.
    ///
    /// Spaces around it make no difference, nor does the spelling of the scheme in
    /// `Authorization`. An empty header, or one repeated with different values, is missing.
    ///
    /// Clients can make values up, and each gets a quota. Check the value in an outer layer, or
    /// limit by address as well.
    pub fn header(name: impl AsRef<str>) -> Result<Self, ConfigError> {
        header_name(name.as_ref()).map(|name| Self(Kind::Header(name)))
    }

    /// The request extension of type `T`, such as the user that an outer layer signed in.
    pub fn extension<T: Hash + Send + Sync + 'static>() -> Self {
        Self::from_ref(|head| head.extensions.get::<T>())
    }

    /// The pattern of the axum route that matched, such as `/users/{id}`.
    ///
    /// axum gives none to a layer around the whole router, nor for a fallback or beneath
    /// `nest_service`. Such requests share one quota.
    #[cfg(feature = "axum")]
    pub fn route() -> Self {
        use axum::extract::MatchedPath;
        Self::from_ref(|head| head.extensions.get().map(MatchedPath::as_str))
    }

    /// Whatever `key` returns. For a key that borrows from the request, use [`Key::from_ref`].
    pub fn from_fn<K: Hash>(
        key: impl Fn(&RequestHead<'_>) -> Option<K> + Send + Sync + 'static,
    ) -> Self {
        Self::closure(KeyType::of::<K>(), move |head, known| {
            key(head).map(|key| id_of(&key, known))
        })
    }

    /// The part of the request that `key` points to, with no copy made.
    pub fn from_ref<K: Hash + ?Sized>(
        key: impl for<'a> Fn(&RequestHead<'a>) -> Option<&'a K> + Send + Sync + 'static,
    ) -> Self {
        Self::closure(KeyType::of::<K>(), move |head, known| key(head).map(|key| id_of(key, known)))
    }

    /// Whatever `extractor` finds.
    pub fn custom(extractor: impl ExtractKey) -> Self {
        Self(Kind::Custom(Arc::new(extractor), Arc::default()))
    }

    fn closure(
        key_type: Option<KeyType>,
        find: impl Fn(&RequestHead<'_>, &OnceLock<KeyType>) -> Option<KeyId> + Send + Sync + 'static,
    ) -> Self {
        let known = Arc::new(key_type.map_or_else(OnceLock::new, OnceLock::from));
        let learned = known.clone();
        let extractor = Closure(move |head: &RequestHead<'_>| find(head, &learned));
        Self(Kind::Custom(Arc::new(extractor), known))
    }

    /// One key for each pair of this and `other`. It is missing if either is.
    #[must_use]
    pub fn and(self, other: impl Into<Self>) -> Self {
        let parts = |key: Self| if let Kind::All(parts) = key.0 { parts } else { vec![key] };
        Self(Kind::All([parts(self), parts(other.into())].concat()))
    }

    /// This key, or `fallback` for requests that lack it.
    ///
    /// The same text is the same key whichever of the two found it, so do not fall back from a
    /// checked name to a header in which clients could write that name.
    #[must_use]
    pub fn or(self, fallback: impl Into<Self>) -> Self {
        let choices = |key: Self| if let Kind::First(keys) = key.0 { keys } else { vec![key] };
        Self(Kind::First([choices(self), choices(fallback.into())].concat()))
    }

    #[inline(always)]
    fn find(&self, head: &RequestHead<'_>) -> Result<KeyId, Missing<'_>> {
        match &self.0 {
            Kind::Global => Ok(KeyId::GLOBAL),
            Kind::Ip(client) => client.id(head).ok_or(Missing::Peer(client)),
            Kind::Host(hosts) => hosts.id(head.uri).ok_or(Missing::Value),
            Kind::ServerName => head.host().map(|name| KeyId::of(&name)).ok_or(Missing::Value),
            Kind::Header(name) => header::id(name, head.headers).ok_or(Missing::Value),
            Kind::Custom(extractor, _) => extractor.extract(head).ok_or(Missing::Value),
            Kind::All(parts) => Self::find_all(parts, head),
            Kind::First(keys) => Self::find_first(keys, head),
        }
    }

    #[inline(never)]
    fn find_all<'a>(parts: &'a [Self], head: &RequestHead<'_>) -> Result<KeyId, Missing<'a>> {
        combine(parts.iter().map(|part| part.find(head)))
    }

    #[inline(never)]
    fn find_first<'a>(keys: &'a [Self], head: &RequestHead<'_>) -> Result<KeyId, Missing<'a>> {
        let mut why = Missing::Value;
        for key in keys {
            match key.find(head) {
                Ok(id) => return Ok(id),
                Err(Missing::Value) => {}
                Err(no_peer) => why = no_peer,
            }
        }
        Err(why)
    }

    /// The key as a layer in `role` must read it.
    pub(crate) fn in_role(self, role: Role) -> Self {
        let each = |keys: Vec<Self>| keys.into_iter().map(|key| key.in_role(role)).collect();
        Self(match self.0 {
            Kind::Host(_) if role == Role::Inbound => Kind::ServerName,
            Kind::Header(name) if role == Role::Inbound && name == HOST => Kind::ServerName,
            Kind::All(parts) => Kind::All(each(parts)),
            Kind::First(keys) => Kind::First(each(keys)),
            other => other,
        })
    }

    /// How this key, or any part of it, finds the client's address.
    pub(crate) fn client_ip(&self) -> Option<&ClientIp> {
        match &self.0 {
            Kind::All(keys) | Kind::First(keys) => keys.iter().find_map(Self::client_ip),
            _ => self.as_address(),
        }
    }

    /// The same, if the whole key is an address or falls back to one.
    fn as_address(&self) -> Option<&ClientIp> {
        match &self.0 {
            Kind::Ip(client) => Some(client),
            Kind::First(keys) => keys.iter().find_map(Self::as_address),
            _ => None,
        }
    }
}

impl From<ClientIp> for Key {
    fn from(client: ClientIp) -> Self {
        Self(Kind::Ip(client))
    }
}

impl fmt::Debug for dyn ExtractKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

#[inline]
fn id_of(key: &(impl Hash + ?Sized), known: &OnceLock<KeyType>) -> KeyId {
    known.get_or_init(|| KeyType::of_value(key));
    KeyId::of(key)
}

struct Closure<F>(F);

impl<F: Fn(&RequestHead<'_>) -> Option<KeyId> + Send + Sync + 'static> ExtractKey for Closure<F> {
    fn extract(&self, head: &RequestHead<'_>) -> Option<KeyId> {
        self.0(head)
    }
}

fn combine<'a>(
    ids: impl Iterator<Item = Result<KeyId, Missing<'a>>>,
) -> Result<KeyId, Missing<'a>> {
    let mut hasher = KeyHasher::default();
    for id in ids {
        id?.hash(&mut hasher);
    }
    Ok(hasher.id())
}
