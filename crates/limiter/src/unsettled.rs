//! Calls in flight whose cost may yet come back, on a limiter that settles costs by the response.
//!
//! A key that is held up only by such calls has no long wait ahead of it: twenty good logins under
//! `count_only` spend the quota for as long as they run, and not for its whole period.

use tower_weir_core::KeyId;
use tower_weir_core::internal::{Bound, EvictionPolicy, KeyTable, Nanos, SECOND, TICK};

/// The longest wait that a queued call assumes while its key has calls in flight. A refund wakes it
/// sooner; this is for when they keep their cost.
pub(crate) const RECHECK: Nanos = 10 * TICK;

/// The wait that a rejected call is told instead.
pub(crate) const RETRY_AFTER: Nanos = SECOND;

/// A call that is dropped keeps its cost and never reports back, so a key's count lapses this long
/// after its latest call began.
const LAPSE: Nanos = 30 * SECOND;

#[derive(Debug)]
pub(crate) struct Unsettled(KeyTable<WhileInFlight>);

#[derive(Default)]
struct InFlight {
    calls: u64,
    until: Nanos,
}

#[derive(Clone)]
struct WhileInFlight;

impl EvictionPolicy for WhileInFlight {
    type State = InFlight;

    fn fresh(&self) -> InFlight {
        InFlight::default()
    }

    fn weight(&self, state: &InFlight, now: Nanos) -> u64 {
        if now < state.until { state.calls } else { 0 }
    }
}

impl Unsettled {
    pub(crate) fn new(max_keys: usize) -> Self {
        Self(KeyTable::new(WhileInFlight, Bound { max_keys, reject_new_keys: false }))
    }

    pub(crate) fn begin(&self, key: KeyId, now: Nanos) {
        self.0.update(key, now, |policy, state, now| {
            *state = InFlight { calls: policy.weight(state, now) + 1, until: now + LAPSE };
        });
    }

    pub(crate) fn end(&self, key: KeyId, now: Nanos) {
        self.0.update(key, now, |_, state, _| state.calls = state.calls.saturating_sub(1));
    }

    pub(crate) fn any(&self, key: KeyId, now: Nanos) -> bool {
        self.0.update(key, now, |policy, state, now| policy.weight(state, now)) > Some(0)
    }
}
