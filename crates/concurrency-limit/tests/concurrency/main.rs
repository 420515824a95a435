//! `ConcurrencyLimitLayer` as its users call it. How well the adaptive limit does under load is
//! tested in the workspace's `tests/overload`.

mod adaptive;
#[cfg(feature = "http")]
mod http_modes;
mod settings;
mod slots;
mod support;
