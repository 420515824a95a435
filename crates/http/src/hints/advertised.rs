//! The quota that a server advertises.

use std::cmp::Reverse;
use std::time::Duration;

use super::lines::{Family, Field, Lines};
use super::time;
use crate::fields::{split, unquote, values};

/// The most members that are read of one list. Each state is matched against each policy.
const MAX_MEMBERS: usize = 16;

/// Where a server says that this client stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Advertised {
    /// The requests left.
    pub remaining: u64,
    /// How long until there are more.
    pub reset: Option<Duration>,
    /// The whole quota.
    pub limit: Option<u64>,
    /// The period of `limit`.
    pub window: Option<Duration>,
}

/// The quota with least left or, of those, the one that comes back last.
pub(super) fn tightest(lines: &Lines<'_>) -> Option<Advertised> {
    let single = lines.iter().filter_map(|(field, line)| match field {
        Field::Remaining(family) => separate_fields(family, line, lines),
        Field::State => dictionary(line, lines),
        Field::UsedOfLimit => used_of_limit(line),
        _ => None,
    });
    let listed = members(lines, Field::State).filter_map(|member| named(member, lines));
    single.chain(listed).min_by_key(|quota| (quota.remaining, Reverse(quota.reset)))
}

/// `X-RateLimit-Remaining: 7` and its kin, up to the IETF's draft 6.
fn separate_fields(family: Family, remaining: &str, lines: &Lines<'_>) -> Option<Advertised> {
    let remaining = count(remaining)?;
    // Tokens say nothing about the number of requests, until there are none.
    if family == Family::Tokens && remaining > 0 {
        return None;
    }
    let relative = lines.first(Field::ResetAfter).filter(|_| family == Family::X);
    let reset = relative
        .and_then(time::seconds)
        .or_else(|| time::reset(lines.first(Field::Reset(family))?, lines));
    // Early drafts list the policies after the limit: `20, 20;w=60`.
    let limits = || members(lines, Field::Limit(family));
    let limit = limits().next().map(item).and_then(count);
    let window = window_of(limit, limits().chain(members(lines, Field::Policy)));
    Some(Advertised { remaining, reset, limit, window })
}

/// Draft 7: `limit=20, remaining=7, reset=9`.
fn dictionary(line: &str, lines: &Lines<'_>) -> Option<Advertised> {
    let get = |key| values(line, ',', key).next().map(item);
    let remaining = count(get("remaining")?)?;
    let limit = get("limit").and_then(count);
    let window = window_of(limit, members(lines, Field::Policy));
    Some(Advertised { remaining, reset: get("reset").and_then(time::seconds), limit, window })
}

/// Drafts 8 to 11, `"api";r=7;t=9`, and draft 12, `"api";a=7;w=9`.
fn named(state: &str, lines: &Lines<'_>) -> Option<Advertised> {
    let (remaining, reset) = match parameter(state, "r") {
        Some(remaining) => (remaining, parameter(state, "t")),
        None => (parameter(state, "a")?, parameter(state, "w")),
    };
    let name = item(state);
    let policy = members(lines, Field::Policy).find(|policy| item(policy) == name).unwrap_or("");
    // The draft has spelled the default unit both ways.
    if parameter(policy, "qu").is_some_and(|unit| !matches!(unit, "request" | "requests")) {
        return None;
    }
    Some(Advertised {
        remaining: count(remaining)?,
        reset: reset.and_then(time::seconds),
        limit: parameter(policy, "q").and_then(count),
        window: window(policy),
    })
}

/// Shopify's `32/40`.
fn used_of_limit(line: &str) -> Option<Advertised> {
    let (used, limit) = line.split_once('/')?;
    let (used, limit) = (count(used)?, count(limit)?);
    let remaining = limit.saturating_sub(used);
    Some(Advertised { remaining, reset: None, limit: Some(limit), window: None })
}

/// The window of the unnamed policy, such as `20;w=60`, that has this limit.
fn window_of<'a>(limit: Option<u64>, policies: impl Iterator<Item = &'a str>) -> Option<Duration> {
    let limit = limit?;
    policies.filter(|policy| count(item(policy)) == Some(limit)).find_map(window)
}

fn window(policy: &str) -> Option<Duration> {
    parameter(policy, "w").and_then(time::seconds).filter(|window| !window.is_zero())
}

fn members<'a>(lines: &Lines<'a>, field: Field) -> impl Iterator<Item = &'a str> {
    lines.all(field).flat_map(|line| split(line, ',')).take(MAX_MEMBERS)
}

/// A list member without its parameters.
fn item(member: &str) -> &str {
    split(member, ';').next().map_or("", unquote)
}

fn parameter<'a>(member: &'a str, key: &'static str) -> Option<&'a str> {
    values(member, ';', key).last()
}

/// Some servers write counts with a fraction, as in `598.0`.
fn count(text: &str) -> Option<u64> {
    time::seconds(text).map(|number| number.as_secs())
}
