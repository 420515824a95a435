use http::{HeaderMap, Response};
use tower_weir_core::Quota;
use tower_weir_core::QuotaHeaders::{self, *};
use tower_weir_http::internal::hints::{Advertised, Hints};
use tower_weir_http::internal::write_quota;

use crate::support::{headers, ms, secs};

const STYLES: [QuotaHeaders; 5] = [XRateLimit, Ietf, IetfDraft6, IetfDraft7, IetfDraft12];

fn quota(limit: u32, remaining: u32, reset: u64) -> Quota {
    Quota { limit, remaining, reset: secs(reset), window: secs(60) }
}

/// `lines` after limiters with these quotas have written, innermost first.
fn written(style: QuotaHeaders, lines: &[&str], quotas: &[Quota]) -> HeaderMap {
    let mut headers = headers(lines);
    for quota in quotas {
        write_quota(style, &mut headers, &format!("p{}", quota.limit), quota);
    }
    headers
}

#[test]
fn each_style_has_its_own_syntax() {
    let (bare, named) = ("ratelimit-policy: 20;w=60", r#"ratelimit-policy: "p20";q=20;w=60"#);
    let cases: [(_, &[_]); 6] = [
        (
            XRateLimit,
            &["x-ratelimit-limit: 20", "x-ratelimit-remaining: 7", "x-ratelimit-reset: 9"],
        ),
        (
            IetfDraft6,
            &["ratelimit-limit: 20", "ratelimit-remaining: 7", "ratelimit-reset: 9", bare],
        ),
        (IetfDraft7, &["ratelimit: limit=20, remaining=7, reset=9", bare]),
        (Ietf, &[r#"ratelimit: "p20";r=7;t=9"#, named]),
        (IetfDraft12, &[r#"ratelimit: "p20";a=7;w=9"#, named]),
        (None, &[]),
    ];
    let quota = Quota { limit: 20, remaining: 7, reset: ms(8_001), window: ms(59_001) };
    for (style, expected) in cases {
        assert_eq!(written(style, &[], &[quota]), headers(expected));
    }
    assert_eq!(QuotaHeaders::default(), XRateLimit);
}

#[test]
fn every_number_is_written_in_decimal() {
    for n in (0..10_200).chain([86_400, u32::MAX, 10_000]) {
        let headers = written(XRateLimit, &[], &[quota(n, n, n.into())]);
        assert_eq!(headers.values().filter(|value| **value == n.to_string()).count(), 3, "{n}");
    }
}

#[test]
fn a_client_reads_back_what_a_server_wrote_whatever_the_name() {
    for style in STYLES {
        for name in ["api", "", "a\";r=0, \"b\\", "line\r\nbreak é", "x, remaining=0, y"] {
            let mut response = Response::new(());
            write_quota(style, response.headers_mut(), name, &quota(20, 7, 9));
            let window = (style != XRateLimit).then_some(secs(60));
            let expected = Advertised {
                remaining: 7,
                reset: Some(secs(9)),
                limit: Some(20),
                window,
                ..Advertised::default()
            };
            assert_eq!(Hints::read(&(&response).into()).quotas[..], [expected], "{style:?} {name}");
        }
    }
}

#[test]
fn a_name_stays_one_string() {
    let mut headers = HeaderMap::new();
    write_quota(Ietf, &mut headers, "a\"b\\ ~\né", &quota(20, 7, 9));
    assert_eq!(headers["ratelimit"], r#""a\"b\\ ~%0a%c3%a9";r=7;t=9"#);
}

#[test]
fn of_stacked_limiters_the_tightest_is_described_in_either_order() {
    let pairs = [(quota(10, 2, 1), quota(100, 3, 50)), (quota(10, 3, 9), quota(100, 3, 8))];
    for style in STYLES {
        for (tight, loose) in pairs {
            assert_eq!(written(style, &[], &[tight, loose]), written(style, &[], &[tight]));
            assert_eq!(written(style, &[], &[loose, tight]), written(style, &[], &[tight]));
        }
    }
}

#[test]
fn a_refusal_keeps_describing_the_limit_that_refused() {
    for style in STYLES {
        for wait in ["retry-after: 2", "grpc-retry-pushback-ms: 2000"] {
            let refuser = quota(10, 3, 1);
            for outer in [quota(100, 1, 50), quota(100, 0, 1)] {
                let expected = written(style, &[wait], &[refuser]);
                assert_eq!(written(style, &[wait], &[refuser, outer]), expected);
            }
        }
    }
}

#[test]
fn a_quota_that_is_spent_for_longer_lengthens_the_wait() {
    for style in STYLES {
        for (before, after) in [
            ("retry-after: 1", "retry-after: 50"),
            ("retry-after: 51", "retry-after: 51"),
            ("grpc-retry-pushback-ms: 900", "grpc-retry-pushback-ms: 50000"),
            ("grpc-retry-pushback-ms: -1", "grpc-retry-pushback-ms: -1"),
        ] {
            let fields = written(style, &[before], &[quota(10, 0, 1), quota(100, 0, 50)]);
            let mut expected = written(style, &[], &[quota(100, 0, 50)]);
            expected.extend(headers(&[after]));
            assert_eq!(fields, expected);
        }
        assert_eq!(written(style, &["retry-after: 1"], &[quota(100, 1, 50)])["retry-after"], "1");
    }
}

#[test]
fn junk_from_an_inner_service_is_replaced() {
    let fields = written(XRateLimit, &["x-ratelimit-remaining: plenty"], &[quota(20, 7, 9)]);
    assert_eq!(fields, written(XRateLimit, &[], &[quota(20, 7, 9)]));
}
