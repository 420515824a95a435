//! A real tonic client against a real tonic server.

use std::net::SocketAddr;
use std::time::Duration;

use tonic::body::Body;
use tonic::service::{LayerExt, Routes};
use tonic::transport::server::TcpIncoming;
use tonic::transport::{Channel, Server};
use tonic::{Code, Status};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tonic_health::server::health_reporter;
use tower::util::MapResponseLayer;
use tower::{Layer, ServiceExt};
use tower_weir::{CircuitBreakerLayer, Rate, RateLimitLayer};

use crate::support::{bucket, listen, number, request, send, serve};

/// Calls the server on a connection of its own.
async fn check(server: SocketAddr) -> Result<(), Status> {
    let channel =
        Channel::from_shared(format!("http://{server}")).unwrap().connect().await.unwrap();
    HealthClient::new(channel).check(HealthCheckRequest::default()).await.map(drop)
}

#[track_caller]
fn assert_refused_for_about_an_hour(result: Result<(), Status>, code: Code) {
    let status = result.unwrap_err();
    assert_eq!(status.code(), code, "{status}");
    let pushback = status.metadata().get("grpc-retry-pushback-ms").unwrap();
    let minutes = pushback.to_str().unwrap().parse::<u64>().unwrap() / 60_000;
    assert!((50..=64).contains(&minutes), "{minutes}");
}

async fn incoming() -> (TcpIncoming, SocketAddr) {
    let (listener, server) = listen().await;
    (listener.into(), server)
}

#[tokio::test]
async fn a_limit_on_the_whole_server_gives_resource_exhausted() {
    let (incoming, server) = incoming().await;
    let limit = bucket(2).per_ip().build().unwrap();
    let router = Server::builder().layer(limit).add_service(health_reporter().1);
    tokio::spawn(router.serve_with_incoming(incoming));

    check(server).await.unwrap();
    check(server).await.unwrap();
    assert_refused_for_about_an_hour(check(server).await, Code::ResourceExhausted);
}

#[tokio::test]
async fn a_limit_on_one_service_gives_resource_exhausted() {
    let (incoming, server) = incoming().await;
    let limit = RateLimitLayer::inbound(Rate::per_hour(1)).per_ip().build().unwrap();
    let router = Server::builder().add_service(limit.named_layer(health_reporter().1));
    tokio::spawn(router.serve_with_incoming(incoming));

    check(server).await.unwrap();
    assert_refused_for_about_an_hour(check(server).await, Code::ResourceExhausted);
}

#[tokio::test]
async fn a_client_s_malformed_messages_do_not_open_the_breaker() {
    let breaker = CircuitBreakerLayer::inbound().build().unwrap();
    let service = breaker.layer(health_reporter().1);
    for _ in 0..50 {
        let request = http::Request::post("/grpc.health.v1.Health/Check");
        let request = request.header("content-type", "application/grpc").body(Body::empty());
        let response = service.clone().oneshot(request.unwrap()).await.unwrap();
        assert_eq!(Status::from_header_map(response.headers()).unwrap().code(), Code::Internal);
    }
}

#[tokio::test]
async fn an_open_breaker_gives_unavailable() {
    let (incoming, server) = incoming().await;
    let breaker = CircuitBreakerLayer::inbound().min_calls(1).open_for(Duration::from_secs(3_600));
    let broken = tonic::service::InterceptorLayer::new(|_| Err(Status::unknown("broken")));
    // An interceptor's body is not `Default`, and tonic's own is.
    let rewrap = MapResponseLayer::new(|response: http::Response<_>| response.map(Body::new));
    let mut builder = Server::builder().layer(breaker.build().unwrap()).layer(rewrap).layer(broken);
    tokio::spawn(builder.add_service(health_reporter().1).serve_with_incoming(incoming));

    assert_eq!(check(server).await.unwrap_err().code(), Code::Unknown);
    assert_refused_for_about_an_hour(check(server).await, Code::Unavailable);
}

#[tokio::test]
async fn on_one_port_each_client_is_refused_in_its_own_protocol() {
    let app = Routes::new(health_reporter().1).into_axum_router();
    let server = serve(app.layer(bucket(1).per_ip().problem_json().build().unwrap())).await;

    check(server).await.unwrap();
    assert_refused_for_about_an_hour(check(server).await, Code::ResourceExhausted);
    let refused = send(server, request("/", &[])).await;
    assert_eq!(refused.status(), 429);
    assert!(number(&refused, "retry-after") > 3_000);
}

#[cfg(feature = "tls")]
#[tokio::test]
#[allow(deprecated, reason = "ring builds far faster than the other provider")]
async fn the_peer_is_found_behind_the_user_s_own_tls_acceptor() {
    use futures_util::TryStreamExt;
    use tokio_rustls::rustls::pki_types::PrivateKeyDer;
    use tokio_rustls::{TlsAcceptor, rustls};
    use tonic::transport::{Certificate, ClientTlsConfig};

    let _already = rustls::crypto::ring::default_provider().install_default();
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    let config = rustls::ServerConfig::builder().with_no_client_auth();
    let mut config = config.with_single_cert(vec![own.cert.der().clone()], key).unwrap();
    config.alpn_protocols = vec![b"h2".to_vec()];
    let acceptor = TlsAcceptor::from(std::sync::Arc::new(config));

    let (incoming, server) = incoming().await;
    let incoming = incoming.and_then(move |socket| acceptor.accept(socket));
    let mut builder = Server::builder().layer(bucket(1).per_ip().build().unwrap());
    tokio::spawn(builder.add_service(health_reporter().1).serve_with_incoming(incoming));

    let trust = ClientTlsConfig::new().ca_certificate(Certificate::from_pem(own.cert.pem()));
    let endpoint = Channel::from_shared(format!("https://{server}")).unwrap().tls_config(trust);
    let mut client = HealthClient::new(endpoint.unwrap().connect().await.unwrap());
    client.check(HealthCheckRequest::default()).await.unwrap();
    let second = client.check(HealthCheckRequest::default()).await;
    assert_refused_for_about_an_hour(second.map(drop), Code::ResourceExhausted);
}

#[tokio::test]
async fn failed_logins_are_counted_by_the_status_that_matches_their_code() {
    for (code, expected) in [(Code::Unauthenticated, 5), (Code::NotFound, 50)] {
        let (incoming, server) = incoming().await;
        let limit = RateLimitLayer::inbound(Rate::per_hour(5)).count_only(|status| status == 401);
        let login = tonic::service::InterceptorLayer::new(move |_| Err(Status::new(code, "")));
        let rewrap = MapResponseLayer::new(|response: http::Response<_>| response.map(Body::new));
        let mut builder =
            Server::builder().layer(limit.build().unwrap()).layer(rewrap).layer(login);
        tokio::spawn(builder.add_service(health_reporter().1).serve_with_incoming(incoming));

        let mut reached = 0;
        for _ in 0..50 {
            reached += u32::from(check(server).await.unwrap_err().code() == code);
        }
        assert_eq!(reached, expected, "{code}");
    }
}

#[cfg(feature = "operate")]
#[tokio::test]
async fn a_rule_limits_one_grpc_method() {
    let rules = r#"rules = [
        { name = "watch", path = "/grpc.health.v1.Health/Watch", exempt = true },
        { name = "health", path = "/grpc.health.v1.Health/{method}", key = "ip", limit.rate = "1/hour" },
    ]"#;
    let rules = tower_weir::RulesLayer::builder(toml::from_str(rules).unwrap()).build().unwrap();
    let (incoming, server) = incoming().await;
    let router = Server::builder().layer(rules).add_service(health_reporter().1);
    tokio::spawn(router.serve_with_incoming(incoming));

    check(server).await.unwrap();
    assert_refused_for_about_an_hour(check(server).await, Code::ResourceExhausted);
    let channel = Channel::from_shared(format!("http://{server}")).unwrap().connect_lazy();
    let updates = HealthClient::new(channel).watch(HealthCheckRequest::default()).await;
    assert!(updates.unwrap().into_inner().message().await.unwrap().is_some());
}
