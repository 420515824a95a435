use std::time::Duration;

use tokio::time::{Instant, sleep_until};
use tower::{Layer, ServiceExt, service_fn};
use tower_weir_burst_bucket::{BoxError, BurstBucketLayer, Rate};

#[tokio::test(start_paused = true)]
async fn decides_every_call_as_go_does() {
    let fields = |line: &str| Vec::from_iter(line.split(',').map(|n| n.parse::<u32>().unwrap()));
    let rows = Vec::from_iter(include_str!("data/bucket.csv").lines().skip(1).map(fields));
    assert_eq!(rows.len(), 2_000);
    let ms = |millis: u32| Duration::from_millis(millis.into());

    for case in rows.chunk_by(|a, b| a[0] == b[0]) {
        let (rate, burst) = (Rate::new(case[0][1], ms(case[0][2])), case[0][3]);
        let builder = BurstBucketLayer::builder(rate, burst).cost(|cost: &u32| *cost);
        let layer = builder.max_wait(Duration::ZERO).build().unwrap();
        let service = layer.layer(service_fn(async |_: u32| Ok::<_, BoxError>(())));
        let start = Instant::now();
        for row in case {
            sleep_until(start + ms(row[4])).await;
            assert_eq!(service.clone().oneshot(row[5]).await.is_ok(), row[6] == 1, "{row:?}");
        }
    }
}
