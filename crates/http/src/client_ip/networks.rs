//! Addresses in one spelling, and sets of them.

use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;

use ipnet::IpNet;
use tower_weir_core::ConfigError;

/// The top 96 bits of IPv6 addresses that stand for the IPv4 address in their last 32.
const MAPPED: u128 = 0xffff;
const NAT64: u128 = 0x64_ff9b << 64;

/// Unwraps IPv4-mapped and NAT64 addresses, which would otherwise all share one IPv6 prefix.
#[inline]
pub(super) fn canonical(ip: IpAddr) -> IpAddr {
    match ip {
        IpAddr::V6(v6) if matches!(v6.to_bits() >> 32, MAPPED | NAT64) => {
            Ipv4Addr::from_bits(v6.to_bits() as u32).into()
        }
        _ => ip,
    }
}

/// Networks of canonical addresses, merged and sorted so that a long list is searched quickly.
#[derive(Clone, Debug)]
pub(super) struct Networks(Arc<[IpNet]>);

impl Networks {
    pub(super) fn parse(
        setting: &'static str,
        cidrs: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<Self, ConfigError> {
        let parse = |text: &str| {
            let allowed = "a network or an address, such as `10.0.0.0/8` or `2001:db8::1`";
            network(text.trim()).ok_or_else(|| ConfigError::new(setting, text, allowed))
        };
        let networks: Result<Vec<_>, _> = cidrs.into_iter().map(|c| parse(c.as_ref())).collect();
        let mut networks = IpNet::aggregate(&networks?);
        networks.sort_unstable();
        Ok(Self(networks.into()))
    }

    #[inline]
    pub(super) fn contains(&self, ip: IpAddr) -> bool {
        let before = self.0.partition_point(|network| network.addr() <= ip);
        self.0[..before].last().is_some_and(|network| network.contains(&ip))
    }

    pub(super) fn as_slice(&self) -> &[IpNet] {
        &self.0
    }
}

fn network(text: &str) -> Option<IpNet> {
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()?.trunc();
    match (network, canonical(network.addr())) {
        (IpNet::V6(_), v4 @ IpAddr::V4(_)) if network.prefix_len() >= 96 => {
            IpNet::new(v4, network.prefix_len() - 96).ok()
        }
        _ => Some(network),
    }
}
