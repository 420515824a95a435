//! One key, from outside the request path.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tower_weir_core::internal::{AnyKey, CallContext, LONGEST, nanos};
use tower_weir_core::{KeyId, KeyName, Quota, Rejection};

use super::acquire::{Acquire, try_acquire};
use crate::limiter::Limiter;
use crate::limits::Scope;
use crate::meter::Amendment;
use crate::permit::Permit;
use crate::query::Share;
use crate::remote::Entry;
use crate::store::{Action, StoreError};

/// One key of a running limiter.
///
/// Inspecting and resetting are `async` because a `shared` limiter asks its store. In-process they
/// finish at once.
#[derive(Debug)]
pub struct KeyHandle {
    limiter: Arc<Limiter>,
    /// Holds the keys and the tier, and is never charged.
    permit: Permit,
    has_tier: bool,
    /// For each limit, why the name is not one of its keys.
    faults: Vec<Result<(), &'static str>>,
}

/// Why a [`KeyHandle`] did nothing. It never holds the key.
#[derive(Debug)]
#[non_exhaustive]
pub enum KeyError {
    /// The name cannot be that of a key of this limiter, for this reason.
    NoSuchKey(&'static str),
    /// The key has usage in several tiers, and [`tier`](KeyHandle::tier) did not choose one.
    SeveralTiers,
    /// The list of bans is full.
    TooManyBans,
    /// A ban would hold only in this process, but the limiter is `shared`.
    Shared,
    /// The shared store failed.
    Store(StoreError),
}

impl KeyHandle {
    pub(super) fn new(limiter: Arc<Limiter>, name: KeyName<'_>) -> Self {
        let (limits, mut permit) = (&limiter.limits, limiter.permit(0));
        permit.key = limits.key.as_ref().map_or(KeyId::GLOBAL, |key| key.resolve(name));
        permit.own_keys = limits.own_keys().map(|key| key.resolve(name)).collect();
        let check = |key: Option<&AnyKey>| match key {
            Some(key) => key.check(name),
            None if matches!(name, KeyName::Id(KeyId::GLOBAL)) => Ok(()),
            None => Err("the limit has no keys: its one quota goes by `KeyId::GLOBAL`"),
        };
        let faults = limits.all.iter().map(|limit| match &limit.scope {
            Scope::Own(key, _) => check(Some(key)),
            Scope::Layer => check(limits.key.as_ref()),
            Scope::Global => check(None),
        });
        Self { faults: faults.collect(), limiter, permit, has_tier: false }
    }

    /// The same key in a tier. An unknown name means the default tier, as it does for requests.
    #[must_use]
    pub fn tier(mut self, name: &str) -> Self {
        (self.permit.tier, self.has_tier) = (self.limiter.limits.layout.load().index(name), true);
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
    ///
    /// It is that of the tier in which the key has usage or, under `rate_by`, at the rate of its
    /// latest call. A key that has no usage is taken to have the limit's own rate.
    pub async fn quota(&self) -> Result<Quota, KeyError> {
        self.quota_at(0).await
    }

    /// The same under the further limit of this name, if there is one.
    pub async fn quota_of(&self, limit: &str) -> Result<Option<Quota>, KeyError> {
        let all = &self.limiter.limits.all;
        let Some(index) = all.iter().position(|it| it.name == limit) else { return Ok(None) };
        self.quota_at(index).await.map(Some)
    }

    /// Forgets the key's usage in every limit and tier, and what servers have said about it.
    ///
    /// A global limit beside keyed ones is everyone's, and is left as it is. So is a ban.
    pub async fn reset(&self) -> Result<(), KeyError> {
        let Limiter { limits, remote, clock, queue, .. } = &*self.limiter;
        let is_global = |index: usize| matches!(limits.all[index].scope, Scope::Global);
        let mut ours = Vec::from_iter((0..limits.all.len()).filter(|&index| !is_global(index)));
        if ours.is_empty() {
            ours.extend(0..limits.all.len());
        }
        if ours.iter().all(|&index| self.faults[index].is_err()) {
            self.faults[ours[0]].map_err(KeyError::NoSuchKey)?;
        }
        let layout = limits.layout.load_full();
        let entries = ours.iter().flat_map(|&index| {
            let limit = &limits.all[index];
            layout.meters(index).map(move |meter| (limit, meter, limit.key(&self.permit)))
        });
        let entries: Vec<Entry<'_>> = entries.collect();
        let pacer = limits.pacer.as_ref().filter(|_| ours[0] == 0);
        if let Some(remote) = remote {
            let reset = remote.visit(Action::Reset, &entries, pacer.map(|_| self.permit.key));
            reset.await.map_err(KeyError::Store)?;
        }
        let now = clock.now();
        for (_, (meter, _), key) in entries {
            meter.amend(Amendment::Reset, &Share::of(0, key, 0), now, 0);
        }
        pacer.into_iter().for_each(|pacer| pacer.forget(self.permit.key, now));
        queue.wake_all();
        Ok(())
    }

    /// Rejects the key's calls for `duration`, at most 100 years, in place of any ban that it has.
    pub fn block(&self, duration: Duration) -> Result<(), KeyError> {
        let Limiter { callers, clock, .. } = &*self.limiter;
        let is_banned =
            callers.ban(self.bannable()?, nanos(duration.min(LONGEST)), false, clock.now());
        if is_banned { Ok(()) } else { Err(KeyError::TooManyBans) }
    }

    /// Lifts the key's ban, and returns whether it had one. Its usage stays.
    pub fn unblock(&self) -> Result<bool, KeyError> {
        let (Limiter { callers, clock, .. }, key) = (&*self.limiter, self.bannable()?);
        Ok(callers.bans.get().is_some_and(|bans| bans.remove(key, clock.now())))
    }

    fn bannable(&self) -> Result<KeyId, KeyError> {
        let limits = &self.limiter.limits;
        limits
            .key
            .as_ref()
            .ok_or("the layer has no key")
            .and(self.faults[0])
            .map_err(KeyError::NoSuchKey)?;
        if limits.is_shared { Err(KeyError::Shared) } else { Ok(self.permit.key) }
    }

    async fn quota_at(&self, index: usize) -> Result<Quota, KeyError> {
        let Limiter { limits, remote, clock, .. } = &*self.limiter;
        let (limit, layout) = (&limits.all[index], limits.layout.load_full());
        // Every key's calls count against a global limit, so its quota is every key's.
        if !matches!(limit.scope, Scope::Global) {
            self.faults[index].map_err(KeyError::NoSuchKey)?;
        }
        let key = limit.key(&self.permit);
        // Only a key's own usage, in tables that are apart, shows which tier it is in.
        let is_told = self.has_tier || limit.rate_by.is_some() || key == KeyId::GLOBAL;
        let entries: Vec<Entry<'_>> = match is_told {
            true => vec![(limit, layout.meter(index, self.permit.tier), key)],
            false => layout.meters(index).map(|meter| (limit, meter, key)).collect(),
        };
        let quotas: Vec<Quota> = match remote {
            Some(remote) => {
                let reply =
                    remote.visit(Action::Peek, &entries, None).await.map_err(KeyError::Store)?;
                reply.readings.iter().map(|reading| reading.quota).collect()
            }
            None => {
                let share = Share::of(index, key, 0);
                entries.iter().map(|(_, (meter, _), _)| meter.quota(&share, clock.now())).collect()
            }
        };
        let mut used = quotas.iter().filter(|quota| quota.remaining < quota.limit);
        match (used.next(), used.next()) {
            (only, None) => Ok(*only.unwrap_or(&quotas[0])),
            _ => Err(KeyError::SeveralTiers),
        }
    }
}

impl Clone for KeyHandle {
    fn clone(&self) -> Self {
        let (limiter, faults) = (self.limiter.clone(), self.faults.clone());
        Self { limiter, permit: self.permit.again(0), has_tier: self.has_tier, faults }
    }
}

impl fmt::Display for KeyError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NoSuchKey(why) => write!(f, "no such key: {why}"),
            Self::SeveralTiers => {
                f.write_str("the key has usage in several tiers: choose one with `tier`")
            }
            Self::TooManyBans => f.write_str("the list of bans is full"),
            Self::Shared => f.write_str(
                "a `shared` limiter has no bans, as they would hold in one process only",
            ),
            Self::Store(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for KeyError {
    fn source(&self) -> Option<&(dyn std::error::Error + 'static)> {
        if let Self::Store(error) = self { error.source() } else { None }
    }
}
