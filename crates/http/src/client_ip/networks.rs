//! Sets of addresses.

use std::net::IpAddr;
use std::sync::Arc;

use ipnet::IpNet;
use tower_weir_core::ConfigError;

use super::address::Address;

/// Networks, merged and sorted so that a long list is searched quickly.
///
/// The families are apart, so that no IPv6 network, however wide, holds an IPv4 client.
#[derive(Clone, Debug)]
pub(super) struct Networks {
    ipv4: Arc<[Span]>,
    ipv6: Arc<[Span]>,
}

/// A network's first and last address.
type Span = (Address, Address);

impl Networks {
    pub(super) fn new(merged: &[IpNet]) -> Self {
        let family = |ipv4: bool| {
            let networks = merged.iter().filter(|network| network.addr().is_ipv4() == ipv4);
            let span =
                |net: &IpNet| (Address::literal(net.addr()), Address::literal(net.broadcast()));
            networks.map(span).collect()
        };
        Self { ipv4: family(true), ipv6: family(false) }
    }

    #[inline]
    pub(super) fn contains(&self, address: Address) -> bool {
        let spans = if address.is_ipv4() { &self.ipv4 } else { &self.ipv6 };
        let before = spans.partition_point(|&(first, _)| first <= address);
        spans[..before].last().is_some_and(|&(_, last)| address <= last)
    }
}

/// Reads `cidrs`, and merges and sorts them.
pub(super) fn merge(
    setting: &'static str,
    cidrs: impl IntoIterator<Item: AsRef<str>>,
) -> Result<Vec<IpNet>, ConfigError> {
    let parse = |text: &str| {
        let allowed = "a network or an address, such as `10.0.0.0/8` or `2001:db8::1`";
        network(text.trim()).ok_or_else(|| ConfigError::new(setting, text, allowed))
    };
    let networks: Result<Vec<_>, _> = cidrs.into_iter().map(|c| parse(c.as_ref())).collect();
    let mut networks = IpNet::aggregate(&networks?);
    networks.sort_unstable();
    Ok(networks)
}

fn network(text: &str) -> Option<IpNet> {
    let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)).ok()?.trunc();
    match (network, Address::from(network.addr()).ip()) {
        (IpNet::V6(_), v4 @ IpAddr::V4(_)) if network.prefix_len() >= 96 => {
            IpNet::new(v4, network.prefix_len() - 96).ok()
        }
        _ => Some(network),
    }
}
