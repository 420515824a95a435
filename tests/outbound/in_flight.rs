//! An API that allows ten streamed calls at once.

use std::convert::Infallible;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::stream::{self, StreamExt};
use http::Request;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::Frame;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};
use tower::{ServiceExt, service_fn};
use tower_weir::OutboundLayer;

use crate::mock::{ms, status};

#[tokio::test(start_paused = true)]
async fn no_call_is_lost_or_timed_out_by_waiting_and_the_slots_stay_full() {
    let slots = Arc::new(Semaphore::new(10));
    let api = service_fn(move |_: Request<()>| {
        let slot = slots.clone().try_acquire_owned();
        async move {
            sleep(ms(50)).await;
            let head = status(if slot.is_ok() { 200 } else { 429 });
            let rest = stream::once(async move {
                sleep(ms(950)).await;
                drop(slot);
                Ok::<_, Infallible>(Frame::data(Bytes::from("done")))
            });
            head.body(StreamBody::new(rest.boxed()))
        }
    });
    let layer = OutboundLayer::builder().max_in_flight(10).attempt_timeout(ms(100));
    let (client, start) = (layer.build().unwrap().layer(api), Instant::now());
    let calls = stream::iter(0..500).map(async |_| {
        let request = Request::post("http://a/").body(()).unwrap();
        let response = client.clone().oneshot(request).await.unwrap();
        assert_eq!(response.status(), 200);
        response.collect().await.unwrap()
    });
    assert_eq!(calls.buffer_unordered(500).count().await, 500);
    let used = 50.0 / start.elapsed().as_secs_f64();
    println!("{used:.3} of the slots used");
    assert!(used >= 0.95);
}
