//! Bad settings, and changes to a running limit.

use std::sync::{Arc, Mutex};

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::time::sleep;
use tower::{Layer, ServiceExt};
use tower_weir_concurrency_limit::{
    ConcurrencyConfig, ConcurrencyLimitLayer, EventKind, KeyConfig,
};

use crate::support::{backend, job, ms};

#[test]
fn a_bad_setting_is_named() {
    type Spoil = fn(&mut ConcurrencyConfig);
    let cases: [(&str, Spoil); 9] = [
        ("max_in_flight", |it| it.max_in_flight = Some(0)),
        ("max_in_flight", |it| it.max_in_flight = None),
        ("max_waiters", |it| it.max_waiters = 0),
        ("max_keys", |it| it.max_keys = 0),
        ("tiers", |it| _ = it.tiers.insert("pro".into(), 5)),
        ("key", |it| it.key = Some(KeyConfig::Ip)),
        ("allow", |it| it.allow.push("10.0.0.0/8".into())),
        ("observe_only", |it| (it.adaptive, it.observe_only) = (true, true)),
        ("max_wait", |it| (it.adaptive, it.max_wait) = (true, Some(ms(0)))),
    ];
    let handle = ConcurrencyLimitLayer::builder(1).build().unwrap().handle();
    for (setting, spoil) in cases {
        let mut config = ConcurrencyConfig::new(1);
        spoil(&mut config);
        assert_eq!(handle.apply(&config).unwrap_err().setting(), setting);
        assert_eq!(
            ConcurrencyLimitLayer::builder(1).config(config).build().unwrap_err().setting(),
            setting
        );
    }
    assert_eq!(handle.config(), ConcurrencyConfig::new(1));
}

#[cfg(feature = "serde")]
#[test]
fn settings_load_from_a_file() {
    let config: ConcurrencyConfig =
        toml::from_str("max_in_flight = 10\nmax_wait = '2s'\ntiers.pro = 50").unwrap();
    assert_eq!(
        (config.max_in_flight, config.max_wait, config.tiers["pro"]),
        (Some(10), Some(ms(2_000)), 50)
    );
    assert_eq!(toml::from_str(&toml::to_string(&config).unwrap()), Ok(config));
    let adaptive =
        ConcurrencyLimitLayer::builder(1).config(toml::from_str("adaptive = true").unwrap());
    assert!(adaptive.build().unwrap().handle().snapshot().limit > 1);
    assert!(toml::from_str::<ConcurrencyConfig>("max_inflight = 1").is_err());
}

#[tokio::test(start_paused = true)]
async fn waiting_calls_follow_a_new_limit() {
    let layer = ConcurrencyLimitLayer::builder(1).build().unwrap();
    let service = layer.layer(backend());
    let calls =
        join_all([(); 5].map(|()| service.clone().oneshot(job(0, 100)).map(Result::unwrap)));
    let changes = async {
        for limit in [3, 1] {
            sleep(ms(10)).await;
            layer.handle().set_max_in_flight(limit).unwrap();
        }
    };
    assert_eq!(tokio::join!(calls, changes).0, [0, 10, 10, 110, 210]);
}

#[tokio::test(start_paused = true)]
async fn an_observing_layer_reports_and_holds_nothing_back() {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let log = seen.clone();
    let layer = ConcurrencyLimitLayer::builder(1).name("jobs").max_wait(ms(0)).observe_only();
    let layer = layer.on_event(move |event| {
        if let EventKind::WouldRefuse(rejection) = event.kind {
            log.lock().unwrap().push(rejection.to_string());
        }
    });
    let service = layer.build().unwrap().layer(backend());
    let began =
        join_all([(); 2].map(|()| service.clone().oneshot(job(0, 100)).map(Result::unwrap))).await;
    assert_eq!(began, [0, 0]);
    let [report] = &seen.lock().unwrap()[..] else { panic!("one call was over the limit") };
    assert!(
        report.starts_with("jobs") && report.ends_with("too many calls are in flight"),
        "{report}"
    );
}
