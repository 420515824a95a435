//! The host that a server was asked for. HTTP/1.1 puts it in `Host`, and HTTP/2 in the URI.

use std::borrow::Cow;

use http::header::HOST;

use crate::RequestHead;

impl<'a> RequestHead<'a> {
    /// The name of the host that the request is for, in any HTTP version: in lower case, and
    /// without a port or a final dot.
    ///
    /// It is `None` if the request names no host or several, since the application could believe
    /// any of them.
    pub fn host(&self) -> Option<Cow<'a, str>> {
        let mut names = server_names(self);
        let first = names.next().filter(|name| !name.is_empty())?;
        names.all(|name| name == first).then_some(first)
    }
}

/// The name in the URI, if it has one, and then that in each `Host` line.
pub fn server_names<'a>(head: &RequestHead<'a>) -> impl Iterator<Item = Cow<'a, str>> + use<'a> {
    let lines = head.headers.get_all(HOST).into_iter().map(|line| line.to_str().unwrap_or(""));
    head.uri.host().into_iter().chain(lines).map(name_in)
}

/// Clients may write any port and case and still reach the same site, so those must not count.
pub(crate) fn name_in(authority: &str) -> Cow<'_, str> {
    let host = authority.rsplit('@').next().unwrap_or(authority).trim_ascii();
    let name = match host.find(']') {
        Some(end) if host.starts_with('[') => &host[..=end],
        _ => host.split(':').next().unwrap_or(host).trim_end_matches('.'),
    };
    if name.bytes().any(|byte| byte.is_ascii_uppercase()) {
        name.to_ascii_lowercase().into()
    } else {
        name.into()
    }
}
