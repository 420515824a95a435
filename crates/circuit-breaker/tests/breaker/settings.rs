use std::time::Duration;

use tokio::time::advance;
use tower_weir_circuit_breaker::*;

use crate::support::*;

#[test]
fn a_bad_setting_is_named() {
    let new = CircuitBreakerLayer::builder;
    let mut bad = vec![
        ("min_calls", new().min_calls(0)),
        ("consecutive_failures", new().consecutive_failures(0)),
        ("probes", new().probes(0)),
        ("max_open_for", new().max_open_for(secs(4))),
        ("max_keys", new().config(BreakerConfig { max_keys: 0, ..BreakerConfig::default() })),
    ];
    for ratio in [-0.1, 1.1, f64::NAN, f64::INFINITY] {
        bad.push(("open_jitter", new().open_jitter(ratio)));
    }
    for ratio in [0.0, -0.1, 1.1, f64::NAN, f64::INFINITY] {
        bad.push(("failure_ratio", new().failure_ratio(ratio)));
        bad.push(("slow_ratio", new().slow_ratio(ratio)));
        bad.push(("probe_ratio", new().probe_ratio(ratio)));
    }
    for span in [Duration::ZERO, Duration::MAX] {
        bad.push(("window", new().window(span)));
        bad.push(("slow_after", new().slow_after(span)));
        bad.push(("hung_after", new().hung_after(span)));
        bad.push(("open_for", new().open_for(span)));
        bad.push(("max_open_for", new().max_open_for(span)));
        bad.push(("probe_timeout", new().probe_timeout(span)));
    }
    for (setting, builder) in bad {
        assert_eq!(builder.build().unwrap_err().setting(), setting);
    }
    let message = new().failure_ratio(40.0).build().unwrap_err().to_string();
    assert_eq!(message, "`failure_ratio` is 40.0, but it must be above 0 and at most 1");
}

#[tokio::test(start_paused = true)]
async fn the_longest_settings_work_after_decades_of_uptime() {
    let century = secs(100 * 365 * 86_400);
    let rig = Rig::new(touchy().window(century).open_for(century).probe_timeout(century));
    advance(century / 2).await;
    rig.repeat(1, fail).await;
    assert_eq!(rig.refusal().await.retry_after(), Some(century));
}

#[tokio::test(start_paused = true)]
async fn the_smallest_probe_ratio_still_needs_one_success() {
    let rig = Rig::new(touchy().probe_ratio(1e-30));
    rig.reach_half_open().await;
    rig.repeat(1, ok).await;
    assert_eq!(rig.state(), CircuitState::Closed);
}

#[cfg(feature = "serde")]
#[test]
fn a_configuration_loads_with_defaults_and_refuses_unknown_fields() {
    let config: BreakerConfig =
        serde_json::from_str(r#"{"open_for": "1m 30s", "slow_after": "250ms"}"#).unwrap();
    let expected =
        BreakerConfig { open_for: secs(90), slow_after: Some(ms(250)), ..Default::default() };
    assert_eq!(config, expected);
    let written = serde_json::to_string(&config).unwrap();
    assert_eq!(serde_json::from_str::<BreakerConfig>(&written).unwrap(), expected);
    let error = serde_json::from_str::<BreakerConfig>(r#"{"probs": 1}"#).unwrap_err();
    assert!(error.to_string().contains("probs"));
}

#[cfg(feature = "serde")]
#[tokio::test(start_paused = true)]
async fn a_snapshot_can_be_written() {
    let rig = Rig::new(touchy());
    rig.repeat(2, ok).await;
    rig.repeat(1, fail).await;
    let circuit = serde_json::json!({
        "host": null, "state": "open", "forced": false,
        "calls": 3, "failures": 1, "slow_calls": 0, "retry_after": "5s",
    });
    let expected =
        serde_json::json!({ "name": "circuit_breaker", "state": "open", "circuits": [circuit] });
    assert_eq!(serde_json::to_value(rig.handle.snapshot()).unwrap(), expected);
}
