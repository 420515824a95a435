//! The runs behind the pictures.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use http::{Request, Response};
use tokio::time::{Instant, sleep, timeout};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir::*;

use crate::chart::{BLUE, Chart, GREY, ORANGE, Steps};

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// The times at which something happened, since this was made.
#[derive(Clone)]
struct Marks(Instant, Arc<Mutex<Vec<Duration>>>);

impl Marks {
    fn new() -> Self {
        Self(Instant::now(), Arc::default())
    }

    fn mark(&self) {
        self.1.lock().unwrap().push(self.0.elapsed());
    }

    fn so_far(&self) -> Steps {
        let times = self.1.lock().unwrap();
        let counts = times.iter().zip(1..).map(|(time, count)| (time.as_secs_f64(), count.into()));
        [(0.0, 0.0)].into_iter().chain(counts).collect()
    }

    /// How many fall into each `slice` of time up to now.
    fn per(&self, slice: Duration) -> Steps {
        let times = self.1.lock().unwrap();
        let starts = (0..).map(|n| slice * n).take_while(|&start| start < self.0.elapsed());
        let count = |start: Duration| {
            times.iter().filter(|&time| (start..start + slice).contains(time)).count()
        };
        starts.map(|start| (start.as_secs_f64(), count(start) as f64)).collect()
    }
}

pub(crate) async fn limiters() -> Result<Chart, BoxError> {
    let [arrived, from_bucket, from_metronome] = [(); 3].map(|()| Marks::new());
    let bucket = BurstBucketLayer::builder(Rate::per_second(4), 6).build()?.handle();
    let metronome = RateLimitLayer::builder(Rate::per_second(4)).build()?.handle();
    let pass =
        async |limit: &LimiterHandle, marks: &Marks| limit.acquire(1).await.map(|()| marks.mark());
    let call = async |at| {
        sleep(ms(at)).await;
        arrived.mark();
        tokio::try_join!(pass(&bucket, &from_bucket), pass(&metronome, &from_metronome))
    };
    let calls = join_all([[500; 10], [4_500; 10]].concat().into_iter().map(call)).await;
    calls.into_iter().try_for_each(|call| call.map(drop))?;
    Ok(Chart {
        title: "Two crowds of 10 calls meet a limit of 4 a second",
        unit: "calls so far",
        seconds: 7.5,
        top: 21.0,
        lines: vec![
            ("arrived", GREY, arrived.so_far()),
            ("left a bucket of 6", ORANGE, from_bucket.so_far()),
            ("left a metronome", BLUE, from_metronome.so_far()),
        ],
        shade: None,
    })
}

pub(crate) async fn breaker() -> Result<Chart, BoxError> {
    let [reached, refused] = [(); 2].map(|()| Marks::new());
    let backend = service_fn(async |()| {
        reached.mark();
        let is_down = (10..36).contains(&reached.0.elapsed().as_secs());
        sleep(ms(50)).await;
        if is_down { Err("down") } else { Ok(()) }
    });
    let client = CircuitBreakerLayer::builder().build()?.layer(backend);
    let call = async |n: u64| {
        sleep(ms(n * 10)).await;
        if client.clone().oneshot(()).await.is_err_and(|error| error.rejection().is_some()) {
            refused.mark();
        }
    };
    join_all((0..5_000).map(call)).await;
    Ok(Chart {
        title: "A default breaker through an outage, at 100 calls a second",
        unit: "calls a second",
        seconds: 49.9,
        top: 110.0,
        lines: vec![
            ("refused at once", ORANGE, refused.per(ms(1_000))[..50].into()),
            ("reached the backend", BLUE, reached.per(ms(1_000))[..50].into()),
        ],
        shade: Some(("backend down", 10.0, 36.0)),
    })
}

pub(crate) async fn jitter() -> Result<Chart, BoxError> {
    let retries = async |jitter| {
        let marks = Marks::new();
        let backend = service_fn(async |()| {
            if !marks.0.elapsed().is_zero() {
                marks.mark();
            }
            Err::<(), _>("down")
        });
        let retry = JitterRetryLayer::builder().attempts(4).backoff(ms(1_000), ms(10_000));
        let client = retry.jitter(jitter).no_budget().seed(1).build()?.layer(backend);
        tokio::join!(join_all((0..1_000).map(|_| client.clone().oneshot(()))), sleep(ms(7_500)));
        Ok::<_, BoxError>(marks.per(ms(100)))
    };
    Ok(Chart {
        title: "1,000 clients fail together and retry three times, from a base of 1 s",
        unit: "retries in 100 ms",
        seconds: 7.5,
        top: 1_050.0,
        lines: vec![
            ("no jitter", ORANGE, retries(Jitter::None).await?),
            ("full jitter", BLUE, retries(Jitter::Full).await?),
        ],
        shade: None,
    })
}

pub(crate) async fn unknown_limit() -> Result<Chart, BoxError> {
    let [accepted, refused] = [(); 2].map(|()| Marks::new());
    let hidden = BurstBucketLayer::builder(Rate::per_second(40), 10).build()?.handle();
    let server = service_fn(async |_| {
        let (marks, status) = hidden.try_acquire(1).map_or((&refused, 429), |()| (&accepted, 200));
        marks.mark();
        sleep(ms(30)).await;
        Response::builder().status(status).body(())
    });
    let client = RateLimitLayer::outbound(Rate::per_second(100)).build()?.layer(server);
    let request = Request::get("http://api.test/").body(())?;
    let worker = async |_| while client.clone().oneshot(request.clone()).await.is_ok() {};

    let mut workers = Box::pin(join_all((0..16).map(worker)));
    let limit = vec![(0.0, 40.0), (60.0, 20.0)];
    for &(_, per_second) in &limit {
        hidden.set_rate(Rate::per_second(per_second as u32))?;
        timeout(ms(60_000), &mut workers).await.err().ok_or("the workers stopped")?;
    }
    Ok(Chart {
        title: "A client with a ceiling of 100 a second, told nothing but 429",
        unit: "requests a second",
        seconds: 120.0,
        top: 60.0,
        lines: vec![
            ("the server's limit", GREY, limit),
            ("refused", ORANGE, refused.per(ms(1_000))),
            ("accepted", BLUE, accepted.per(ms(1_000))),
        ],
        shade: None,
    })
}
