//! Who the client is.

mod address;
#[cfg(feature = "tracing")]
mod advice;
mod chain;
mod networks;
mod peer;

use std::net::IpAddr;

use http::HeaderName;
use http::header::FORWARDED;
use tower_weir_core::internal::ensure;
use tower_weir_core::{ConfigError, KeyId};

use self::address::Address;
use self::chain::MAX_HOPS;
use self::networks::Networks;
use crate::RequestHead;
use crate::fields::header_name;

const X_FORWARDED_FOR: HeaderName = HeaderName::from_static("x-forwarded-for");

/// How to find a client's address. Pass it to a builder's `key`.
///
/// ```
/// # use tower_weir_http::ClientIp;
/// let direct = ClientIp::peer();
/// let behind_nginx = ClientIp::behind(["10.0.0.0/8"])?;
/// let behind_cloudflare = ClientIp::behind(["173.245.48.0/20"])?.header("CF-Connecting-IP")?;
/// let on_a_unix_socket = ClientIp::hops(1)?.ipv6_prefix(64)?;
/// # Ok::<(), tower_weir_core::ConfigError>(())
/// ```
///
/// IPv6 clients are grouped by their /56, since one subscriber has at least a /64 and often more.
/// IPv4-mapped and NAT64 (`64:ff9b::/96`) addresses count as the IPv4 address that they hold.
#[derive(Clone, Debug)]
pub struct ClientIp {
    trust: Trust,
    header: HeaderName,
    ipv6_prefix: u8,
    #[cfg(feature = "tracing")]
    advice: std::sync::Arc<advice::Advice>,
}

#[derive(Clone, Debug)]
enum Trust {
    Nobody,
    Proxies(Networks),
    Hops(usize),
}

/// The outcome of reading a request.
enum Found {
    Client(Address),
    /// The client's entry is missing or unreadable, and this is the last proxy before it.
    Proxy(Address),
}

impl Found {
    #[inline]
    fn address(self) -> Address {
        let (Self::Client(address) | Self::Proxy(address)) = self;
        address
    }
}

impl ClientIp {
    /// The socket's peer. No header is believed.
    ///
    /// It comes from axum's `ConnectInfo<SocketAddr>` or `MockConnectInfo` (feature `axum`),
    /// tonic's `TcpConnectInfo` or `TlsConnectInfo` (feature `tonic`), or a `SocketAddr` extension.
    pub fn peer() -> Self {
        Self {
            trust: Trust::Nobody,
            header: X_FORWARDED_FOR,
            ipv6_prefix: 56,
            #[cfg(feature = "tracing")]
            advice: Default::default(),
        }
    }

    /// The first address that is outside `cidrs`, going from the peer leftwards through
    /// `X-Forwarded-For`.
    ///
    /// An unreadable entry, or a chain of over 32, gives the last trusted address before it.
    pub fn behind(cidrs: impl IntoIterator<Item: AsRef<str>>) -> Result<Self, ConfigError> {
        let list = &networks::merge("trusted_proxies", cidrs)?;
        ensure(!list.is_empty(), "trusted_proxies", list, "at least one network")?;
        ensure(
            list.iter().all(|network| network.prefix_len() > 0),
            "trusted_proxies",
            list,
            "less than every address, or clients choose their own; for unknown proxies use `hops`",
        )?;
        Ok(Self { trust: Trust::Proxies(Networks::new(list)), ..Self::peer() })
    }

    /// The entry of `X-Forwarded-For` that is `hops` from the right, from 1 to 32.
    ///
    /// Most proxies add one entry each. Google's load balancer and Fly.io add two: the client's
    /// address and then their own.
    ///
    /// This needs no peer address, so it works on a Unix socket. It believes any peer, so it is
    /// safe only if clients cannot reach the server except through all the proxies.
    pub fn hops(hops: usize) -> Result<Self, ConfigError> {
        ensure((1..=MAX_HOPS).contains(&hops), "hops", hops, "from 1 to 32")?;
        Ok(Self { trust: Trust::Hops(hops), ..Self::peer() })
    }

    /// Reads RFC 7239's `Forwarded` in place of `X-Forwarded-For`.
    pub fn forwarded(self) -> Result<Self, ConfigError> {
        self.header(FORWARDED)
    }

    /// Reads this header in place of `X-Forwarded-For`. Unless it is that or `Forwarded`, it holds
    /// one address, as `CF-Connecting-IP` and `X-Real-IP` do, and of several the last counts.
    pub fn header(self, name: impl AsRef<str>) -> Result<Self, ConfigError> {
        let header = header_name(name.as_ref())?;
        let allowed = "set together with the proxies that may send it (`behind`) or `hops`";
        ensure(!matches!(self.trust, Trust::Nobody), "header", &header, allowed)?;
        Ok(Self { header, ..self })
    }

    /// How many leading bits of an IPv6 address make one client, from 1 to 128. The default is 56.
    pub fn ipv6_prefix(self, bits: u8) -> Result<Self, ConfigError> {
        ensure((1..=128).contains(&bits), "ipv6_prefix", bits, "from 1 to 128")?;
        Ok(Self { ipv6_prefix: bits, ..self })
    }

    /// The clients whose addresses, found in this way, are in `cidrs`.
    pub fn within(
        &self,
        cidrs: impl IntoIterator<Item: AsRef<str>>,
    ) -> Result<AllowList, ConfigError> {
        let networks = Networks::new(&networks::merge("within", cidrs)?);
        Ok(AllowList { client: self.clone(), networks })
    }

    /// The whole address that the request is charged to, if there is one.
    #[inline]
    pub fn address(&self, head: &RequestHead<'_>) -> Option<IpAddr> {
        self.find(head).map(|found| found.address().ip())
    }

    #[inline(always)]
    pub(crate) fn id(&self, head: &RequestHead<'_>) -> Option<KeyId> {
        Some(KeyId::from_bits(self.find(head)?.address().subscriber(self.ipv6_prefix)))
    }

    /// The address or network that `id` stands for. Unless `is_address` says that it is one, it may
    /// be a secret's digest, and is shown only if 32 of its bits rule that out.
    pub(crate) fn show(&self, id: KeyId, is_address: bool) -> Option<String> {
        let ip = std::net::Ipv6Addr::from_bits(id.to_bits()).to_canonical();
        match self.ipv6_prefix {
            _ if ip.is_ipv4() => Some(ip.to_string()),
            _ if id == KeyId::GLOBAL || !(is_address || id.to_bits().trailing_zeros() >= 32) => {
                None
            }
            128 => Some(ip.to_string()),
            bits => Some(format!("{ip}/{bits}")),
        }
    }

    pub(crate) fn id_of(&self, ip: IpAddr) -> KeyId {
        KeyId::from_bits(Address::from(ip).subscriber(self.ipv6_prefix))
    }

    pub(crate) fn report_no_peer(&self) {
        #[cfg(feature = "tracing")]
        self.advice.no_peer();
    }

    #[inline(always)]
    fn find(&self, head: &RequestHead<'_>) -> Option<Found> {
        match &self.trust {
            Trust::Nobody => {
                #[cfg(feature = "tracing")]
                self.advice.check_for_proxy(head.headers);
                peer::address(head.extensions).map(Found::Client)
            }
            Trust::Proxies(proxies) => self.walk_past(proxies, head),
            Trust::Hops(hops) => self.count_back(*hops, head),
        }
    }

    fn walk_past(&self, proxies: &Networks, head: &RequestHead<'_>) -> Option<Found> {
        let mut nearest = peer::address(head.extensions)?;
        if !proxies.contains(nearest) {
            return Some(Found::Client(nearest));
        }
        for (hop, entry) in chain::entries(head.headers, &self.header).enumerate() {
            match entry.filter(|_| hop < MAX_HOPS) {
                Some(ip) if proxies.contains(ip) && self.reads_a_chain() => nearest = ip,
                Some(ip) => return Some(Found::Client(ip)),
                None => return Some(Found::Proxy(nearest)),
            }
        }
        // The request began inside the trusted network.
        Some(Found::Client(nearest))
    }

    fn count_back(&self, hops: usize, head: &RequestHead<'_>) -> Option<Found> {
        let between = if self.reads_a_chain() { hops - 1 } else { 0 };
        let mut entries = chain::entries(head.headers, &self.header);
        let proxy = entries.by_ref().take(between).flatten().last();
        match entries.next().flatten() {
            Some(ip) => Some(Found::Client(ip)),
            None => proxy.or_else(|| peer::address(head.extensions)).map(Found::Proxy),
        }
    }

    fn reads_a_chain(&self) -> bool {
        self.header == X_FORWARDED_FOR || self.header == FORWARDED
    }
}

/// Clients in certain networks, from [`ClientIp::within`]. Use it to exempt them from a limit.
#[derive(Clone, Debug)]
pub struct AllowList {
    client: ClientIp,
    networks: Networks,
}

impl AllowList {
    /// Whether the client's whole address is listed.
    ///
    /// A request whose forwarding header is unreadable never is, even if its proxy's address is.
    pub fn contains(&self, head: &RequestHead<'_>) -> bool {
        matches!(self.client.find(head), Some(Found::Client(ip)) if self.networks.contains(ip))
    }
}
