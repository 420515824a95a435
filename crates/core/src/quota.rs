//! Quotas, as limiters and servers state them.

use std::time::Duration;

/// Where one key stands against one limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Quota {
    /// The most that a key may hold: a bucket's burst, or the count of a rate.
    pub limit: u32,
    /// How much of it is left.
    pub remaining: u32,
    /// How long until `remaining` next grows. Zero when nothing is used.
    pub reset: Duration,
    /// How long it takes for all of `limit` to come back.
    pub window: Duration,
}

/// Whether `quota` runs out before `other` or, with as much left, comes back later.
#[inline]
pub fn is_tighter(quota: &Quota, other: &Quota) -> bool {
    (quota.remaining, other.reset) < (other.remaining, quota.reset)
}

/// The response headers in which an `inbound` limiter states the client's quota.
///
/// Every time is in seconds from now, rounded up. The IETF draft has changed its syntax three
/// times, so choose the one that your clients read. The examples show 7 left of 20 a minute, with
/// more to come in 9 s.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
#[non_exhaustive]
pub enum QuotaHeaders {
    /// `X-RateLimit-Limit: 20`, `X-RateLimit-Remaining: 7` and `X-RateLimit-Reset: 9`.
    #[default]
    XRateLimit,
    /// Drafts 8 to 11: `RateLimit: "api";r=7;t=9` and `RateLimit-Policy: "api";q=20;w=60`.
    Ietf,
    /// `RateLimit-Limit: 20`, `RateLimit-Remaining: 7`, `RateLimit-Reset: 9` and
    /// `RateLimit-Policy: 20;w=60`.
    IetfDraft6,
    /// `RateLimit: limit=20, remaining=7, reset=9` and `RateLimit-Policy: 20;w=60`.
    IetfDraft7,
    /// `RateLimit: "api";a=7;w=9` and `RateLimit-Policy: "api";q=20;w=60`.
    IetfDraft12,
    /// No quota headers. A rejection still has `Retry-After`.
    None,
}
