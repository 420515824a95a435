//! Addresses in one spelling.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

/// The top 96 bits of IPv6 addresses that stand for the IPv4 address in their last 32.
const MAPPED: u128 = 0xffff;
const NAT64: u128 = 0x64_ff9b << 64;

/// An address as a number, which stays in registers where an `IpAddr` does not.
///
/// IPv4 is held in its mapped form. NAT64 addresses are too, or they would all share one prefix.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Address(u128);

impl Address {
    #[inline]
    pub(super) fn is_ipv4(self) -> bool {
        self.0 >> 32 == MAPPED
    }

    /// All of an IPv4 address, or the leading `ipv6_prefix` bits of another.
    #[inline]
    pub(super) fn subscriber(self, ipv6_prefix: u8) -> u128 {
        if self.is_ipv4() { self.0 } else { self.0 & (u128::MAX << (128 - ipv6_prefix)) }
    }

    pub(super) fn ip(self) -> IpAddr {
        Ipv6Addr::from_bits(self.0).to_canonical()
    }

    /// `ip` as it is, even in the NAT64 range: for the bounds of a network.
    #[inline]
    pub(super) fn literal(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(v4) => v4.into(),
            IpAddr::V6(v6) => Self(v6.to_bits()),
        }
    }
}

impl From<Ipv4Addr> for Address {
    #[inline]
    fn from(ip: Ipv4Addr) -> Self {
        Self(MAPPED << 32 | u128::from(ip.to_bits()))
    }
}

impl From<Ipv6Addr> for Address {
    #[inline]
    fn from(ip: Ipv6Addr) -> Self {
        match ip.to_bits() {
            bits if bits >> 32 == NAT64 => Ipv4Addr::from_bits(bits as u32).into(),
            bits => Self(bits),
        }
    }
}

impl From<IpAddr> for Address {
    #[inline]
    fn from(ip: IpAddr) -> Self {
        match ip {
            IpAddr::V4(v4) => v4.into(),
            IpAddr::V6(v6) => v6.into(),
        }
    }
}
