//! One key, from outside the request path.

use std::sync::Arc;

use tower_weir_core::internal::CallContext;
use tower_weir_core::{KeyId, KeyName, Quota, Rejection};

use super::acquire::{Acquire, try_acquire};
use crate::limiter::Limiter;
use crate::limits::{ActiveLimit, Scope};
use crate::meter::Amendment;
use crate::permit::Permit;
use crate::store::StoreError;

/// One key of a running limiter.
///
/// Inspecting and resetting are `async` because a `shared` limiter asks its store. In-process they
/// finish at once and never fail.
#[derive(Debug)]
pub struct KeyHandle {
    limiter: Arc<Limiter>,
    /// Holds the keys and the tier, and is never charged.
    permit: Permit,
}

impl KeyHandle {
    pub(super) fn new(limiter: Arc<Limiter>, name: KeyName<'_>) -> Self {
        let (limits, mut permit) = (&limiter.limits, limiter.permit(0));
        permit.key = limits.key.as_ref().map_or(KeyId::GLOBAL, |key| key.resolve(name));
        permit.own_keys = limits.own_keys().map(|key| key.resolve(name)).collect();
        Self { limiter, permit }
    }

    /// The same key in a tier. An unknown name means the default tier, as it does for requests.
    #[must_use]
    pub fn tier(mut self, name: &str) -> Self {
        self.permit.tier = self.limiter.limits.tier_index(name);
        self
    }

    /// [`LimiterHandle::try_acquire`](super::LimiterHandle::try_acquire), for this key.
    pub fn try_acquire(&self, permits: u32) -> Result<(), Rejection> {
        try_acquire(&self.limiter, &mut self.permit.again(permits))
    }

    /// [`LimiterHandle::acquire`](super::LimiterHandle::acquire), for this key.
    pub fn acquire(&self, permits: u32) -> Acquire {
        Acquire::new(self.limiter.clone(), self.permit.again(permits), CallContext::default())
    }

    /// The key's quota under the layer's own limit.
    pub async fn quota(&self) -> Result<Quota, StoreError> {
        Ok(self.quotas().await?[0])
    }

    /// The key's quota under the further limit of this name, if there is one.
    pub async fn quota_of(&self, limit: &str) -> Result<Option<Quota>, StoreError> {
        let index = self.limiter.limits.all.iter().position(|it| it.name == limit);
        Ok(self.quotas().await?.into_iter().nth(index.unwrap_or(usize::MAX)))
    }

    /// Forgets the key's usage in every limit and tier, and what servers have said about it.
    ///
    /// A global limit beside keyed ones is everyone's, and is left as it is.
    pub async fn reset(&self) -> Result<(), StoreError> {
        let Limiter { limits, remote, clock, queue, .. } = &*self.limiter;
        let is_global = |limit: &ActiveLimit| matches!(limit.scope, Scope::Global);
        let is_ours = |limit: &&ActiveLimit| !is_global(limit) || limits.all.iter().all(is_global);
        let keys =
            Vec::from_iter(limits.all.iter().filter(is_ours).map(|it| (it, it.key(&self.permit))));
        let pacer = limits.pacer.as_ref().filter(|_| is_ours(&&limits.all[0]));
        if let Some(remote) = remote {
            remote.reset(limits, &keys, pacer.map(|_| self.permit.key)).await?;
        }
        let now = clock.now();
        for (limit, key) in keys {
            limit.meters().for_each(|(meter, _)| _ = meter.amend(Amendment::Reset, key, now, 0, 0));
        }
        pacer.into_iter().for_each(|pacer| pacer.forget(self.permit.key, now));
        queue.wake_all();
        Ok(())
    }

    async fn quotas(&self) -> Result<Vec<Quota>, StoreError> {
        let (Limiter { limits, remote, clock, .. }, permit) = (&*self.limiter, &self.permit);
        if let Some(remote) = remote {
            return Ok(remote
                .peek(limits, permit)
                .await?
                .readings
                .iter()
                .map(|it| it.quota)
                .collect());
        }
        let quota =
            |limit: &ActiveLimit| limit.meter(permit.tier).0.quota(limit.key(permit), clock.now());
        Ok(limits.all.iter().map(quota).collect())
    }
}

impl Clone for KeyHandle {
    fn clone(&self) -> Self {
        Self { limiter: self.limiter.clone(), permit: self.permit.again(0) }
    }
}
