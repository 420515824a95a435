//! No response makes reading hints or writing a quota panic, and a written quota reads back.

#![no_main]

use std::time::Duration;

use http::{HeaderValue, Response};
use tower_weir_core::Quota;
use tower_weir_core::QuotaHeaders::*;
use tower_weir_http::internal::hints::Hints;
use tower_weir_http::internal::write_quota;

/// The first byte of each input line chooses its name, so that the effort goes into values.
const NAMES: [&str; 25] = [
    "age",
    "anthropic-ratelimit-requests-limit",
    "anthropic-ratelimit-requests-remaining",
    "anthropic-ratelimit-requests-reset",
    "date",
    "grpc-message",
    "grpc-retry-pushback-ms",
    "grpc-status",
    "grpc-status-details-bin",
    "ratelimit",
    "ratelimit-policy",
    "ratelimit-remaining",
    "ratelimit-reset",
    "retry-after",
    "retry-after-ms",
    "stripe-should-retry",
    "x-hubspot-ratelimit-interval-milliseconds",
    "x-hubspot-ratelimit-remaining",
    "x-ratelimit-limit",
    "x-ratelimit-remaining",
    "x-ratelimit-reset",
    "x-ratelimit-reset-after",
    "x-ratelimit-resource",
    "x-shopify-shop-api-call-limit",
    "x-should-retry",
];

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut response = Response::new(());
    for line in input.split(|&byte| byte == b'\n').take(100) {
        if let Some((&name, value)) = line.split_first()
            && let Ok(value) = HeaderValue::from_bytes(value)
        {
            response.headers_mut().append(NAMES[usize::from(name) % NAMES.len()], value);
        }
    }
    for status in [200, 403, 429] {
        *response.status_mut() = status.try_into().unwrap();
        let hints = Hints::read(&(&response).into());
        assert!(hints.throttled || hints.retry.is_some() || status != 429);
    }

    let name = String::from_utf8_lossy(&input[..input.len().min(64)]);
    let (remaining, reset) = (input.len() as u32 % 3, Duration::from_secs(9));
    let quota = Quota { limit: 20, remaining, reset, window: Duration::from_secs(60) };
    for style in [XRateLimit, Ietf, IetfDraft6, IetfDraft7, IetfDraft12] {
        write_quota(style, &mut response.headers().clone(), &name, &quota);

        let mut ours = Response::new(());
        write_quota(style, ours.headers_mut(), &name, &quota);
        let read = Hints::read(&(&ours).into()).quotas[0];
        assert_eq!(
            (read.remaining, read.reset, read.limit),
            (remaining.into(), Some(reset), Some(20))
        );
    }
});
