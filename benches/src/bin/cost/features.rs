//! Features that no peer has, small and large.

use bytes::Bytes;
use http::{HeaderName, HeaderValue, Request, Response};
use http_body_util::{BodyExt, Full};
use tower::{Layer, Service, service_fn};
use tower_weir::{
    BurstBucketLayer, CircuitBreakerLayer, ClientIp, Inbound, JitterRetryLayer, Key,
    LimiterBuilder, QuotaHeaders, Rate, RateLimitLayer,
};

use crate::harness::{Row, Table, service};
use crate::requests::{Handler, from_peer, ipv4, scatter, status_is, to_host, with_header};
use crate::unkeyed::{DEEP, FAST};

const KEYS: u64 = 7_919;
const DAILY: Rate = Rate::per_day(1_000_000_000);

/// `layer` over `inner`, less `inner` alone.
fn over<L, S, Req>(layer: L, inner: S, request: impl Fn(u64) -> Req + Clone + Sync + 'static) -> Row
where
    S: Service<Req, Response: 'static, Error: 'static> + Clone + Sync + 'static,
    L: Layer<S, Service: Service<Req, Response: 'static, Error: 'static> + Clone + Sync + 'static>,
{
    let ours = service("ours", layer.layer(inner.clone()), request.clone(), Result::is_ok);
    Row::new(service("bare", inner, request, Result::is_ok), ours)
}

fn admitting<L>(layer: L, request: impl Fn(u64) -> Request<()> + Copy + Sync + 'static) -> Row
where
    L: Layer<
            Handler,
            Service: Service<Request<()>, Response = Response<axum::body::Body>>
                         + Clone
                         + Sync
                         + 'static,
        >,
{
    let ours = service("ours", layer.layer(Handler), request, status_is(200));
    Row::new(service("bare", Handler, request, status_is(200)), ours).warm_up(KEYS)
}

fn bucket() -> LimiterBuilder<BurstBucketLayer, Inbound> {
    BurstBucketLayer::inbound(Rate::per_second(1), 1_000_000_000)
        .per_ip()
        .headers(QuotaHeaders::None)
}

fn client(n: u64) -> Request<()> {
    from_peer(ipv4(scatter(n, KEYS)))
}

pub fn rows(table: &mut Table<'_>) {
    let mut row = |name: &str, row: &dyn Fn() -> Row| table.row(name, None, row);
    limits(&mut row);
    keys(&mut row);
    clients(&mut row);
}

type AddRow<'a> = dyn FnMut(&str, &dyn Fn() -> Row) + 'a;

fn limits(row: &mut AddRow<'_>) {
    row("Bucket per IP, for comparison", &|| admitting(bucket().build().unwrap(), client));
    row("Sliding window per IP", &|| {
        let window = RateLimitLayer::inbound(DAILY).per_ip().headers(QuotaHeaders::None);
        admitting(window.build().unwrap(), client).warm_up(20 * KEYS)
    });
    for count in [2, 8] {
        row(&format!("{count} limits per IP"), &|| {
            let further = BurstBucketLayer::limit(Rate::per_second(1), 1_000_000_000);
            let layer =
                (1..count).fold(bucket(), |layer, n| layer.and(&n.to_string(), further.clone()));
            admitting(layer.build().unwrap(), client)
        });
    }
    for count in [2, 200] {
        row(&format!("{count} tiers"), &|| {
            let add =
                |layer: LimiterBuilder<_, Inbound>, n| layer.tier(&format!("plan-{n}"), FAST, DEEP);
            let layer = (0..count).fold(bucket().max_keys(10_000), add);
            let layer = layer.tier_by(|request| request.headers.get("plan")?.to_str().ok());
            admitting(
                layer.build().unwrap(),
                with_header("plan", KEYS, move |n| format!("plan-{}", n % count)),
            )
        });
    }
    row("Settled at no cost", &|| {
        admitting(bucket().count_only(|_| false).build().unwrap(), client)
    });
    row("IETF quota headers", &|| {
        admitting(bucket().headers(QuotaHeaders::Ietf).build().unwrap(), client)
    });
    for (name, kind) in [("HTTP", "application/json"), ("gRPC", "application/grpc")] {
        row(&format!("{name} refusal, problem JSON on"), &|| {
            let layer = RateLimitLayer::inbound(Rate::per_day(1)).problem_json().build().unwrap();
            layer.handle().try_acquire(1).unwrap();
            over(layer, Handler, with_header("content-type", 1, |_| kind.into()))
        });
    }
}

fn keys(row: &mut AddRow<'_>) {
    let behind = || ClientIp::behind(["10.0.0.0/8"]).unwrap();
    for forged in [0, 2_000] {
        row(&format!("`Forwarded` after {forged} forged hops"), &|| {
            let hops = move |key: u32| {
                format!(
                    "{}for={};proto=https",
                    "for=192.0.2.1, ".repeat(forged),
                    ipv4(key | 1 << 31)
                )
            };
            admitting(
                bucket().key(behind().forwarded().unwrap()).build().unwrap(),
                with_header("forwarded", 500, hops),
            )
        });
    }
    row("1 KiB bearer token as the key", &|| {
        let request = with_header("authorization", KEYS, |key| format!("Bearer {key:01024x}"));
        admitting(bucket().key(Key::header("authorization").unwrap()).build().unwrap(), request)
    });
}

/// A server that answers with `others` unrelated headers and these.
fn answering(
    others: usize,
    fields: &[(&'static str, &'static str)],
) -> impl Service<Request<()>, Response = Response<()>, Error = std::convert::Infallible>
+ Clone
+ Sync
+ use<> {
    let others = (0..others).map(|n| (&*format!("x-other-{n}").leak(), "value"));
    let field = |(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value));
    let headers: &http::HeaderMap =
        Box::leak(Box::new(others.chain(fields.iter().copied()).map(field).collect()));
    tower::util::MapResponse::new(Handler, move |response: Response<_>| {
        let mut response = response.map(drop);
        *response.headers_mut() = headers.clone();
        response
    })
}

fn clients(row: &mut AddRow<'_>) {
    let limiter = || BurstBucketLayer::outbound(FAST, DEEP).build().unwrap();
    for (hosts, noun) in [(1, "host"), (1_000, "hosts")] {
        row(&format!("Outbound limiter, {hosts} {noun}"), &|| {
            over(limiter(), Handler, to_host(hosts))
        });
        row(&format!("Outbound breaker, {hosts} {noun}"), &|| {
            over(CircuitBreakerLayer::outbound().build().unwrap(), Handler, to_host(hosts))
        });
        row(&format!("Outbound retry, {hosts} {noun}"), &|| {
            over(JitterRetryLayer::outbound().build().unwrap(), Handler, to_host(hosts))
        });
    }
    let hints = [
        ("x-ratelimit-limit", "4000000000"),
        ("x-ratelimit-remaining", "3999999999"),
        ("x-ratelimit-reset", "1"),
    ];
    for others in [0, 40] {
        row(&format!("Outbound limiter, quota hints among {others} other headers"), &|| {
            over(limiter(), answering(others, &hints), to_host(1))
        });
    }
    row("Outbound limiter, 40 headers and no hints", &|| {
        over(limiter(), answering(40, &[]), to_host(1))
    });

    for (name, size) in [("1 KiB", 1 << 10), ("1 MiB", 1 << 20)] {
        row(&format!("Body replay, {name}"), &|| {
            let body: &[u8] = vec![7; size].leak();
            let request =
                move |_| Request::put("/").body(Full::new(Bytes::from_static(body))).unwrap();
            let retry = JitterRetryLayer::outbound().replay(2 << 20);
            let ours = retry.build().unwrap().layer(service_fn(read_body));
            Row::new(
                service("bare", service_fn(read_body), request, Result::is_ok),
                service("ours", ours, request, Result::is_ok),
            )
        });
    }
}

async fn read_body<B: BodyExt + Unpin>(mut request: Request<B>) -> Result<Response<()>, B::Error> {
    while let Some(frame) = request.body_mut().frame().await {
        frame?;
    }
    Ok(Response::new(()))
}
