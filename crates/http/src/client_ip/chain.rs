//! Reads forwarding headers from the right, where the entries of trusted proxies are.
//!
//! Whatever a client wrote is further left, and is not even looked at until those are done, so it
//! can neither spoil them nor add work.

use std::net::{Ipv4Addr, Ipv6Addr};

use http::header::FORWARDED;
use http::{HeaderMap, HeaderName};

use super::address::Address;
use crate::fields;

/// The most entries that are read.
pub(super) const MAX_HOPS: usize = 32;

/// Room for a `Forwarded` element with two addresses, the longest host name and extensions.
const MAX_ENTRY: usize = 1024;

/// The address in each entry, nearest proxy first, or `None` for an entry that has none.
#[inline]
pub(super) fn entries<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = Option<Address>> + use<'a> {
    let forwarded = name == FORWARDED;
    let mut lines = headers.get_all(name).into_iter();
    let mut rest = None;
    let mut lost = false;
    std::iter::from_fn(move || {
        // Past an entry with no beginning, there is no telling which proxy wrote what.
        if lost {
            return None;
        }
        let line = rest.take().or_else(|| lines.next_back().map(|line| line.as_bytes()))?;
        let Some(start) = last_entry(line, forwarded) else {
            lost = true;
            return Some(None);
        };
        rest = start.checked_sub(1).map(|comma| &line[..comma]);
        let entry = str::from_utf8(line[start..].trim_ascii()).ok();
        let node = if forwarded { entry.and_then(for_parameter) } else { entry };
        Some(node.and_then(address))
    })
}

/// Where the last entry of `line` starts, unless it is too long or a quote in it never opens.
fn last_entry(line: &[u8], has_quotes: bool) -> Option<usize> {
    let mut quoted = false;
    for (at, &byte) in line.iter().enumerate().rev().take(MAX_ENTRY) {
        match byte {
            b',' if !quoted => return Some(at + 1),
            // An opening quote follows `=`, so one that follows a backslash is escaped.
            b'"' if has_quotes => quoted = !quoted || line[..at].ends_with(b"\\"),
            _ => {}
        }
    }
    (!quoted && line.len() <= MAX_ENTRY).then_some(0)
}

fn for_parameter(element: &str) -> Option<&str> {
    let mut values = fields::values(element, ';', "for");
    values.next().filter(|_| values.next().is_none())
}

/// Reads an address with or without brackets, a zone and a port.
#[inline]
fn address(node: &str) -> Option<Address> {
    let without_port = || node.rsplit_once(':').filter(|(_, port)| is_port(port)).map(|(ip, _)| ip);
    host(node).or_else(|| host(without_port()?))
}

#[inline]
fn host(text: &str) -> Option<Address> {
    if let Ok(v4) = text.parse::<Ipv4Addr>() {
        return Some(v4.into());
    }
    let v6 = text.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(text);
    let v6 = v6.split_once('%').map_or(v6, |(address, _zone)| address);
    v6.parse::<Ipv6Addr>().ok().map(Address::from)
}

/// A number, or RFC 7239's obfuscated stand-in for one.
fn is_port(text: &str) -> bool {
    text.starts_with('_') || text.parse::<u16>().is_ok()
}
