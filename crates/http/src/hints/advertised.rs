//! The quotas that a server advertises.

use std::time::Duration;

use tower_weir_core::internal::{Advertised, Quotas};

use super::lines::Lines;
use super::providers::{FAMILIES, Family, USED_OF_LIMIT, Window};
use super::time;
use crate::fields::{split, unquote, values};

/// The most members that are read of one list. Each state is matched against each policy.
const MAX_MEMBERS: usize = 16;

const STATE: &str = "ratelimit";
const POLICY: &str = "ratelimit-policy";

/// Every quota, in an order that is the same for each response of one server.
pub(super) fn all(lines: &Lines<'_>) -> Quotas {
    let mut quotas = Quotas::new();
    quotas.extend(members(lines, STATE).filter_map(|member| named(member, lines)));
    quotas.extend(lines.all(STATE).filter_map(|line| dictionary(line, lines)));
    quotas.extend(lines.all(USED_OF_LIMIT).filter_map(used_of_limit));
    for family in FAMILIES {
        for quota in lines.all(family.remaining).filter_map(|line| separate(family, line, lines)) {
            // Servers that move to a newer dialect often keep sending the older one too.
            let counts = |quota: &Advertised| (quota.unit, quota.remaining, quota.limit);
            let same = |other: &&mut Advertised| counts(other) == counts(&quota);
            match quotas.iter_mut().find(same).filter(|_| quota.limit.is_some()) {
                Some(known) => known.reset = known.reset.or(quota.reset),
                None => quotas.push(quota),
            }
        }
    }
    quotas
}

/// The longest reset that comes with no count of what is left.
pub(super) fn bare_reset(lines: &Lines<'_>) -> Option<Duration> {
    let bare = FAMILIES.iter().filter(|family| lines.first(family.remaining).is_none());
    bare.filter_map(|family| reset(family, lines)).max()
}

/// `X-RateLimit-Remaining: 7` and the like.
fn separate(family: &Family, remaining: &str, lines: &Lines<'_>) -> Option<Advertised> {
    // Early drafts list the policies after the limit: `20, 20;w=60`.
    let limits = || members(lines, family.limit);
    let limit = limits().next().map(item).and_then(count);
    let of_family = || match family.window {
        Window::Unstated => None,
        Window::Millis(name) => time::millis(lines.first(name)?).filter(|time| !time.is_zero()),
        Window::Implied(name, window) => lines.first(name).map(|_| window),
    };
    Some(Advertised {
        unit: family.unit,
        remaining: count(item(remaining))?,
        reset: reset(family, lines),
        until_whole: family.until_whole,
        limit,
        window: window_of(limit, limits().chain(members(lines, POLICY))).or_else(of_family),
    })
}

fn reset(family: &Family, lines: &Lines<'_>) -> Option<Duration> {
    lines.each(family.reset).find_map(|text| time::reset(text, || lines.now()))
}

/// Draft 7: `limit=20, remaining=7, reset=9`.
fn dictionary(line: &str, lines: &Lines<'_>) -> Option<Advertised> {
    let get = |key| values(line, ',', key).next().map(item);
    let limit = get("limit").and_then(count);
    Some(Advertised {
        remaining: count(get("remaining")?)?,
        reset: get("reset").and_then(time::seconds),
        limit,
        window: window_of(limit, members(lines, POLICY)),
        ..Advertised::default()
    })
}

/// Drafts 8 to 11, `"api";r=7;t=9`, and draft 12, `"api";a=7;w=9`, whose names ignore case.
fn named(state: &str, lines: &Lines<'_>) -> Option<Advertised> {
    let (remaining, reset) = match parameter(state, "r") {
        Some(remaining) => (remaining, parameter(state, "t")),
        None => (parameter(state, "a")?, parameter(state, "w")),
    };
    let (name, policies) = (item(state), || members(lines, POLICY));
    let policy = policies()
        .find(|policy| item(policy) == name)
        .or_else(|| policies().find(|policy| item(policy).eq_ignore_ascii_case(name)))
        .unwrap_or("");
    // The draft has spelled the default unit both ways.
    if parameter(policy, "qu").is_some_and(|unit| !matches!(unit, "request" | "requests")) {
        return None;
    }
    Some(Advertised {
        remaining: count(remaining)?,
        reset: reset.and_then(time::seconds),
        limit: parameter(policy, "q").and_then(count),
        window: window(policy),
        ..Advertised::default()
    })
}

/// `32/40`.
fn used_of_limit(line: &str) -> Option<Advertised> {
    let (used, limit) = line.split_once('/')?;
    let (used, limit) = (count(used)?, count(limit)?);
    let remaining = limit.saturating_sub(used);
    Some(Advertised { remaining, limit: Some(limit), ..Advertised::default() })
}

/// The window of the unnamed policy, such as `20;w=60`, that has this limit.
fn window_of<'a>(limit: Option<u64>, policies: impl Iterator<Item = &'a str>) -> Option<Duration> {
    let limit = limit?;
    policies.filter(|policy| count(item(policy)) == Some(limit)).find_map(window)
}

fn window(policy: &str) -> Option<Duration> {
    parameter(policy, "w").and_then(time::seconds).filter(|window| !window.is_zero())
}

fn members<'a>(lines: &Lines<'a>, name: &'static str) -> impl Iterator<Item = &'a str> {
    lines.all(name).flat_map(|line| split(line, ',')).take(MAX_MEMBERS)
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
