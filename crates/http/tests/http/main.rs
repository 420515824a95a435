//! The tests of `tower-weir-http`.

#[cfg(feature = "tracing")]
mod advice;
mod client_ip;
mod hints;
mod key;
mod key_config;
mod providers;
mod quota_headers;
mod rejection;
mod support;
