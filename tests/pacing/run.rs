//! Workers that call a simulated server without a break.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::Request;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::{BurstBucketLayer, Rate, RateLimitLayer};

use crate::server::{Kind, Says, Server};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Story {
    /// The client is told the limit.
    Known,
    /// Its ceiling is 20 times the limit.
    Unknown,
    /// Its ceiling is 4 times the limit, which halves in the middle of the run.
    Halves,
    /// The same, but the limit doubles.
    Doubles,
    /// Four separate clients are each told the whole limit.
    Shared,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Run {
    pub(crate) kind: Kind,
    pub(crate) says: Says,
    pub(crate) limit: Rate,
    pub(crate) round_trip: Duration,
    pub(crate) story: Story,
    /// The client is a `BurstBucketLayer` of this size, or else a `RateLimitLayer`.
    pub(crate) burst: Option<u32>,
    pub(crate) seed: u64,
}

/// Percentages, counted from the first request.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Figures {
    pub(crate) refused: f64,
    pub(crate) used: f64,
    /// What the poorest client got of an equal share of the quota.
    pub(crate) least_share: f64,
}

struct World {
    server: Server,
    random: SmallRng,
    refused: u32,
    clients: Vec<Log>,
}

#[derive(Clone, Default)]
struct Log {
    departures: Vec<Duration>,
    accepted: u32,
}

impl Run {
    /// How long each of the server's limits lasts: 2,000 requests, 100 round trips and 30 periods.
    fn stage(&self) -> Duration {
        let period = self.limit.period();
        (period * 2_000 / self.limit.count()).max(self.round_trip * 100).max(period * 30)
    }

    /// The server's count in each stage.
    fn counts(&self) -> Vec<u32> {
        let count = self.limit.count();
        match self.story {
            Story::Halves => vec![count, count / 2],
            Story::Doubles => vec![count, count * 2],
            _ => vec![count],
        }
    }

    fn ceiling(&self) -> Rate {
        let times = match self.story {
            Story::Known | Story::Shared => 1,
            Story::Unknown => 20,
            Story::Halves | Story::Doubles => 4,
        };
        Rate::new(self.limit.count() * times, self.limit.period())
    }

    /// The most that the path adds to a request's delay.
    pub(crate) fn jitter(&self) -> Duration {
        Duration::from_millis((self.round_trip.as_millis() as u64 / 10).min(10))
    }

    /// A quarter more than it takes to fill the quota, and eight.
    fn workers(&self) -> u32 {
        let periods = (self.round_trip + self.jitter()).div_duration_f64(self.limit.period());
        (1.25 * periods * f64::from(self.counts().into_iter().max().unwrap())) as u32 + 8
    }

    /// Also checks that no client ever exceeded its ceiling.
    #[tokio::main(flavor = "current_thread", start_paused = true)]
    pub(crate) async fn simulate(self) -> Figures {
        let mut random = SmallRng::seed_from_u64(self.seed);
        let phase = self.limit.period().mul_f64(random.random());
        let server = Server::new(self.kind, self.says, self.limit, phase);
        let clients = if self.story == Story::Shared { 4 } else { 1 };
        let world = World { server, random, refused: 0, clients: vec![Log::default(); clients] };
        let world = Arc::new(Mutex::new(world));
        (0..clients).for_each(|client| self.start_client(client, world.clone()));

        let mut quota = 0.0;
        for count in self.counts() {
            world.lock().unwrap().server.count = count;
            sleep(self.stage()).await;
            quota += f64::from(count) * self.stage().div_duration_f64(self.limit.period());
        }

        let World { refused, clients, .. } = &*world.lock().unwrap();
        clients.iter().for_each(|client| self.assert_within_ceiling(&client.departures));
        let accepted = || clients.iter().map(|client| f64::from(client.accepted));
        let (refused, total) = (f64::from(*refused), accepted().sum::<f64>());
        Figures {
            refused: 100.0 * refused / (refused + total),
            used: 100.0 * total / quota,
            least_share: 100.0 * accepted().fold(total, f64::min) * clients.len() as f64 / quota,
        }
    }

    fn start_client(self, client: usize, world: Arc<Mutex<World>>) {
        let start = Instant::now();
        let path = service_fn(move |_: Request<()>| {
            let jitter = {
                let mut world = world.lock().unwrap();
                world.clients[client].departures.push(start.elapsed());
                world.random.random_range(0..=self.jitter().as_millis() as u64)
            };
            let world = world.clone();
            async move {
                sleep(self.round_trip / 2 + Duration::from_millis(jitter)).await;
                let response = world.lock().unwrap().serve(client, start.elapsed());
                sleep(self.round_trip / 2).await;
                Ok::<_, Infallible>(response)
            }
        });
        let service = match self.burst {
            None => RateLimitLayer::outbound(self.ceiling()).build().unwrap().layer(path),
            Some(burst) => {
                BurstBucketLayer::outbound(self.ceiling(), burst).build().unwrap().layer(path)
            }
        };
        for _ in 0..self.workers() {
            let service = service.clone();
            tokio::spawn(async move {
                loop {
                    service.clone().oneshot(Request::new(())).await.unwrap();
                }
            });
        }
    }

    fn assert_within_ceiling(&self, departures: &[Duration]) {
        let ceiling = self.ceiling();
        let most = (ceiling.count() + self.burst.unwrap_or(0)) as usize;
        let too_close = departures.windows(most + 1).find(|it| it[most] - it[0] < ceiling.period());
        assert_eq!(too_close.map(|it| it[0]), None, "{self:?} exceeded its ceiling");
    }
}

impl World {
    fn serve(&mut self, client: usize, now: Duration) -> http::Response<()> {
        let response = self.server.answer(now).body(()).unwrap();
        match response.status().is_success() {
            true => self.clients[client].accepted += 1,
            false => self.refused += 1,
        }
        response
    }
}
