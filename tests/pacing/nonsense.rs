//! A server whose answers are random, and often absurd.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use crate::script::{Stage, bucket, metronome, secs, status};

const FIELDS: [&str; 4] =
    ["retry-after", "x-ratelimit-limit", "x-ratelimit-remaining", "x-ratelimit-reset"];
const VALUES: [&str; 8] =
    ["0", "0", "1", "0.000000001", "7", "999999999", "99999999999999999999", "-1"];

#[tokio::test(start_paused = true)]
async fn no_single_answer_stops_a_host_for_longer_than_the_longest_pause() {
    for seed in 0..30 {
        let mut random = SmallRng::seed_from_u64(seed);
        let refusals = random.random::<f64>().powi(2);
        let script = move |_| {
            let mut answer = status(if random.random_bool(refusals) { 429 } else { 200 });
            for field in FIELDS {
                if random.random_bool(0.4) {
                    answer = answer.header(field, *VALUES.choose(&mut random).unwrap());
                }
            }
            answer
        };
        let limiters = [metronome(1), bucket(100, 20), metronome(1_000_000)];
        let limiter = limiters[seed as usize % 3].clone().max_wait(secs(86_400));
        let stage = Stage::new(limiter, script);
        // Only a wait that the very next answer confirms is trusted further, by three times.
        let mut longest = secs(61);
        for _ in 0..200 {
            let took = stage.send("api", 1).await;
            assert!(took < longest, "seed {seed}: {took:?}");
            longest = secs(61).max(if took >= secs(60) { took * 3 + secs(1) } else { took });
        }
    }
}
