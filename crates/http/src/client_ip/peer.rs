//! The address at the other end of the socket, wherever the server put it.

use std::net::{IpAddr, SocketAddr};

use http::Extensions;

use super::networks::canonical;

#[inline]
pub(super) fn address(extensions: &Extensions) -> Option<IpAddr> {
    socket(extensions).map(|socket| canonical(socket.ip()))
}

#[inline]
fn socket(extensions: &Extensions) -> Option<SocketAddr> {
    #[cfg(feature = "axum")]
    if let Some(axum::extract::ConnectInfo(peer)) = extensions.get() {
        return Some(*peer);
    }
    // tonic adds this under TLS too.
    #[cfg(feature = "tonic")]
    if let Some(tonic::transport::server::TcpConnectInfo { remote_addr: Some(peer), .. }) =
        extensions.get()
    {
        return Some(*peer);
    }
    if let Some(peer) = extensions.get() {
        return Some(*peer);
    }
    #[cfg(feature = "axum")]
    if let Some(axum::extract::connect_info::MockConnectInfo(peer)) = extensions.get() {
        return Some(*peer);
    }
    None
}
