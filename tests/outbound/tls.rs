//! A certificate that the client does not trust will be no better next time. A handshake that is
//! cut off may be.

use std::net::SocketAddr;
use std::sync::Arc;

use http::Request;
use hyper_rustls::HttpsConnectorBuilder;
use hyper_util::client::legacy::Client;
use hyper_util::rt::TokioExecutor;
use tokio::io::AsyncReadExt;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::PrivateKeyDer;
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore, ServerConfig};
use tonic::transport::{ClientTlsConfig, Endpoint};
use tonic_health::pb::health_client::HealthClient;
use tower::ServiceExt;

use crate::mock::ms;
use crate::reqwest_client::plain;
use crate::sockets::{layer, listen, retries};
use crate::tonic_channel::ask;

/// ring, which is also made the default for the process, as reqwest needs.
#[allow(deprecated, reason = "it builds far faster than the other provider")]
pub(crate) fn provider() -> Arc<rustls::crypto::CryptoProvider> {
    let provider = rustls::crypto::ring::default_provider();
    let _already = provider.clone().install_default();
    Arc::new(provider)
}

/// For each of the three clients, the error of a POST to `address` and its retries.
async fn outcomes(address: SocketAddr) -> [(String, u64); 3] {
    let url = format!("https://{address}/");
    let [hyper, reqwest, tonic] = [layer(), layer(), layer()];

    let trust_nobody = ClientConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_root_certificates(RootCertStore::empty())
        .with_no_client_auth();
    let connector = HttpsConnectorBuilder::new().with_tls_config(trust_nobody).https_only();
    let client = Client::builder(TokioExecutor::new()).build(connector.enable_http1().build());
    let post = Request::post(&url).body(String::new()).unwrap();
    let by_hyper = hyper.layer(client).oneshot(post).await.unwrap_err();

    let client = plain().build().unwrap();
    let post = client.post(&url).build().unwrap();
    let by_reqwest = reqwest.reqwest(client).execute(post).await.unwrap_err();

    let endpoint = Endpoint::from_shared(url).unwrap().tls_config(ClientTlsConfig::new()).unwrap();
    let mut client = HealthClient::new(tonic.tonic(endpoint.connect_lazy()));
    let by_tonic = client.check(ask("")).await.unwrap_err();

    [
        (format!("{by_hyper:?}"), retries(&hyper)),
        (format!("{by_reqwest:?}"), retries(&reqwest)),
        (format!("{by_tonic:?}"), retries(&tonic)),
    ]
}

#[tokio::test]
async fn a_bad_certificate_is_tried_once_and_a_broken_handshake_again() {
    let own = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let key = PrivateKeyDer::Pkcs8(own.signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth();
    let config = config.with_single_cert(vec![own.cert.der().clone()], key).unwrap();
    let acceptor = TlsAcceptor::from(Arc::new(config));

    for (error, retries) in outcomes(listen(move |socket| acceptor.accept(socket)).await).await {
        assert!(error.contains("InvalidCertificate") && retries == 0, "{retries} after {error}");
    }
    let hangs_up = listen(async |mut socket| socket.read(&mut [0; 4_096]).await).await;
    for (error, retries) in outcomes(hangs_up).await {
        assert_eq!(retries, 2, "{error}");
    }
}

#[tokio::test]
async fn a_handshake_that_tonic_times_out_is_tried_again() {
    let silent = listen(async |mut socket| socket.read_to_end(&mut Vec::new()).await).await;
    let tls = ClientTlsConfig::new().timeout(ms(20));
    let (_installed, layer) = (provider(), layer());
    let endpoint = Endpoint::from_shared(format!("https://{silent}/")).unwrap();
    let channel = layer.tonic(endpoint.tls_config(tls).unwrap().connect_lazy());
    let error = HealthClient::new(channel).check(ask("")).await.unwrap_err();
    assert_eq!(retries(&layer), 2, "{error:?}");
}
