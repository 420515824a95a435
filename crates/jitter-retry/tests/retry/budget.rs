use futures_util::future::join_all;
use tokio::time::sleep;
use tower::{Layer, ServiceExt};
use tower_weir_jitter_retry::{GiveUp, JitterRetryLayer, Rate};

use crate::support::{Heard, Log, backend, failing, ms, secs, steady};

/// How many retries `calls` failing calls get, through a service each.
async fn retries_of(layer: &JitterRetryLayer, calls: usize) -> usize {
    let (service, attempts) = failing();
    let all = join_all((0..calls).map(|_| layer.clone().layer(service.clone()).oneshot(())));
    for result in all.await {
        assert!(result.unwrap_err().to_string().starts_with("failure"));
    }
    attempts.take().len() - calls
}

async fn succeed(layer: &JitterRetryLayer, calls: usize) {
    let service = layer.layer(backend(ms(0), Ok).0);
    for _ in 0..calls {
        service.clone().oneshot(()).await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn failing_calls_get_a_fifth_of_their_number_and_the_floor_until_health_returns() {
    let heard = Log::new();
    let layer = steady().listener(heard.clone()).build().unwrap();
    assert_eq!(retries_of(&layer, 1_000).await, 200 + 10);
    heard.take();
    assert_eq!(retries_of(&layer, 1).await, 0);
    assert_eq!(heard.take(), [Heard::GaveUp(1, GiveUp::Budget)]);
    succeed(&layer, 8).await;
    assert_eq!(retries_of(&layer, 1).await, 2);
}

#[tokio::test(start_paused = true)]
async fn a_long_healthy_spell_saves_only_what_a_thousand_calls_earn() {
    let layer = steady().attempts(1_000).backoff(ms(0), ms(0)).build().unwrap();
    succeed(&layer, 5_000).await;
    assert_eq!(layer.handle().snapshot().budgets[0].available, 210);
    assert_eq!(retries_of(&layer, 1).await, 210);
    assert_eq!(layer.handle().snapshot().budgets[0].available, 0);
}

#[tokio::test(start_paused = true)]
async fn the_floor_refills_with_time_and_holds_no_more_than_its_count() {
    let builder = steady().attempts(100).backoff(ms(0), ms(0));
    let layer = builder.budget(0.0, Rate::new(4, secs(8))).build().unwrap();
    assert_eq!(retries_of(&layer, 50).await, 4);
    sleep(ms(3_999)).await;
    assert_eq!(retries_of(&layer, 50).await, 1);
    sleep(secs(3_600)).await;
    assert_eq!(retries_of(&layer, 50).await, 4);
}

#[tokio::test(start_paused = true)]
async fn without_a_budget_every_call_uses_all_its_attempts() {
    let layer = steady().no_budget().build().unwrap();
    assert_eq!(retries_of(&layer, 100).await, 200);
    let snapshot = layer.handle().snapshot();
    assert_eq!((snapshot.retries, snapshot.gave_up, snapshot.budgets), (200, 100, vec![]));
}
