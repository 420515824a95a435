//! A store in this process, which a test can slow down, switch off or make faulty.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use tower_weir_burst_bucket::Bucket;
use tower_weir_core::internal::{Clock, Nanos, nanos};
use tower_weir_limiter::KeyId;
use tower_weir_limiter::algorithm::Algorithm;
use tower_weir_limiter::store::*;
use tower_weir_rate_limit::{Metronome, Window};

/// Changes a request before the store sees it.
pub(crate) type Fault = fn(&mut Action, &mut [Charge<'_>]);

#[derive(Clone)]
pub(crate) struct MemoryStore(Clock, Arc<Mutex<Memory>>);

#[derive(Default)]
pub(crate) struct Memory {
    pub(crate) latency: Duration,
    pub(crate) down: Option<WhenDown>,
    pub(crate) fault: Option<Fault>,
    /// The wait that it claims to know of without being asked.
    pub(crate) recalls: Option<Duration>,
    /// Each action so far, with its costs.
    pub(crate) asked: Vec<(Action, Vec<u32>)>,
    entries: HashMap<([String; 3], KeyId, Shape), Entry>,
    paused_until: HashMap<KeyId, Nanos>,
}

type Entry = Box<dyn FnMut(Action, &Charge<'_>, Nanos) -> Reading + Send>;

fn entry<A: Algorithm>() -> Entry {
    let (mut state, mut previous) = (A::State::default(), None::<Rule>);
    let of = |rule: Rule| A::new(rule.rate, rule.capacity).unwrap();
    Box::new(move |action, &Charge { rule, cost, ahead, mut stamp, .. }, now| {
        let algorithm = of(rule);
        if let Some(previous) = previous.replace(rule).filter(|previous| *previous != rule) {
            algorithm.adopt(&of(previous), &mut state, now);
        }
        let wait = Duration::from_nanos(algorithm.wait(&state, now, ahead, cost));
        match action {
            Action::Take { queued } => stamp = algorithm.charge(&mut state, now, cost, queued),
            Action::Force => stamp = algorithm.charge(&mut state, now, cost, false),
            Action::Refund => algorithm.refund(&mut state, now, cost, stamp),
            Action::Reset => state = A::State::default(),
            Action::Peek | Action::Pause(_) => {}
        }
        Reading { wait, quota: algorithm.quota(&state, now), stamp }
    })
}

impl Memory {
    fn apply(&mut self, action: Action, request: &Request<'_>, now: Nanos) -> Vec<Reading> {
        let apply = |charge: &Charge<'_>| {
            let names = [request.name, charge.limit, charge.tier].map(str::to_owned);
            let new = match charge.rule.shape {
                Shape::Bucket => entry::<Bucket>,
                Shape::Window => entry::<Window>,
                Shape::Metronome => entry::<Metronome>,
            };
            let entry = self.entries.entry((names, charge.key, charge.rule.shape));
            entry.or_insert_with(new)(action, charge, now)
        };
        request.charges.iter().map(apply).collect()
    }

    /// The reply, and whether the action was carried out.
    fn decide(&mut self, request: &Request<'_>, now: Nanos) -> (Reply, bool) {
        let mut paused = Duration::ZERO;
        if let Some(until) = request.pause_key.map(|key| self.paused_until.entry(key).or_default())
        {
            match request.action {
                Action::Pause(pause) => *until = (now + nanos(pause)).max(*until),
                Action::Reset => *until = 0,
                _ => {}
            }
            paused = Duration::from_nanos(until.saturating_sub(now));
        }
        let look = self.apply(Action::Peek, request, now);
        let fits = paused.is_zero() && look.iter().all(|reading| reading.wait.is_zero());
        let acts = fits || !matches!(request.action, Action::Take { .. });
        let readings = if acts { self.apply(request.action, request, now) } else { look };
        (Reply { readings, paused }, acts)
    }
}

impl MemoryStore {
    pub(crate) fn new() -> Self {
        Self(Clock::start(), Arc::default())
    }

    pub(crate) fn memory(&self) -> MutexGuard<'_, Memory> {
        self.1.lock().unwrap()
    }

    fn refund_of(&self, request: &Request<'_>, reply: &Reply) -> Box<dyn FnOnce() + Send> {
        let (store, name) = (self.clone(), request.name.to_owned());
        let kept = request.charges.iter().zip(&reply.readings).map(|(it, reading)| {
            let mut charge = Charge::new(it.key, it.rule, it.cost);
            charge.stamp = reading.stamp;
            (it.limit.to_owned(), it.tier.to_owned(), charge)
        });
        let kept = Vec::from_iter(kept);
        Box::new(move || {
            for (limit, tier, mut charge) in kept {
                (charge.limit, charge.tier) = (&limit, &tier);
                drop(store.run(Request::new(&name, Action::Refund, &[charge])));
            }
        })
    }
}

/// Refunds a take, unless its outcome was seen.
struct Unseen(Option<Box<dyn FnOnce() + Send>>);

impl Unseen {
    fn seen(mut self) {
        self.0 = None;
    }
}

impl Drop for Unseen {
    fn drop(&mut self) {
        self.0.take().into_iter().for_each(|refund| refund());
    }
}

impl Store for MemoryStore {
    fn recall(&self, _: &str, _: &Charge<'_>, _: tokio::time::Instant) -> Option<Reading> {
        Some(Reading { wait: self.memory().recalls?, quota: Default::default(), stamp: 0 })
    }

    fn run(&self, request: Request<'_>) -> Pending {
        let (mut memory, mut charges, mut request) =
            (self.memory(), request.charges.to_vec(), request);
        if let Some(policy) = memory.down {
            return Box::pin(async move { Err(StoreError::new("switched off", policy)) });
        }
        memory.fault.inspect(|fault| fault(&mut request.action, &mut charges));
        request.charges = &charges;
        memory.asked.push((request.action, charges.iter().map(|charge| charge.cost).collect()));

        let (reply, acted) = memory.decide(&request, self.0.now());
        let took = acted && matches!(request.action, Action::Take { .. });
        let (unseen, latency) =
            (Unseen(took.then(|| self.refund_of(&request, &reply))), memory.latency);
        Box::pin(async move {
            if !latency.is_zero() {
                tokio::time::sleep(latency).await;
            }
            unseen.seen();
            Ok(reply)
        })
    }
}
