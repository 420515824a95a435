//! The store's plain settings.

use std::fmt;
use std::time::Duration;

use redis::{ConnectionAddr, ConnectionInfo, ErrorKind, IntoConnectionInfo, RedisResult};
use tower_weir_core::ConfigError;
#[cfg(feature = "serde")]
use tower_weir_core::internal::any_case;
use tower_weir_core::internal::{ensure, ensure_span};
use tower_weir_limiter::store::WhenDown;

/// Every plain setting of a [`RedisStore`](crate::RedisStore). The builder's methods say more.
///
/// `Debug` hides passwords. Serializing does not, so that the result loads again.
#[derive(Clone, PartialEq, Eq)]
#[cfg_attr(
    feature = "serde",
    derive(serde::Deserialize, serde::Serialize),
    serde(default, deny_unknown_fields)
)]
pub struct RedisConfig {
    /// The server. With `sentinels`, its host is the name that they know the service by.
    pub url: Option<String>,
    /// Some nodes of a cluster, in place of `url`.
    pub cluster: Vec<String>,
    /// The sentinels that know where the primary is.
    pub sentinels: Vec<String>,
    /// What every key's name begins with. Default: `weir`.
    pub prefix: String,
    /// The longest that a call waits for Redis. Default: 100 ms.
    #[cfg_attr(feature = "serde", serde(with = "tower_weir_core::internal::duration_text"))]
    pub deadline: Duration,
    /// What decides while Redis cannot. Default: each process limits by itself.
    #[cfg_attr(feature = "serde", serde(deserialize_with = "any_case::deserialize"))]
    pub when_down: WhenDown,
    /// The most calls that wait for Redis at once. Default: 32,768.
    pub max_pending: usize,
    /// The longest that a rejection is repeated without asking Redis again. Default: 1 s.
    #[cfg_attr(feature = "serde", serde(with = "tower_weir_core::internal::duration_text"))]
    pub remember_refusals: Duration,
}

impl Default for RedisConfig {
    fn default() -> Self {
        Self {
            url: None,
            cluster: Vec::new(),
            sentinels: Vec::new(),
            prefix: "weir".into(),
            deadline: Duration::from_millis(100),
            when_down: WhenDown::default(),
            max_pending: 32_768,
            remember_refusals: Duration::from_secs(1),
        }
    }
}

impl RedisConfig {
    /// Checks all but the addresses, which the client library judges.
    pub(crate) fn validate(&self) -> Result<(), ConfigError> {
        let Self { prefix, deadline, max_pending, remember_refusals: memory, .. } = self;
        let plain = prefix.bytes().all(|byte| byte.is_ascii_graphic() && !b"{}".contains(&byte));
        let allowed = "printable ASCII without spaces or braces, and not empty";
        ensure(plain && !prefix.is_empty(), "prefix", prefix, allowed)?;
        ensure_span("deadline", *deadline)?;
        ensure(*max_pending > 0, "max_pending", max_pending, "at least 1")?;
        let brief = *memory <= Duration::from_secs(3_600);
        ensure(brief, "remember_refusals", memory, "at most an hour")
    }
}

impl fmt::Debug for RedisConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn all(urls: &[String]) -> Vec<Redacted<'_>> {
            urls.iter().map(|url| Redacted(url)).collect()
        }
        f.debug_struct("RedisConfig")
            .field("url", &self.url.as_deref().map(Redacted))
            .field("cluster", &all(&self.cluster))
            .field("sentinels", &all(&self.sentinels))
            .field("prefix", &self.prefix)
            .field("deadline", &self.deadline)
            .field("when_down", &self.when_down)
            .field("max_pending", &self.max_pending)
            .field("remember_refusals", &self.remember_refusals)
            .finish()
    }
}

pub(crate) fn parse_url(url: &str) -> RedisResult<ConnectionInfo> {
    let info = url.trim().into_connection_info()?;
    // In `redis://user:123#abc@host`, a part of the password would pass for the address.
    let after_address = url.splitn(3, '/').last().and_then(|rest| rest.split_once(['/', '?', '#']));
    if after_address.is_some_and(|(_, after)| after.contains('@'))
        && !matches!(info.addr(), ConnectionAddr::Unix(_))
    {
        return Err((ErrorKind::InvalidClientConfig, "an `@` follows the address").into());
    }
    Ok(info)
}

/// Shows only a URL's address. In one that does not parse, the password could be anywhere.
pub(crate) struct Redacted<'a>(pub(crate) &'a str);

impl fmt::Debug for Redacted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match parse_url(self.0) {
            Ok(info) => info.addr().to_string().fmt(f),
            Err(_) => f.write_str("a URL that is not shown"),
        }
    }
}
