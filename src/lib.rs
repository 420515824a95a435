//! Owns the examples and the tests that span several crates. The library is `tower-weir`.

#[cfg(doctest)]
#[doc = include_str!("../docs/servers.md")]
struct Servers;

#[cfg(doctest)]
#[doc = include_str!("../docs/clients.md")]
struct Clients;

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../docs/choosing.md")]
struct Choosing;

#[cfg(doctest)]
#[doc = include_str!("../docs/compile-errors.md")]
struct CompileErrors;

#[cfg(doctest)]
#[doc = include_str!("../docs/concurrency.md")]
struct Concurrency;

#[cfg(doctest)]
#[doc = include_str!("../docs/configuration.md")]
struct Configuration;

#[cfg(doctest)]
#[doc = include_str!("../docs/migrating.md")]
struct Migrating;

#[cfg(doctest)]
#[doc = include_str!("../docs/operating.md")]
struct Operating;

#[cfg(doctest)]
#[doc = include_str!("../docs/order.md")]
struct Order;

#[cfg(doctest)]
#[doc = include_str!("../docs/pacing.md")]
struct Pacing;

#[cfg(doctest)]
#[doc = include_str!("../docs/rules.md")]
struct Rules;

#[cfg(doctest)]
#[doc = include_str!("../docs/testing.md")]
struct Testing;

#[cfg(all(doctest, feature = "redis"))]
#[doc = include_str!("../docs/fleets.md")]
struct Fleets;

#[cfg(doctest)]
#[doc = include_str!("../docs/plans.md")]
struct Plans;

#[cfg(doctest)]
#[doc = include_str!("../docs/functions.md")]
struct Functions;

#[cfg(doctest)]
#[doc = include_str!("../docs/waiting.md")]
struct Waiting;
