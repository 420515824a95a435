//! The least work that each job needs on tokio's clock, with none of its guarantees.

use std::hash::BuildHasher;
use std::hint::black_box;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::task::{Context, Poll};

use axum::extract::ConnectInfo;
use foldhash::fast::RandomState;
use http::{HeaderName, HeaderValue, Request};
use tokio::time::Instant;
use tower::Service;

/// Read the clock, hash the key, and compare-and-swap one slot.
pub struct Slots {
    origin: Instant,
    hasher: RandomState,
    slots: Box<[AtomicU64]>,
}

impl Slots {
    pub fn new(keys: u64) -> Self {
        // Sixteen bytes a key: itself and its state.
        let slots = (0..keys.next_power_of_two() * 2).map(|_| AtomicU64::new(0)).collect();
        Self { origin: Instant::now(), hasher: RandomState::default(), slots }
    }

    pub fn now(&self) -> u64 {
        (Instant::now() - self.origin).as_nanos() as u64
    }

    pub fn charge(&self, slot: usize) -> bool {
        let now = self.now();
        self.slots[slot].fetch_update(Relaxed, Relaxed, |due| Some(due.max(now) + 1)).is_ok()
    }

    pub fn charge_peer(&self, request: &Request<()>) {
        let bits = match request.extensions().get::<ConnectInfo<SocketAddr>>().unwrap().ip() {
            IpAddr::V4(ip) => u128::from(ip.to_bits()),
            IpAddr::V6(ip) => ip.to_bits(),
        };
        self.charge(self.hasher.hash_one(bits) as usize & (self.slots.len() - 2));
    }
}

/// Runs a closure over shared state before each call.
pub struct Floor<S, T, Before> {
    inner: S,
    state: Arc<T>,
    before: Before,
}

pub fn floor<S, T, Req, Before: Fn(&T, &Req)>(
    inner: S,
    state: T,
    before: Before,
) -> Floor<S, T, Before> {
    Floor { inner, state: Arc::new(state), before }
}

impl<S: Clone, T, Before: Clone> Clone for Floor<S, T, Before> {
    fn clone(&self) -> Self {
        Self { inner: self.inner.clone(), state: self.state.clone(), before: self.before.clone() }
    }
}

impl<S: Service<Req>, T, Req, Before: Fn(&T, &Req)> Service<Req> for Floor<S, T, Before> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = S::Future;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(cx)
    }

    fn call(&mut self, request: Req) -> S::Future {
        (self.before)(&self.state, &request);
        self.inner.call(request)
    }
}

pub const QUOTA_HEADERS: [HeaderName; 3] = [
    HeaderName::from_static("x-ratelimit-limit"),
    HeaderName::from_static("x-ratelimit-remaining"),
    HeaderName::from_static("x-ratelimit-reset"),
];

/// Three ready-made quota headers into an empty map.
pub fn quota_headers() {
    let mut headers = http::HeaderMap::with_capacity(4);
    for name in QUOTA_HEADERS {
        headers.insert(name, const { HeaderValue::from_static("20") });
    }
    black_box(headers);
}
