//! A server for the client examples to call.

use std::sync::atomic::{AtomicU32, Ordering};

use axum::Router;
use axum::http::StatusCode;
use tokio::net::TcpListener;

/// Starts a server on loopback that fails every fourth request, and returns its URL.
pub(crate) async fn serve() -> std::io::Result<String> {
    // With `--all-features` reqwest has the tests' TLS, and will not start without a provider.
    #[cfg(feature = "tls")]
    #[allow(deprecated, reason = "it builds far faster than the other provider")]
    let _already = tokio_rustls::rustls::crypto::ring::default_provider().install_default();

    static REQUESTS: AtomicU32 = AtomicU32::new(1);
    let app = Router::new().fallback(async || match REQUESTS.fetch_add(1, Ordering::Relaxed) % 4 {
        0 => StatusCode::SERVICE_UNAVAILABLE,
        _ => StatusCode::OK,
    });
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("http://{}/", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());
    Ok(url)
}
