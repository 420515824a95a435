use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::join_all;
use http::{Request, Response, StatusCode};
use tokio::time::{advance, timeout};
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_weir_circuit_breaker::CircuitState::{Closed, HalfOpen, Open};
use tower_weir_circuit_breaker::*;

use crate::leaving::in_line_for;
use crate::support::{counts, ms, secs};

/// Answers with the status in the request's body. It is never ready if `busy`.
#[derive(Clone, Copy, Default)]
struct Echo {
    busy: bool,
}

impl Service<Request<u16>> for Echo {
    type Response = Response<String>;
    type Error = Infallible;
    type Future = std::future::Ready<Result<Response<String>, Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        if self.busy { Poll::Pending } else { Poll::Ready(Ok(())) }
    }

    fn call(&mut self, request: Request<u16>) -> Self::Future {
        let response = Response::builder().status(*request.body()).body("real".into());
        std::future::ready(Ok(response.unwrap()))
    }
}

fn request(uri: &str, status: u16) -> Request<u16> {
    Request::get(uri).body(status).unwrap()
}

/// Whether a call to `uri` reached the backend, in which case the caller must get its response.
async fn reaches(layer: &CircuitBreakerLayer<Outbound>, uri: &str, status: u16) -> bool {
    let result: Result<Response<String>, Error> =
        layer.layer(Echo::default()).oneshot(request(uri, status)).await;
    result.inspect(|response| assert_eq!(response.status(), status)).is_ok()
}

fn touchy() -> BreakerBuilder<Outbound> {
    CircuitBreakerLayer::outbound().consecutive_failures(1).probes(1)
}

#[tokio::test(start_paused = true)]
async fn server_errors_count_and_client_errors_do_not_also_for_probes() {
    let layer = touchy().consecutive_failures(5).build().unwrap();
    for status in [[404; 50].as_slice(), &[429, 499], &[500, 502, 503, 503, 599]].concat() {
        assert!(reaches(&layer, "/", status).await);
    }
    for (status, state) in [(503, Open), (404, Closed)] {
        assert!(!reaches(&layer, "/", 200).await);
        advance(secs(5)).await;
        assert!(reaches(&layer, "/", status).await);
        assert_eq!(layer.handle().state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn each_host_has_its_own_circuit() {
    let hosts = Arc::new(Mutex::new(Vec::new()));
    let heard = hosts.clone();
    let layer = touchy()
        .on_event(move |event| heard.lock().unwrap().push(event.host.unwrap().to_owned()))
        .build()
        .unwrap();
    assert!(reaches(&layer, "https://me:secret@a.test/x", 503).await);
    for healthy in ["https://b.test", "http://a.test", "https://a.test:8443", "/"] {
        assert!(reaches(&layer, healthy, 200).await, "{healthy}");
    }
    assert!(!reaches(&layer, "https://A.test:443/y", 200).await);
    assert_eq!(*hosts.lock().unwrap(), ["a.test", "a.test"]);

    let handle = layer.handle();
    assert_eq!((handle.state(), handle.snapshot().circuits.len()), (Open, 5));
    assert_eq!(handle.key("https://a.test").state(), Open);
    assert_eq!(handle.key("https://b.test").state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_sole_open_host_fails_fast_and_a_healthy_one_waits_for_the_inner_service() {
    let layer = touchy().build().unwrap();
    let stuck = |uri| layer.layer(Echo { busy: true }).oneshot(request(uri, 200)).now_or_never();
    reaches(&layer, "http://a.test", 503).await;
    assert!(stuck("http://a.test").unwrap().unwrap_err().rejection().is_some());
    assert!(reaches(&layer, "http://b.test", 200).await);
    assert!(stuck("http://b.test").is_none());
}

#[tokio::test(start_paused = true)]
async fn a_full_table_keeps_its_open_circuits_and_still_protects_newcomers() {
    let layer = touchy().max_keys(8).build().unwrap();
    reaches(&layer, "http://first.test", 200).await;
    reaches(&layer, "http://bad.test", 503).await;
    for n in 0..1000 {
        assert!(reaches(&layer, &format!("http://{n}.test"), 200).await);
    }
    assert!(layer.handle().snapshot().circuits.len() <= 8);
    assert!(!reaches(&layer, "http://bad.test", 200).await);

    for n in 0..1000 {
        reaches(&layer, &format!("http://{n}.test"), 503).await;
    }
    advance(secs(60)).await;
    assert!(reaches(&layer, "http://late.test", 503).await);
    assert!(!reaches(&layer, "http://late.test", 200).await);
}

#[tokio::test(start_paused = true)]
async fn the_handle_switches_one_host_or_all_including_those_to_come() {
    let layer = touchy().build().unwrap();
    let handle = layer.handle();
    handle.force_open();
    assert_eq!(handle.state(), Open);
    assert!(!reaches(&layer, "http://a.test", 200).await);

    handle.key("http://b.test").force_closed();
    assert!(reaches(&layer, "http://b.test", 503).await);
    assert!(reaches(&layer, "http://b.test", 503).await);
    assert!(!reaches(&layer, "http://c.test", 200).await);
    assert_eq!(handle.key("http://b.test").snapshot().circuits[0].host.as_deref(), Some("b.test"));

    handle.reset();
    assert!(reaches(&layer, "http://a.test", 200).await);
    assert!(reaches(&layer, "http://b.test", 503).await);
    assert!(!reaches(&layer, "http://b.test", 200).await);
    advance(secs(5)).await;
    assert_eq!(handle.state(), HalfOpen);
}

#[tokio::test(start_paused = true)]
async fn another_key_splits_the_circuits_and_is_never_shown() {
    let layer = touchy().key(Key::from_ref(|head| Some(head.uri.path()))).build().unwrap();
    assert!(reaches(&layer, "http://a.test/secret", 503).await);
    assert!(reaches(&layer, "http://a.test/other", 200).await);
    assert!(!reaches(&layer, "http://b.test/secret", 200).await);
    assert!(layer.handle().snapshot().circuits.iter().all(|circuit| circuit.host.is_none()));

    let config = BreakerConfig { key: Some(KeyConfig::Global), ..BreakerConfig::default() };
    let layer = touchy().config(config.clone()).consecutive_failures(1).build().unwrap();
    assert!(reaches(&layer, "http://a.test", 503).await);
    assert!(!reaches(&layer, "http://b.test", 200).await);
    assert_eq!(CircuitBreakerLayer::builder().config(config).build().unwrap_err().setting(), "key");
}

#[tokio::test(start_paused = true)]
async fn classifiers_replace_the_rules_for_responses_and_errors() {
    let layer = CircuitBreakerLayer::outbound()
        .classify(|head| if head.status == 429 { Verdict::Failure } else { Verdict::Success })
        .classify_error(|error| if *error == "mine" { Verdict::Ignore } else { Verdict::Failure })
        .build()
        .unwrap();
    let service = layer.layer(service_fn(async |request: Request<Result<u16, &'static str>>| {
        request.into_body().map(|status| Response::builder().status(status).body(()).unwrap())
    }));
    let cases = [(Ok(500), (1, 0)), (Ok(429), (2, 1)), (Err("mine"), (2, 1)), (Err("?"), (3, 2))];
    for (result, expected) in cases {
        assert_eq!(service.clone().oneshot(Request::new(result)).await.is_ok(), result.is_ok());
        assert_eq!(counts(&layer.handle()), expected);
    }
}

#[tokio::test(start_paused = true)]
async fn inbound_stays_infallible_and_answers_503() {
    let layer = CircuitBreakerLayer::inbound().consecutive_failures(1).build().unwrap();
    let service = layer.layer(Echo::default());
    let Ok(real) = service.clone().oneshot(request("http://a.test", 500)).await;
    assert_eq!(real.body(), "real");
    advance(ms(3800)).await;
    let Ok(refusal) = service.oneshot(request("http://b.test", 200)).await;
    assert_eq!((refusal.status(), refusal.body().as_str()), (StatusCode::SERVICE_UNAVAILABLE, ""));
    assert_eq!(refusal.headers()["retry-after"], "2");
}

#[tokio::test(start_paused = true)]
async fn ready_made_bodies() {
    let text = CircuitBreakerLayer::inbound().plain_text().build().unwrap();
    text.handle().force_open();
    let Ok(response) = text.layer(Echo::default()).oneshot(request("/", 200)).await;
    assert_eq!(response.body(), "Service Unavailable");

    let json = CircuitBreakerLayer::inbound().problem_json().build().unwrap();
    json.handle().force_open();
    let Ok(response) = json.layer(Echo::default()).oneshot(request("/", 200)).await;
    assert_eq!(serde_json::from_str::<serde_json::Value>(response.body()).unwrap()["status"], 503);
}

#[tokio::test(start_paused = true)]
async fn the_503_of_a_breaker_beneath_is_no_failure() {
    let [outer, inner] = [(); 2].map(|()| CircuitBreakerLayer::inbound().build().unwrap());
    inner.handle().force_open();
    let Ok(response) = outer.layer(inner.layer(Echo::default())).oneshot(request("/", 200)).await;
    assert_eq!((response.status().as_u16(), counts(&outer.handle())), (503, (0, 0)));
}

#[tokio::test(start_paused = true)]
async fn a_missing_peer_address_is_an_error_and_not_one_shared_circuit() {
    let layer = CircuitBreakerLayer::inbound().key(ClientIp::peer()).build().unwrap();
    let Ok(response) = layer.layer(Echo::default()).oneshot(request("/", 200)).await;
    assert_eq!(response.status(), 500);
}

#[tokio::test(start_paused = true)]
async fn on_inbound_a_caller_who_leaves_counts_only_by_choice() {
    let inbound = CircuitBreakerLayer::inbound;
    let hangs = service_fn(|_: Request<()>| std::future::pending::<Result<Response<()>, ()>>());
    for (builder, state) in
        [(inbound().slow_after(ms(1)), Closed), (inbound().hung_after(secs(9)), Open)]
    {
        let layer = builder.build().unwrap();
        let call = |_| timeout(secs(60), layer.layer(hangs).oneshot(Request::new(())));
        join_all((0..10).map(call)).await;
        assert_eq!(layer.handle().state(), state);
    }
}

#[tokio::test(start_paused = true)]
async fn a_handler_that_waits_on_a_limiter_of_its_own_is_not_cancelled() {
    let layer = CircuitBreakerLayer::inbound().build().unwrap();
    let handler = service_fn(|request| in_line_for(secs(1), Echo::default().oneshot(request)));
    let mut call = Box::pin(layer.layer(handler).oneshot(request("/", 201)));
    assert!((&mut call).now_or_never().is_none());
    layer.handle().force_open();
    assert_eq!(call.await.unwrap().status(), 201);
}

#[test]
fn a_breaker_that_has_seen_no_host_is_closed_and_so_is_one_whose_hosts_all_are() {
    let handle = touchy().build().unwrap().handle();
    assert_eq!(handle.state(), Closed);
    handle.force_open();
    handle.key("http://a.test").force_closed();
    assert_eq!(handle.state(), Closed);
}

#[tokio::test(start_paused = true)]
async fn a_plain_breakers_refusal_makes_an_http_response() {
    let rig = crate::support::Rig::new(CircuitBreakerLayer::builder());
    rig.handle.force_open();
    assert_eq!(refusal_response::<()>(rig.refusal().await).status(), 503);
}
