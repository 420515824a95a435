//! What every tower-weir layer shares: rates, errors, events, outcomes and priorities.
//!
//! ```
//! use tower_weir_core::Rate;
//!
//! let rate: Rate = "100 per minute".parse()?;
//! assert_eq!(rate, Rate::per_minute(100));
//! # Ok::<(), tower_weir_core::ConfigError>(())
//! ```
//!
//! Applications depend on `tower-weir` or on a layer crate, which re-export these items.

#![cfg_attr(docsrs, feature(doc_cfg))]

// Items that only `internal` exports are documented where their names do not say it all.
#[allow(missing_docs)]
mod advertised;
#[cfg(feature = "serde")]
mod any_case;
#[allow(missing_docs)]
mod builder;
mod config_error;
#[allow(missing_docs)]
mod context;
#[cfg(feature = "serde")]
mod duration_text;
mod error;
mod event;
mod key_config;
mod key_id;
#[allow(missing_docs)]
mod key_name;
mod key_type;
#[allow(missing_docs)]
mod mode;
mod name;
mod outcome;
#[allow(missing_docs)]
mod queue;
mod quota;
mod rate;
mod registry;
mod reject;
mod rejection;
mod report;
mod run;
mod settlement;
mod sharded_arc;
mod sync;
mod table;
mod time;

pub use config_error::ConfigError;
pub use context::Priority;
pub use error::{BoxError, Error};
pub use event::{CircuitState, Event, EventKind, GiveUp, Listener, RetryCause};
pub use key_config::{ClientIpConfig, KeyConfig};
pub use key_id::{KeyHasher, KeyId};
pub use key_name::KeyName;
pub use mode::{Backpressure, KeyOf, Keyed, Plain, PriorityOf};
pub use outcome::{Outcome, OutcomeKind};
pub use quota::{Quota, QuotaHeaders};
pub use rate::Rate;
pub use reject::{Custom, DefaultReject, OnReject};
pub use rejection::{LayerKind, Reason, Rejection};
pub use run::RunError;
pub use settlement::Settlement;

/// The parts that tower-weir's own crates are built from. Any release may change them.
#[doc(hidden)]
pub mod internal {
    pub use crate::advertised::*;
    pub use crate::builder::*;
    pub use crate::config_error::*;
    pub use crate::context::*;
    pub use crate::error::causes;
    pub use crate::event::Gauge;
    pub use crate::key_name::*;
    pub use crate::key_type::*;
    pub use crate::mode::*;
    pub use crate::queue::*;
    pub use crate::quota::*;
    pub use crate::rate::*;
    pub use crate::registry::*;
    pub use crate::reject::*;
    pub use crate::rejection::*;
    pub use crate::report::*;
    pub use crate::run::*;
    pub use crate::settlement::settlement;
    pub use crate::sharded_arc::*;
    pub use crate::sync::*;
    pub use crate::table::*;
    pub use crate::time::*;
    pub use crate::{opaque_debug, shared_settings};

    #[cfg(feature = "serde")]
    pub mod any_case {
        pub use crate::any_case::*;
    }

    #[cfg(feature = "serde")]
    pub mod duration_text {
        pub use crate::duration_text::*;
    }
}
