//! One tower layer that chooses each request's limits by ordered rules, and reloads them while the
//! server runs.
//!
//! ```
//! # #[cfg(feature = "serde")] {
//! use tower_weir_rules::RulesLayer;
//!
//! let rules = RulesLayer::builder(toml::from_str(r#"
//!     key = "ip"
//!
//!     [[rules]]
//!     name = "login"
//!     method = "POST"
//!     path = "/login"
//!     limit = { rate = "5/min" }
//!
//!     [[rules]]
//!     name = "the_rest"
//!     limit = { rate = "10/s", burst = 20 }
//! "#)?).build()?;
//! let app: axum::Router = axum::Router::new().layer(rules);
//! # }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![cfg_attr(docsrs, feature(doc_cfg))]

mod builder;
mod chain;
mod config;
mod handle;
mod hooks;
mod layer;
mod limits;
mod matching;
#[cfg(feature = "serde")]
mod shorthand;
mod table;
mod validate;

pub use self::builder::RulesBuilder;
pub use self::config::{RuleConfig, RuleLimit, RulesConfig};
pub use self::handle::{RuleSnapshot, RulesHandle};
pub use self::hooks::RuleLimiterBuilder;
pub use self::layer::{RulesFuture, RulesLayer, RulesService};
