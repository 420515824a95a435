//! The address at the other end of the socket, wherever the server put it.

use std::net::SocketAddr;

use http::Extensions;
#[cfg(feature = "tonic")]
use tonic::transport::server::{Connected, TcpConnectInfo};

use super::address::Address;

/// tonic exports this type by name only once a TLS provider is chosen, which is the user's to do.
#[cfg(feature = "tonic")]
type TlsConnectInfo =
    <tokio_rustls::server::TlsStream<tokio::net::TcpStream> as Connected>::ConnectInfo;

#[inline(always)]
pub(super) fn address(extensions: &Extensions) -> Option<Address> {
    Some(match socket(extensions)? {
        SocketAddr::V4(socket) => (*socket.ip()).into(),
        SocketAddr::V6(socket) => (*socket.ip()).into(),
    })
}

#[inline]
fn socket(extensions: &Extensions) -> Option<&SocketAddr> {
    #[cfg(feature = "axum")]
    if let Some(axum::extract::ConnectInfo(peer)) = extensions.get() {
        return Some(peer);
    }
    #[cfg(feature = "tonic")]
    if let Some(TcpConnectInfo { remote_addr: Some(peer), .. }) = extensions.get() {
        return Some(peer);
    }
    if let Some(peer) = extensions.get() {
        return Some(peer);
    }
    // tonic's own TLS adds the plain one too, but an acceptor of the user's gives only this.
    #[cfg(feature = "tonic")]
    if let Some(tls) = extensions.get::<TlsConnectInfo>() {
        return tls.get_ref().remote_addr.as_ref();
    }
    #[cfg(feature = "axum")]
    if let Some(axum::extract::connect_info::MockConnectInfo(peer)) = extensions.get() {
        return Some(peer);
    }
    None
}
