//! Where Redis is, and how each kind of deployment is connected to.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use redis::aio::ConnectionLike;
use redis::cluster::ClusterClient;
use redis::io::tcp::TcpSettings;
use redis::sentinel::{SentinelClient, SentinelClientBuilder, SentinelServerType};
use redis::{AsyncConnectionConfig, Client, ConnectionAddr, ConnectionInfo, RedisResult, TlsMode};
use tower_weir_core::ConfigError;

use crate::config::{Redacted, RedisConfig, parse_url};
use crate::failure::Failure;
use crate::job::Jobs;
use crate::script;

/// Callers do not wait for this; they have their deadline.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);

/// A cluster is of use without a frozen node, so the others must not wait long for it.
const NODE_CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// Enough to follow a MOVED and then an ASK.
const REDIRECTS: u32 = 2;

/// Any of the client library's connections.
pub(crate) trait Connection: Send + Sync {
    fn run<'a>(&'a self, jobs: &'a Jobs<'a>) -> BoxFuture<'a, RedisResult<Vec<u8>>>;
}

impl<C: ConnectionLike + Clone + Send + Sync> Connection for C {
    fn run<'a>(&'a self, jobs: &'a Jobs<'a>) -> BoxFuture<'a, RedisResult<Vec<u8>>> {
        Box::pin(async move { script::run(&mut self.clone(), jobs).await })
    }
}

/// What a builder can be given that a configuration file cannot hold.
#[derive(Clone, Default)]
pub(crate) struct Resources {
    /// The application's own connection, and whether it leads to a cluster.
    pub(crate) connection: Option<(Arc<dyn Connection>, bool)>,
    #[cfg(feature = "tls")]
    pub(crate) certificates: Option<redis::TlsCertificates>,
}

pub(crate) struct Servers {
    topology: Topology,
    #[cfg(feature = "tls")]
    uses_tls: bool,
}

enum Topology {
    Single(Client),
    Cluster(ClusterClient),
    Sentinel(tokio::sync::Mutex<SentinelClient>),
    Supplied { connection: Arc<dyn Connection>, is_cluster: bool },
}

impl Servers {
    pub(crate) fn new(config: &RedisConfig, resources: &Resources) -> Result<Self, ConfigError> {
        let url = parse("url", config.url.as_slice())?;
        let nodes = parse("cluster", &config.cluster)?;
        let sentinels = parse("sentinels", &config.sentinels)?;
        let all = || url.iter().chain(&nodes).chain(&sentinels);
        let (setting, topology) = match (
            &resources.connection,
            &url[..],
            &nodes[..],
            &sentinels[..],
        ) {
            (Some((connection, is_cluster)), [], [], []) => (
                "url",
                Ok(Topology::Supplied { connection: connection.clone(), is_cluster: *is_cluster }),
            ),
            (None, [url], [], []) => ("url", single(url, resources)),
            (None, [], [_, ..], []) => ("cluster", cluster(&nodes, config.deadline, resources)),
            (None, [url], [], [_, ..]) => ("sentinels", sentinel(url, &sentinels, resources)),
            _ => {
                let allowed = "set for one server or with `sentinels`, and unset with `cluster` or \
                               a connection of your own";
                return Err(ConfigError::new("url", config.url.as_deref().map(Redacted), allowed));
            }
        };
        let topology = topology.map_err(|error| {
            let addresses: Vec<_> = all().map(|info| info.addr().to_string()).collect();
            ConfigError::new(setting, addresses, format!("usable by the Redis client ({error})"))
        })?;
        Ok(Self {
            topology,
            #[cfg(feature = "tls")]
            uses_tls: all().any(|info| tls_mode(info).is_some()),
        })
    }

    pub(crate) fn is_cluster(&self) -> bool {
        matches!(self.topology, Topology::Cluster(_) | Topology::Supplied { is_cluster: true, .. })
    }

    pub(crate) async fn connect(&self) -> Result<Arc<dyn Connection>, Failure> {
        // rustls panics if it has no provider, or two, and the application has not chosen one.
        #[cfg(feature = "tls")]
        #[allow(deprecated, reason = "ring lacks post-quantum exchange, but builds anywhere")]
        if self.uses_tls {
            _ = rustls::crypto::ring::default_provider().install_default();
        }
        match tokio::time::timeout(CONNECT_TIMEOUT, self.topology.connect()).await {
            Ok(outcome) => Ok(outcome?),
            Err(_) => Err(Failure::Deadline(CONNECT_TIMEOUT)),
        }
    }
}

impl Topology {
    async fn connect(&self) -> RedisResult<Arc<dyn Connection>> {
        let config =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        Ok(match self {
            Self::Single(client) => {
                Arc::new(client.get_multiplexed_async_connection_with_config(&config).await?)
            }
            Self::Cluster(client) => Arc::new(client.get_async_connection().await?),
            Self::Sentinel(client) => {
                Arc::new(client.lock().await.get_async_connection_with_config(&config).await?)
            }
            Self::Supplied { connection, .. } => connection.clone(),
        })
    }
}

/// With two batches on their way, Nagle's algorithm would hold back the second.
fn tcp() -> TcpSettings {
    TcpSettings::default().set_nodelay(true)
}

fn parse(setting: &'static str, urls: &[String]) -> Result<Vec<ConnectionInfo>, ConfigError> {
    let parse = |url: &String| {
        let info = parse_url(url).map_err(|error| {
            let allowed = if url.trim().starts_with("rediss:") && cfg!(not(feature = "tls")) {
                "without TLS, unless the feature `redis-tls` (`tls` of tower-weir-redis) is on"
                    .into()
            } else {
                format!("like redis://user:password@host:6379/0, percent-encoded ({error})")
            };
            ConfigError::new(setting, Redacted(url), allowed)
        })?;
        Ok(info.set_tcp_settings(tcp()))
    };
    urls.iter().map(parse).collect()
}

fn tls_mode(info: &ConnectionInfo) -> Option<TlsMode> {
    match info.addr() {
        ConnectionAddr::TcpTls { insecure: true, .. } => Some(TlsMode::Insecure),
        ConnectionAddr::TcpTls { .. } => Some(TlsMode::Secure),
        _ => None,
    }
}

#[cfg_attr(not(feature = "tls"), expect(unused_variables))]
fn single(url: &ConnectionInfo, resources: &Resources) -> RedisResult<Topology> {
    #[cfg(feature = "tls")]
    if let Some(certificates) = &resources.certificates {
        return Client::build_with_tls(url.clone(), certificates.clone()).map(Topology::Single);
    }
    Client::open(url.clone()).map(Topology::Single)
}

#[cfg_attr(not(feature = "tls"), expect(unused_variables))]
fn cluster(
    nodes: &[ConnectionInfo],
    deadline: Duration,
    resources: &Resources,
) -> RedisResult<Topology> {
    let builder = ClusterClient::builder(nodes.to_vec())
        .tcp_settings(tcp())
        .connection_timeout(NODE_CONNECT_TIMEOUT)
        .response_timeout(deadline.max(NODE_CONNECT_TIMEOUT))
        .retries(REDIRECTS)
        .min_retry_wait(1)
        .max_retry_wait(20);
    #[cfg(feature = "tls")]
    let builder = resources.certificates.iter().cloned().fold(builder, |b, set| b.certs(set));
    builder.build().map(Topology::Cluster)
}

/// `url` has the service's name for a host. The sentinels share the first one's credentials.
#[cfg_attr(not(feature = "tls"), expect(unused_variables))]
fn sentinel(
    url: &ConnectionInfo,
    sentinels: &[ConnectionInfo],
    resources: &Resources,
) -> RedisResult<Topology> {
    type Builder = SentinelClientBuilder;
    fn set<T>(builder: Builder, value: Option<T>, setter: fn(Builder, T) -> Builder) -> Builder {
        value.into_iter().fold(builder, setter)
    }

    let (ConnectionAddr::Tcp(service, _) | ConnectionAddr::TcpTls { host: service, .. }) =
        url.addr()
    else {
        return Err((redis::ErrorKind::InvalidClientConfig, "`url` names no service").into());
    };
    let (primary, sentinel) = (url.redis_settings(), sentinels[0].redis_settings());
    let addresses = sentinels.iter().map(|info| info.addr().clone());
    let mut builder = Builder::new(addresses, service, SentinelServerType::Master)?
        .set_client_to_redis_db(primary.db())
        .set_client_to_redis_protocol(primary.protocol())
        .set_client_to_redis_tcp_settings(tcp());
    builder = set(builder, tls_mode(url), Builder::set_client_to_redis_tls_mode);
    builder = set(builder, primary.username(), Builder::set_client_to_redis_username);
    builder = set(builder, primary.password(), Builder::set_client_to_redis_password);
    builder = set(builder, sentinel.username(), Builder::set_client_to_sentinel_username);
    builder = set(builder, sentinel.password(), Builder::set_client_to_sentinel_password);
    #[cfg(feature = "tls")]
    {
        let for_tls = |info| tls_mode(info).and(resources.certificates.clone());
        builder = set(builder, for_tls(url), Builder::set_client_to_redis_certificates);
        builder =
            set(builder, for_tls(&sentinels[0]), Builder::set_client_to_sentinel_certificates);
    }
    Ok(Topology::Sentinel(builder.build()?.into()))
}
