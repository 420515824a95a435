use std::time::{Duration, SystemTime};

use http::Response;
use tower_weir_http::internal::hints::{Advertised, Hints, Unit};

use crate::support::{headers, ms, secs};

/// 1,772,528,700 in Unix time.
pub(crate) const DATE: &str = "date: Tue, 03 Mar 2026 09:05:00 GMT";

pub(crate) fn read(status: u16, lines: &[&str]) -> Hints {
    let mut response = Response::builder().status(status).body(()).unwrap();
    *response.headers_mut() = headers(lines);
    Hints::read(&(&response).into())
}

trait Tightest {
    /// The quota of requests that has least left, or one of tokens that is spent.
    fn tightest(&self) -> Option<Advertised>;
}

impl Tightest for Hints {
    fn tightest(&self) -> Option<Advertised> {
        let counting =
            self.quotas.iter().filter(|it| it.unit == Unit::Requests || it.remaining == 0);
        counting.min_by_key(|it| (it.remaining, std::cmp::Reverse(it.reset))).copied()
    }
}

/// Zero stands for a part that is not stated.
pub(crate) fn quota(remaining: u64, reset: u64, limit: u64, window: u64) -> Option<Advertised> {
    let stated = |n| Some(n).filter(|n| *n > 0);
    let (reset, window) = (stated(reset).map(secs), stated(window).map(secs));
    Some(Advertised { remaining, reset, limit: stated(limit), window, ..Advertised::default() })
}

/// A quota whose reset is the time until it is whole.
pub(crate) fn refilling(unit: Unit, remaining: u64, reset: u64, limit: u64) -> Option<Advertised> {
    quota(remaining, reset, limit, 0).map(|quota| Advertised { unit, until_whole: true, ..quota })
}

pub(crate) fn quotas(lines: &[&str]) -> Vec<Option<Advertised>> {
    read(200, lines).quotas.into_iter().map(Some).collect()
}

#[test]
fn an_ordinary_response_says_nothing() {
    for status in [200, 403, 500, 503] {
        assert_eq!(read(status, &[DATE, "content-type: text/plain"]), Hints::default());
    }
    assert_eq!(read(429, &[]), Hints { throttled: true, ..Hints::default() });
}

#[test]
fn retry_after_is_seconds_a_fraction_or_a_date_on_the_server_s_clock() {
    for (value, wait) in [
        ("3", Some(secs(3))),
        (" 0 ", Some(secs(0))),
        ("2.0", Some(secs(2))),
        ("0.25", Some(ms(250))),
        ("1.0000000019", Some(Duration::new(1, 1))),
        ("9999999999", Some(secs(9_999_999_999))),
        ("99999999999999999999999999", Some(secs(u64::MAX))),
        ("Tue, 03 Mar 2026 09:05:03 GMT", Some(secs(3))),
        ("Tuesday, 03-Mar-26 09:05:03 GMT", Some(secs(3))),
        ("Tue Mar  3 09:05:03 2026", Some(secs(3))),
        ("Tue, 03 Mar 2026 09:04:59 GMT", None),
        ("1772528703", Some(secs(3))),
        ("1772528703500", Some(ms(3_500))),
        ("1772528699", None),
        ("2026-03-03T09:05:03Z", Some(secs(3))),
        ("1m30s", Some(secs(90))),
        ("250ms", Some(ms(250))),
    ] {
        assert_eq!(read(429, &[DATE, &format!("retry-after: {value}")]).wait, wait, "{value}");
    }
    for junk in ["", "-1", "+1", ".", "1.2.3", "1e9", "NaN", "soon", "3 s", "٣", &"1".repeat(1025)]
    {
        assert_eq!(read(429, &[&format!("retry-after: {junk}")]).wait, None, "{junk}");
    }
}

#[test]
fn without_a_date_field_our_own_clock_is_used() {
    let date = httpdate::fmt_http_date(SystemTime::now() + secs(3_600));
    let wait = read(503, &[&format!("retry-after: {date}")]).wait.unwrap();
    assert!(secs(3_000) < wait && wait <= secs(3_600), "{wait:?}");
}

#[test]
fn the_most_precise_wait_wins_then_the_longest() {
    let wait = |lines| read(429, lines).wait;
    assert_eq!(
        wait(&["retry-after: 1", "retry-after-ms: 20.5"]),
        Some(Duration::from_micros(20_500))
    );
    assert_eq!(wait(&["retry-after: 1", "retry-after-ms: junk"]), Some(secs(1)));
    assert_eq!(wait(&["retry-after: 1", "retry-after: 7", "retry-after: 2"]), Some(secs(7)));
    assert_eq!(wait(&["retry-after: 1", r#"ratelimit: "a";r=0;t=9"#]), Some(secs(1)));
}

#[test]
fn only_a_failure_states_a_wait() {
    for status in [200, 202, 301] {
        assert_eq!(read(status, &["retry-after: 5"]), Hints::default());
    }
    for status in [400, 503] {
        let expected = Hints { wait: Some(secs(5)), ..Hints::default() };
        assert_eq!(read(status, &["retry-after: 5"]), expected);
    }
}

#[test]
fn a_403_is_a_refusal_when_it_states_a_wait_or_a_spent_quota() {
    let github = |status, remaining| {
        let remaining = format!("x-ratelimit-remaining: {remaining}");
        let hints = read(status, &[DATE, &remaining, "x-ratelimit-reset: 1772528760"]);
        (hints.throttled, hints.wait)
    };
    assert_eq!(github(403, 0), (true, Some(secs(60))));
    assert_eq!(github(429, 0), (true, Some(secs(60))));
    assert_eq!(github(429, 5), (true, None));
    assert_eq!(github(403, 5), (false, None));
    assert_eq!(github(404, 0), (false, None));
    assert_eq!(github(200, 0), (false, None));
    assert!(read(403, &["retry-after: 60"]).throttled);
    assert_eq!(read(429, &["x-ratelimit-remaining: 0", "x-ratelimit-reset: 0"]).wait, None);
}

#[test]
fn a_reset_s_unit_is_told_from_its_value() {
    for (value, reset) in [
        ("9", Some(secs(9))),
        ("2592000", Some(secs(2_592_000))),
        ("1772528709", Some(secs(9))),
        ("1772528709.5", Some(ms(9_500))),
        ("1772528709500", Some(ms(9_500))),
        ("1772528000", Some(secs(0))),
        ("6m0s", Some(secs(360))),
        ("1h2m1.5s", Some(ms(3_721_500))),
        ("20ms", Some(ms(20))),
        ("2026-03-03T09:05:09Z", Some(secs(9))),
        ("Tue, 03 Mar 2026 09:05:09 GMT", Some(secs(9))),
        ("1772528709500000", Some(ms(9_500))),
        ("1772528709500000000", Some(ms(9_500))),
        ("17725287095", None),
        ("-9", None),
        ("later", None),
    ] {
        let lines = [DATE, "x-ratelimit-remaining: 7", &format!("x-ratelimit-reset: {value}")];
        assert_eq!(read(200, &lines).tightest().unwrap().reset, reset, "{value}");
    }
}

#[test]
fn each_vendor_s_quota_is_read() {
    let openai = ["x-ratelimit-limit-requests: 60", "x-ratelimit-reset-requests: 1s"];
    let openai = |tokens| {
        let rest = ["x-ratelimit-remaining-requests: 59", "x-ratelimit-reset-tokens: 6m0s", tokens];
        [&openai[..], &rest].concat()
    };
    let cases: [(&[&str], _); 9] = [
        (&["x-ratelimit-remaining: 598.0"], quota(598, 0, 0, 0)),
        (&["x-ratelimit-remaining: -1", "x-ratelimit-limit: 5"], None),
        (
            &["x-ratelimit-remaining: 7", "x-ratelimit-limit: 20, 5;w=1, 20;w=60"],
            quota(7, 0, 20, 60),
        ),
        (
            &[
                "x-ratelimit-remaining: 4",
                "x-ratelimit-reset: 1772528799.1",
                "x-ratelimit-reset-after: 2",
            ],
            quota(4, 2, 0, 0),
        ),
        (
            &[
                DATE,
                "x-rate-limit-limit: 900",
                "x-rate-limit-remaining: 7",
                "x-rate-limit-reset: 1772528709",
            ],
            quota(7, 9, 900, 0),
        ),
        (&["x-shopify-shop-api-call-limit: 32/40"], quota(8, 0, 40, 0)),
        (&["x-shopify-shop-api-call-limit: 41/40"], quota(0, 0, 40, 0)),
        (&openai("x-ratelimit-remaining-tokens: 1"), refilling(Unit::Requests, 59, 1, 60)),
        (&openai("x-ratelimit-remaining-tokens: 0"), refilling(Unit::Tokens, 0, 360, 0)),
    ];
    for (lines, expected) in cases {
        assert_eq!(read(200, lines).tightest(), expected, "{lines:?}");
    }
}

#[test]
fn of_several_ietf_quotas_the_tightest_that_counts_requests_is_read() {
    let policies = [
        r#"ratelimit-policy: "day";q=1000;w=86400, min;q=20;w=60;qu="requests";pk=:YQ==:"#,
        r#"ratelimit-policy: "bytes";q=9;qu="content-bytes", "zero";q=5;w=0"#,
    ];
    let cases: [(&[&str], _); 8] = [
        (&[r#"ratelimit: "day";r=900;t=500, "min";r=7;t=9;new=1"#], quota(7, 9, 20, 60)),
        (&["ratelimit: min; r=7; t=9", "ratelimit: day;a=7;w=500"], quota(7, 500, 1000, 86_400)),
        (&[r#"ratelimit: "bytes";r=1;t=1, "min";r=7"#], quota(7, 0, 20, 60)),
        (&[r#"ratelimit: "min";r=x, "other";r=3"#], quota(3, 0, 0, 0)),
        (&[r#"ratelimit: "zero";r=3"#], quota(3, 0, 5, 0)),
        (&[r#"ratelimit: "min";r=7"#, "x-ratelimit-remaining: 2"], quota(2, 0, 0, 0)),
        (&[r#"ratelimit: "min";t=9"#], None),
        (&[r#"ratelimit: "min;r=7"#], None),
    ];
    for (states, expected) in cases {
        assert_eq!(read(200, &[states, &policies].concat()).tightest(), expected, "{states:?}");
    }
}

#[test]
fn either_spelling_of_the_default_unit_counts_requests() {
    for unit in ["request", "requests"] {
        let policy = format!("ratelimit-policy: api;q=20;w=60;qu=\"{unit}\"");
        assert_eq!(read(200, &[&policy, "ratelimit: api;r=7;t=9"]).tightest(), quota(7, 9, 20, 60));
    }
}

#[test]
fn what_a_cache_held_is_stale() {
    let aged = |age| read(503, &[age, "retry-after: 10", "x-ratelimit-remaining: 0"]);
    assert_eq!(
        (aged("age: 0").wait, aged("age: 0").tightest()),
        (Some(secs(10)), quota(0, 0, 0, 0))
    );
    assert_eq!((aged("age: 4").wait, aged("age: 4").tightest()), (Some(secs(6)), None));
    assert_eq!(aged("age: 11"), Hints::default());
}

#[test]
fn grpc_pushback_is_a_wait_or_forbids_a_retry() {
    for (code, pushback, throttled, wait, retry) in [
        (8, "250", true, Some(ms(250)), None),
        (14, "0", false, Some(ms(0)), None),
        (8, "-1", true, None, Some(false)),
        (14, "soon", false, None, Some(false)),
        (14, "é", false, None, Some(false)),
        (14, "2147483648", false, None, Some(false)),
        (0, "250", false, None, None),
    ] {
        let code = format!("grpc-status: {code}");
        let lines = [code.as_str(), &format!("grpc-retry-pushback-ms: {pushback}")];
        let expected = Hints { throttled, wait, retry, ..Hints::default() };
        assert_eq!(read(200, &lines), expected, "{lines:?}");
    }
}

#[test]
fn stripe_s_advice_is_read() {
    assert_eq!(read(409, &["stripe-should-retry: true"]).retry, Some(true));
    assert_eq!(read(500, &["stripe-should-retry: false"]).retry, Some(false));
    assert_eq!(read(500, &["stripe-should-retry: maybe"]).retry, None);
}

#[test]
fn only_a_bounded_amount_is_read() {
    let after_members =
        |n| read(200, &[&format!("ratelimit: {}z;r=1", "a;r=9, ".repeat(n))]).tightest();
    assert_eq!((after_members(15), after_members(16)), (quota(1, 0, 0, 0), quota(9, 0, 0, 0)));

    let after_lines =
        |n| read(429, &[vec!["retry-after: 1"; n], vec!["retry-after: 2"]].concat()).wait;
    assert_eq!((after_lines(31), after_lines(32)), (Some(secs(2)), Some(secs(1))));
    assert_eq!(read(429, &[&format!("retry-after: {:>1024}", 3)]).wait, Some(secs(3)));
}
