//! What one call asks of a limiter and, once it is admitted, what it was charged.

use smallvec::SmallVec;
use tower_weir_core::KeyId;
use tower_weir_core::internal::Trip;

use crate::algorithm::Stamp;
use crate::pace::Departure;
use crate::plan::Plan;
use crate::query::QuotaStatus;

/// Every response future carries one, so it has room for what is usual: up to four limits, one of
/// which has a key of its own and two a `rate_by`. Beyond that it allocates.
#[derive(Debug)]
pub(crate) struct Permit {
    /// The layer's key, which is `GLOBAL` if it has none.
    pub(crate) key: KeyId,
    /// The keys of the limits that have their own, in order. Those missing are `GLOBAL`.
    pub(crate) own_keys: SmallVec<[KeyId; 1]>,
    /// What each limit's `rate_by` hook said, in order. Empty for a call that is no request.
    pub(crate) plans: SmallVec<[Option<Plan>; 2]>,
    pub(crate) cost: u32,
    pub(crate) tier: u8,
    /// Whether the call goes uncharged.
    pub(crate) exempt: bool,
    /// The key has just entered a list, which would show it by its label.
    pub(crate) needs_label: bool,
    /// For refunds: one from each limit, then one from each limit's entry in the store.
    pub(crate) stamps: SmallVec<[Stamp; 4]>,
    pub(crate) status: Option<QuotaStatus>,
    /// For the pacer: which part of the host the call is for, and when it left.
    pub(crate) route: u32,
    pub(crate) departure: Departure,
    /// Set if the call was queued.
    pub(crate) trip: Option<Box<Trip>>,
}

impl Permit {
    /// A permit that is not charged yet, for a limiter with so many `limits`.
    #[inline]
    pub(crate) fn new(key: KeyId, cost: u32, limits: usize) -> Self {
        Self {
            key,
            own_keys: SmallVec::new(),
            plans: SmallVec::new(),
            cost,
            tier: 0,
            exempt: false,
            needs_label: false,
            stamps: match limits {
                ..=4 => SmallVec::from_buf_and_len([0; 4], limits),
                _ => SmallVec::from_elem(0, limits),
            },
            status: None,
            route: 0,
            departure: Departure::default(),
            trip: None,
        }
    }

    /// A copy by which to amend a charge of `cost`.
    pub(crate) fn as_charged(&self, cost: u32) -> Self {
        let (plans, stamps) = (self.plans.clone(), self.stamps.clone());
        Self { plans, stamps, route: self.route, ..self.again(cost) }
    }

    /// Another for the same keys and tier.
    pub(crate) fn again(&self, cost: u32) -> Self {
        let (own_keys, tier) = (self.own_keys.clone(), self.tier);
        Self { own_keys, tier, ..Self::new(self.key, cost, self.stamps.len()) }
    }
}
