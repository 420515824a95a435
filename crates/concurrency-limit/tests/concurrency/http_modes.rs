//! Servers and clients, whose slots last as long as their bodies.

use std::convert::Infallible;

use bytes::Bytes;
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http::{HeaderMap, Request, Response};
use http_body::Frame;
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, StreamBody};
use tokio::time::{Instant, sleep};
use tower::{Layer, ServiceBuilder, ServiceExt, service_fn};
use tower_weir_concurrency_limit::{ConcurrencyLimitLayer, Key, Slot};

use crate::support::{Overlap, ms};

type Body = UnsyncBoxBody<Bytes, &'static str>;

/// A chunk, then what the path names, and then nothing more, with no end.
async fn streams(request: Request<()>) -> Result<Response<Body>, Infallible> {
    let chunk = || Ok(Frame::data(Bytes::from("chunk")));
    let rest = match request.uri().path() {
        "/ends" => stream::empty().boxed(),
        "/fails" => stream::iter([Err("broken")]).chain(stream::pending()).boxed(),
        "/trailers" => {
            stream::iter([Ok(Frame::trailers(HeaderMap::new()))]).chain(stream::pending()).boxed()
        }
        _ => stream::pending().boxed(),
    };
    Ok(Response::new(StreamBody::new(stream::iter([chunk()]).chain(rest)).boxed_unsync()))
}

fn get(uri: &str, headers: &[(&str, &str)]) -> Request<()> {
    headers
        .iter()
        .fold(Request::get(uri), |it, &(name, value)| it.header(name, value))
        .body(())
        .unwrap()
}

fn key() -> Key {
    Key::header("key").unwrap()
}

#[tokio::test(start_paused = true)]
async fn one_tenants_streams_leave_another_its_slots() {
    let service =
        ConcurrencyLimitLayer::inbound(10).key(key()).build().unwrap().layer(service_fn(streams));
    let call = async |key| service.clone().oneshot(get("/", &[("key", key)])).await.unwrap();
    let (greedy, other) =
        (join_all(["a"; 500].map(call)).await, join_all(["b"; 10].map(call)).await);
    let served =
        |responses: &[Response<_>]| responses.iter().filter(|it| it.status() == 200).count();
    assert_eq!((served(&greedy), served(&other)), (10, 10));
    assert_eq!(
        (greedy[10].status().as_u16(), &greedy[10].headers()["retry-after"]),
        (429, &1.into())
    );
    let grpc =
        service.clone().oneshot(get("/", &[("key", "a"), ("content-type", "application/grpc")]));
    assert_eq!(grpc.await.unwrap().headers()["grpc-status"], "8");
    drop(greedy);
    assert_eq!(call("a").await.status(), 200);
}

#[tokio::test(start_paused = true)]
async fn a_body_holds_its_slot_to_its_last_frame() {
    let layer = ConcurrencyLimitLayer::inbound(1).build().unwrap();
    for path in ["/ends", "/fails", "/trailers"] {
        let mut body =
            layer.layer(service_fn(streams)).oneshot(get(path, &[])).await.unwrap().into_body();
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "chunk");
        assert_eq!(layer.handle().snapshot().in_flight, 1, "{path}");
        body.frame().await;
        assert_eq!(layer.handle().snapshot().in_flight, 0, "{path}");
    }
}

#[tokio::test(start_paused = true)]
async fn an_adaptive_limit_does_not_count_bodies() {
    let layer = ConcurrencyLimitLayer::adaptive().build().unwrap();
    let open =
        join_all((0..500).map(|_| layer.layer(service_fn(streams)).oneshot(get("/", &[])))).await;
    assert!(open.iter().flatten().all(|response| response.status() == 200));
    assert_eq!(layer.handle().snapshot().in_flight, 0);
}

#[tokio::test(start_paused = true)]
async fn a_handler_keeps_the_slots_of_every_layer_for_a_websocket() {
    let all = ConcurrencyLimitLayer::inbound(5).build().unwrap();
    let each = ConcurrencyLimitLayer::inbound(1).key(key()).build().unwrap();
    let handles = [all.handle(), each.handle()];
    let in_flight = || handles.each_ref().map(|handle| handle.snapshot().in_flight);
    let service =
        ServiceBuilder::new().layer(all).layer(each).service_fn(async |mut request: Request<()>| {
            let slot: Slot = request.extensions_mut().remove().unwrap();
            tokio::spawn(async move { (sleep(ms(100)).await, slot).0 });
            Ok::<_, Infallible>(Response::new(()))
        });
    drop(service.oneshot(get("/", &[("key", "a"), ("upgrade", "websocket")])).await);
    assert_eq!(in_flight(), [1, 1]);
    sleep(ms(101)).await;
    assert_eq!(in_flight(), [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn tiers_and_exemptions_apply_and_tiers_can_change() {
    let layer = ConcurrencyLimitLayer::inbound(1)
        .key(key())
        .tier("pro", 3)
        .tier_by(|request| request.headers.get("plan")?.to_str().ok())
        .exempt(|request| request.uri.path() == "/health")
        .build()
        .unwrap();
    let (handle, mut open) = (layer.handle(), Vec::new());
    let mut admitted = async |path, plan| {
        let call = |()| {
            layer.layer(service_fn(streams)).oneshot(get(path, &[("key", "a"), ("plan", plan)]))
        };
        let before = open.len();
        open.extend(
            join_all([(); 9].map(call)).await.into_iter().flatten().filter(|it| it.status() == 200),
        );
        open.len() - before
    };
    assert_eq!(admitted("/", "unknown").await, 1);
    assert_eq!(admitted("/", "pro").await, 2, "the key's earlier call still counts");
    assert_eq!(admitted("/health", "pro").await, 9);
    let mut config = handle.config();
    config.tiers = [("max".to_owned(), 7)].into();
    handle.apply(&config).unwrap();
    assert_eq!((admitted("/", "pro").await, admitted("/", "max").await), (0, 4));
    assert_eq!((handle.key("a").in_flight(), handle.snapshot().keys), (Some(7), 1));
}

#[tokio::test(start_paused = true)]
async fn a_client_fills_each_hosts_slots_and_no_more() {
    let hosts = [Overlap::default(), Overlap::default()];
    let api = service_fn(async |request: Request<u64>| {
        let entered = hosts[usize::from(request.uri().host() == Some("b.example"))].enter();
        sleep(ms(20)).await;
        let chunk = stream::once(async move {
            sleep(ms(*request.body())).await;
            drop(entered);
            Ok::<_, Infallible>(Frame::data(Bytes::new()))
        });
        Ok::<_, Infallible>(Response::new(StreamBody::new(chunk)))
    });
    let (client, start) =
        (ConcurrencyLimitLayer::outbound(10).build().unwrap().layer(api), Instant::now());
    let fetch = async |n: u64| {
        let request = Request::get(["https://a.example", "https://b.example"][n as usize % 2]);
        let response = client.clone().oneshot(request.body(30 + n / 2 * 37 % 101).unwrap()).await;
        response.unwrap().into_body().collect().await.unwrap();
    };
    join_all((0..1_000).map(fetch)).await;
    assert_eq!(hosts.each_ref().map(Overlap::most), [10, 10]);
    // Each host's 500 calls take 100 ms on average.
    assert!(start.elapsed().mul_f64(0.95) < ms(5_000), "{:?}", start.elapsed());
}

#[tokio::test(start_paused = true)]
async fn a_response_that_may_be_retried_holds_no_slot() {
    let layer = ConcurrencyLimitLayer::outbound(1).build().unwrap();
    for (status, held) in [(200, 1), (404, 1), (429, 0), (503, 0)] {
        let api = service_fn(async |_| Response::builder().status(status).body(()));
        let _response = layer.layer(api).oneshot(get("https://a.example", &[])).await.unwrap();
        assert_eq!(layer.handle().snapshot().in_flight, held, "{status}");
    }
    assert_eq!(
        ConcurrencyLimitLayer::outbound(1).adaptive().build().unwrap_err().setting(),
        "adaptive"
    );
}

#[tokio::test(start_paused = true)]
async fn an_overloaded_server_says_when_to_come_back() {
    let layer = ConcurrencyLimitLayer::inbound(1).adaptive().max_wait(ms(10)).build().unwrap();
    let _slot = layer.handle().try_acquire().unwrap();
    let call =
        async |headers| layer.layer(service_fn(streams)).oneshot(get("/", headers)).await.unwrap();
    let (http, grpc) = (call(&[]).await, call(&[("content-type", "application/grpc")]).await);
    assert_eq!((http.status().as_u16(), &http.headers()["retry-after"]), (503, &1.into()));
    assert_eq!(grpc.headers()["grpc-status"], "14");
    assert_eq!(grpc.headers()["grpc-retry-pushback-ms"], "1000");
}
