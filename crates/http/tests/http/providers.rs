//! The fields that particular providers send.

use base64::Engine;
use base64::engine::general_purpose::STANDARD_NO_PAD;
use tower_weir_http::internal::hints::{Hints, Unit};

use crate::hints::{DATE, quota, quotas, read, refilling};
use crate::support::{ms, secs};

#[test]
fn each_provider_s_wait_in_milliseconds_is_read() {
    for name in ["retry-after-ms", "x-ms-retry-after-ms", "x-amz-retry-after"] {
        assert_eq!(read(503, &[&format!("{name}: 1500"), "retry-after: 2"]).wait, Some(ms(1_500)));
    }
    assert_eq!(read(429, &["retry-after: 1", "retry-after-ms: 0"]).wait, Some(secs(1)));
    assert_eq!(read(429, &["retry-after-ms: 0"]).wait, Some(secs(0)));
}

#[test]
fn a_retry_after_that_repeats_the_reset_in_milliseconds_is_read_as_such() {
    let wait = |retry_after| {
        read(429, &[retry_after, "x-ratelimit-remaining: 0", "x-ratelimit-reset-after: 3"]).wait
    };
    assert_eq!(wait("retry-after: 2450"), Some(ms(2_450)));
    assert_eq!(wait("retry-after: 600"), Some(secs(600)));
    assert_eq!(wait("retry-after: 7200"), Some(secs(7_200)));
    // An hour's ban that happens to look like it.
    assert_eq!(wait("retry-after: 3600"), Some(secs(3_600)));
}

#[test]
fn a_reset_alone_is_the_wait_of_a_429() {
    for line in ["x-ratelimit-reset: 30", "ratelimit-reset: 30", "x-rate-limit-reset: 1772528730"] {
        assert_eq!(read(429, &[DATE, line]).wait, Some(secs(30)), "{line}");
        assert_eq!(read(403, &[DATE, line]), Hints::default(), "{line}");
    }
}

#[test]
fn each_quota_is_read_in_its_own_unit() {
    use Unit::*;

    for prefix in ["x-ratelimit", "x-rate-limit"] {
        let lines = [
            "limit-requests: 60",
            "remaining-requests: 59",
            "reset-requests: 1s",
            "limit-tokens: 9000",
            "remaining-tokens: 500",
            "reset-tokens: 56",
        ]
        .map(|line| format!("{prefix}-{line}"));
        let expected = [refilling(Requests, 59, 1, 60), refilling(Tokens, 500, 56, 9_000)];
        assert_eq!(quotas(&lines.each_ref().map(String::as_str)), expected);
    }

    let units = [
        ("requests", Requests),
        ("tokens", Tokens),
        ("input-tokens", InputTokens),
        ("output-tokens", OutputTokens),
    ];
    let fields = ["limit: 50", "remaining: 7", "reset: 2026-03-03T09:05:09Z"];
    let lines = units.map(|(unit, _)| fields.map(|f| format!("anthropic-ratelimit-{unit}-{f}")));
    let lines: Vec<_> = lines.iter().flatten().map(String::as_str).chain([DATE]).collect();
    assert_eq!(quotas(&lines), units.map(|(_, unit)| refilling(unit, 7, 9, 50)));
}

#[test]
fn each_provider_s_window_is_read() {
    let docker = ["ratelimit-limit: 100;w=21600", "ratelimit-remaining: 76;w=21600"];
    assert_eq!(quotas(&docker), [quota(76, 0, 100, 21_600)]);

    let gitlab = [
        DATE,
        "ratelimit-limit: 60",
        "ratelimit-observed: 100",
        "ratelimit-remaining: 3500",
        "ratelimit-reset: 1772530500",
    ];
    assert_eq!(quotas(&gitlab), [quota(3_500, 1_800, 60, 60)]);

    let hubspot = [
        "x-hubspot-ratelimit-max: 100",
        "x-hubspot-ratelimit-remaining: 98",
        "x-hubspot-ratelimit-interval-milliseconds: 10000",
        "x-hubspot-ratelimit-daily: 250000",
        "x-hubspot-ratelimit-daily-remaining: 12",
    ];
    assert_eq!(quotas(&hubspot), [quota(98, 0, 100, 10), quota(12, 0, 250_000, 86_400)]);

    let draft_12 = [r#"ratelimit: "API";a=7;w=9"#, r#"ratelimit-policy: "api";q=20;w=60"#];
    assert_eq!(quotas(&draft_12), [quota(7, 9, 20, 60)]);
}

#[test]
fn a_quota_in_two_dialects_is_one_quota() {
    let lines = [
        "ratelimit: min;r=7, day;r=900;t=500",
        "ratelimit-policy: min;q=20;w=60, day;q=1000;w=86400",
        "x-ratelimit-limit: 20",
        "x-ratelimit-remaining: 7",
        "x-ratelimit-reset: 9",
    ];
    assert_eq!(quotas(&lines), [quota(7, 9, 20, 60), quota(900, 500, 1_000, 86_400)]);
}

#[test]
fn the_time_until_a_quota_is_whole_is_not_the_wait() {
    let wait = |unit| {
        let lines = ["limit-UNIT: 120", "remaining-UNIT: 0", "reset-UNIT: 1m0s"]
            .map(|line| format!("x-ratelimit-{}", line.replace("UNIT", unit)));
        read(429, &lines.each_ref().map(String::as_str)).wait
    };
    assert_eq!((wait("requests"), wait("tokens")), (Some(ms(500)), None));
}

#[test]
fn the_resource_is_named_unless_the_limit_covers_the_host() {
    let resource = |status, lines| read(status, lines).resource;
    assert_eq!(resource(200, &["x-ratelimit-resource: search"]).unwrap(), "search");
    assert_eq!(
        resource(429, &["x-ratelimit-bucket: ab12", "x-ratelimit-scope: user"]).unwrap(),
        "ab12"
    );
    assert_eq!(resource(429, &["x-ratelimit-bucket: ab12", "x-ratelimit-global: true"]), None);
    assert_eq!(resource(429, &["x-ratelimit-bucket: ab12", "x-ratelimit-scope: global"]), None);
    assert_eq!(resource(200, &["x-ratelimit-resource: "]), None);
}

#[test]
fn an_answer_that_is_not_about_rate_is_not_throttling() {
    let permanent = Hints { retry: Some(false), ..Hints::default() };
    for message in [
        "grpc: received message larger than max (5000000 vs. 4194304)",
        "Received%20message%20larger%20than%20max%20(5000000%20vs.%204194304)",
        "gRPC message exceeds maximum size 4194304: 5000000",
        "Received message exceeds the maximum configured message size.",
        "message size 4194305 is larger than configured max 4194304",
    ] {
        let message = format!("grpc-message: {message}");
        assert_eq!(read(200, &["grpc-status: 8", &message]), permanent, "{message}");
    }
    assert!(read(200, &["grpc-status: 8", "grpc-message: quota exceeded"]).throttled);

    assert_eq!(read(429, &["x-should-retry: false", "retry-after: 20"]), permanent);
    assert!(read(429, &["x-should-retry: true"]).throttled);

    let lock_timeout = read(429, &["stripe-should-retry: true"]);
    assert_eq!(lock_timeout, Hints { retry: Some(true), ..Hints::default() });
    let reason = "stripe-rate-limited-reason: global-rate";
    assert!(read(429, &["stripe-should-retry: true", reason]).throttled);

    for status in [403, 500] {
        let atlassian = read(status, &["retry-after: 0", "x-ratelimit-remaining: 4"]);
        assert_eq!((atlassian.throttled, atlassian.wait), (false, None));
    }
    assert!(!read(403, &["retry-after: 0"]).throttled);
}

#[test]
fn google_s_retry_info_is_a_wait() {
    let wait = |details: &[u8], padding| {
        let text = STANDARD_NO_PAD.encode(details) + padding;
        read(200, &["grpc-status: 8", &format!("grpc-status-details-bin: {text}")]).wait
    };
    let bytes = |tag: u8, value: &[u8]| [&[tag, value.len() as u8], value].concat();
    let any = |name: &str, value: &[u8]| {
        let url = format!("type.googleapis.com/google.rpc.{name}");
        bytes(0x1a, &[bytes(0x0a, url.as_bytes()), bytes(0x12, value)].concat())
    };
    let status = |delay: &[u8]| {
        let details = [any("Help", b"\x0a\x02\x08\x63"), any("RetryInfo", &bytes(0x0a, delay))];
        [b"\x08\x08".to_vec(), bytes(0x12, b"slow down"), details.concat()].concat()
    };
    // 300 seconds and 500,000,000 nanoseconds.
    let whole = status(b"\x08\xac\x02\x10\x80\xca\xb5\xee\x01");
    assert_eq!((wait(&whole, ""), wait(&whole, "==")), (Some(ms(300_500)), Some(ms(300_500))));
    for length in 0..whole.len() {
        assert_eq!(wait(&whole[..length], ""), None, "cut at {length}");
    }
    let minus_one = b"\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01";
    assert_eq!(wait(&status(minus_one), ""), None);
}
