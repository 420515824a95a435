//! A generated tonic client, against a real tonic server.

use std::error::Error as _;
use std::sync::{Arc, Mutex};

use futures_util::stream::{self, BoxStream, StreamExt};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Endpoint, Server};
use tonic::{Code, Request, Response, Status};
use tonic_health::pb::health_client::HealthClient;
use tonic_health::pb::health_server::{Health, HealthServer};
use tonic_health::pb::{HealthCheckRequest, HealthCheckResponse};
use tower::ServiceExt;
use tower_weir::*;

use crate::http2::resets_once;
use crate::mock::{ms, no_backoff, secs};
use crate::sockets::{closed_port, layer, retries};

/// Its first check fails, one of the service "slow" never ends, and every watch fails after one
/// message.
#[derive(Clone, Default)]
struct Shaky(Arc<Mutex<Vec<Request<HealthCheckRequest>>>>);

#[tonic::async_trait]
impl Health for Shaky {
    type WatchStream = BoxStream<'static, Result<HealthCheckResponse, Status>>;

    async fn check(
        &self,
        request: Request<HealthCheckRequest>,
    ) -> Result<Response<HealthCheckResponse>, Status> {
        if request.get_ref().service == "slow" {
            std::future::pending::<()>().await;
        }
        let mut seen = self.0.lock().unwrap();
        seen.push(request);
        if seen.len() == 1 {
            Err(Status::unavailable(""))
        } else {
            Ok(Response::new(Default::default()))
        }
    }

    async fn watch(
        &self,
        _: Request<HealthCheckRequest>,
    ) -> Result<Response<Self::WatchStream>, Status> {
        let items = [Ok(Default::default()), Err(Status::unavailable(""))];
        Ok(Response::new(stream::iter(items).boxed()))
    }
}

fn serve() -> (Channel, Shaky) {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let (url, health) = (format!("http://{}", incoming.local_addr().unwrap()), Shaky::default());
    tokio::spawn(
        Server::builder().serve_with_incoming(HealthServer::new(health.clone()), incoming),
    );
    (channel(url), health)
}

fn channel(url: String) -> Channel {
    Endpoint::from_shared(url).unwrap().connect_lazy()
}

pub(crate) fn ask(service: &str) -> Request<HealthCheckRequest> {
    Request::new(HealthCheckRequest { service: service.into() })
}

fn opted_in(service: &str) -> Request<HealthCheckRequest> {
    let mut request = ask(service);
    request.extensions_mut().insert(RetryOverride::new().idempotent());
    request
}

#[tokio::test]
async fn an_opted_in_call_is_sent_again_with_its_message_metadata_and_extensions() {
    let (channel, health) = serve();
    let extensions = Arc::new(Mutex::new(Vec::new()));
    let log = extensions.clone();
    let channel = channel.map_request(move |request: http::Request<_>| {
        log.lock().unwrap().push(request.extensions().get::<u8>().copied());
        request
    });
    let mut request = opted_in("orders");
    request.metadata_mut().insert("tenant", "a".parse().unwrap());
    request.extensions_mut().insert(7u8);
    request.set_timeout(secs(60));
    let mut client = HealthClient::new(layer().tonic(channel));
    let response = tokio::spawn(async move { client.check(request).await }).await.unwrap().unwrap();

    assert_eq!(response.extensions().get(), Some(&AttemptCount(2)));
    assert_eq!(*extensions.lock().unwrap(), [Some(7); 2]);
    let seen = health.0.lock().unwrap();
    let field =
        |attempt: usize, name| seen[attempt].metadata().get(name).unwrap().to_str().unwrap();
    for attempt in 0..2 {
        assert_eq!((&*seen[attempt].get_ref().service, field(attempt, "tenant")), ("orders", "a"));
    }
    let micros =
        |attempt| field(attempt, "grpc-timeout").trim_end_matches('u').parse::<u64>().unwrap();
    assert!(micros(1) < micros(0) && micros(0) <= 60_000_000);
}

#[tokio::test]
async fn a_call_that_did_not_opt_in_is_repeated_only_if_it_never_arrived() {
    let (_socket, closed) = closed_port();
    let cases = [
        (serve().0, Code::Unavailable, 0),
        (channel(format!("http://{closed}")), Code::Unavailable, 2),
        (channel(resets_once(h2::Reason::REFUSED_STREAM).await), Code::NotFound, 1),
        (channel(resets_once(h2::Reason::INTERNAL_ERROR).await), Code::Internal, 0),
    ];
    for (channel, code, expected) in cases {
        let layer = layer();
        let status = HealthClient::new(layer.tonic(channel)).check(ask("")).await.unwrap_err();
        assert_eq!((status.code(), retries(&layer)), (code, expected), "{status:?}");
    }
}

#[tokio::test]
async fn a_failure_in_trailers_is_not_retried_but_opens_the_breaker() {
    let breaker = CircuitBreakerLayer::outbound().consecutive_failures(2).open_for(secs(600));
    let layer = OutboundLayer::builder().breaker(breaker).build().unwrap();
    let mut client = HealthClient::new(layer.tonic(serve().0));
    for _ in 0..2 {
        let mut updates = client.watch(opted_in("")).await.unwrap().into_inner();
        assert!(updates.message().await.unwrap().is_some());
        assert_eq!(updates.message().await.unwrap_err().code(), Code::Unavailable);
    }
    assert_eq!(retries(&layer), 0);
    let status = client.check(ask("")).await.unwrap_err();
    let rejection = status.source().unwrap().downcast_ref::<Rejection>().unwrap();
    assert_eq!((status.code(), rejection.reason()), (Code::Unavailable, Reason::CircuitOpen));
}

#[tokio::test]
async fn limits_and_timeouts_arrive_as_the_matching_status() {
    let limit = BurstBucketLayer::outbound(Rate::per_hour(1), 1).max_wait(ms(0));
    let mut client =
        HealthClient::new(OutboundLayer::builder().limit(limit).build().unwrap().tonic(serve().0));
    client.check(ask("")).await.unwrap_err();
    assert_eq!(client.check(ask("")).await.unwrap_err().code(), Code::ResourceExhausted);

    let builder = OutboundLayer::builder;
    for builder in
        [builder().attempt_timeout(ms(50)), builder().retry(no_backoff().deadline(ms(50)))]
    {
        let mut client = HealthClient::new(builder.build().unwrap().tonic(serve().0));
        assert_eq!(client.check(ask("slow")).await.unwrap_err().code(), Code::DeadlineExceeded);
    }
}

#[tokio::test]
async fn a_servers_own_timeout_opens_the_clients_breaker() {
    let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
    let url = format!("http://{}", incoming.local_addr().unwrap());
    let server = Server::builder().timeout(ms(5));
    tokio::spawn(server.serve_with_incoming(HealthServer::new(Shaky::default()), incoming));
    let layer = OutboundLayer::builder().max_in_flight(1).build().unwrap();
    let mut client = HealthClient::new(layer.tonic(channel(url)));
    for call in 0..11 {
        let status = client.check(HealthCheckRequest { service: "slow".into() }).await.unwrap_err();
        assert_eq!(status.code(), if call < 10 { Code::Cancelled } else { Code::Unavailable });
    }
}
