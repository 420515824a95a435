//! Owns the examples and the tests that span several crates. The library is `tower-weir`.

#[cfg(doctest)]
#[doc = include_str!("../docs/servers.md")]
struct Servers;

#[cfg(doctest)]
#[doc = include_str!("../docs/clients.md")]
struct Clients;
