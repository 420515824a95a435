//! An admitted call allocates nothing of its own. This is a binary apart, as it counts with its
//! own allocator.

use std::convert::Infallible;
use std::future::ready;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::FutureExt;
use http::{HeaderMap, Request, Response};
use tower::{Layer, Service, ServiceBuilder, ServiceExt, service_fn};
use tower_weir::{
    BurstBucketLayer, CircuitBreakerLayer, ClientIp, JitterRetryLayer, Key, OutboundLayer,
    QuotaHeaders, Rate, RateLimitLayer, RequestHead,
};

const CALLS: u64 = 100;
const RATE: Rate = Rate::per_second(1_000);
const BURST: u32 = 1_000;

/// Allocations per call, on a clone for each as axum makes. Making the request does not count,
/// nor do the first two calls, for which the key table grows.
async fn allocations<S: Service<Req> + Clone, Req>(service: S, request: impl Fn() -> Req) -> u64 {
    let mut total = 0;
    for call in 0..CALLS + 2 {
        tokio::time::advance(Duration::from_millis(1)).await;
        let request = request();
        let counted = allocation_counter::measure(|| {
            assert!(matches!(service.clone().oneshot(request).now_or_never(), Some(Ok(_))));
        });
        total += if call < 2 { 0 } else { counted.count_total };
    }
    total.div_ceil(CALLS)
}

async fn plain<L: Layer<Echo, Service: Service<u32> + Clone>>(layer: L) -> u64 {
    allocations(layer.layer(service_fn(|n| ready(Ok(n)))), || 7).await
}

async fn inbound<L: Layer<Server, Service: Service<Request<()>> + Clone>>(layer: L) -> u64 {
    let request = || {
        let request = Request::get("/").extension(SocketAddr::from(([10, 0, 0, 1], 4711)));
        let request = request.header("x-forwarded-for", "192.0.2.9, 203.0.113.7");
        request.header("authorization", "bearer secret").body(()).unwrap()
    };
    allocations(layer.layer(server()), request).await
}

async fn outbound<L: Layer<Server, Service: Service<Request<()>> + Clone>>(layer: L) -> u64 {
    let request = || Request::get("https://api.example/orders").body(()).unwrap();
    allocations(layer.layer(server()), request).await
}

type Immediate<Req, Res> = tower::util::ServiceFn<fn(Req) -> Answer<Res>>;
type Answer<Res> = std::future::Ready<Result<Res, Infallible>>;
type Echo = Immediate<u32, u32>;
type Server = Immediate<Request<()>, Response<()>>;

fn server() -> Server {
    service_fn(|_| ready(Ok(Response::new(()))))
}

#[tokio::test(start_paused = true)]
async fn the_count_sees_a_boxed_future() {
    assert_eq!(plain(ServiceBuilder::new().map_future(Box::pin)).await, 1);
}

#[tokio::test(start_paused = true)]
async fn no_layer_allocates_on_any_service() {
    let bucket = || BurstBucketLayer::builder(RATE, BURST);
    let breaker = || CircuitBreakerLayer::builder();
    let retry = || JitterRetryLayer::builder().deadline(Duration::from_secs(1)).build().unwrap();
    assert_eq!(plain(bucket().build().unwrap()).await, 0);
    assert_eq!(plain(bucket().backpressure().build().unwrap()).await, 0);
    assert_eq!(plain(bucket().key(|n: &u32| *n).build().unwrap()).await, 0);
    assert_eq!(plain(RateLimitLayer::builder(RATE).build().unwrap()).await, 0);
    assert_eq!(plain(breaker().build().unwrap()).await, 0);
    assert_eq!(plain(breaker().backpressure().build().unwrap()).await, 0);
    assert_eq!(plain((retry(), breaker().build().unwrap(), bucket().build().unwrap())).await, 0);
}

#[tokio::test(start_paused = true)]
async fn no_key_or_further_limit_allocates_on_a_server() {
    let keys = [
        ClientIp::peer().into(),
        ClientIp::behind(["10.0.0.0/8"]).unwrap().into(),
        Key::header("authorization").unwrap().and(ClientIp::peer()),
    ];
    for key in keys {
        let layer = BurstBucketLayer::inbound(RATE, BURST).key(key).headers(QuotaHeaders::None);
        assert_eq!(inbound(layer.clone().build().unwrap()).await, 0);
        let daily = RateLimitLayer::limit(Rate::per_day(1_000));
        assert_eq!(inbound(layer.and("daily", daily).build().unwrap()).await, 0);
    }
    assert_eq!(inbound(CircuitBreakerLayer::inbound().build().unwrap()).await, 0);
}

#[tokio::test(start_paused = true)]
async fn quota_headers_allocate_only_the_response_s_header_map() {
    let map = allocation_counter::measure(|| _ = HeaderMap::<u8>::with_capacity(1)).count_total;
    assert_eq!(
        inbound(BurstBucketLayer::inbound(RATE, BURST).per_ip().build().unwrap()).await,
        map
    );
}

#[tokio::test(start_paused = true)]
async fn a_client_s_stack_allocates_only_what_copying_the_request_does() {
    let copy = outbound(ServiceBuilder::new().map_request(|it: Request<()>| it.clone())).await;
    let stack = OutboundLayer::builder().limit(BurstBucketLayer::outbound(RATE, BURST));
    assert_eq!(
        outbound(stack.attempt_timeout(Duration::from_secs(3)).build().unwrap()).await,
        copy
    );
}

#[tokio::test(start_paused = true)]
async fn a_line_keeps_room_for_the_usual_few_and_gives_back_what_a_rush_took() {
    let limiter = RateLimitLayer::builder(RATE).build().unwrap().handle();
    limiter.try_acquire(1).unwrap();
    let bytes_kept_after = |waiters| {
        let rush = || {
            let mut line = Vec::from_iter((0..waiters).map(|_| limiter.acquire(1)));
            line.iter_mut().for_each(|call| assert!(call.now_or_never().is_none()));
        };
        allocation_counter::measure(rush).bytes_current
    };
    // The first rush starts the timer task, which has no turn to end in between.
    bytes_kept_after(5_000);
    let kept = bytes_kept_after(1_024);
    assert!(kept > 1_024);
    assert_eq!(bytes_kept_after(5_000), -kept);
}

#[tokio::test(start_paused = true)]
async fn fifty_thousand_customers_with_a_rate_each_take_under_five_mebibytes() {
    fn bytes<L: Layer<Server, Service: Service<Request<()>>>>(build: impl FnOnce() -> L) -> u64 {
        let counted = allocation_counter::measure(|| {
            let mut service = build().layer(server());
            for id in 1..=50_000u32 {
                let call =
                    (&mut service).oneshot(Request::builder().extension(id).body(()).unwrap());
                assert!(matches!(call.now_or_never(), Some(Ok(_))));
            }
        });
        counted.bytes_max
    }
    let rate = |request: &RequestHead<'_>| Some((Rate::per_hour(*request.extensions.get()?), 9));
    let (bucket, window) = (BurstBucketLayer::inbound(RATE, BURST), RateLimitLayer::inbound(RATE));
    let bucket = bytes(|| bucket.key(Key::extension::<u32>()).rate_by(rate).build().unwrap());
    let window = bytes(|| window.key(Key::extension::<u32>()).rate_by(rate).build().unwrap());
    println!("{bucket} bytes for buckets, {window} for windows");
    assert!(bucket.max(window) < 5 << 20 && bucket > 1 << 20);
}

#[tokio::test(start_paused = true)]
async fn a_rate_for_each_key_allocates_nothing() {
    let daily = RateLimitLayer::limit(Rate::per_day(9)).rate_by(|_| Some(Rate::per_day(9_999)));
    let layer = BurstBucketLayer::inbound(RATE, 1).per_ip().headers(QuotaHeaders::None);
    let layer = layer.rate_by(|_| Some((RATE, BURST))).and("daily", daily).label(|_| Some("acme"));
    assert_eq!(inbound(layer.build().unwrap()).await, 0);
}
