//! A mock of an LLM provider: two quotas, streamed answers, and 2% of calls answered 529.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::routing::post;
use futures_util::stream::{self, StreamExt};
use http::Response;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use tokio::time::{Instant, sleep};

pub(crate) const REQUESTS_A_SECOND: u32 = 400;
pub(crate) const TOKENS_A_SECOND: u32 = 100_000;

/// The longest answer. A call is charged for that, and gets the rest back when it ends.
pub(crate) const MAX_TOKENS: u32 = 400;

/// A bucket that holds one second's worth.
struct Quota {
    limit: f64,
    left: f64,
    at: Instant,
}

impl Quota {
    fn new(limit: u32) -> Self {
        Self { limit: limit.into(), left: limit.into(), at: Instant::now() }
    }

    fn add(&mut self, units: f64) {
        let refill = self.limit * self.at.elapsed().as_secs_f64();
        (self.left, self.at) = (self.limit.min(self.left + refill + units), Instant::now());
    }

    fn state(&self, unit: &str, head: http::response::Builder) -> http::response::Builder {
        let until_whole = 1e3 * (1.0 - self.left / self.limit);
        head.header(format!("x-ratelimit-limit-{unit}"), self.limit as u64)
            .header(format!("x-ratelimit-remaining-{unit}"), self.left as u64)
            .header(format!("x-ratelimit-reset-{unit}"), format!("{until_whole:.0}ms"))
    }
}

struct Account {
    requests: Quota,
    tokens: Quota,
    rng: Xoshiro256PlusPlus,
}

pub(crate) fn provider(seed: u64) -> Router {
    let (requests, tokens) = (Quota::new(REQUESTS_A_SECOND), Quota::new(TOKENS_A_SECOND));
    let account = Account { requests, tokens, rng: SeedableRng::seed_from_u64(seed) };
    Router::new().route("/", post(complete)).with_state(Arc::new(Mutex::new(account)))
}

/// Each byte of the prompt is a token. The answer's last line says how many the call used.
async fn complete(State(shared): State<Arc<Mutex<Account>>>, prompt: String) -> Response<Body> {
    let Account { requests, tokens, rng } = &mut *shared.lock().unwrap();
    let charge = f64::from(prompt.len() as u32 + MAX_TOKENS);
    [&mut *requests, tokens].into_iter().for_each(|quota| quota.add(0.0));
    let status = match rng.random_bool(0.02) {
        true => 529,
        false if requests.left < 1.0 || tokens.left < charge => 429,
        false => {
            (requests.left, tokens.left) = (requests.left - 1.0, tokens.left - charge);
            200
        }
    };
    let head =
        tokens.state("tokens", requests.state("requests", Response::builder().status(status)));
    if status != 200 {
        return head.body(Body::empty()).unwrap();
    }
    let (answer, shared) = (rng.random_range(20..MAX_TOKENS), shared.clone());
    let usage = stream::once(async move {
        sleep(Duration::from_millis(answer.into())).await;
        shared.lock().unwrap().tokens.add((MAX_TOKENS - answer).into());
        format!("usage: {}", prompt.len() as u32 + answer)
    });
    let events = stream::iter(["data: Certainly\n\n".to_owned()]).chain(usage);
    let body = Body::from_stream(events.map(Ok::<_, Infallible>));
    head.header("content-type", "text/event-stream").body(body).unwrap()
}
