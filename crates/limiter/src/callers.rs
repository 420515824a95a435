//! What a limiter knows of its keys beyond their usage: who is heavy, who is rejected, who is banned.

use std::sync::{Arc, OnceLock};

use tower_weir_core::KeyId;
use tower_weir_core::internal::{Nanos, nanos};

use crate::bans::{Ban, Bans};
use crate::config::BanConfig;
use crate::permit::Permit;
use crate::top_keys::TopKeys;

/// Labels come from requests, so their length is bounded.
const MAX_LABEL_CHARS: usize = 128;

#[derive(Debug)]
pub(crate) struct Callers {
    /// By the cost of their admitted calls.
    pub(crate) heaviest: TopKeys,
    pub(crate) most_rejected: TopKeys,
    /// Made at the first ban or strike, as most limiters have none.
    pub(crate) bans: OnceLock<Bans>,
    max_keys: usize,
    /// Whether to keep the two lists. A client's limiter does not.
    ranks: bool,
}

impl Callers {
    pub(crate) fn new(max_keys: usize, ranks: bool) -> Self {
        let (heaviest, most_rejected, bans) = Default::default();
        Self { heaviest, most_rejected, bans, max_keys, ranks }
    }

    /// What is left of the key's ban, if it has one.
    #[inline]
    pub(crate) fn banned_for(&self, key: KeyId, now: Nanos) -> Option<Nanos> {
        self.bans.get()?.remaining(key, now)
    }

    #[inline]
    pub(crate) fn admitted(&self, permit: &mut Permit, now: Nanos) {
        permit.needs_label |= self.ranks && self.heaviest.record(permit.key, permit.cost, now);
    }

    pub(crate) fn rejected(&self, permit: &mut Permit, now: Nanos) {
        permit.needs_label |= self.ranks && self.most_rejected.record(permit.key, 1, now);
    }

    /// Counts a rejection towards a ban, and returns whether it begins one.
    pub(crate) fn strike(&self, permit: &mut Permit, ban: BanConfig, now: Nanos) -> bool {
        // Requests that lack their key share one id, and must not get each other locked out.
        let is_banned = permit.key != KeyId::GLOBAL
            && self.bans().strike(permit.key, now, ban.after)
            && self.ban(permit.key, nanos(ban.duration), true, now);
        permit.needs_label |= is_banned;
        is_banned
    }

    /// Returns whether there was room for the ban.
    pub(crate) fn ban(&self, key: KeyId, duration: Nanos, automatic: bool, now: Nanos) -> bool {
        let label = self.most_rejected.label(key).or_else(|| self.heaviest.label(key));
        self.bans().insert(Ban { key, label, until: now.saturating_add(duration), automatic }, now)
    }

    pub(crate) fn set_label(&self, key: KeyId, label: &str, now: Nanos) {
        let label = Arc::from(String::from_iter(label.chars().take(MAX_LABEL_CHARS)));
        self.heaviest.set_label(key, &label);
        self.most_rejected.set_label(key, &label);
        self.bans.get().into_iter().for_each(|bans| bans.set_label(key, &label, now));
    }

    fn bans(&self) -> &Bans {
        self.bans.get_or_init(|| Bans::new(self.max_keys))
    }
}
