use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tower::{Layer, ServiceExt};
use tower_weir_jitter_retry::{Rate, RetryConfig, RetryHandle};

use crate::support::{Log, backend, failing, ms, secs, steady};

#[test]
fn settings_that_cannot_work_are_refused_by_name() {
    let floor = Rate::per_second(1);
    let with = |config| steady().config(config);
    let cases = [
        (steady().attempts(0), "attempts"),
        (steady().backoff(secs(2), secs(1)), "backoff_base"),
        (steady().backoff(secs(2), Duration::MAX), "backoff_cap"),
        (steady().deadline(Duration::ZERO), "deadline"),
        (steady().deadline(Duration::MAX), "deadline"),
        (steady().budget(f64::NAN, floor), "budget_ratio"),
        (steady().budget(-0.1, floor), "budget_ratio"),
        (steady().budget(f64::INFINITY, floor), "budget_ratio"),
        (steady().budget(0.2, Rate::per_second(0)), "budget_floor"),
        (with(RetryConfig { max_keys: 0, ..Default::default() }), "max_keys"),
        (
            with(RetryConfig { max_retry_after: Duration::MAX, ..Default::default() }),
            "max_retry_after",
        ),
    ];
    for (builder, setting) in cases {
        assert_eq!(builder.build().unwrap_err().setting(), setting);
    }
    let error = steady().backoff(secs(2), secs(1)).build().unwrap_err();
    assert_eq!(error.to_string(), "`backoff_base` is 2s, but it must be at most the cap, 1s");
}

#[tokio::test(start_paused = true)]
async fn a_running_layer_takes_new_settings_and_keeps_its_budget() {
    let layer = steady().name("orders").backoff(ms(0), ms(0)).build().unwrap();
    let (handle, (service, calls)) = (layer.handle(), failing());
    let service = layer.layer(service);
    service.clone().oneshot(()).await.unwrap_err();
    assert_eq!(calls.take().len(), 3);

    let config = RetryConfig { attempts: Some(50), deadline: Some(secs(1)), ..handle.config() };
    handle.apply(&config).unwrap();
    service.oneshot(()).await.unwrap_err();
    assert_eq!(calls.take().len(), 1 + 8);
    let late = layer.layer(backend(secs(2), Ok).0).oneshot(()).await.unwrap_err();
    assert_eq!(late.rejection().unwrap().name(), "orders");
    assert_eq!(handle.snapshot().name, "orders");
}

#[test]
fn a_change_that_is_bad_or_cannot_be_made_live_changes_nothing() {
    let handle = steady().build().unwrap().handle();
    let before = handle.config();
    let good = RetryConfig { attempts: Some(9), ..before.clone() };
    let cases = [
        (RetryConfig { backoff_cap: ms(1), ..good.clone() }, "backoff_base"),
        (RetryConfig { seed: Some(1), ..good.clone() }, "seed"),
        (RetryConfig { max_keys: 5, ..good }, "max_keys"),
    ];
    for (config, setting) in cases {
        assert_eq!(handle.apply(&config).unwrap_err().setting(), setting);
        assert_eq!(handle.config(), before);
    }
}

#[tokio::test(start_paused = true)]
async fn a_listener_may_call_the_handle() {
    let (slot, counts) = (Arc::new(OnceLock::<RetryHandle>::new()), Log::new());
    let (handle, log) = (slot.clone(), counts.clone());
    let builder = steady().on_event(move |_| {
        let snapshot = handle.get().unwrap().snapshot();
        log.push((snapshot.retries, snapshot.gave_up));
    });
    let layer = builder.build().unwrap();
    slot.set(layer.handle()).unwrap();
    layer.layer(failing().0).oneshot(()).await.unwrap_err();
    assert_eq!(counts.take(), [(1, 0), (2, 0), (2, 1)]);
}

#[cfg(feature = "serde")]
#[test]
fn settings_load_from_text_and_an_unknown_field_is_named() {
    use tower_weir_jitter_retry::{Jitter, Repeat};

    let text = r#"{"attempts": 5, "backoff_cap": "2s", "jitter": "equal", "deadline": "1m",
                   "budget_floor": "3/min", "repeat": "also_refused"}"#;
    let config: RetryConfig = serde_json::from_str(text).unwrap();
    let expected = RetryConfig {
        attempts: Some(5),
        backoff_cap: secs(2),
        jitter: Jitter::Equal,
        deadline: Some(secs(60)),
        budget_floor: Rate::per_minute(3),
        repeat: Repeat::AlsoRefused,
        ..RetryConfig::default()
    };
    assert_eq!(config, expected);
    let written = serde_json::to_string(&config).unwrap();
    assert_eq!(serde_json::from_str::<RetryConfig>(&written).unwrap(), config);
    let error = serde_json::from_str::<RetryConfig>(r#"{"atempts": 5}"#).unwrap_err();
    assert!(error.to_string().contains("atempts"), "{error}");
}
