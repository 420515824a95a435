//! No reply from Redis, and no stored value inside one, makes the store panic or report nonsense.

#![no_main]

use std::time::Duration;

use tokio::runtime::Builder;
use tokio::time::Instant;
use tower_weir_core::{KeyId, Rate};
use tower_weir_limiter::store::{Action, Charge, Reading, Request, Rule, Shape, Store};
use tower_weir_redis::RedisStore;
use tower_weir_redis::redis::aio::ConnectionLike;
use tower_weir_redis::redis::{Cmd, Pipeline, RedisFuture, Value};

/// A server that has one answer to everything.
#[derive(Clone)]
struct Canned(Vec<u8>);

impl ConnectionLike for Canned {
    fn req_packed_command<'a>(&'a mut self, _: &'a Cmd) -> RedisFuture<'a, Value> {
        Box::pin(async { Ok(Value::BulkString(self.0.clone())) })
    }

    fn req_packed_commands<'a>(
        &'a mut self,
        _: &'a Pipeline,
        _: usize,
        _: usize,
    ) -> RedisFuture<'a, Vec<Value>> {
        unreachable!("the store sends no pipeline")
    }

    fn get_db(&self) -> i64 {
        0
    }
}

/// A few bytes stand for what mutation would rarely spell: the header, and whole numbers.
fn expand(mut input: &[u8], rate: Rate) -> Vec<u8> {
    let mut reply = Vec::new();
    while let Some(&byte) = input.split_off_first() {
        match byte {
            b'H' => {
                reply.push(1);
                reply.extend(rate.count().to_le_bytes());
                reply.extend((rate.period().as_nanos() as u64).to_le_bytes());
            }
            b'a'..=b'd' => {
                let base = [0.0, 4_294_967_200.0, 1.8e15, 9e15 - 200.0][usize::from(byte - b'a')];
                let offset = input.split_off_first().copied().unwrap_or(0);
                reply.extend((base + f64::from(offset)).to_le_bytes());
            }
            b'\\' => reply.extend(input.split_off_first()),
            _ => reply.push(byte),
        }
    }
    reply
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let Some((&[terms, call], reply)) = input.split_first_chunk() else { return };
    let pick = |byte: u8, shift: u8| usize::from(byte >> shift & 3);
    let shape = [Shape::Bucket, Shape::Window, Shape::Metronome, Shape::Metronome][pick(terms, 0)];
    let count = [1, 3, 700, u32::MAX][pick(terms, 2)];
    let period = [1, 100_000, 1_000_000_000, 31_536_000_000_000_000][pick(terms, 4)];
    let rate = Rate::new(count, Duration::from_nanos(period));
    let rule = Rule { shape, rate, capacity: count };
    let cost = [0, 1, count.div_ceil(2), count][pick(terms, 6)];
    let mut charges = [Charge::new(KeyId::GLOBAL, rule, cost); 2];
    (charges[0].ahead, charges[1].limit) = (u64::from(call), "further");
    let [take, queued] = [false, true].map(|queued| Action::Take { queued });
    let action = [take, queued, Action::Peek, take][pick(call, 0)];
    let charges = &charges[..1 + pick(call, 2) % 2];
    let mut request = Request::new("api", action, charges);
    request.pause_key = (pick(call, 2) > 1).then_some(KeyId::GLOBAL);

    let check = |reading: &Reading| {
        assert!(reading.quota.limit == count && reading.quota.remaining <= count, "{reading:?}");
    };
    let store = RedisStore::connection(Canned(expand(reply, rate))).build().unwrap();
    Builder::new_current_thread().enable_time().build().unwrap().block_on(async {
        // The second round makes a rejection trusted.
        for _ in 0..2 {
            let calls: Vec<_> = (0..=pick(call, 4)).map(|_| store.run(request)).collect();
            for call in calls {
                let Ok(reply) = call.await else { continue };
                assert_eq!(reply.readings.len(), charges.len());
                reply.readings.iter().for_each(check);
            }
        }
        store.recall("api", &charges[0], Instant::now()).iter().for_each(check);
    });
});
