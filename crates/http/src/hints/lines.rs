//! The header lines that may hold hints, found in one pass with no name hashed.

use std::time::{Duration, SystemTime};

use http::header::{AGE, DATE};
use http::{HeaderMap, HeaderValue};
use smallvec::SmallVec;

use super::time;

/// With [`MAX_LEN`], this bounds the parsing that a server can cause.
const MAX_LINES: usize = 32;
const MAX_LEN: usize = 1024;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Field {
    RetryAfter,
    RetryAfterMs,
    ShouldRetry,
    GrpcStatus,
    Pushback,
    Limit(Family),
    Remaining(Family),
    Reset(Family),
    ResetAfter,
    State,
    Policy,
    UsedOfLimit,
}

/// A set of separate fields for limit, remaining and reset.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Family {
    X,
    Hyphenated,
    Ietf,
    Requests,
    Tokens,
}

impl Field {
    #[inline]
    pub(super) fn named(name: &str) -> Option<Self> {
        Some(match name {
            "retry-after" => Self::RetryAfter,
            "retry-after-ms" => Self::RetryAfterMs,
            "stripe-should-retry" => Self::ShouldRetry,
            "grpc-status" => Self::GrpcStatus,
            "grpc-retry-pushback-ms" => Self::Pushback,
            "x-ratelimit-limit" => Self::Limit(Family::X),
            "x-ratelimit-remaining" => Self::Remaining(Family::X),
            "x-ratelimit-reset" => Self::Reset(Family::X),
            "x-ratelimit-reset-after" => Self::ResetAfter,
            "x-rate-limit-limit" => Self::Limit(Family::Hyphenated),
            "x-rate-limit-remaining" => Self::Remaining(Family::Hyphenated),
            "x-rate-limit-reset" => Self::Reset(Family::Hyphenated),
            "x-ratelimit-limit-requests" => Self::Limit(Family::Requests),
            "x-ratelimit-remaining-requests" => Self::Remaining(Family::Requests),
            "x-ratelimit-reset-requests" => Self::Reset(Family::Requests),
            "x-ratelimit-remaining-tokens" => Self::Remaining(Family::Tokens),
            "x-ratelimit-reset-tokens" => Self::Reset(Family::Tokens),
            "ratelimit-limit" => Self::Limit(Family::Ietf),
            "ratelimit-remaining" => Self::Remaining(Family::Ietf),
            "ratelimit-reset" => Self::Reset(Family::Ietf),
            "ratelimit" => Self::State,
            "ratelimit-policy" => Self::Policy,
            "x-shopify-shop-api-call-limit" => Self::UsedOfLimit,
            _ => return None,
        })
    }
}

pub(super) struct Lines<'a> {
    headers: &'a HeaderMap,
    found: SmallVec<[(Field, &'a str); 8]>,
}

impl<'a> Lines<'a> {
    pub(super) fn new(headers: &'a HeaderMap) -> Self {
        let found = headers
            .iter()
            .filter_map(|(name, value)| Some((Field::named(name.as_str())?, value)))
            .take(MAX_LINES)
            // An unreadable line stays, empty: for gRPC's pushback, that has a meaning.
            .map(|(field, value)| (field, text(value).unwrap_or_default()));
        Self { headers, found: found.collect() }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (Field, &'a str)> {
        self.found.iter().copied()
    }

    pub(super) fn all(&self, wanted: Field) -> impl Iterator<Item = &'a str> {
        self.iter().filter(move |(field, _)| *field == wanted).map(|(_, line)| line)
    }

    pub(super) fn first(&self, field: Field) -> Option<&'a str> {
        self.all(field).next()
    }

    /// How long a cache has held the response.
    pub(super) fn age(&self) -> Duration {
        self.headers.get(AGE).and_then(text).and_then(time::seconds).unwrap_or_default()
    }

    /// The time on the server's clock, which its dates are measured against, or else on ours.
    pub(super) fn now(&self) -> SystemTime {
        let date = self.headers.get(DATE).and_then(text);
        date.and_then(|date| httpdate::parse_http_date(date).ok()).unwrap_or_else(SystemTime::now)
    }
}

fn text(value: &HeaderValue) -> Option<&str> {
    if value.len() > MAX_LEN { None } else { value.to_str().ok().map(str::trim_ascii) }
}
