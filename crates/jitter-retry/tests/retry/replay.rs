use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use http::{HeaderMap, Request, Response, Version};
use http_body::{Body, Frame};
use http_body_util::{BodyExt, Full, StreamBody};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tower::{Layer, ServiceExt, service_fn};
use tower_weir_jitter_retry::{BoxError, GiveUp, ReplayBody, RetryHandle};

use crate::support::{Heard, Log};
use crate::upstream::{outbound, request};

type Item = Result<Frame<Bytes>, BoxError>;
type Upload = StreamBody<BoxStream<'static, Item>>;

fn data(chunk: impl Into<Bytes>) -> Item {
    Ok(Frame::data(chunk.into()))
}

fn upload(frames: impl IntoIterator<Item = Item>) -> Upload {
    StreamBody::new(stream::iter(Vec::from_iter(frames)).boxed())
}

/// A PUT under way, whose attempts the test answers one by one.
struct Exchange<B> {
    attempts: mpsc::UnboundedReceiver<(Request<ReplayBody<B>>, oneshot::Sender<u16>)>,
    call: JoinHandle<u16>,
    heard: Log<Heard>,
    handle: RetryHandle,
}

impl<B: Body + Send + 'static> Exchange<B> {
    fn start(cap: usize, body: B) -> Self {
        let (sender, attempts) = mpsc::unbounded_channel();
        let server = service_fn(move |request| {
            let (answer, status) = oneshot::channel();
            assert!(sender.send((request, answer)).is_ok());
            async { Response::builder().status(status.await.unwrap()).body(()) }
        });
        let heard = Log::new();
        let layer = outbound().replay(cap).listener(heard.clone()).build().unwrap();
        let (client, handle) = (layer.layer(server), layer.handle());
        let request = request("PUT").version(Version::HTTP_2).header("a", "b").extension(7u8);
        let call = client.oneshot(request.body(body).unwrap());
        let call = tokio::spawn(async { call.await.unwrap().status().as_u16() });
        Self { attempts, call, heard, handle }
    }

    async fn next(&mut self) -> (ReplayBody<B>, oneshot::Sender<u16>) {
        let (request, answer) = self.attempts.recv().await.expect("another attempt");
        let (head, body) = request.into_parts();
        assert!(head.method == "PUT" && head.uri == "http://a.test/" && head.headers["a"] == "b");
        assert_eq!((head.version, head.extensions.get()), (Version::HTTP_2, Some(&7u8)));
        (body, answer)
    }

    async fn assert_not_replayed(self) {
        assert_eq!(self.call.await.unwrap(), 503);
        assert_eq!(self.heard.take(), [Heard::GaveUp(1, GiveUp::BodyNotReplayable)]);
        assert_eq!(self.handle.snapshot().budgets[0].available, 10, "it paid for no retry");
    }
}

async fn bytes_of(body: impl Body<Error = BoxError>) -> Bytes {
    body.collect().await.unwrap().to_bytes()
}

#[tokio::test(start_paused = true)]
async fn a_retry_carries_each_byte_once_however_far_the_first_attempt_read() {
    for read in 0..=5 {
        let mut exchange = Exchange::start(64, upload(["ab", "", "cd", "ef"].map(data)));
        let (mut first, answer) = exchange.next().await;
        for _ in 0..read {
            first.frame().await.transpose().unwrap();
        }
        answer.send(503).unwrap();
        let (mut second, answer) = exchange.next().await;
        assert!(!first.is_end_stream() && first.frame().await.unwrap().is_err());
        assert_eq!(second.frame().await.unwrap().unwrap().into_data().unwrap(), "ab");
        answer.send(503).unwrap();
        let (third, answer) = exchange.next().await;
        answer.send(200).unwrap();
        assert_eq!(exchange.call.await.unwrap(), 200);
        assert_eq!(bytes_of(third).await, "abcdef", "after {read} frames");
    }
}

#[tokio::test(start_paused = true)]
async fn an_attempt_that_waits_for_the_source_is_woken_to_fail_and_the_retry_reads_on() {
    let (release, later) = oneshot::channel();
    let frames = stream::iter([data("ab")]).chain(stream::once(async { later.await.unwrap() }));
    let mut exchange = Exchange::start(64, StreamBody::new(frames.boxed()));
    let (first, answer) = exchange.next().await;
    let first = tokio::spawn(first.collect());
    tokio::task::yield_now().await;
    answer.send(503).unwrap();
    assert!(first.await.unwrap().is_err());
    let (second, _answer) = exchange.next().await;
    release.send(data("cd")).unwrap();
    assert_eq!(bytes_of(second).await, "abcd");
}

#[tokio::test(start_paused = true)]
async fn the_cap_is_replayed_and_one_byte_more_is_sent_once_in_full() {
    const CAP: usize = 64 * 1_024;
    for extra in [0, 1] {
        let whole = Vec::from_iter((0..CAP + extra).map(|n| (n % 251) as u8));
        let frames = whole.chunks(1_000).map(|chunk| data(chunk.to_vec()));
        let mut exchange = Exchange::start(CAP, upload(frames));
        let (first, answer) = exchange.next().await;
        assert_eq!(bytes_of(first).await, whole);
        answer.send(503).unwrap();
        match extra {
            0 => assert_eq!(bytes_of(exchange.next().await.0).await, whole),
            _ => exchange.assert_not_replayed().await,
        }
    }
}

#[tokio::test(start_paused = true)]
async fn nothing_is_kept_past_the_cap_or_once_the_call_is_over() {
    for call_ends in [false, true] {
        let memory: Arc<[u8]> = Arc::new([0; 10]);
        let frames = [data(Bytes::from_owner(memory.clone())), data("1")];
        let mut exchange = Exchange::start(if call_ends { 64 } else { 10 }, upload(frames));
        let (mut body, answer) = exchange.next().await;
        body.frame().await;
        assert_eq!(Arc::strong_count(&memory), 2);
        if call_ends {
            answer.send(200).unwrap();
            exchange.call.await.unwrap();
        }
        body.frame().await;
        assert_eq!(Arc::strong_count(&memory), 1);
    }
}

#[tokio::test(start_paused = true)]
async fn a_body_past_the_cap_is_retried_only_while_unread_and_then_goes_on_to_its_end() {
    let mut exchange = Exchange::start(3, upload(["abcd", "ef"].map(data)));
    exchange.next().await.1.send(503).unwrap();
    let (mut second, answer) = exchange.next().await;
    assert_eq!(second.frame().await.unwrap().unwrap().into_data().unwrap(), "abcd");
    answer.send(503).unwrap();
    assert_eq!(exchange.call.await.unwrap(), 503);
    assert_eq!(bytes_of(second).await, "ef");
}

#[tokio::test(start_paused = true)]
async fn a_body_that_failed_is_not_replayed() {
    let mut exchange = Exchange::start(64, upload([data("ab"), Err("disk".into())]));
    let (first, answer) = exchange.next().await;
    assert_eq!(first.collect().await.unwrap_err().to_string(), "disk");
    answer.send(503).unwrap();
    exchange.assert_not_replayed().await;
}

#[tokio::test(start_paused = true)]
async fn trailers_are_replayed_and_the_end_is_not_reported_before_them() {
    let trailers = HeaderMap::from_iter([(http::header::ETAG, "sum".parse().unwrap())]);
    let mut exchange = Exchange::start(64, upload([data("ab"), Ok(Frame::trailers(trailers))]));
    for _ in 0..3 {
        let (mut body, answer) = exchange.next().await;
        assert!(!body.is_end_stream() && body.size_hint().exact().is_none());
        assert_eq!(body.frame().await.unwrap().unwrap().into_data().unwrap(), "ab");
        assert!(!body.is_end_stream());
        assert_eq!(body.frame().await.unwrap().unwrap().into_trailers().unwrap()["etag"], "sum");
        assert!(body.frame().await.is_none() && body.is_end_stream());
        answer.send(503).unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn a_known_length_is_reported_on_every_attempt() {
    for text in ["", "abc"] {
        let mut exchange = Exchange::start(3, Full::new(Bytes::from(text)));
        for _ in 0..2 {
            let (mut body, answer) = exchange.next().await;
            assert_eq!(body.size_hint().exact(), Some(text.len() as u64));
            assert_eq!(body.is_end_stream(), text.is_empty());
            body.frame().await;
            assert!(body.is_end_stream() && body.size_hint().exact() == Some(0));
            answer.send(503).unwrap();
        }
    }
}
