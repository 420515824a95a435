//! A keyed bucket on a server, beside tower_governor.

use std::time::Duration;

use axum::body::Body;
use http::Request;
use tower::Layer;
use tower_governor::governor::GovernorConfigBuilder;
use tower_governor::key_extractor::{KeyExtractor, PeerIpKeyExtractor, SmartIpKeyExtractor};
use tower_governor::{GovernorError, GovernorLayer};
use tower_weir::{BurstBucketLayer, ClientIp, Key, QuotaHeaders, Rate};

use crate::floors::{Slots, floor, quota_headers};
use crate::harness::{Row, Table, service};
use crate::requests::{Handler, from_peer, ipv4, ipv6, scatter, status_is, with_header};

#[derive(Clone, Copy)]
struct Case {
    /// The time per token, and the burst.
    bucket: (Duration, u32),
    keys: u64,
    headers: bool,
    status: u16,
}

/// Never runs dry, and never refills enough for a key to be forgotten.
const DEEP: (Duration, u32) = (Duration::from_secs(1), 5_000);
/// The same for one key that takes every call.
const DEEPEST: (Duration, u32) = (Duration::from_secs(1), 1_000_000_000);
/// Full again before each call, as most clients' buckets are.
const REFILLED: (Duration, u32) = (Duration::from_micros(100), 5_000);
/// Spent by the first call.
const SPENT: (Duration, u32) = (Duration::from_secs(600), 1);

#[derive(Clone)]
struct ApiKey;

impl KeyExtractor for ApiKey {
    type Key = String;

    fn extract<T>(&self, request: &Request<T>) -> Result<String, GovernorError> {
        let key = request.headers().get("x-api-key").and_then(|key| key.to_str().ok());
        key.map(str::to_owned).ok_or(GovernorError::UnableToExtractKey)
    }
}

fn row<K>(
    case: Case,
    key: impl Into<Key>,
    extractor: K,
    request: impl Fn(u64) -> Request<()> + Copy + Sync + 'static,
) -> Row
where
    K: KeyExtractor<Key: Send + Sync> + Send + Sync + 'static,
{
    let Case { bucket: (period, burst), keys, headers, status } = case;
    // A key's first call is admitted even in a row about refusals.
    fn primed<S: tower::Service<Request<()>>>(
        mut service: S,
        requests: impl Iterator<Item = Request<()>>,
    ) -> S {
        requests.for_each(|request| drop(crate::harness::call(&mut service, request)));
        service
    }
    let each_key = || (0..keys).map(request);

    let style = if headers { QuotaHeaders::XRateLimit } else { QuotaHeaders::None };
    let ours = BurstBucketLayer::inbound(Rate::new(1, period), burst).key(key).headers(style);
    let ours = primed(ours.build().unwrap().layer(Handler), each_key());

    let mut config = GovernorConfigBuilder::default().key_extractor(extractor);
    config.period(period).burst_size(burst);
    let peer = if headers {
        let layer = GovernorLayer::<_, _, Body>::new(config.use_headers().finish().unwrap());
        service(
            "tower_governor",
            primed(layer.layer(Handler), each_key()),
            request,
            status_is(status),
        )
    } else {
        let layer = GovernorLayer::<_, _, Body>::new(config.finish().unwrap());
        service(
            "tower_governor",
            primed(layer.layer(Handler), each_key()),
            request,
            status_is(status),
        )
    };
    Row::new(
        service("bare", Handler, request, status_is(200)),
        service("ours", ours, request, status_is(status)),
    )
    .peer(peer)
}

fn by_peer(case: Case, address: fn(u32) -> std::net::IpAddr) -> Row {
    let request = move |n| from_peer(address(scatter(n, case.keys)));
    let least = floor(Handler, Slots::new(case.keys), move |slots, request| {
        slots.charge_peer(request);
        if case.headers {
            quota_headers();
        }
    });
    row(case, ClientIp::peer(), PeerIpKeyExtractor, request).floor(service(
        "floor",
        least,
        request,
        status_is(200),
    ))
}

pub fn rows(table: &mut Table<'_>) {
    for (headers, with) in [(true, "headers"), (false, "no headers")] {
        let usual = Case { bucket: DEEP, keys: 10_000, headers, status: 200 };
        let mut admit = |name: &str, row: &dyn Fn() -> Row| {
            table.row(&format!("Per-IP admit, {with}, {name}"), Some(2.0), row);
        };
        admit("1 key", &|| by_peer(Case { keys: 1, bucket: DEEPEST, ..usual }, ipv4));
        for (keys, name) in [(10_000, "10,000 keys"), (1_000_000, "1,000,000 keys")] {
            admit(name, &|| by_peer(Case { keys, ..usual }, ipv4));
        }
        admit("refilled keys", &|| by_peer(Case { bucket: REFILLED, ..usual }, ipv4));
        admit("IPv6", &|| by_peer(usual, ipv6));
        admit("behind a proxy", &|| {
            let request =
                with_header("x-forwarded-for", usual.keys, |key| ipv4(key | 1 << 31).to_string());
            row(usual, ClientIp::behind(["10.0.0.0/8"]).unwrap(), SmartIpKeyExtractor, request)
        });
        admit("string keys", &|| {
            let request = with_header("x-api-key", usual.keys, |key| format!("key_{key:028x}"));
            row(usual, Key::header("x-api-key").unwrap(), ApiKey, request)
        });
    }
    let refusal = Case { bucket: SPENT, keys: 10_000, headers: true, status: 429 };
    table.row("Per-IP refusal, headers", Some(20.0), || by_peer(refusal, ipv4));
}
