//! A request as the store keeps it until Redis has answered.

use std::time::Duration;

use smallvec::SmallVec;
use tower_weir_core::KeyId;
use tower_weir_limiter::algorithm::{Rule, Shape, Stamp};
use tower_weir_limiter::store::{Action, Charge, Reading, Request};

use crate::names::{EntryId, Names};

/// The jobs of one script call, each with the number of calls that it stands for.
pub(crate) type Jobs<'a> = [(&'a Job, u8)];

/// One atomic action on entries that a single script call can reach.
#[derive(Debug)]
pub(crate) struct Job {
    pub(crate) action: Action,
    pub(crate) parts: SmallVec<[Part; 1]>,
    /// The entry whose pause holds the call back.
    pub(crate) pause: Option<(KeyId, Vec<u8>)>,
    /// How long the job makes that pause last.
    pub(crate) hold: Duration,
}

/// One [`Charge`].
#[derive(Clone, Debug)]
pub(crate) struct Part {
    pub(crate) id: EntryId,
    pub(crate) entry: Vec<u8>,
    pub(crate) params: Params,
    pub(crate) ahead: u64,
}

/// What the script needs to know of a charge, apart from its entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Params {
    pub(crate) rule: Rule,
    pub(crate) cost: u32,
    pub(crate) stamp: Stamp,
}

impl Params {
    fn of(charge: &Charge<'_>) -> Self {
        Self { rule: charge.rule, cost: charge.cost, stamp: charge.stamp }
    }
}

impl Job {
    /// `ids` are those of the request's charges.
    pub(crate) fn new(names: &Names, request: &Request<'_>, ids: &[EntryId]) -> Self {
        let parts = request.charges.iter().zip(ids).map(|(charge, &id)| Part {
            id,
            entry: names.entry(request.name, charge),
            params: Params::of(charge),
            ahead: charge.ahead,
        });
        let pause = request.pause_key.map(|key| (key, names.pause(request.name, key)));
        let hold = if let Action::Pause(hold) = request.action { hold } else { Duration::ZERO };
        Self { action: request.action, parts: parts.collect(), pause, hold }
    }

    /// A job that touches no limit, and succeeds only on a server that takes writes.
    pub(crate) fn probe(entry: Vec<u8>) -> Self {
        let (hold, pause) = (Duration::from_millis(1), Some((KeyId::GLOBAL, entry)));
        Self { action: Action::Pause(hold), parts: SmallVec::new(), pause, hold }
    }

    /// The job that takes this one back, given what it read.
    pub(crate) fn refund(&self, readings: &[Reading]) -> Self {
        let mut parts = self.parts.clone();
        for (part, reading) in parts.iter_mut().zip(readings) {
            part.params.stamp = reading.stamp;
        }
        Self { action: Action::Refund, parts, pause: None, hold: Duration::ZERO }
    }

    /// Makes a refund idempotent. It sets a pause on `marker`, and the script skips paused jobs.
    pub(crate) fn only_once(self, marker: Vec<u8>, hold: Duration) -> Self {
        Self { pause: Some((KeyId::GLOBAL, marker)), hold, ..self }
    }

    pub(crate) fn is_take(&self) -> bool {
        matches!(self.action, Action::Take { .. })
    }

    /// Whether `request` is the same again, so that the script can decide both in one step.
    pub(crate) fn is_repeated_by(&self, request: &Request<'_>, ids: &[EntryId]) -> bool {
        self.is_take()
            && self.action == request.action
            && self.parts.iter().map(|part| &part.id).eq(ids)
            && self.pause.as_ref().map(|(key, _)| *key) == request.pause_key
            && self.parts.iter().zip(request.charges).all(|(part, charge)| {
                part.params == Params::of(charge) && charge.rule.shape != Shape::Metronome
            })
    }

    /// Whether the two differ in nothing that the script reads but their entries.
    pub(crate) fn same_template(&self, other: &Self) -> bool {
        self.action == other.action
            && self.pause.is_some() == other.pause.is_some()
            && self
                .parts
                .iter()
                .map(|part| part.params)
                .eq(other.parts.iter().map(|part| part.params))
    }

    /// The names of its entries, in the order that the script expects.
    pub(crate) fn entries(&self) -> impl Iterator<Item = &[u8]> {
        let charged = self.parts.iter().map(|part| &part.entry);
        charged.chain(self.pause.as_ref().map(|(_, entry)| entry)).map(Vec::as_slice)
    }
}
