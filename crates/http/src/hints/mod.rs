//! What a server's response says about its quotas, and about trying again.

mod advertised;
mod grpc_status;
mod lines;
mod providers;
mod time;

use std::time::Duration;

use http::{HeaderMap, HeaderValue, StatusCode};
pub use tower_weir_core::internal::{Advertised, Quotas, Unit};

use self::lines::Lines;
use crate::{ResponseHead, grpc};

/// Everything that one response says about when to call again, in whichever dialect.
///
/// The values are the server's own and may be huge, so cap them before adding them to a time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hints {
    /// The server throttled the call: a 429, gRPC's `RESOURCE_EXHAUSTED`, or a 403 that states a
    /// wait or a spent quota, as GitHub's does. Not if the response gives a cause other than rate.
    pub throttled: bool,
    /// The wait that a failed call states, or else the time until its spent quota admits a call.
    /// `Retry-After` on a success or a redirect is about that one resource, and is left out.
    pub wait: Option<Duration>,
    /// Whether to retry a failed call, where the server says so outright.
    pub retry: Option<bool>,
    /// Each advertised quota. One server lists them in the same order every time.
    pub quotas: Quotas,
    /// On a host that keeps separate quotas, the name of the one that all of this is about.
    pub resource: Option<HeaderValue>,
}

impl Hints {
    /// Reads a response. Fields that are malformed, over 1 KiB or stale from a cache are ignored.
    pub fn read(head: &ResponseHead<'_>) -> Self {
        let (status, headers) = (head.status, head.headers);
        if !headers.keys().any(|name| providers::is_hint(name.as_str())) {
            return Self { throttled: status == StatusCode::TOO_MANY_REQUESTS, ..Self::default() };
        }
        let lines = Lines::new(headers);
        let quotas = if lines.age().is_zero() { advertised::all(&lines) } else { Quotas::new() };
        let mut hints = Self { quotas, resource: resource(&lines, headers), ..Self::default() };

        let code = lines.first("grpc-status").and_then(|code| code.parse().ok());
        if status.as_u16() >= 400 || code.is_some_and(|code| code != grpc::OK) {
            hints.read_failure(head, code, &lines);
        }
        hints
    }

    fn read_failure(&mut self, head: &ResponseHead<'_>, code: Option<u8>, lines: &Lines<'_>) {
        let exhausted = code == Some(grpc::RESOURCE_EXHAUSTED);
        if exhausted && lines.first("grpc-message").is_some_and(grpc_status::is_oversized) {
            self.retry = Some(false);
            return;
        }
        let pushback = lines.first("grpc-retry-pushback-ms").map(grpc_status::pushback);
        let advice = lines.each(&providers::SHOULD_RETRY).find_map(|advice| advice.parse().ok());
        self.retry = if pushback == Some(None) { Some(false) } else { advice };

        let spent = || self.quotas.iter().filter(|quota| quota.remaining == 0);
        let is_spent = spent().next().is_some();
        let reset = spent().filter_map(Advertised::wait).max();
        let stated = pushback
            .flatten()
            .or_else(|| code.and_then(|_| grpc_status::retry_info(head.headers)))
            .or_else(|| retry_after(lines, reset))
            // Atlassian puts `Retry-After: 0` on every response while quota is left.
            .filter(|wait| !wait.is_zero() || is_spent || self.quotas.is_empty());

        let throttled = match head.status {
            StatusCode::TOO_MANY_REQUESTS => true,
            StatusCode::FORBIDDEN => is_spent || stated.is_some_and(|wait| !wait.is_zero()),
            _ => exhausted,
        };
        let other_cause = lines.has_any(&providers::NOT_ABOUT_RATE)
            && lines.first(providers::THROTTLE_REASON).is_none();
        self.throttled = throttled && !other_cause;
        self.wait = match stated {
            _ if other_cause && self.retry == Some(false) => None,
            Some(wait) => wait.checked_sub(lines.age()),
            None if self.throttled && lines.age().is_zero() => {
                reset.or_else(|| advertised::bare_reset(lines)).filter(|wait| !wait.is_zero())
            }
            None => None,
        };
    }
}

fn resource(lines: &Lines<'_>, headers: &HeaderMap) -> Option<HeaderValue> {
    let is_stated = |name| lines.first(name).is_some_and(|value| !value.is_empty());
    let name = providers::RESOURCE.into_iter().find(|name| is_stated(name))?;
    headers.get(name).filter(|_| !lines.has_any(&providers::WHOLE_HOST)).cloned()
}

/// The wait in milliseconds, or else the longest `Retry-After`. `reset` is the spent quota's.
fn retry_after(lines: &Lines<'_>, reset: Option<Duration>) -> Option<Duration> {
    let precise = lines.each(&providers::WAIT_MILLIS).find_map(time::millis);
    let waits = lines.all("retry-after").filter_map(|text| time::retry_after(text, || lines.now()));
    let coarse = waits.max().map(|wait| {
        // Read as milliseconds it agrees with the reset, to the second that resets are rounded to.
        // Whole minutes are exempt, because a real ban is a round number.
        let agrees = reset.is_some_and(|reset| (wait / 1_000).abs_diff(reset).as_secs() == 0);
        let in_millis = agrees && wait.as_secs() >= 1_000 && wait.as_secs() % 60 != 0;
        if in_millis { wait / 1_000 } else { wait }
    });
    // Azure sends `retry-after-ms: 0` beside `Retry-After: 1`.
    precise.filter(|wait| !wait.is_zero()).or(coarse).or(precise)
}
