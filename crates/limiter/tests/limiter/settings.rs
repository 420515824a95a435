//! Settings that cannot work are named at `build`.

use std::time::Duration;

use tower_weir_limiter::{ConfigError, Key, KeyConfig, LimiterConfig, QuotaHeaders, Rate};

use crate::support::*;

const RATE: Rate = Rate::per_second(1);

#[track_caller]
fn refused<L: std::fmt::Debug>(built: Result<L, ConfigError>, start: &str) {
    let message = built.unwrap_err().to_string();
    assert!(message.starts_with(start), "{message}");
}

#[test]
fn zero_and_overflowing_settings_are_refused_by_name() {
    let bucket = BurstBucketLayer::builder;
    refused(bucket(Rate::per_second(0), 1).build(), "`rate` is 0/s, but it must be at least 1");
    refused(bucket(Rate::new(1, Duration::ZERO), 1).build(), "`rate` is 1/0s");
    refused(RateLimitLayer::inbound(Rate::new(1, Duration::MAX)).build(), "`rate` is 1/");
    refused(bucket(RATE, 0).build(), "`burst` is 0, but it must be at least 1");
    refused(bucket(Rate::per_day(1), u32::MAX).build(), "`burst` is 4294967295");
    refused(bucket(RATE, 1).max_keys(0).build(), "`max_keys` is 0");
    refused(bucket(RATE, 1).max_keys(usize::MAX).build(), "`max_keys` is");
    refused(bucket(RATE, 1).max_waiters(0).build(), "`max_waiters` is 0");
    refused(RateLimitLayer::outbound(RATE).max_pause(Duration::MAX).build(), "`max_pause` is");
    bucket(Rate::new(u32::MAX, Duration::from_nanos(1)), u32::MAX)
        .max_wait(Duration::MAX)
        .build()
        .unwrap();
}

#[test]
fn an_error_in_a_further_limit_or_tier_says_which() {
    let daily = RateLimitLayer::limit(RATE).tier("pro", Rate::per_day(0), None);
    let builder = RateLimitLayer::inbound(RATE).tier_by(|_| None);
    refused(builder.clone().and("daily", daily).build(), "`and.daily.tiers.pro.rate` is 0/day");
    refused(builder.clone().tier("pro", RATE, 5).build(), "`tiers.pro.burst` is 5");
    refused(builder.clone().tier("", RATE, None).build(), "`tiers` is \"\"");
    let tiers =
        |count| (0..count).fold(builder.clone(), |b, n| b.tier(&format!("{n}"), RATE, None));
    tiers(254).build().unwrap();
    refused(tiers(255).build(), "`tiers` is 255");
    refused(
        BurstBucketLayer::inbound(RATE, 1).tier_by(|_| None).tier("pro", RATE, None).build(),
        "`tiers.pro.burst` is missing",
    );
}

#[test]
fn settings_that_would_do_nothing_or_contradict_each_other_are_refused() {
    let (plain, limit) = (RateLimitLayer::builder(RATE), RateLimitLayer::limit(RATE));
    refused(RateLimitLayer::inbound(RATE).tier("pro", RATE, None).build(), "`tiers` is set");
    refused(plain.clone().and("", limit.clone()).build(), "`and` is \"\"");
    refused(
        plain.clone().and("a", limit.clone()).and("a", limit.clone()).build(),
        "`and` is \"a\"",
    );
    refused(plain.clone().and("a", limit.clone().key(Key::host())).build(), "`and.a.key` is set");
    refused(plain.clone().max_wait(secs(1)).backpressure().build(), "`max_wait` is");
    let both = limit.clone().key(Key::host()).global();
    refused(RateLimitLayer::inbound(RATE).and("a", both).build(), "`and.a.global` is true");
    let limits =
        |count| (0..count).fold(plain.clone(), |b, n| b.and(&format!("{n}"), limit.clone()));
    limits(15).build().unwrap();
    refused(limits(16).build(), "`and` is 16");

    let config = |change: fn(&mut LimiterConfig)| {
        let mut config = LimiterConfig::new(RATE, None);
        change(&mut config);
        config
    };
    let keyed = config(|config| config.key = Some(KeyConfig::Ip));
    refused(RateLimitLayer::inbound_from(keyed.clone()).per_ip().build(), "`key` is Ip");
    refused(RateLimitLayer::builder_from(keyed).build(), "`key` is set");
    refused(RateLimitLayer::inbound_from(config(|c| c.fixed_rate = true)).build(), "`fixed_rate`");
    refused(
        RateLimitLayer::outbound_from(config(|c| c.headers = QuotaHeaders::Ietf)).build(),
        "`headers`",
    );
    refused(
        RateLimitLayer::outbound_from(config(|c| c.allow = vec!["::1".into()])).build(),
        "`allow`",
    );
}

#[test]
fn a_configuration_cannot_silently_drop_a_limit_that_the_code_added() {
    let (config, daily) = (LimiterConfig::new(RATE, Some(1)), RateLimitLayer::limit(RATE));
    let bucket = || BurstBucketLayer::builder(RATE, 1);
    refused(
        bucket().and("daily", daily.clone()).config(config.clone()).build(),
        "`and` is \"daily\"",
    );
    assert_eq!(
        bucket().config(config).and("daily", daily).build().unwrap().handle().config().and.len(),
        1
    );
}
