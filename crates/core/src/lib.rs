//! What every tower-weir layer shares: rates, errors, events and the bounded key table.
//!
//! ```
//! use tower_weir_core::Rate;
//!
//! let rate: Rate = "100 per minute".parse()?;
//! assert_eq!(rate, Rate::per_minute(100));
//! # Ok::<(), tower_weir_core::ConfigError>(())
//! ```
//!
//! The items at the root are for users, and the layer crates re-export them. The modules are the
//! parts that layers are built from.

#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod answer;
#[cfg(feature = "serde")]
pub mod any_case;
#[cfg(feature = "serde")]
pub mod duration_text;
pub mod line_signal;
pub mod registry;
pub mod report;
pub mod striped;
pub mod sync;
pub mod table;
pub mod time;

mod config_error;
mod error;
mod event;
mod key_id;
mod mode;
mod quota;
mod rate;
mod rejection;

pub use answer::{Custom, OnReject, Standard};
pub use config_error::ConfigError;
pub use error::{BoxError, Error};
pub use event::{CircuitState, Event, EventKind, GiveUp, Listener, RetryCause};
pub use key_id::{KeyHasher, KeyId};
pub use mode::{Backpressure, Plain};
pub use quota::Quota;
pub use rate::Rate;
#[doc(hidden)]
pub use rejection::GrpcKind;
pub use rejection::{LayerKind, Reason, Rejection};
