//! What a server's answer says about its quota, and about trying again.

mod advertised;
mod lines;
mod time;

use std::time::Duration;

use http::StatusCode;

pub use self::advertised::Advertised;
use self::lines::{Field, Lines};
use crate::{ResponseHead, grpc};

/// Everything that one response says about when to call again, in whichever dialect.
///
/// The values are the server's own and may be huge, so cap them before adding them to a time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    /// The call was refused for want of quota: a 429, gRPC's `RESOURCE_EXHAUSTED`, or a 403 that
    /// states a wait or a spent quota, as GitHub's does.
    pub refused: bool,
    /// The wait that a failed call states, or else the reset of the spent quota that refused it.
    /// `Retry-After` on a success or a redirect is about that one resource, and is left out.
    pub wait: Option<Duration>,
    /// Whether to retry a failed call, where the server says so outright.
    pub retry: Option<bool>,
    /// The quota of requests that has least left.
    pub quota: Option<Advertised>,
}

impl Hints {
    /// Reads a response. Fields that are malformed, over 1 KiB or stale from a cache are ignored.
    pub fn read(head: &ResponseHead<'_>) -> Self {
        let (status, headers) = (head.status, head.headers);
        let too_many = status == StatusCode::TOO_MANY_REQUESTS;
        if !headers.keys().any(|name| Field::named(name.as_str()).is_some()) {
            return Self { refused: too_many, ..Self::default() };
        }
        let lines = Lines::new(headers);
        let age = lines.age();
        let quota = if age.is_zero() { advertised::tightest(&lines) } else { None };

        let code = lines.first(Field::GrpcStatus).and_then(|code| code.parse().ok());
        if status.as_u16() < 400 && code.is_none_or(|code| code == grpc::OK) {
            return Self { quota, ..Self::default() };
        }

        let pushback = lines.first(Field::Pushback).map(time::pushback);
        let stated = pushback.flatten().or_else(|| time::retry_after(&lines));
        let spent = quota.filter(|quota| quota.remaining == 0);
        let refused = too_many
            || code == Some(grpc::RESOURCE_EXHAUSTED)
            || (status == StatusCode::FORBIDDEN && (stated.is_some() || spent.is_some()));
        let wait = match stated {
            Some(wait) => wait.checked_sub(age),
            None => spent.and_then(|quota| quota.reset).filter(|reset| refused && !reset.is_zero()),
        };
        let retry = match pushback {
            Some(None) => Some(false),
            _ => lines.first(Field::ShouldRetry).and_then(|advice| advice.parse().ok()),
        };
        Self { refused, wait, retry, quota }
    }
}
