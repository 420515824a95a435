//! reqwest, wrapped directly and as a middleware.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use futures_util::future::BoxFuture;
use http::Extensions;
use reqwest::{Body, Client, ClientBuilder, Request, Response};
use reqwest_middleware::{ClientWithMiddleware, Next};
use tower::ServiceExt;
use tower_weir::*;

use crate::http2::resets_once;
use crate::mock::{ms, no_backoff};
use crate::sockets::{assert_uploaded, closed_port, http1, layer, listen, retries, upload};

/// A client that makes no retries of its own.
pub(crate) fn plain() -> ClientBuilder {
    defaults().retry(reqwest::retry::never())
}

/// reqwest's defaults, but with no proxy or certificates from the environment.
pub(crate) fn defaults() -> ClientBuilder {
    #[cfg(feature = "tls")]
    crate::tls::provider();
    let builder = Client::builder().no_proxy();
    #[cfg(feature = "tls")]
    let builder = builder.tls_certs_only([]);
    builder
}

fn client() -> Client {
    plain().build().unwrap()
}

fn with_middleware<P>(layer: &OutboundLayer<P>) -> ClientWithMiddleware {
    reqwest_middleware::ClientBuilder::new(client()).with(layer.reqwest_middleware()).build()
}

/// Sends the request in a task of its own, by the one adapter or the other.
pub(crate) async fn send<P>(
    layer: &OutboundLayer<P>,
    as_middleware: bool,
    request: reqwest::RequestBuilder,
) -> Result<Response, BoxError> {
    let (client, request) = request.build_split();
    let request = request.unwrap();
    if as_middleware {
        let client =
            reqwest_middleware::ClientBuilder::new(client).with(layer.reqwest_middleware());
        Ok(tokio::spawn(async { client.build().execute(request).await }).await.unwrap()?)
    } else {
        Ok(tokio::spawn(layer.reqwest(client).oneshot(request)).await.unwrap()?)
    }
}

fn fails_once(nth: usize) -> Option<u16> {
    Some(if nth == 1 { 503 } else { 200 })
}

#[tokio::test]
async fn a_response_keeps_its_url_length_and_body_and_says_how_many_attempts_it_took() {
    for as_middleware in [false, true] {
        let (url, inbox) = http1(|nth| Some([503, 307, 200][nth - 1])).await;
        let put = client().put(&url).bearer_auth("secret").body("order");
        let response = send(&layer(), as_middleware, put).await.unwrap();
        assert_eq!(response.url().as_str(), format!("{url}moved"));
        assert_eq!(response.extensions().get(), Some(&AttemptCount(2)));
        assert_eq!(response.content_length(), Some(1));
        assert_eq!(response.text().await.unwrap(), "3");
        for sent in inbox.all() {
            assert!(sent.body == "order" && sent.headers["authorization"] == "Bearer secret");
        }
    }
}

#[tokio::test]
async fn a_stream_is_replayed_up_to_the_cap_and_a_body_in_memory_at_any_size() {
    let layer = OutboundLayer::builder().retry(no_backoff()).replay(6).build().unwrap();
    for as_middleware in [false, true] {
        for (chunks, attempts, status) in [(3, 2, 200), (4, 1, 503)] {
            let (url, inbox) = http1(fails_once).await;
            let put = client().put(url).header("trailer", "etag").body(Body::wrap(upload(chunks)));
            assert_eq!(send(&layer, as_middleware, put).await.unwrap().status(), status);
            assert_uploaded(&inbox, attempts, chunks);
        }
        let (url, _) = http1(fails_once).await;
        let put = client().put(url).body(vec![0; 100]);
        assert_eq!(send(&layer, as_middleware, put).await.unwrap().status(), 200);
    }
}

#[tokio::test]
async fn its_errors_are_told_apart() {
    let (_socket, closed) = closed_port();
    let silent = listen(async |_socket| std::future::pending::<()>().await).await;
    for as_middleware in [false, true] {
        let http2 = plain().http2_prior_knowledge().build().unwrap();
        let (closes, _) = http1(|_| None).await;
        let (loops, _) = http1(|_| Some(302)).await;
        let cases = [
            (client().get(&closes), 2),
            (client().post(&closes), 0),
            (client().post(format!("http://{closed}/")), 2),
            (http2.post(resets_once(h2::Reason::REFUSED_STREAM).await), 1),
            (client().get(format!("http://{silent}/")).timeout(ms(20)), 2),
            (client().post(format!("http://{silent}/")).timeout(ms(20)), 0),
            (client().get(format!("ftp://{closed}/")), 0),
            (client().get(loops), 0),
        ];
        for (index, (request, expected)) in cases.into_iter().enumerate() {
            let layer = layer();
            let result = send(&layer, as_middleware, request).await;
            assert_eq!(retries(&layer), expected, "case {index}: {result:?}");
        }
    }
}

#[tokio::test]
async fn a_request_can_bring_its_own_retry_settings() {
    let (own, layer) = (RetryOverride::new().idempotent().attempts(2), layer());
    let (url, inbox) = http1(|_| Some(503)).await;
    layer.reqwest(client()).execute_with(client().post(&url).build().unwrap(), own).await.unwrap();
    with_middleware(&layer).post(url).with_extension(own).send().await.unwrap();
    assert_eq!(inbox.all().len(), 4);
}

#[tokio::test]
async fn the_middleware_gives_back_reqwests_errors_and_wraps_only_its_own() {
    let (layer, (_socket, closed)) = (layer(), closed_port());
    let get = || with_middleware(&layer).get(format!("http://{closed}/")).send();
    assert!(matches!(get().await, Err(reqwest_middleware::Error::Reqwest(it)) if it.is_connect()));
    layer.handle().breaker().force_open();
    let Err(reqwest_middleware::Error::Middleware(error)) = get().await else { panic!() };
    let rejection = error.downcast_ref::<Error>().unwrap().rejection().unwrap();
    assert_eq!(rejection.reason(), Reason::CircuitOpen);
}

#[tokio::test]
async fn later_middleware_runs_on_each_attempt_and_its_extensions_carry_over() {
    fn count<'a>(
        request: Request,
        extensions: &'a mut Extensions,
        next: Next<'a>,
    ) -> BoxFuture<'a, reqwest_middleware::Result<Response>> {
        *extensions.get_or_insert(0u8) += 1;
        extensions.get::<Arc<AtomicU32>>().unwrap().fetch_add(1, SeqCst);
        next.run(request, extensions)
    }
    let (url, _) = http1(fails_once).await;
    let stack = reqwest_middleware::ClientBuilder::from_client(with_middleware(&layer()));
    let (mut extensions, runs) = (Extensions::new(), Arc::new(AtomicU32::new(0)));
    extensions.insert(runs.clone());
    let request = client().get(url).build().unwrap();
    stack.with(count).build().execute_with_extensions(request, &mut extensions).await.unwrap();
    assert_eq!((runs.load(SeqCst), extensions.get()), (2, Some(&2u8)));
}

#[tokio::test]
async fn a_body_that_breaks_off_is_a_failure_and_is_retried_if_it_is_buffered() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let mut connections = 0;
    let server = listen(move |mut socket| {
        connections += 1;
        let body = if connections < 3 { "ha" } else { "half" };
        async move {
            _ = socket.read(&mut [0; 1_024]).await;
            let head = "HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: 4\r\n\r\n";
            socket.write_all(format!("{head}{body}").as_bytes()).await.unwrap();
        }
    });
    let (url, client) = (format!("http://{}/", server.await), plain().build().unwrap());
    let builder = || OutboundLayer::builder().retry(no_backoff()).max_in_flight(1);
    let get = || client.get(&url).build().unwrap();

    let layer = builder().build().unwrap();
    layer.reqwest(client.clone()).execute(get()).await.unwrap().text().await.unwrap_err();
    let circuit = layer.handle().snapshot().breaker.circuits.remove(0);
    assert_eq!((circuit.calls, circuit.failures), (1, 1));

    let layer = builder().buffer_response(64).build().unwrap();
    let response = layer.reqwest(client.clone()).execute(get()).await.unwrap();
    assert_eq!((response.url().as_str(), response.content_length()), (&*url, Some(4)));
    assert_eq!(
        (&*response.text().await.unwrap(), layer.handle().snapshot().retry.retries),
        ("half", 1)
    );
}
