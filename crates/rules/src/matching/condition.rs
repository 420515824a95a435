//! Which requests one rule is about.

use http::header::HOST;
use http::{HeaderName, HeaderValue, Method};
use tower_weir_core::ConfigError;

use super::trie::Segment;
use super::{host, path};
use crate::config::RuleConfig;

/// Registered methods that `http` has no constant for.
const OTHER_METHODS: [&str; 12] = [
    "COPY",
    "LINK",
    "LOCK",
    "MKCOL",
    "MOVE",
    "PROPFIND",
    "PROPPATCH",
    "QUERY",
    "REPORT",
    "SEARCH",
    "UNLINK",
    "UNLOCK",
];

/// A request must meet one entry of each list, and all of `headers`.
#[derive(Debug)]
pub(crate) struct Condition {
    /// `None` stands for any method.
    pub(super) methods: Vec<Option<Method>>,
    pub(super) hosts: Vec<Vec<Segment>>,
    pub(super) paths: Vec<Vec<Segment>>,
    /// In the order of their names. `None` stands for any value.
    pub(super) headers: Vec<(HeaderName, Option<HeaderValue>)>,
    /// A dry run leaves the request to later rules as well.
    pub(super) dry_run: bool,
}

impl Condition {
    pub(crate) fn new(rule: &RuleConfig) -> Result<Self, ConfigError> {
        let mut methods = each(&rule.method, |name| method(name).map(Some), None)?;
        // Routers give HEAD to the handler for GET.
        if methods.contains(&Some(Method::GET)) {
            methods.push(Some(Method::HEAD));
        }
        let headers = rule.header.iter().map(|(name, value)| header(name, value));
        let mut headers = headers.collect::<Result<Vec<_>, _>>()?;
        headers.sort_by(|(a, _), (b, _)| a.as_str().cmp(b.as_str()));
        if let Some(pair) = headers.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            return Err(ConfigError::new("header", &pair[0].0, "named only once"));
        }
        Ok(Self {
            methods,
            hosts: each(&rule.host, host::parse, vec![Segment::Anything])?,
            paths: each(&rule.path, path::parse, vec![Segment::Anything])?,
            headers,
            dry_run: rule.observe_only,
        })
    }
}

fn each<T>(
    texts: &[String],
    parse: impl Fn(&str) -> Result<T, ConfigError>,
    any: T,
) -> Result<Vec<T>, ConfigError> {
    if texts.is_empty() { Ok(vec![any]) } else { texts.iter().map(|it| parse(it.trim())).collect() }
}

/// Any word is a valid method, so only known ones are taken: a misspelled one would never match.
fn method(name: &str) -> Result<Method, ConfigError> {
    let upper = name.to_ascii_uppercase();
    let known = |method: &Method| {
        method.is_idempotent()
            || matches!(*method, Method::POST | Method::PATCH | Method::CONNECT)
            || OTHER_METHODS.contains(&method.as_str())
    };
    let allowed = "a method such as \"POST\", or a list such as [\"PUT\", \"DELETE\"]";
    upper.parse().ok().filter(known).ok_or_else(|| ConfigError::new("method", name, allowed))
}

fn header(name: &str, value: &str) -> Result<(HeaderName, Option<HeaderValue>), ConfigError> {
    let error = |allowed| ConfigError::new("header", name, allowed);
    let parsed: HeaderName = name.parse().map_err(|_| error("a header name, such as `x-plan`"))?;
    if parsed == HOST {
        return Err(error("given as `host`, because HTTP/2 has no such header"));
    }
    if value.trim() == "*" {
        return Ok((parsed, None));
    }
    // The value may be a secret, so the error leaves it out.
    let value = value.trim().parse().map_err(|_| error("given a value without control characters"));
    Ok((parsed, Some(value?)))
}
