//! Proxies and resolvers that fail before there is a connection.

use std::io;

use http::Request;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::client::legacy::connect::proxy::Tunnel;
use hyper_util::rt::TokioExecutor;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tower::{ServiceExt, service_fn};
use tower_weir::BoxError;

use crate::sockets::{closed_port, layer, listen, retries};

#[tokio::test]
async fn a_proxy_that_fails_to_tunnel_is_tried_again_unless_it_wants_credentials() {
    let (_socket, target) = closed_port();
    for (answer, expected) in
        [("HTTP/1.1 503 Busy\r\n\r\n", 2), ("", 2), ("HTTP/1.1 407 Who\r\n\r\n", 0)]
    {
        let proxy = listen(move |mut socket| async move {
            let _connect = socket.read(&mut [0; 1_024]).await;
            socket.write_all(answer.as_bytes()).await
        })
        .await;
        let (proxy, url) = (format!("http://{proxy}"), format!("https://{target}/"));

        let tunnel = Tunnel::new(proxy.parse().unwrap(), HttpConnector::new());
        let hyper = Client::builder(TokioExecutor::new()).build(tunnel);
        let (layer, post) = (layer(), Request::post(&url).body(String::new()).unwrap());
        let error = layer.layer(hyper).oneshot(post).await.unwrap_err();
        assert_eq!(retries(&layer), expected, "{error:?}");

        #[cfg(feature = "tls")]
        {
            let client =
                crate::reqwest_client::defaults().proxy(reqwest::Proxy::all(proxy).unwrap());
            let (layer, post) = (self::layer(), client.build().unwrap().post(url));
            let error = crate::reqwest_client::send(&layer, false, post).await.unwrap_err();
            assert_eq!(retries(&layer), expected, "{error:?}");
        }
    }
}

#[tokio::test]
async fn a_failing_resolver_is_tried_again_whatever_its_error() {
    let errors: [fn() -> BoxError; 3] = [
        || "no answer".into(),
        || io::Error::other("no answer").into(),
        || io::Error::from(io::ErrorKind::InvalidData).into(),
    ];
    for error in errors {
        let resolver =
            service_fn(move |_| std::future::ready(Err::<std::iter::Empty<_>, _>(error())));
        let connector = HttpConnector::new_with_resolver(resolver);
        let hyper = Client::builder(TokioExecutor::new()).build(connector);
        let (layer, post) = (layer(), Request::post("http://a.invalid/").body(String::new()));
        let error = layer.layer(hyper).oneshot(post.unwrap()).await.unwrap_err();
        assert_eq!(retries(&layer), 2, "{error:?}");
    }
}
