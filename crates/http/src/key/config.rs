//! Keys from configuration files.

use tower_weir_core::{ClientIpConfig, ConfigError, KeyConfig};

use crate::{ClientIp, Key};

impl TryFrom<&KeyConfig> for Key {
    type Error = ConfigError;

    fn try_from(config: &KeyConfig) -> Result<Self, ConfigError> {
        let join = |keys: &[KeyConfig], join: fn(Self, Self) -> Self| {
            let keys = keys.iter().map(Self::try_from).collect::<Result<Vec<_>, _>>()?;
            let joined = keys.into_iter().reduce(join);
            joined.ok_or_else(|| ConfigError::new("key", config, "a list of at least one key"))
        };
        match config {
            KeyConfig::Global => Ok(Self::global()),
            KeyConfig::Ip => Ok(ClientIp::peer().into()),
            KeyConfig::ClientIp(config) => ClientIp::try_from(config).map(Self::from),
            KeyConfig::Header(name) => Self::header(name),
            #[cfg(feature = "axum")]
            KeyConfig::Route => Ok(Self::route()),
            KeyConfig::Host => Ok(Self::host()),
            KeyConfig::All(parts) => join(parts, Self::and),
            KeyConfig::First(choices) => join(choices, Self::or),
            _ => Err(ConfigError::new("key", config, "used with the `axum` feature")),
        }
    }
}

impl TryFrom<&ClientIpConfig> for ClientIp {
    type Error = ConfigError;

    fn try_from(config: &ClientIpConfig) -> Result<Self, ConfigError> {
        let mut client = match (config.trusted_proxies.as_slice(), config.hops) {
            ([], None) => Self::peer(),
            ([], Some(hops)) => Self::hops(hops)?,
            (proxies, None) => Self::behind(proxies)?,
            (_, Some(hops)) => {
                return Err(ConfigError::new("hops", hops, "left out beside `trusted_proxies`"));
            }
        };
        if let Some(name) = &config.header {
            client = client.header(name)?;
        }
        match config.ipv6_prefix {
            Some(bits) => client.ipv6_prefix(bits),
            None => Ok(client),
        }
    }
}
