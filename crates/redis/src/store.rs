use std::fmt;
use std::future::ready;
use std::sync::Arc;

use futures_util::future::{join_all, try_join_all};
use smallvec::SmallVec;
use tokio::time::Instant;
use tower_weir_core::internal::Clock;
use tower_weir_core::{ConfigError, KeyId};
use tower_weir_limiter::store::{
    Action, Charge, Pending, Reading, Reply, Request, Store, StoreError,
};

use crate::RedisConfig;
use crate::batch::Delivery;
use crate::failure::Failure;
use crate::guard::Guard;
use crate::job::Job;
use crate::lane::{Lane, ReplyReceiver, Shared};
use crate::link::Link;
use crate::names::{self, EntryId, Names, SHARDS};
use crate::rejections::RejectionCache;
use crate::servers::Servers;

/// Keeps limiters' state on Redis or Valkey. Pass it to a limiter builder's `shared`.
///
/// Clones share one connection, so make one store and give a clone to each limiter. When the last
/// is dropped, pending calls are finished and nothing is left running.
#[derive(Clone)]
pub struct RedisStore {
    shared: Arc<Shared>,
    /// One for a server; one a shard for a cluster, whose nodes fail one at a time.
    lanes: Arc<[Arc<Lane>]>,
}

impl RedisStore {
    pub(crate) fn assemble(config: RedisConfig, servers: Servers) -> Result<Self, ConfigError> {
        let (clock, deadline) = (Clock::start(), config.deadline);
        let shared = Arc::new(Shared {
            names: Names::new(config.prefix.clone()),
            rejections: RejectionCache::new(clock, config.remember_refusals, deadline),
            pending: Arc::default(),
            clock,
            config,
        });
        let is_cluster = servers.is_cluster();
        let shards = if is_cluster { SHARDS } else { 1 };
        let link = Arc::new(Link::new(servers));
        let lanes = (0..shards).map(|shard| {
            let guard = Guard::new(link.clone(), deadline, Job::probe(shared.names.probe(shard)))?;
            Ok(Arc::new(Lane::new(shared.clone(), guard, is_cluster.then_some(shard))))
        });
        Ok(Self { lanes: lanes.collect::<Result<_, _>>()?, shared })
    }

    /// Connects, and runs the script on every primary.
    ///
    /// The store works without this. Call it at start-up to stop on a wrong address, password or
    /// permission, or if connecting takes longer than the deadline.
    pub async fn check(&self) -> Result<(), StoreError> {
        let outcome = try_join_all(self.lanes.iter().map(|lane| lane.guard.check())).await;
        outcome.map(drop).map_err(|failure| StoreError::new(failure, self.shared.config.when_down))
    }

    fn lane_of(&self, key: KeyId) -> usize {
        if self.lanes.len() == 1 { 0 } else { names::shard(key) }
    }

    fn enqueue(
        &self,
        lane: usize,
        request: &Request<'_>,
        ids: &[EntryId],
    ) -> Result<ReplyReceiver, Failure> {
        let job = || Job::new(&self.shared.names, request, ids);
        self.lanes[lane].enqueue(|batch| batch.ends_with(request, ids), job)
    }

    /// Runs a request whose entries lie in several of a cluster's slots, one job in each.
    fn scatter(&self, request: &Request<'_>, ids: &[EntryId]) -> Pending {
        let mut lanes: Vec<_> = keys(request).map(|key| self.lane_of(key)).collect();
        let charge_lanes = lanes[..ids.len()].to_vec();
        lanes.sort_unstable();
        lanes.dedup();
        let receivers = lanes.iter().map(|&lane| {
            let all = request.charges.iter().zip(ids).zip(&charge_lanes);
            let (charges, ids): (Vec<_>, Vec<EntryId>) = all
                .filter(|(_, own)| **own == lane)
                .map(|((charge, id), _)| (*charge, *id))
                .unzip();
            let mut part = *request;
            part.charges = &charges;
            part.pause_key = request.pause_key.filter(|&key| self.lane_of(key) == lane);
            receive(self.enqueue(lane, &part, &ids))
        });
        let receivers = join_all(receivers);
        let taking = matches!(request.action, Action::Take { .. });
        let places = charge_lanes.iter().zip(request.charges);
        let places: Vec<_> = places
            .map(|(own, charge)| (lanes.partition_point(|lane| lane < own), charge.cost))
            .collect();
        let policy = self.shared.config.when_down;
        Box::pin(async move {
            let deliveries = receivers.await.into_iter().collect::<Result<Vec<_>, _>>();
            let deliveries = deliveries.map_err(|failure| StoreError::new(failure, policy))?;
            Ok(gather(deliveries, &places, taking))
        })
    }
}

impl Store for RedisStore {
    fn run(&self, mut request: Request<'_>) -> Pending {
        let Shared { names, rejections, config, .. } = &*self.shared;
        match request.action {
            Action::Pause(_) => request.charges = &[],
            Action::Force | Action::Refund => request.pause_key = None,
            Action::Take { .. } | Action::Peek | Action::Reset => {}
        }
        let ids: SmallVec<[EntryId; 4]> =
            request.charges.iter().map(|charge| names.id(request.name, charge)).collect();
        if let Action::Refund | Action::Reset = request.action {
            ids.iter().for_each(|&id| rejections.forget(id));
        }

        let mut lanes = keys(&request).map(|key| self.lane_of(key));
        let Some(lane) = lanes.next() else {
            return Box::pin(ready(Ok(Reply::default())));
        };
        if lanes.any(|other| other != lane) {
            return self.scatter(&request, &ids);
        }
        let (receiver, policy) = (self.enqueue(lane, &request, &ids), config.when_down);
        Box::pin(async move {
            let outcome = receive(receiver).await;
            outcome.map(Delivery::accept).map_err(|failure| StoreError::new(failure, policy))
        })
    }

    fn recall(&self, name: &str, charge: &Charge<'_>, now: Instant) -> Option<Reading> {
        self.shared.rejections.recall(charge, self.shared.names.id(name, charge), now)
    }

    fn is_impaired(&self) -> bool {
        self.lanes.iter().any(|lane| lane.is_down())
    }
}

impl fmt::Debug for RedisStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisStore").field("config", &self.shared.config).finish_non_exhaustive()
    }
}

fn keys(request: &Request<'_>) -> impl Iterator<Item = KeyId> {
    request.charges.iter().map(|charge| charge.key).chain(request.pause_key)
}

async fn receive(receiver: Result<ReplyReceiver, Failure>) -> Result<Delivery, Failure> {
    receiver?.await.unwrap_or(Err(Failure::NoRuntime))
}

/// Joins the replies of several slots. Unless all of them charged, those that did are refunded.
///
/// `places` has, for each charge in order, the index of its delivery and its cost.
fn gather(deliveries: Vec<Delivery>, places: &[(usize, u32)], taking: bool) -> Reply {
    let rejected = taking && !deliveries.iter().all(Delivery::is_charged);
    let paused = deliveries.iter().map(|delivery| delivery.reply.paused).max().unwrap_or_default();
    let mut sources: Vec<_> = deliveries.iter().map(|d| d.reply.readings.iter().copied()).collect();
    let readings = places.iter().filter_map(|&(index, cost)| {
        let mut reading = sources[index].next()?;
        if rejected && deliveries[index].is_charged() {
            reading.quota.remaining = reading.quota.remaining.saturating_add(cost);
        }
        Some(reading)
    });
    let reply = Reply { readings: readings.collect(), paused };
    if !rejected {
        deliveries.into_iter().for_each(|delivery| _ = delivery.accept());
    }
    reply
}
