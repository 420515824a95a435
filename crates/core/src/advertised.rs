//! The quotas that a backend says it has left.

use std::time::Duration;

use smallvec::SmallVec;

use crate::KeyId;

/// What one response says of the backend's quotas.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Advertisement {
    pub quotas: Quotas,
    /// On a host that keeps separate quotas, the one that these belong to.
    pub resource: Option<KeyId>,
}

/// The quotas of one response. No known provider sends more than fit without allocating.
pub type Quotas = SmallVec<[Advertised; 4]>;

/// The status of one quota, as the server states it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Advertised {
    /// What `remaining` and `limit` count.
    pub unit: Unit,
    /// How much is left.
    pub remaining: u64,
    /// How long until there is more or, with `until_whole`, until all of it is back.
    pub reset: Option<Duration>,
    /// The quota refills all the while, so more is available long before `reset`.
    pub until_whole: bool,
    /// The whole quota.
    pub limit: Option<u64>,
    /// The period of `limit`.
    pub window: Option<Duration>,
}

/// What a quota counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Unit {
    /// Calls, whatever their size.
    #[default]
    Requests,
    /// A language model's tokens, input and output together.
    Tokens,
    /// The tokens of prompts.
    InputTokens,
    /// The tokens of completions.
    OutputTokens,
}

impl Advertised {
    /// How long until a spent quota admits another call, if that can be told.
    pub fn wait(&self) -> Option<Duration> {
        match (self.until_whole, self.unit) {
            (false, _) => self.reset,
            (true, Unit::Requests) => self.reset?.checked_div(self.limit?.try_into().ok()?),
            // That depends on the call's size.
            (true, _) => None,
        }
    }
}
