//! One key, from outside the request path.

use std::net::IpAddr;
use std::sync::Arc;

use tower_weir_core::{KeyId, Quota, Rejection};

use super::acquire::{self, Acquire};
use crate::claim::{Caller, Claim};
use crate::limiter::{Limiter, Scope};
use crate::store::StoreError;

/// How [`LimiterHandle::key`](super::LimiterHandle::key) is told which key is meant.
#[derive(Clone, Copy)]
pub struct KeyName<'a>(Name<'a>);

#[derive(Clone, Copy)]
enum Name<'a> {
    Text(&'a str),
    Parts(&'a [&'a str]),
    Ip(IpAddr),
    Id(KeyId),
}

impl<'a> From<&'a str> for KeyName<'a> {
    fn from(text: &'a str) -> Self {
        Self(Name::Text(text))
    }
}

impl<'a> From<&'a String> for KeyName<'a> {
    fn from(text: &'a String) -> Self {
        Self(Name::Text(text))
    }
}

impl<'a, const N: usize> From<&'a [&'a str; N]> for KeyName<'a> {
    fn from(parts: &'a [&'a str; N]) -> Self {
        Self(Name::Parts(parts))
    }
}

impl From<IpAddr> for KeyName<'_> {
    fn from(ip: IpAddr) -> Self {
        Self(Name::Ip(ip))
    }
}

impl From<KeyId> for KeyName<'_> {
    fn from(id: KeyId) -> Self {
        Self(Name::Id(id))
    }
}

impl std::fmt::Debug for KeyName<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("KeyName(..)")
    }
}

impl KeyName<'_> {
    fn id(&self, limiter: &Limiter, limit: usize) -> KeyId {
        if matches!(limiter.limits[limit].scope, Scope::Global) {
            return KeyId::GLOBAL;
        }
        #[cfg(feature = "http")]
        if let Some(key) = limiter.key_of(limit) {
            return match self.0 {
                Name::Text(text) => key.id_of_text(text),
                Name::Parts(parts) => key.id_of_parts(parts).unwrap_or(KeyId::of(parts)),
                Name::Ip(ip) => key.id_of_ip(ip),
                Name::Id(id) => id,
            };
        }
        match self.0 {
            Name::Text(text) => KeyId::of(text),
            Name::Ip(ip) => KeyId::of(&ip),
            Name::Id(id) => id,
            // As a tuple of them hashes.
            Name::Parts(parts) => {
                let mut hasher = tower_weir_core::KeyHasher::default();
                std::hash::Hash::hash_slice(parts, &mut hasher);
                hasher.id()
            }
        }
    }
}

/// One key of a running limiter.
///
/// Inspecting and resetting are `async` because a `shared` limiter asks its store. In-process they
/// finish at once and never fail.
#[derive(Clone, Debug)]
pub struct KeyHandle {
    limiter: Arc<Limiter>,
    claim: Claim,
}

impl KeyHandle {
    pub(super) fn new(limiter: Arc<Limiter>, name: &KeyName<'_>) -> Self {
        let mut claim = Claim::new(Caller { key: name.id(&limiter, 0), tier: 0 }, 0);
        (1..limiter.limits.len()).for_each(|limit| claim.add_key(name.id(&limiter, limit)));
        Self { limiter, claim }
    }

    /// The same key in a tier. An unknown name means the default tier, as it does for requests.
    #[must_use]
    pub fn tier(mut self, name: &str) -> Self {
        self.claim.tier = self.limiter.tier_index(name);
        self
    }

    /// [`LimiterHandle::try_acquire`](super::LimiterHandle::try_acquire), for this key.
    pub fn try_acquire(&self, permits: u32) -> Result<(), Rejection> {
        acquire::at_once(&self.limiter, self.claim.caller(), permits, || {
            self.claim.costing(permits)
        })
    }

    /// [`LimiterHandle::acquire`](super::LimiterHandle::acquire), for this key.
    pub fn acquire(&self, permits: u32) -> Acquire {
        Acquire::new(self.limiter.clone(), self.claim.costing(permits))
    }

    /// Where the key stands against the layer's own limit.
    pub async fn quota(&self) -> Result<Quota, StoreError> {
        Ok(self.quotas().await?[0])
    }

    /// Where the key stands against the further limit of this name, if there is one.
    pub async fn quota_of(&self, limit: &str) -> Result<Option<Quota>, StoreError> {
        let index = self.limiter.limits.iter().position(|account| account.name == limit);
        Ok(self.quotas().await?.into_iter().nth(index.unwrap_or(usize::MAX)))
    }

    /// Forgets the key's usage in every limit and tier, and what servers have said about it.
    ///
    /// A global limit beside keyed ones is everyone's, and is left as it is.
    pub async fn reset(&self) -> Result<(), StoreError> {
        let Self { limiter, claim } = self;
        let is_global = |limit: usize| matches!(limiter.limits[limit].scope, Scope::Global);
        let all_global = (0..limiter.limits.len()).all(is_global);
        let key = |limit| (all_global || !is_global(limit)).then(|| claim.key(limit));
        if let Some(reset) = limiter.remote.as_ref().and_then(|remote| remote.reset(limiter, key)) {
            reset.await?;
        }
        limiter.reset(key);
        Ok(())
    }

    async fn quotas(&self) -> Result<Vec<Quota>, StoreError> {
        let Self { limiter, claim } = self;
        if let Some(remote) = &limiter.remote {
            let reply = remote.peek(limiter, claim).await?;
            return Ok(reply.readings.iter().map(|reading| reading.quota).collect());
        }
        let (now, limits) = (limiter.clock.now(), limiter.limits.iter().enumerate());
        Ok(limits.map(|(i, limit)| limit.meter(claim.tier).0.quota(claim.key(i), now)).collect())
    }
}
