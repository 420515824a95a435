use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use redis::aio::ConnectionLike;
use tower_weir_core::ConfigError;
use tower_weir_limiter::store::WhenDown;

use crate::servers::{Resources, Servers};
use crate::{RedisConfig, RedisStore};

/// The settings of a [`RedisStore`].
#[derive(Clone)]
#[must_use]
pub struct RedisBuilder {
    config: RedisConfig,
    resources: Resources,
}

impl RedisStore {
    /// A store on one server, with the default settings. It connects when it is first used.
    ///
    /// `url` is like `redis://user:password@host:6379/0`, or `rediss://..` for TLS, or
    /// `unix:///path`.
    pub fn new(url: impl Into<String>) -> Result<Self, ConfigError> {
        Self::builder(url).build()
    }

    /// A store on one server, at a URL as for [`new`](Self::new).
    pub fn builder(url: impl Into<String>) -> RedisBuilder {
        Self::from_config(RedisConfig { url: Some(url.into()), ..RedisConfig::default() })
    }

    /// A store on a cluster, given the URLs of some of its nodes.
    pub fn cluster(nodes: impl IntoIterator<Item = impl Into<String>>) -> RedisBuilder {
        let cluster = nodes.into_iter().map(Into::into).collect();
        Self::from_config(RedisConfig { cluster, ..RedisConfig::default() })
    }

    /// A store on whichever server the sentinels call the primary.
    ///
    /// `service` is the primary's URL with the service's name for a host, as in
    /// `redis://:password@mymaster/0`. The sentinels are given the credentials in the first one's URL.
    pub fn sentinel(
        sentinels: impl IntoIterator<Item = impl Into<String>>,
        service: impl Into<String>,
    ) -> RedisBuilder {
        let mut builder = Self::builder(service);
        builder.config.sentinels = sentinels.into_iter().map(Into::into).collect();
        builder
    }

    /// A store on a connection to one server that the application already has.
    ///
    /// The store cannot replace it, so give it one that reconnects, such as a `ConnectionManager`.
    pub fn connection(
        connection: impl ConnectionLike + Clone + Send + Sync + 'static,
    ) -> RedisBuilder {
        let mut builder = Self::from_config(RedisConfig::default());
        builder.resources.connection = Some((Arc::new(connection), false));
        builder
    }

    /// As [`connection`](Self::connection), for a cluster or a proxy that shards keys like one.
    pub fn cluster_connection(
        connection: impl ConnectionLike + Clone + Send + Sync + 'static,
    ) -> RedisBuilder {
        let mut builder = Self::from_config(RedisConfig::default());
        builder.resources.connection = Some((Arc::new(connection), true));
        builder
    }

    /// A store as a configuration file describes it.
    pub fn from_config(config: RedisConfig) -> RedisBuilder {
        RedisBuilder { config, resources: Resources::default() }
    }
}

impl RedisBuilder {
    /// What every key's name begins with, to keep applications apart. Default: `weir`.
    pub fn prefix(mut self, prefix: impl Into<String>) -> Self {
        self.config.prefix = prefix.into();
        self
    }

    /// The longest that a call waits for Redis, connecting included. Default: 100 ms.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.config.deadline = deadline;
        self
    }

    /// What decides while Redis cannot. Default: [`WhenDown::LimitLocally`].
    pub fn when_down(mut self, policy: WhenDown) -> Self {
        self.config.when_down = policy;
        self
    }

    /// The most calls that wait for Redis at once. [`when_down`](Self::when_down) decides any more.
    /// Default: 32,768.
    pub fn max_pending(mut self, calls: usize) -> Self {
        self.config.max_pending = calls;
        self
    }

    /// The longest that a rejection is repeated without asking Redis again. Default: 1 s.
    ///
    /// It is also the longest that this process can miss another's refund or reset. With zero,
    /// Redis decides every call.
    pub fn remember_refusals(mut self, longest: Duration) -> Self {
        self.config.remember_refusals = longest;
        self
    }

    /// Trusts a private authority instead of the system's, or presents a client certificate.
    #[cfg(feature = "tls")]
    pub fn certificates(mut self, certificates: redis::TlsCertificates) -> Self {
        self.resources.certificates = Some(certificates);
        self
    }

    /// Replaces every plain setting, the addresses included.
    pub fn config(mut self, config: RedisConfig) -> Self {
        self.config = config;
        self
    }

    /// Checks the settings. It does no I/O, and needs no runtime.
    pub fn build(self) -> Result<RedisStore, ConfigError> {
        self.config.validate()?;
        let servers = Servers::new(&self.config, &self.resources)?;
        RedisStore::assemble(self.config, servers)
    }
}

impl fmt::Debug for RedisBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RedisBuilder").field("config", &self.config).finish_non_exhaustive()
    }
}
